import sys
from dataclasses import replace

import pytest

from smid.cluster.base import ClusterError, Workload
from smid.model.repair import Step
from smid.model.settings import KubernetesSettings
from smid.remediations.drain import DRAIN, IDLE
from smid.remediations.site import TEST as SITE_TEST
from smid.repair.remediation import Cancelled, Failed, Refused, Skipped, Wait

TRAIN = Workload("pod ml/train-0", uses_gpu=True)
WEB = Workload("pod web/a")


class Scheduler:
    """Gives these answers in turn, and the last one from then on."""

    def __init__(self, *answers):
        self.answers, self.evictions = list(answers), []

    def evict(self, work, why):
        self.evictions.append([it.name for it in work])
        return [replace(it, stopping=not it.obstacle) for it in work]

    def workloads(self):
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture
def bare(bare):
    bare.scheduler = {"kubernetes": KubernetesSettings()}
    return bare


def test_gpu_work_may_finish_before_anything_is_evicted(bare):
    bare.cluster = Scheduler([TRAIN, WEB], [WEB], [WEB], [])
    bare.run(DRAIN, job_grace=600)
    assert bare.cluster.evictions == [[WEB.name]]


def test_each_evicted_pod_is_reported_once_and_none_that_stayed(bare):
    kept, going = Workload("pod db/a", obstacle="a disruption budget"), Workload("pod old/a", stopping=True)
    bare.cluster = Scheduler([TRAIN, kept, going], [replace(TRAIN, stopping=True), WEB], [])
    bare.run(DRAIN)
    assert bare.evicted == [TRAIN.name, WEB.name]


def test_without_kubernetes_a_job_that_outlasts_the_drain_is_waited_for(bare):
    bare.scheduler, bare.cluster = {}, Scheduler([Workload("job 7", uses_gpu=True, obstacle="it runs")])
    with pytest.raises(Wait, match="job 7"):
        bare.run(DRAIN, drain_timeout=0)


def test_a_drain_that_times_out_names_what_is_left_and_why(bare):
    bare.cluster = Scheduler([Workload("pod ml/train-0", uses_gpu=True, obstacle="a disruption budget")])
    with pytest.raises(Refused, match=r"pod ml/train-0 \(a disruption budget\)"):
        bare.run(DRAIN, job_grace=0.1, drain_timeout=0.1)
    assert bare.cluster.evictions[-1]


def test_a_pod_stuck_on_a_dead_gpu_blocks_all_but_a_reboot(bare):
    stuck = replace(TRAIN, stopping=True, leaving=True)
    bare.cluster = Scheduler([stuck, WEB], [stuck])
    with pytest.raises(Refused, match="pod web/a"):
        bare.run(DRAIN, drain_timeout=0)
    with pytest.raises(Skipped, match="stuck"):
        bare.run(DRAIN, drain_timeout=0)
    bare.step = Step("drain", past_stuck=True)
    assert bare.run(DRAIN, job_grace=600) == "drained the node"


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


def test_the_sites_test_does_not_run_beside_jobs(bare, tmp_path):
    test = (sys.executable, "-c", "import sys; open(sys.argv[1], 'w')", str(tmp_path / "ran"))
    bare.cluster = Scheduler([TRAIN, WEB], [WEB])
    with pytest.raises(Skipped, match=r"beside pod ml/train-0$"):
        bare.run(SITE_TEST, test=test)
    bare.process(500, "python", "nvidia0")
    with pytest.raises(Skipped, match="beside python"):
        bare.run(SITE_TEST, test=test)
    bare.scheduler, bare.cluster = {}, Scheduler([Workload("job 7")])
    with pytest.raises(Skipped, match="beside job 7"):
        bare.run(SITE_TEST, test=test)
    assert not (tmp_path / "ran").exists()


def test_the_sites_test_passes_by_its_exit_status(bare):
    bare.cluster = Scheduler([WEB])
    assert bare.run(SITE_TEST, test=(sys.executable, "-c", "print('FAIL')")) == "passed the site's test"


@pytest.mark.parametrize(
    ("script", "timeout", "said"),
    [("print('x' * 9999); exit('GPU 3: Fail')", 60, "GPU 3: Fail"), ("import time; time.sleep(60)", 0.2, "not finish")],
)
def test_the_sites_test_fails_with_the_end_of_its_output_or_at_its_deadline(bare, script, timeout, said):
    bare.cluster = Scheduler([])
    with pytest.raises(Failed, match=said) as failure:
        bare.run(SITE_TEST, test=(sys.executable, "-uc", script), test_timeout=timeout)
    assert len(str(failure.value)) < 600
