"""What the reader makes of each GPU, through the real pynvml on the fake library."""

import pytest
from msgspec.structs import asdict

from smid.model.gpu import DriverState, Ecc, Fabric, FabricState, GpuError, NvLinkErrors, Remap, Retired, UnreadGpu
from smid.model.log import LogRecord, Source
from smid.model.pci import Link
from smid.model.reading import UNSUPPORTED, Unknown
from tests.lab import nvml_rig
from tests.lab.nvml import CALLS, DRIVER, MIB, Code
from tests.lab.wait import until

rig, start = nvml_rig.rig, nvml_rig.start

ESSENTIAL = {
    "nvmlInit_v2",
    "nvmlInitWithFlags",
    "nvmlShutdown",
    "nvmlDeviceGetCount_v2",
    "nvmlDeviceGetHandleByIndex_v2",
    "nvmlDeviceGetPciInfo_v3",
    "nvmlDeviceGetUUID",
}
OPTIONAL = [call for call in CALLS if call not in ESSENTIAL]


def unknowns(gpu):
    return {name for name, value in asdict(gpu).items() if isinstance(value, Unknown)}


def test_a_healthy_host_fills_every_field_that_an_h100_has(rig):
    rig.fake.set(0, memory_used=1000 * MIB)
    nvidia = rig.read()
    assert (nvidia.state, nvidia.driver_version, nvidia.library_version) == (DriverState.OK, DRIVER, DRIVER)
    assert (nvidia.cuda_version, nvidia.confined, nvidia.containerized) == ("13.0", False, False)
    assert [gpu.pci for gpu in nvidia.gpus] == rig.fake.addresses
    gpu = nvidia.gpus[0]
    assert {name for name, value in asdict(gpu).items() if value in (UNSUPPORTED, None)} == {"fan", "retired"}
    assert (gpu.memory_used, gpu.power, gpu.temperature_margin, gpu.memory_temperature_margin) == (
        1000 * MIB,
        71.5,
        53,
        55,
    )
    assert gpu.fabric == Fabric(state=FabricState.COMPLETED, clique=0)
    assert [link.up for link in gpu.nvlinks] == [True] * 18


@pytest.mark.parametrize(
    ("values", "field", "expected"),
    [
        ({"aggregate_corrected": 54_700_000_000}, "ecc", Ecc(aggregate_corrected=54_700_000_000)),
        ({"volatile_corrected": None, "aggregate_uncorrected": 2}, "ecc", Ecc(aggregate_uncorrected=2)),
        ({"ecc": 0}, "ecc", UNSUPPORTED),
        ({"remap_uncorrectable": 3, "remap_pending": 1}, "remap", Remap(uncorrectable=3, pending=True)),
        (
            {"retired_single_bit": 2, "retired_double_bit": 9, "retired_pending": 1},
            "retired",
            Retired(single_bit=2, double_bit=9, pending=True),
        ),
        ({"sram_threshold_exceeded": 1}, "sram_threshold_exceeded", True),
        ({"unrepairable_memory": 1}, "unrepairable_memory", True),
        ({"tpc_repair_pending": 1}, "repair_pending", True),
        ({"recovery_action": 4}, "recovery_action", 4),
        ({"pcie_generation": 1, "pcie_width": 8}, "pcie", Link(speed=2.5, width=8, max_speed=32.0, max_width=16)),
        ({"temperature": 90}, "temperature_margin", -3),
        ({"temperature": 80, "tlimit": -2}, "temperature_margin", 7),
        ({"temperature": 80, "tlimit": None}, "temperature_margin", 7),
        ({"memory_temperature_max": 0, "tlimit": None}, "memory_temperature_margin", UNSUPPORTED),
        ({"memory_temperature": 90, "tlimit": None}, "memory_temperature_margin", 5),
        ({"memory_temperature": 96}, "memory_temperature_margin", -1),
        ({"memory_temperature": 96, "memory_tlimit": 3}, "memory_temperature_margin", -1),
        ({"memory_tlimit": None}, "memory_temperature_margin", UNSUPPORTED),
        ({"memory_temperature": 0}, "memory_temperature", UNSUPPORTED),
        ({"nvlinks": 0}, "nvlinks", UNSUPPORTED),
        ({"nvlink_crc": 5000, "nvlink_replay": 2}, "nvlink_errors", NvLinkErrors(crc=5000, replay=2)),
        (
            {"nvlink_symbol": 7, "nvlink_recovery": 1, "nvlink_packet": 3},
            "nvlink_errors",
            NvLinkErrors(symbol=7, recovery=1, packet=3),
        ),
        ({"fabric_state": 0}, "fabric", UNSUPPORTED),
        ({"fabric_state": 2, "fabric_status": 999}, "fabric", Fabric(state=FabricState.IN_PROGRESS)),
        ({"fabric_status": 10}, "fabric", Fabric(state=FabricState.COMPLETED, error="timeout")),
        (
            {"fabric_mask": 0x199, "fabric_summary": None, "cluster_uuid": "ab" * 16, "clique": 7},
            "fabric",
            Fabric(
                state=FabricState.COMPLETED,
                cluster_uuid="abababab-abab-abab-abab-abababababab",
                clique=7,
                faults=("unhealthy route",),
                limits=("degraded bandwidth",),
            ),
        ),
        ({"name": "H\udcff"}, "name", ""),
        ({"name": "H\x1b[2J"}, "name", "H\\x1b[2J"),
    ],
)
def test_a_value_is_read_on_its_own_gpu_alone(rig, values, field, expected):
    rig.fake.set(3, **values)
    readings = [getattr(gpu, field) for gpu in rig.read().gpus]
    assert readings.pop(3) == expected
    assert expected not in readings


