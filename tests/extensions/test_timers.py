import subprocess
import sys
import threading
import time
from datetime import datetime, timedelta

import pytest

from smid.extensions import timers
from smid.extensions.probes import Probe
from smid.model.findings import Judgement
from smid.model.snapshot import Snapshot
from smid.model.state import State
from tests.lab.wait import until

GOOD = Judgement(judged={""})


class Rig:
    def __init__(self, interval=0.05, timeout=60):
        self.runs, self.may_end = [], threading.Event()
        self.may_end.set()
        probes = {"own": Probe(self._run, interval, timeout)}
        self.timers = timers.ProbeTimers(probes, time.monotonic, lambda *_: None, lambda: None)
        self.timers.start()

    def _run(self, *_):
        self.runs.append(threading.current_thread())
        self.may_end.wait()
        return GOOD

    def snapshot(self):
        self.timers.run_due(Snapshot(), State())
        return self.timers.results["own"]


@pytest.fixture
def rig(request):
    before = set(threading.enumerate())
    rig = Rig(**getattr(request, "param", {}))
    yield rig
    rig.may_end.set()
    rig.timers.stop()
    rig.snapshot()
    until(lambda: set(threading.enumerate()) <= before, 10, "the end of its threads")


@pytest.mark.parametrize("rig", [{"interval": 3600}], indirect=True)
def test_a_probe_runs_at_the_first_snapshot_and_then_waits_for_its_interval(rig):
    assert rig.timers.results["own"].first_look == {"own"}
    until(lambda: rig.snapshot() == GOOD, 10, "the result")
    rig.snapshot()
    assert len(rig.runs) == 1


def test_no_probe_runs_without_a_snapshot(rig):
    rig.snapshot()
    time.sleep(0.3)
    assert len(rig.runs) == 1
    until(lambda: rig.snapshot() and len(rig.runs) > 1, 10, "the next run")


@pytest.mark.parametrize("rig", [{"timeout": 0.1}], indirect=True)
def test_a_probe_that_cannot_be_ended_fails_and_is_not_started_again(rig, monkeypatch):
    monkeypatch.setattr(timers, "_OVERDUE", 0.1)
    rig.may_end.clear()
    until(lambda: rig.snapshot().failed, 10, "the failure")
    assert "cannot be ended" in rig.snapshot().unknown[""]
    assert [thread.daemon for thread in rig.runs] == [True]
    rig.may_end.set()
    until(lambda: rig.snapshot() == GOOD, 10, "the result")


def test_probes_go_on_after_the_clock_steps_back(rig, monkeypatch):
    class Tomorrow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=1)

    with monkeypatch.context() as patch:
        patch.setattr(timers, "datetime", Tomorrow)
        until(lambda: rig.snapshot() == GOOD, 10, "the result")
    until(lambda: rig.snapshot() and len(rig.runs) > 1, 10, "the next run")


def test_the_scheduler_is_not_imported_without_a_probe():
    code = (
        "import sys, smid.daemon.service; from smid.extensions.timers import ProbeTimers\n"
        "timers = ProbeTimers({}, None, None, None); timers.start(); timers.run_due(None, None); timers.stop()\n"
        "assert 'apscheduler' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
