"""Load, MIG instances, processes and the ends of links, through the real pynvml on the fake library."""

from smid.host.nvml.load import PcieCounters, capacity
from smid.model.pci import Link
from smid.model.reading import UNSUPPORTED
from tests.lab import nvml_rig
from tests.lab.nvml import MIB, Code
from tests.lab.wait import until

rig, start = nvml_rig.rig, nvml_rig.start

LINK = Link(speed=2.5, width=16, max_speed=16.0)


def load(rig):
    gpu = rig.read().gpus[0]
    return gpu.sm_occupancy, gpu.memory_bandwidth, gpu.pcie_load


def test_load_is_measured_between_two_reads(rig):
    rig.fake.set(0, pids=[7], sm_occupancy=40, memory_bandwidth=25, pcie_tx_mib=600, pcie_rx_mib=30_000)
    assert load(rig) == (UNSUPPORTED,) * 3
    until(lambda: load(rig) == (40, 25, 50))
    rig.fake.set(0, sm_occupancy="nan", memory_bandwidth=None, pcie_rx_mib=10**9)
    until(lambda: load(rig) == (UNSUPPORTED, UNSUPPORTED, 100))


def test_an_unused_gpu_is_not_sampled(rig):
    rig.fake.trace()
    assert load(rig) == load(rig) == (0, 0, 0)
    assert "nvmlGpmSampleGet" not in rig.fake.calls()


def test_a_failing_monitor_blames_nothing_on_the_gpu(rig):
    rig.fake.set(0, pids=[7])
    rig.fake.fail("nvmlGpmSampleGet", Code.RESET_REQUIRED)
    gpu = rig.read().gpus[0]
    assert (gpu.sm_occupancy, gpu.errors) == (UNSUPPORTED, ())


def test_without_the_monitor_wide_counters_give_the_pcie_load(rig):
    rig.fake.set(0, gpm=0, pcie_tx_bytes=1 << 40)
    until(lambda: load(rig) == (UNSUPPORTED, UNSUPPORTED, 0))


def test_a_narrow_counter_counts_only_while_it_cannot_have_gone_round_unseen():
    counters = PcieCounters(iter([0, 0.1, 10.1]).__next__)
    assert counters.read([2**32 - 5, 0], LINK) == UNSUPPORTED
    assert counters.read([int(capacity(LINK) * 0.03), 9], LINK) == 30
    assert counters.read([0, 0], LINK) == UNSUPPORTED


def test_a_wide_counter_that_starts_anew_is_no_load():
    counters = PcieCounters(iter([0, 10, 20]).__next__)
    counters.read([0, 1 << 40], LINK)
    assert counters.read([0, (1 << 40) + int(capacity(LINK) * 5)], LINK) == 50
    assert counters.read([0, 0], LINK) == UNSUPPORTED


def test_instances_are_listed_past_gaps_and_outlast_a_failed_call(rig):
    rig.fake.set(1, mig=1, mig_profiles=["3g.40gb", "-", "1g.10gb+me"])
    gpu = rig.read().gpus[1]
    assert (gpu.mig_profiles, len(set(gpu.mig_uuids))) == (("3g.40gb", "1g.10gb+me"), 2)
    rig.fake.fail("nvmlDeviceGetMigDeviceHandleByIndex", Code.TIMEOUT)
    assert rig.read().gpus[1].mig_profiles == gpu.mig_profiles
    rig.fake.set(1, mig=0)
    assert rig.read().gpus[1].mig_profiles == ()


def test_compute_and_graphics_processes_are_listed_once(rig):
    rig.fake.set(0, pids=[9, 7], graphics_pids=[7, 8], memory_used=500 * MIB)
    assert [gpu.pids for gpu in rig.read().gpus[:2]] == [(7, 8, 9), ()]


def test_a_link_keeps_its_other_end_when_it_goes_down(rig):
    peer = rig.fake.addresses[1]
    rig.fake.set(0, nvlinks=3, bridges=[peer], links_down=[2])
    rig.read()
    rig.fake.set(0, links_down=[1, 2])
    gpus = rig.read().gpus
    assert [(link.up, link.remote) for link in gpus[0].nvlinks] == [(True, peer), (False, peer), (False, None)]
    assert {link.remote for link in gpus[2].nvlinks} == {"switch"}