@pytest.mark.parametrize("code", [Code.NOT_SUPPORTED, Code.INVALID_ARGUMENT])
def test_an_error_past_the_last_link_ends_the_walk(start, code):
    rig = start(without=["nvmlDeviceGetFieldValues"])
    rig.fake.set_all(nvlinks=12, past_last_link=code, links_down=[4])
    assert [link.up for link in rig.read().gpus[0].nvlinks] == [index != 4 for index in range(12)]


def test_a_sleeping_link_is_up_and_a_down_link_keeps_its_counts(rig):
    rig.fake.set(0, nvlink_crc=5000)
    rig.read()
    rig.fake.set(0, links_down=[0], links_asleep=[1])
    gpu = rig.read().gpus[0]
    assert [link.index for link in gpu.nvlinks if not link.up] == [0]
    assert gpu.nvlink_errors.crc == 5000


@pytest.mark.parametrize("code", [Code.NOT_SUPPORTED, Code.DEPRECATED, Code.ARGUMENT_VERSION_MISMATCH])
def test_each_call_in_turn_may_be_unsupported(rig, code):
    for call in OPTIONAL:
        rig.fake.mend()
        rig.fake.fail(call, code)
        nvidia = rig.read()
        assert len(nvidia.gpus) == 8, call
        assert not unknowns(nvidia.gpus[0]), call


def test_a_failed_call_is_unknown_on_that_gpu_and_never_a_zero(rig):
    rig.fake.fail("nvmlDeviceGetTotalEccErrors", Code.UNKNOWN, gpu=2)
    rig.fake.fail("nvmlDeviceGetRemappedRows", Code.RESET_REQUIRED, gpu=5)
    gpus = rig.read().gpus
    assert {gpu.index: unknowns(gpu) for gpu in gpus if unknowns(gpu)} == {2: {"ecc"}, 5: {"remap"}}
    assert {gpu.index: gpu.errors for gpu in gpus if gpu.errors} == {5: (GpuError.RESET_REQUIRED,)}


def test_mig_and_refused_handles_are_no_fault(rig):
    rig.fake.set(0, mig=1, uuid="MIG-4f1c0d2e")
    rig.fake.fail("nvmlDeviceGetHandleByIndex", Code.NO_PERMISSION, gpu=1)
    nvidia = rig.read()
    gpu = nvidia.gpus[0]
    assert (gpu.uuid, gpu.mig, gpu.nvlinks, gpu.utilization) == ("MIG-4f1c0d2e", True, UNSUPPORTED, UNSUPPORTED)
    assert nvidia.unread == (UnreadGpu(index=1, error="no permission", lost=False),)
    assert nvidia.confined


@pytest.mark.parametrize(
    ("call", "code", "named"),
    [
        ("nvmlDeviceGetHandleByIndex", Code.GPU_IS_LOST, False),
        ("nvmlDeviceGetHandleByIndex", Code.UNKNOWN, False),
        ("nvmlDeviceGetUUID", Code.UNKNOWN, True),
        ("nvmlDeviceGetPciInfo", Code.GPU_IS_LOST, True),
        ("nvmlDeviceGetPowerUsage", Code.GPU_IS_LOST, True),
    ],
)
def test_a_lost_gpu_leaves_the_others_and_is_named_only_when_certain(rig, call, code, named):
    rig.read()
    rig.fake.fail(call, code, gpu=1)
    nvidia = rig.read()
    assert [gpu.index for gpu in nvidia.gpus] == [0, 2, 3, 4, 5, 6, 7]
    assert [(gpu.lost, gpu.pci) for gpu in nvidia.unread] == [(True, rig.fake.addresses[1] if named else None)]


def test_identity_follows_neither_index_nor_minor(rig):
    rig.fake.set(2, minor=6)
    before = {gpu.pci: (gpu.uuid, gpu.serial, gpu.minor) for gpu in rig.read().gpus}
    rig.fake.hide(1)
    del before[rig.fake.addresses[1]]
    gpus = rig.read().gpus
    assert {gpu.pci: (gpu.uuid, gpu.serial, gpu.minor) for gpu in gpus} == before
    assert (gpus[1].index, gpus[1].minor, gpus[1].uuid) == (1, 6, rig.fake.uuid(2))


