from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and blind to a loaded machine: a failure is the code's and comes back on every run.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of measured runs and tool output that is kept beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder
