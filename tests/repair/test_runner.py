import queue

import pytest

from smid.cluster.base import ClusterError, OverBudget
from smid.cluster.standalone import Standalone
from smid.demo.host import SimulatedHost
from smid.model.repair import Outcome, Step, Undo
from smid.model.settings import Settings
from smid.repair.remediation import Refused, Remediation, Skipped
from smid.repair.runner import Reports, Runner


def run(work, deadline=60, store_works=True):
    """The outcome, what was said, and what was put back."""
    host, ends, undone = SimulatedHost(), queue.SimpleQueue(), []
    reports = Reports(
        remember=lambda _: store_works,
        undone=lambda undo, _: undone.append(undo.what),
        evicted=lambda _: None,
        finished=lambda _, *end: ends.put(end),
    )
    runner = Runner(Settings(), {"it": Remediation("it", work, deadline)}, host, Standalone(host.root), reports)
    runner.start(Step("it"), host.snapshot(), [])
    return *ends.get(timeout=60), undone


def raising(error, *stopped):
    def work(job):
        for what in stopped:
            job.remember(Undo(what))
        raise error

    return work


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (Refused("no"), Outcome.REFUSED),
        (Skipped("no"), Outcome.SKIPPED),
        (ClusterError("no"), Outcome.WAIT),
        (OverBudget("no"), Outcome.QUEUED),
        (KeyError("no"), Outcome.FAILED),
    ],
)
def test_every_step_ends_in_a_final_state(error, outcome):
    assert run(raising(error))[0] is outcome


def test_a_step_past_its_deadline_has_failed():
    assert run(lambda job: job.sleep(60), deadline=0.05)[0] is Outcome.FAILED


def test_a_remedy_that_has_stopped_things_puts_them_back_and_counts_as_an_attempt():
    assert run(raising(ClusterError("no"), "a", "b")) == (Outcome.CANCELLED, "no", ["b", "a"])


def test_nothing_is_stopped_that_could_not_be_written_down():
    assert run(raising(Refused("reached"), "a"), store_works=False) == (Outcome.WAIT, "the store cannot be written", [])
