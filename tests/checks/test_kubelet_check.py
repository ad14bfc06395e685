import pytest

from smid.model.reading import Unknown
from smid.model.snapshot import Kubelet, NodeReport, Operators, Service, ServiceName
from tests.health.bench import Bench

WELL = Kubelet(healthz="ok", api_path="ok")
REFUSED = Kubelet(healthz="connection refused", api_path="ok")


def node():
    return Bench().set(kubelet=WELL, node=NodeReport(lease_age=5.0, advertised_gpus=8)).normal()


@pytest.mark.parametrize(
    ("readings", "found"),
    [
        ({"kubelet": REFUSED}, ("kubelet-down", "kubelet", "faulty")),
        ({"kubelet": REFUSED, "node": Unknown("refused")}, ("kubelet-down", "kubelet", "faulty")),
        ({"kubelet": Kubelet(healthz="ok", api_path="timed out")}, ("kubelet-cut-off", "kubelet", "degraded")),
        ({"node": NodeReport(lease_age=90.0)}, ("kubelet-lease-stale", "kubelet", "faulty")),
        ({"node": NodeReport(advertised_gpus=7)}, ("gpus-not-advertised", "device-plugin", "degraded")),
    ],
)
def test_a_kubelets_fault_counts_once_it_outlasts_a_restart(readings, found):
    bench = node().set(**readings)
    assert bench.look(10).found == []
    assert bench.look(120).found == [found]
    assert bench.mend().look().found == []


def test_a_dead_control_plane_is_not_this_nodes_fault():
    bench = node().set(kubelet=Kubelet(healthz="ok", api_path="timed out"), node=Unknown("timed out")).look(3600)
    assert bench.verdict == "healthy"
    assert [event.fields["reason"] for event in bench.events] == ["control-plane-unreachable"]
    assert (
        bench.set(kubelet=WELL, node=NodeReport(lease_age=3600.0)).look(30).mend().look().said("incident-opened") == []
    )


@pytest.mark.parametrize("running", [False, True])
def test_a_kubelet_that_is_turned_off_or_listens_elsewhere_is_no_fault(running):
    service = Service(name=ServiceName.KUBELET, unit="kubelet.service", enabled=running, running=running)
    assert Bench().set(kubelet=REFUSED, services=(service,)).look(600).found == []


def test_a_gpu_under_mig_need_not_be_advertised_whole():
    assert node().gpu(0, mig=True).set(node=NodeReport(advertised_gpus=7)).look(600).found == []


@pytest.mark.parametrize(
    ("readings", "verdict"),
    [
        ({"node": NodeReport(advertised_gpus=0, dra=True)}, "healthy"),
        ({"node": NodeReport(advertised_gpus=0), "operators": Operators(dra=True)}, "healthy"),
        ({"node": NodeReport(advertised_gpus=7), "operators": Operators(dra=True)}, "degraded"),
        ({"node": NodeReport(advertised_gpus=0)}, "degraded"),
    ],
)
def test_after_a_move_to_dra_no_gpu_needs_advertising(readings, verdict):
    assert Bench().set(**readings).look(600).verdict == verdict
