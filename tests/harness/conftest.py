import pytest

from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router


@pytest.fixture(scope="session")
def router():
    return Router(generate_city(blocks=12), 1 << 24)
