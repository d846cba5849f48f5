import os
from pathlib import Path

import pytest
from hypothesis import settings

import captk_engines  # noqa: F401  (turns telemetry off before a test imports a runtime)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real photos and captions that CAPTK_TEST_DATA names. Tests that need it are skipped without it."""
    if not os.environ.get("CAPTK_TEST_DATA"):
        pytest.skip("CAPTK_TEST_DATA is not set")
    return Path(os.environ["CAPTK_TEST_DATA"])
