import pytest
from msgspec.structs import replace

from smid.checks.xid_recovery import recovery_action
from smid.demo.host import GPUS
from smid.model.gpu import DriverState, GpuError, Nvidia, UnreadGpu
from smid.model.pci import Kind, PciDevice
from smid.model.reading import UNSUPPORTED
from tests.health.bench import Bench


def test_a_healthy_host_stays_healthy():
    bench = Bench().look(1000)
    assert (bench.verdict, bench.events) == ("healthy", [])


@pytest.mark.parametrize(("how", "reason"), [("lose", "gpu-lost"), ("hide", "gpu-unlisted")])
def test_a_lost_gpu_is_blamed_by_address_and_the_others_keep_their_past(how, reason):
    bench = Bench().normal()
    parts = {id: part.uuid for id, part in bench.state.baseline.parts.items()}
    getattr(bench, how)(1).look(20)
    assert bench.found == [(reason, GPUS[1], "faulty")]
    assert [gpu.pci for gpu in bench.status.gpus if gpu.verdict != "healthy"] == [GPUS[1]]
    assert {id: part.uuid for id, part in bench.state.baseline.parts.items()} == parts
    assert bench.mend().look().verdict == "healthy"


def test_a_gpu_missing_from_boot_is_caught_by_memory():
    assert Bench().normal().reboot().unplug(GPUS[2]).look().found == [("gpu-missing", GPUS[2], "faulty")]


def test_a_gpu_missing_from_the_first_boot_is_caught_by_the_settings():
    assert Bench().unplug(GPUS[2]).look(60).verdict == "healthy"
    assert Bench(expect={"gpus": 8}).unplug(GPUS[2]).look().found == [("gpu-too-few", "", "faulty")]
    assert Bench(expect={"gpus": 8}).look().verdict == "healthy"


def test_gpus_on_the_bus_that_nvml_does_not_show_are_not_healthy():
    bench = Bench().driver(gpus=()).look(600)
    assert (bench.verdict, bench.found) == ("unknown", [])
    assert Bench().normal().driver(gpus=()).look(20).verdict == "faulty"


def test_a_container_that_may_open_only_some_gpus_finds_no_fault():
    bench = Bench().normal().hide(3).driver(confined=True).look(600)
    assert (bench.verdict, bench.found) == ("unknown", [])


def test_a_refused_handle_is_no_fault():
    refused = UnreadGpu(index=3, error="Insufficient Permissions", lost=False, pci=GPUS[3])
    assert Bench().normal().hide(3).driver(unread=(refused,)).look(600).found == []


@pytest.mark.parametrize("state", ["no library", "not loaded", "denied", "timeout", "crashed", "failed"])
def test_a_driver_absent_at_start_is_unknown_and_clears_by_itself(state):
    bench = Bench().set(nvidia=Nvidia(state=DriverState(state), detail="not there")).look(600)
    assert (bench.verdict, bench.found) == ("unknown", [])
    assert bench.mend().look().verdict == "healthy"


def test_a_hang_is_a_finding_and_one_time_out_is_not():
    hung = Nvidia(state=DriverState.TIMEOUT, detail="no answer in 10s")
    bench = Bench().normal().set(nvidia=hung).look()
    assert (bench.verdict, bench.found) == ("unknown", [])
    assert bench.look(20).found == [("driver-unresponsive", "nvidia", "faulty")]
    assert bench.mend().look().verdict == "faulty"
    assert bench.look(20).verdict == "healthy"


def test_a_slow_start_of_nvml_has_a_minute():
    bench = Bench().normal().set(nvidia=Nvidia(state=DriverState.TIMEOUT, detail="still starting", starting=True))
    assert (bench.look(40).verdict, bench.found) == ("unknown", [])
    assert bench.look(20).found == [("driver-unresponsive", "nvidia", "faulty")]


def test_a_gpu_passed_to_a_virtual_machine_is_counted_and_unsupported():
    bench = Bench(expect={"gpus": 8}).normal().hide(4).device(GPUS[4], driver="vfio-pci").look(600)
    assert (bench.verdict, bench.status.gpus[4].verdict) == ("healthy", "unsupported")


def test_a_host_that_passes_every_gpu_on_needs_no_driver():
    bench = Bench().normal().set(nvidia=Nvidia(state=DriverState.NOT_LOADED)).unload("nvidia", "nvidia_uvm")
    for address in GPUS:
        bench.device(address, driver="vfio-pci")
    assert bench.look(600).verdict == "healthy"


def test_a_console_card_under_another_driver_is_left_alone():
    bench = Bench()
    console = PciDevice(address="0000:02:00.0", kind=Kind.GPU, model="10de:128b", driver="nouveau")
    assert bench.set(pci=(*bench.snapshot.pci, console)).look(600).verdict == "healthy"


def test_a_host_with_no_accelerator_is_unknown_and_says_why():
    bench = Bench().set(pci=(), nics=(), nvidia=Nvidia(state=DriverState.NO_LIBRARY)).look()
    assert bench.verdict == "unknown"
    assert "no GPU" in bench.check("gpu").detail


