"""The `promtool` fixture: Prometheus's own checker of metrics and rules."""

from pathlib import Path

import pytest

from tests.lab.install import need_debian


@pytest.fixture(scope="session")
def promtool() -> Path:
    return need_debian("promtool")
