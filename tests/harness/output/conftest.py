import pytest
from support.experiments import INJECTION_TEXT, make_experiment


@pytest.fixture
def hostile():
    return INJECTION_TEXT


@pytest.fixture
def make_study():
    return make_experiment


@pytest.fixture
def study():
    return make_experiment()
