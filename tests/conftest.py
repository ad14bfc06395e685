import pytest

from tests.lab.commands import build_recorder

pytest_plugins = [
    "tests.lab.cuda_rig",
    "tests.lab.data",
    "tests.lab.kubernetes",
    "tests.lab.prometheus",
    "tests.lab.search",
    "tests.lab.slurm",
    "tests.lab.smid",
    "tests.lab.tiers",
]


@pytest.fixture(scope="session")
def recorder(tmp_path_factory):
    return build_recorder(tmp_path_factory.mktemp("recorder"))
