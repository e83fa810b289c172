import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def socket():
    # A socket's path must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "kubelet.sock"
