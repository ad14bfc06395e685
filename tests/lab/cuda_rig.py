"""Fixtures that put the active tests on the fake libcuda."""

import threading

import pytest

from smid.diagnostics.run import diagnose
from smid.host.root import Root
from smid.model.diagnosis import Level
from smid.model.gpu import Gpu

from .cuda import FakeCuda
from .nvml import ADDRESSES, H100, FakeNvml


class Bench:
    def __init__(self, folder, count):
        self.nvml = FakeNvml(folder / "driver", ADDRESSES[:count])
        self.cuda = FakeCuda(self.nvml)
        self.root = Root(folder / "host")
        self.gpus = [Gpu(pci=ADDRESSES[i], uuid=self.nvml.uuid(i), index=i, name=H100["name"]) for i in range(count)]
        self.cancel = threading.Event()
        self.shown = []

    def run(self, level=Level.QUICK, past=None, seconds=None):
        options = {"seconds": seconds, "past": past or {}, "cancel": self.cancel}
        return diagnose(self.root, self.gpus, level, **options, progress=lambda *step: self.shown.append(step))


@pytest.fixture
def bench(tmp_path, monkeypatch):
    def start(count):
        bench = Bench(tmp_path, count)
        for name, value in bench.cuda.env.items():
            monkeypatch.setenv(name, value)
        return bench

    return start
