import pytest
from msgspec.structs import replace

from smid.demo.host import GPUS, NICS
from smid.model.snapshot import NumaNode
from tests.health.bench import Bench


def nodes(*gibibytes):
    return tuple(NumaNode(number=number, cpus="0-7", memory=size << 30) for number, size in enumerate(gibibytes))


def test_a_device_without_a_node_counts_only_on_bare_metal_with_several():
    assert Bench().device(GPUS[1], numa=-1).look().found == [("numa-unassigned", GPUS[1], "degraded")]
    assert Bench().device(GPUS[1], numa=-1).set(numa=nodes(1024)).look().found == []
    assert Bench().device(GPUS[1], numa=-1).virtual().look().found == []


def test_a_node_that_lost_a_dimm_is_found_and_a_new_kernels_share_is_not():
    bench = Bench().normal().reboot()
    assert bench.set(numa=nodes(1024, 1020)).look().found == []
    assert bench.set(numa=nodes(1024, 960)).look().found == [("numa-memory-lost", "node1", "degraded")]


def test_a_changed_topology_is_one_incident():
    changed = [("numa-changed", "topology", "degraded")]
    assert Bench().normal().set(numa=nodes(512, 512, 512, 512)).look(60).found == changed
    assert Bench().normal().device(GPUS[0], numa=1).look(60).found == changed


def test_a_gpus_own_memory_node_may_come_and_go():
    bench = Bench().normal().set(numa=(*nodes(1024, 1024), NumaNode(number=2, memory=96 << 30)))
    assert bench.look().mend().look().said("incident-opened") == []


def test_gpus_lose_their_local_nic_only_with_the_last_port_of_their_node():
    bench = Bench(checks={"nic": {"enabled": False}}).normal()
    for address in NICS[:4]:
        assert bench.found == []
        bench.port(address, state="DOWN").look(30)
    assert bench.found == [("numa-nic-lost", "node0", "degraded")]


@pytest.mark.parametrize(("gib", "found"), [(504, True), (944, True), (1003, False)])
def test_a_node_born_with_less_memory_than_its_twin_is_degraded(gib, found):
    bench = Bench()
    first, second = bench.snapshot.numa
    bench.set(numa=(replace(first, memory=1008 << 30), replace(second, memory=gib << 30))).look(600).reboot().look()
    assert bench.found == [("numa-memory-uneven", "node1", "degraded")] * found
    bench.health.accept(bench.now)
    assert bench.look().found == []
