import pytest

from smid.demo.host import GPUS
from smid.model.gpu import Fabric, FabricState, NvLinkErrors
from smid.model.reading import UNSUPPORTED
from tests.health.bench import NVSWITCH, Bench, links

JOINED = {"state": FabricState.COMPLETED, "cluster_uuid": "c1", "clique": 7}


def test_links_that_train_after_boot_are_no_fault():
    bench = Bench().normal().reboot().gpus(nvlinks=links(0), fabric=Fabric(state=FabricState.IN_PROGRESS)).look(200)
    assert (bench.verdict, bench.found) == ("unknown", [])
    bench.mend().gpus(nvlink_errors=NvLinkErrors(recovery_failed=1, crc=9000)).look(600)
    assert (bench.verdict, bench.said("incident-opened")) == ("healthy", [])


def test_links_still_down_after_the_grace_are_a_fault():
    bench = Bench().normal().reboot().gpu(3, nvlinks=links(0)).look(320)
    assert bench.found == [("nvlink-down", GPUS[3], "faulty")]


def test_counters_are_judged_by_their_growth():
    bench = Bench().gpu(1, nvlink_errors=NvLinkErrors(crc=5000)).look(120)
    assert bench.found == []
    assert bench.gpu(1, nvlink_errors=NvLinkErrors(crc=0)).look(120).found == []
    assert bench.gpu(1, nvlink_errors=NvLinkErrors(crc=3)).look(120).found == []
    assert bench.gpu(1, nvlink_errors=NvLinkErrors(crc=99)).look().found == [("nvlink-errors", GPUS[1], "degraded")]
    bench.gpu(1, nvlink_errors=NvLinkErrors(crc=9000)).look()
    assert bench.found == [("nvlink-error-storm", GPUS[1], "faulty")]


@pytest.mark.parametrize("counter", NvLinkErrors.__struct_fields__)
def test_every_counter_of_hopper_and_blackwell_is_watched(counter):
    bench = Bench().normal().gpu(1, nvlink_errors=NvLinkErrors(**{counter: 20})).look()
    assert [subject for _, subject, _ in bench.found] == [GPUS[1]]


@pytest.mark.parametrize("name", ["NVIDIA A100-PCIE-40GB", "NVIDIA H100 NVL", "NVIDIA A40", "NVIDIA A800 40GB Active"])
def test_a_card_without_a_bridge_is_healthy_until_it_has_had_one(name):
    bench = Bench().gpus(name=name, nvlinks=links(0, 12)).look(600)
    assert bench.verdict == "healthy"
    assert bench.gpu(0, nvlinks=links(12, 12, GPUS[1])).gpu(1, nvlinks=links(12, 12, GPUS[0])).look(60).found == []
    assert bench.gpu(0, nvlinks=links(0, 12)).look(20).found == [("nvlink-down", GPUS[0], "faulty")]


@pytest.mark.parametrize("up", [0, 17])
def test_fewer_links_than_the_siblings_are_a_fault_at_first_sight(up):
    bench = Bench().gpu(6, nvlinks=links(up)).look(20)
    assert bench.found == [("nvlink-down", GPUS[6], "faulty")]
    assert bench.mend().look().found == []


def test_links_lost_by_every_gpu_are_one_incident_of_the_fabric():
    bench = Bench().normal().gpus(nvlinks=links(14)).look(20)
    assert bench.found == [("nvlink-fabric-down", "fabric", "faulty")]
    assert Bench().add_switch().gpus(nvlinks=links(0)).look(20).found == bench.found


def test_mig_is_no_link_fault():
    assert Bench().add_switch().normal().gpu(0, mig=True, nvlinks=UNSUPPORTED).look(600).verdict == "healthy"


def test_mig_on_one_gpu_excuses_its_bridged_peer_but_nobody_behind_a_switch():
    def found(remote):
        bench = Bench().gpus(nvlinks=links(12, 12, remote)).normal()
        return bench.gpu(0, mig=True, nvlinks=UNSUPPORTED).gpu(1, nvlinks=links(0, 12)).look(60).found

    assert found(GPUS[0]) == []
    assert found("switch") == [("nvlink-down", GPUS[1], "faulty")]


def test_a_guest_with_part_of_a_mesh_is_compared_with_its_own_past():
    bench = Bench().virtual().gpus(nvlinks=links(5, 6, GPUS[0])).gpu(1, nvlinks=links(4, 6, GPUS[0])).look(600)
    assert bench.found == []
    assert bench.gpu(1, nvlinks=links(3, 6, GPUS[0])).look(20).found == [("nvlink-down", GPUS[1], "faulty")]


@pytest.mark.parametrize(
    ("fabric", "reason", "severity"),
    [
        ({"state": FabricState.IN_PROGRESS}, "fabric-unregistered", "faulty"),
        ({"error": "timeout"}, "fabric-unregistered", "faulty"),
        ({"faults": ("unhealthy route",)}, "fabric-unhealthy", "faulty"),
        ({"limits": ("degraded bandwidth",)}, "fabric-limited", "degraded"),
        ({"clique": 8}, "clique-mismatch", "degraded"),
        ({"cluster_uuid": "c2"}, "clique-mismatch", "degraded"),
    ],
)
def test_a_gpus_place_in_the_fabric_is_judged_once_it_lasts(fabric, reason, severity):
    bench = Bench().add_switch().gpus(fabric=Fabric(**JOINED)).normal().gpu(0, fabric=Fabric(**JOINED | fabric))
    assert bench.look(10).found == []
    assert bench.look(60).found == [(reason, GPUS[0], severity)]


def test_a_fabric_managed_elsewhere_that_has_not_started_does_not_cordon():
    bench = Bench().gpus(fabric=Fabric(state=FabricState.NOT_STARTED)).look(600)
    assert bench.found == [("fabric-unregistered", "fabric", "degraded")]


def test_a_switch_that_left_the_bus_explains_the_links_it_took():
    bench = Bench().add_switch().normal().unplug(NVSWITCH).gpus(nvlinks=links(14)).look(60)
    assert bench.found == [("nvswitch-missing", NVSWITCH, "faulty")]


def test_only_a_fatal_sxid_is_an_incident():
    line = f"nvidia-nvswitch0: SXid (PCI:{NVSWITCH}): "
    bench = Bench().add_switch().normal().log(line + "12028, Non-fatal, Link 32 egress non-posted PRIV error")
    assert bench.found == []
    assert bench.log(line + "20034, Fatal, Link 30 LTSSM Fault Up").found == [("sxid-fatal", NVSWITCH, "faulty")]