def test_a_recovered_gpu_is_seen_by_a_new_worker(rig):
    rig.fake.lose(1)
    assert rig.read().unread
    rig.fake.mend()
    until(lambda: len(rig.read().gpus) == 8)
    assert rig.fake.calls() == ["opened", "closed", "opened"]


def test_a_library_with_only_the_essential_calls_is_enough(start):
    nvidia = start(without=OPTIONAL).read()
    assert len(nvidia.gpus) == 8
    assert not unknowns(nvidia.gpus[0])
    assert nvidia.gpus[0].ecc == UNSUPPORTED


def test_an_old_driver_is_read_through_its_older_calls(start):
    new = ["MemoryInfo_v2", "TemperatureV", "CurrentClocksEventReasons", "GpuFabricInfoV", "FieldValues"]
    rig = start(without=[f"nvmlDeviceGet{name}" for name in new])
    rig.fake.set_all(clock_events=0x40, nvlink_crc=9, clique=3, tlimit=None)
    gpu = rig.read().gpus[0]
    assert (gpu.temperature, gpu.temperature_margin, gpu.clock_events, gpu.memory_total) == (34, 53, 0x40, 81559 * MIB)
    assert (gpu.nvlink_errors.crc, gpu.fabric.clique, gpu.recovery_action) == (9, 3, UNSUPPORTED)


def test_constants_are_asked_for_once(rig):
    rig.read()
    rig.fake.trace()
    rig.read()
    assert "nvmlDeviceGetSerial" not in rig.fake.calls()
    assert rig.fake.calls().count("nvmlDeviceGetFieldValues") == 3 * 8


def test_an_xid_arrives_between_reads_even_from_a_lost_gpu(rig):
    rig.fake.fail("nvmlDeviceRegisterEvents", Code.NOT_SUPPORTED, gpu=0)
    rig.read()
    rig.fake.lose(1)
    rig.fake.xid(1, 79)
    assert until(lambda: rig.events) == [LogRecord("NVRM: Xid (PCI:0000:2a:00.0): 79", source=Source.NVML)]


@pytest.mark.parametrize("code", [Code.TIMEOUT, Code.UNKNOWN])
def test_a_wait_that_returns_at_once_does_not_spin(rig, code):
    rig.fake.fail("nvmlEventSetWait", code)
    rig.fake.trace()
    rig.read()
    until(lambda: rig.fake.calls().count("nvmlEventSetWait_v2") >= 3)
    assert rig.fake.calls().count("nvmlEventSetWait_v2") < 50


def test_no_gpu_is_registered_for_events_during_a_wait_for_them(rig):
    def order():
        return [call for call in rig.fake.calls() if call in ("nvmlDeviceRegisterEvents", "nvmlEventSetWait_v2")]

    rig.fake.fail("nvmlDeviceRegisterEvents", Code.UNKNOWN, gpu=7)
    rig.fake.trace()
    rig.read()
    until(lambda: len(order()) > 8)
    assert order()[:9] == ["nvmlDeviceRegisterEvents"] * 8 + ["nvmlEventSetWait_v2"]
    rig.fake.mend()
    rig.read()
    until(lambda: order().count("nvmlDeviceRegisterEvents") == 9 and order()[-1] == "nvmlEventSetWait_v2")
    rig.fake.xid(7, 48)
    assert [record.message[-4:] for record in until(lambda: rig.events)] == [": 48"]


def test_a_driver_that_sleeps_through_the_signal_is_let_go_of_without_a_shutdown_beneath_its_call(rig):
    rig.fake.hang("nvmlEventSetWait")
    rig.fake.trace()
    rig.read()
    until(lambda: "nvmlEventSetWait_v2" in rig.fake.calls())
    child = rig.reader._child
    assert rig.reader.close(60)
    assert child.fate == "exited with status 0"
    assert "nvmlShutdown" not in rig.fake.calls()


def test_lifetime_ecc_totals_are_asked_for_only_around_a_new_error(rig):
    def asked():
        before = rig.fake.calls().count("nvmlDeviceGetTotalEccErrors")
        ecc = rig.read().gpus[0].ecc
        return ecc, rig.fake.calls().count("nvmlDeviceGetTotalEccErrors") - before

    rig.fake.trace()
    assert [asked() for _ in range(3)] == [(Ecc(), 32), (Ecc(), 32), (Ecc(), 16)]
    rig.fake.set(0, volatile_uncorrected=1)
    assert asked() == (Ecc(volatile_uncorrected=1), 18)
    rig.fake.set(0, aggregate_uncorrected=1)  # late
    both = Ecc(volatile_uncorrected=1, aggregate_uncorrected=1)
    assert [asked(), asked()] == [(both, 18), (both, 16)]


def test_without_volatile_totals_the_lifetime_ones_are_always_asked_for(rig):
    rig.fake.set(0, volatile_corrected=None, volatile_uncorrected=None)
    for count in (0, 0, 0, 1):
        rig.fake.set(0, aggregate_uncorrected=count)
        assert rig.read().gpus[0].ecc == Ecc(aggregate_uncorrected=count)
