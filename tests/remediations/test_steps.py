import sys

import pytest

from smid.cluster.base import ClusterError, Workload
from smid.model.repair import Target
from smid.remediations.drain import DRAIN, IDLE
from smid.remediations.site import TEST as SITE_TEST
from smid.repair.remediation import Cancelled, Failed, Refused, Wait

TRAIN = Workload("pod ml/train-0", uses_gpu=True)
WEB = Workload("pod web/a")


class Scheduler:
    """Gives these answers in turn, and the last one from then on."""

    def __init__(self, *answers):
        self.answers, self.evictions = list(answers), []

    def workloads(self, evict=False):
        self.evictions.append(evict)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        return answer


def test_gpu_work_may_finish_before_anything_is_evicted(bare):
    bare.cluster = Scheduler([TRAIN, WEB], [WEB], [WEB], [])
    bare.run(DRAIN, job_grace=600)
    assert bare.cluster.evictions == [False, False, True, True]


def test_a_drain_that_times_out_names_what_is_left_and_why(bare):
    bare.cluster = Scheduler([Workload("pod ml/train-0", uses_gpu=True, obstacle="a disruption budget")])
    with pytest.raises(Refused, match=r"pod ml/train-0 \(a disruption budget\)"):
        bare.run(DRAIN, job_grace=0.1, drain_timeout=0.1)
    assert bare.cluster.evictions[-1]


def test_a_pod_stuck_on_a_dead_gpu_blocks_all_but_a_reboot(bare):
    bare.cluster = Scheduler([Workload("pod ml/train-0", uses_gpu=True, leaving=True)])
    with pytest.raises(Refused, match="stuck"):
        bare.run(DRAIN, drain_timeout=0)
    assert bare.run(DRAIN, Target(kind="host"), job_grace=600) == "drained the node"


def test_a_drain_rides_out_a_short_outage(bare):
    bare.cluster = Scheduler([TRAIN], ClusterError("away"), [])
    assert bare.run(DRAIN) == "drained the node"


def test_an_outage_never_passes_for_a_drained_node(bare):
    bare.cluster = Scheduler(ClusterError("away"))
    with pytest.raises(ClusterError):
        bare.run(DRAIN, drain_timeout=0.1)


def test_a_cancelled_drain_evicts_nothing(bare):
    bare.cluster = Scheduler([TRAIN])
    bare.cancel.set()
    with pytest.raises(Cancelled):
        bare.run(DRAIN)
    assert bare.cluster.evictions == []


def test_a_node_is_idle_only_with_no_workload_and_no_user_on_a_gpu(bare):
    bare.cluster = Scheduler([WEB], [])
    bare.process(40, "nvidia-persistenced", "nvidia0")
    with pytest.raises(Wait, match="pod web/a"):
        bare.run(IDLE)
    assert bare.run(IDLE) == "found the node idle"
    bare.process(500, "python", "nvidia0")
    with pytest.raises(Wait, match="pid 500"):
        bare.run(IDLE)
    assert not any(bare.cluster.evictions)


def test_the_sites_test_passes_by_its_exit_status(bare):
    assert bare.run(SITE_TEST, test=(sys.executable, "-c", "print('FAIL')")) == "passed the site's test"


@pytest.mark.parametrize(
    ("script", "timeout", "said"),
    [("print('x' * 9999); exit('GPU 3: Fail')", 60, "GPU 3: Fail"), ("import time; time.sleep(60)", 0.2, "not finish")],
)
def test_the_sites_test_fails_with_the_end_of_its_output_or_at_its_deadline(bare, script, timeout, said):
    with pytest.raises(Failed, match=said) as failure:
        bare.run(SITE_TEST, test=(sys.executable, "-uc", script), test_timeout=timeout)
    assert len(str(failure.value)) < 600
