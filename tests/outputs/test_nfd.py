import time
from datetime import datetime

import pytest

from smid.model.settings import HostSettings, NfdSettings, Settings
from smid.outputs.nfd import NfdOutput
from tests.lab.wait import until
from tests.outputs.samples import status_of

STATUS = status_of("degraded", labels={"smid.io/gpu.count": "8", "smid.io/nvlink-domain": "d.1"})


@pytest.fixture
def settings(tmp_path):
    return Settings(host=HostSettings(root=tmp_path), nfd=NfdSettings())


@pytest.fixture
def file(tmp_path):
    return tmp_path / "etc/kubernetes/node-feature-discovery/features.d/smid"


def test_the_file_expires_and_goes_when_smid_stops(settings, file):
    output, began = NfdOutput(settings), time.time()
    output.start()
    output.publish(STATUS)
    until(file.exists)
    expiry, *labels = file.read_text().splitlines()
    assert began < datetime.fromisoformat(expiry.removeprefix("# +expiry-time=")).timestamp() <= time.time() + 300
    assert labels == ["smid.io/gpu.count=8", "smid.io/health=degraded", "smid.io/nvlink-domain=d.1"]
    output.stop(30)
    assert list(file.parent.iterdir()) == []


def test_it_is_written_only_when_it_differs_or_is_gone(settings, file):
    output = NfdOutput(settings)
    output.converge(STATUS)
    first = file.stat().st_ino
    output.converge(STATUS)
    assert file.stat().st_ino == first
    file.unlink()
    output.converge(STATUS)
    assert file.exists()


def test_an_unread_label_outlasts_a_crash(settings, file):
    NfdOutput(settings).converge(STATUS)
    NfdOutput(settings).converge(status_of("unknown", labels={"smid.io/nvlink-domain": "", "smid.io/gpu.model": ""}))
    assert file.read_text().splitlines()[1:] == ["smid.io/health=unknown", "smid.io/nvlink-domain=d.1"]
