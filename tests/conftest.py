import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of public maps, drives and sensor histories."""
    directory = os.environ.get("ROADWORD_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("ROADWORD_DATA is not set")
    return Path(directory).resolve()
