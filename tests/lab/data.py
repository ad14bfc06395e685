"""The `data` fixture: recordings from real hosts, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

from tests.lab.install import unavailable


@pytest.fixture(scope="session")
def data() -> Path:
    folder = os.environ.get("SMID_DATA")
    if not folder:
        unavailable("no recorded data: set SMID_DATA to its folder")
    if not Path(folder).is_dir():
        pytest.fail(f"SMID_DATA is {folder}, which is not a folder", pytrace=False)
    return Path(folder).absolute()
