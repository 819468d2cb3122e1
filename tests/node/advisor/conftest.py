import pytest
from support.synthetic_sites import SiteFactory


@pytest.fixture
def factory(tmp_path):
    return SiteFactory(tmp_path)
