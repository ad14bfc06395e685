import os
from pathlib import Path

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


@pytest.fixture(scope="session", autouse=True)
def _no_cluster_of_the_developers(tmp_path_factory):
    """smid finds a cluster as kubectl does, and no test may reach the one in ~/.kube/config."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("KUBECONFIG", raising=False)
        if os.path.lexists(Path.home() / ".kube/config"):
            patch.setenv("KUBECONFIG", str(tmp_path_factory.mktemp("kube") / "none"))
        yield


@pytest.fixture(scope="session")
def recorder(tmp_path_factory):
    return build_recorder(tmp_path_factory.mktemp("recorder"))