@pytest.mark.parametrize("value", [1, 2, 3, 4, 99])
def test_the_drivers_recovery_action_is_obeyed(value):
    _, severity, action = recovery_action(value)
    bench = Bench().normal().gpu(5, recovery_action=value).look()
    (incident,) = bench.status.incidents
    assert (incident.pci, incident.severity, incident.action) == (GPUS[5], severity, action)
    assert bench.mend().look().found == []


@pytest.mark.parametrize(
    ("error", "reason", "severity"),
    [
        (GpuError.RESET_REQUIRED, "gpu-recovery-action", "faulty"),
        (GpuError.CORRUPTED_INFOROM, "gpu-inforom-corrupted", "degraded"),
        (GpuError.INSUFFICIENT_POWER, "gpu-power-cable", "faulty"),
        (GpuError.IRQ_ISSUE, "gpu-interrupt", "faulty"),
    ],
)
def test_an_nvml_error_that_blames_the_gpu_is_a_finding(error, reason, severity):
    bench = Bench().gpu(6, errors=(error,), recovery_action=UNSUPPORTED).look(20)
    assert bench.found == [(reason, GPUS[6], severity)]


def test_each_reading_in_turn_may_be_unsupported():
    gpu = Bench().snapshot.gpus[0]
    bare = type(gpu)(pci=gpu.pci, uuid=gpu.uuid, index=0)
    readings = [name for name in gpu.__struct_fields__ if getattr(bare, name) == UNSUPPORTED]
    bench = Bench().normal()
    for name in readings:
        assert bench.mend().gpus(**{name: UNSUPPORTED}).look(70).verdict == "healthy", name
    bench.driver(gpus=tuple(replace(it, **dict.fromkeys(readings, UNSUPPORTED)) for it in bench.snapshot.gpus))
    assert (bench.look(400).verdict, bench.check("ecc").status) == ("healthy", "unsupported")


def refusing(*errors, without=()):
    """A host whose GPUs 2, 3 and so on give these errors for a handle, and are not named by NVML."""
    bench = Bench().normal()
    unread = tuple(UnreadGpu(index=index, error=error, lost="lost" in error) for index, error in enumerate(errors, 2))
    silent = {*without, *(gpu.index for gpu in unread)}
    return bench.driver(gpus=tuple(gpu for gpu in bench.snapshot.gpus if gpu.index not in silent), unread=unread)


def asked(bench):
    return [(incident.reason, incident.subject, incident.action) for incident in bench.status.incidents]


@pytest.mark.parametrize(
    ("error", "reason", "action"),
    [
        ("insufficient power", "gpu-power-cable", "inspect"),
        ("Insufficient External Power", "gpu-power-cable", "inspect"),
        ("Unable to communicate with GPU because it is insufficiently powered.", "gpu-power-cable", "inspect"),
        ("interrupt problem", "gpu-interrupt", "reboot"),
        ("Interrupt Request Issue", "gpu-interrupt", "reboot"),
    ],
)
def test_a_handle_refused_for_a_fault_blames_the_silent_gpu_until_it_answers(error, reason, action):
    bench = refusing(error).look(30)
    assert asked(bench) == [(reason, GPUS[2], action)]
    assert bench.status.incidents[0].reasons == [reason]
    assert bench.mend().look().verdict == "healthy"


def test_each_nameless_gpu_gets_its_own_error():
    bench = refusing("GPU is lost", "insufficient power").look(30)
    assert sorted(asked(bench)) == [("gpu-lost", GPUS[2], "reboot"), ("gpu-power-cable", GPUS[3], "inspect")]


def test_a_loose_cable_that_cannot_be_placed_blames_no_gpu_and_asks_for_no_reboot():
    bench = refusing("insufficient power", without=[6]).look(60)
    assert asked(bench) == [("gpu-power-cable", "", "inspect")]
    assert bench.mend().look().verdict == "healthy"


def test_a_loose_cable_that_only_the_kernel_tells_of_asks_for_no_reboot():
    line = f"NVRM: GPU {GPUS[2]}: GPU does not have the necessary power cables connected."
    bench = Bench().hide(2).look().log(line).look(60)
    assert asked(bench) == [("nvrm-power-cable", GPUS[2], "inspect")]
    assert bench.status.incidents[0].reasons == ["nvrm-power-cable", "gpu-unlisted"]
    assert bench.reboot().mend().look().verdict == "healthy"


def test_a_corrupted_inforom_stands_while_a_new_validation_runs():
    bench = Bench().normal().gpu(1, errors=(GpuError.CORRUPTED_INFOROM,)).look()
    assert bench.mend().gpus(inforom_pending=True).look().found == [("gpu-inforom-corrupted", GPUS[1], "degraded")]
    assert bench.mend().look().found == []
    assert bench.gpus(inforom_pending=True).look().verdict == "healthy"
