"""Fixtures that put an NvmlReader on the fake library and an empty host tree."""

from contextlib import ExitStack

import pytest

from smid.host.nvml.client import PATIENCE, NvmlReader
from smid.host.root import Root

from .nvml import FakeNvml


class Rig:
    def __init__(self, folder, patience=PATIENCE, **options):
        self.fake = FakeNvml(folder / "nvml", **options)
        self.root = Root(folder / "host")
        self.events = []
        self.reader = NvmlReader(self.root, self.events.append, patience=patience)

    def read(self, deadline=30):
        return self.reader.read(deadline)

    def put(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


@pytest.fixture
def start(tmp_path, monkeypatch):
    def start(**options):
        rig = Rig(tmp_path, **options)
        for name, value in rig.fake.env.items():
            monkeypatch.setenv(name, value)
        stack.callback(rig.reader.close, 10)
        stack.callback(rig.fake.mend)
        return rig

    monkeypatch.delenv("NVIDIA_VISIBLE_DEVICES", raising=False)
    with ExitStack() as stack:
        yield start


@pytest.fixture
def rig(start):
    return start()
