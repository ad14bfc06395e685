"""What all daemons ask of the controller: one daemon's requests over days of a made-up clock, times the nodes."""

import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from smid.cluster.base import OverBudget
from smid.cluster.slurm import cluster as slurm_cluster
from smid.cluster.slurm import pace
from smid.cluster.slurm.note import Note
from smid.cluster.slurm.scontrol import Marks, Node
from smid.model.findings import Verdict
from smid.model.repair import Isolation
from smid.model.settings import Settings

pytestmark = pytest.mark.slow


class Controller:
    """In place of scontrol, the clock and the daemon's stop event."""

    def __init__(self, size, state, verdict_at, seconds):
        self.asked, self.now, self.longest_silence = Counter(), 0.0, 0.0
        other = Node("other", frozenset([state]), "new fans", "", Marks(waiting=state == "WAITING"), None)
        self._own, self._verdict_at, self._end = replace(other, name="gpu1"), verdict_at, seconds
        self._others = [other] * (size - 1)
        if other.waiting:  # since a tenth have spent the budget
            self._others[: size // 10] = [replace(other, state=frozenset(["DRAIN"]), reason="smid: x")] * (size // 10)
        self.cluster = slurm_cluster.SlurmCluster(Settings(node_name="gpu1"))
        self.cluster._control = self

    def nodes(self):
        return [self.node(), *self._others]

    def node(self):
        self.asked["reads"] += 1
        return self._own

    def among(self, nodes):
        return nodes[0]

    def paused(self):
        self.asked["switch"] += 1
        return False

    def update(self, node, marks, note):
        self.asked["writes"] += note is not None
        self._own = replace(node, note=note or node.note)

    def wait(self, seconds):
        self.now += seconds
        self.cluster.publish(Note(self._verdict_at(self.now)))
        if self._own.waiting:
            with suppress(OverBudget):
                self.cluster.cordon("port-down", Isolation())
        self.longest_silence = max(self.longest_silence, self.now - (self._own.note.heard if self._own.note else 0))
        return self.now > self._end


def run(monkeypatch, size, state="IDLE", verdict_at=lambda now: Verdict.HEALTHY):
    """The whole cluster's requests a second, and the longest time without a heartbeat."""
    controller = Controller(size, state, verdict_at, seconds := max(size * 20, 20_000))
    clock = SimpleNamespace(time=lambda: controller.now, monotonic=lambda: controller.now, sleep=time.sleep)
    for module in (slurm_cluster, pace):
        monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(module, "random", random.Random(1))
    controller.cluster.watch(lambda view: None, controller)
    return {kind: count * size / seconds for kind, count in controller.asked.items()}, controller.longest_silence


@pytest.mark.parametrize("state", ["IDLE", "DRAIN"])
@pytest.mark.parametrize("size", [4, 400, 10_000])
def test_the_load_does_not_grow_with_the_cluster_and_no_living_daemon_looks_silent(monkeypatch, size, state):
    rates, silence = run(monkeypatch, size, state)
    print(rates, silence)
    assert rates["writes"] <= 1.1 and rates["reads"] < 6.5 and rates["switch"] < 115
    assert silence < pace.silent_after(size)


def test_verdicts_that_flap_on_every_node_bring_no_more_reads(monkeypatch):
    rates, _ = run(monkeypatch, 10_000, verdict_at=lambda now: (Verdict.HEALTHY, Verdict.DEGRADED)[int(now) % 2])
    assert rates["writes"] < 3.5 and rates["reads"] < 6.5


def test_nodes_that_all_wait_for_the_budget_take_turns_to_ask(monkeypatch):
    rates, _ = run(monkeypatch, 10_000, "WAITING", lambda now: Verdict.FAULTY)
    print(rates)
    assert 7 < rates["reads"] < 13
