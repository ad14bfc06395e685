import pytest
from msgspec.structs import replace

from smid.demo.host import GPUS, NICS
from smid.model.findings import Recovery
from smid.model.gpu import DriverState, Ecc, Fabric, FabricState, Nvidia, Remap
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import Disk, DiskSpace, Kubelet, MemoryErrors, NodeReport, Sensor
from tests.health.bench import Bench, links

SIBLINGS = [0, 1, 2, 4, 5, 6, 7]
LINK_FAILED = "NVLink: fatal error detected on link 1(0x10, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)"
TO_REBOOT = "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"


def test_a_storm_of_application_xids_is_a_few_events():
    bench = Bench().normal()
    for code in (13, 31, 43, 45, 69) * 200:
        bench.xid(0, code)
    bench.health.log.flush(bench.now.clock, everything=True)
    assert (bench.look().verdict, len(bench.events)) == ("healthy", 10)
    assert sum(event.fields["count"] for event in bench.events) == 1000


def test_the_kernels_word_decides_after_nvmls_bare_number():
    bench = Bench().normal().nvml_xid(0, 145).xid(0, 145, "RLW_CTRL Nonfatal XC0 i0 Link 0").nvml_xid(1, 149)
    assert bench.found == []
    assert bench.xid(1, 149, "NETIR_LINK_EVT Fatal XC0 i0 Link 01").found == [("xid-149", GPUS[1], "faulty")]


def test_a_restart_forgets_no_fault():
    bench = Bench().normal().xid(2, 48)
    (before,) = bench.status.incidents
    assert bench.restart().look(600).status.incidents == [before]


SIGNS = {
    "the kernel's Xid": lambda bench: bench.xid(3, 79),
    "NVML's Xid": lambda bench: bench.nvml_xid(3, 79),
    "a line without an Xid": lambda bench: bench.log(f"NVRM: GPU {GPUS[3]}: GPU has fallen off the bus."),
    "the recovery action": lambda bench: bench.gpu(3, recovery_action=1).look(),
    "NVML's error": lambda bench: bench.lose(3).look(),
    "the bus": lambda bench: bench.unplug(GPUS[3]).look(),
}


def test_each_sign_alone_is_a_fault_and_all_together_are_one():
    together = Bench().normal()
    for name, sign in SIGNS.items():
        assert [found[1:] for found in sign(Bench().normal()).found] == [(GPUS[3], "faulty")], name
        sign(together)
    assert (together.found, len(together.said("incident-opened"))) == ([("xid-79", GPUS[3], "faulty")], 1)
    assert together.state.incidents[0].lead.count == 1


SYMPTOMS = {
    "links": lambda bench, gpu: bench.gpu(gpu, nvlinks=links(16)),
    "xid 74": lambda bench, gpu: bench.xid(gpu, 74, LINK_FAILED),
    "xid 154": lambda bench, gpu: bench.xid(gpu, 154, TO_REBOOT),
    "recovery action": lambda bench, gpu: bench.gpu(gpu, recovery_action=2),
}


@pytest.mark.parametrize("cause_first", [True, False])
@pytest.mark.parametrize("cause", ["the kernel's Xid", "NVML's error", "the bus"])
@pytest.mark.parametrize("symptoms", [*([name] for name in SYMPTOMS), list(SYMPTOMS)], ids=" and ".join)
def test_a_lost_gpu_and_what_it_does_to_its_siblings_are_one_incident(symptoms, cause, cause_first):
    bench = Bench().normal()
    if cause_first:
        SIGNS[cause](bench)
    for name in symptoms:
        for gpu in SIBLINGS:
            SYMPTOMS[name](bench, gpu)
    bench.look(20)
    assert bench.verdict == "faulty"
    if not cause_first:
        SIGNS[cause](bench)
    assert [found[1:] for found in bench.look(60).found] == [(GPUS[3], "faulty")]
    assert bench.reboot().mend().look(400).verdict == "healthy"


def test_unrelated_faults_are_separate_incidents():
    bench = Bench().normal().xid(1, 48).xid(6, 119).port(NICS[0], state="DOWN").look(10)
    assert [subject for _, subject, _ in bench.found] == [GPUS[1], GPUS[6], NICS[0]]


@pytest.mark.parametrize(
    ("code", "cures"),
    [(92, {"quiet", "reset", "boot"}), (48, {"reset", "boot"}), (79, {"boot"}), (54, set())],
)
@pytest.mark.parametrize("event", ["restart", "another GPU's reset", "quiet", "reset", "boot", "clear"])
def test_a_latched_fault_ends_only_as_its_reason_requires(code, cures, event):
    bench = Bench().normal().xid(2, code)
    match event:
        case "restart":
            bench.restart()
        case "quiet":
            bench.clock += 2 * 86400
        case "boot":
            bench.reboot()
        case "clear":
            bench.health.clear(bench.state.incidents[0], "a person cleared it", bench.now)
        case _:
            bench.health.recover(Recovery(GPUS[2 if event == "reset" else 5], reset=True), bench.now)
    assert (bench.look().found == []) == (event in cures | {"clear"})


def test_someone_elses_reset_is_seen_in_the_counters():
    bench = Bench().normal().gpu(2, ecc=Ecc(volatile_uncorrected=1), remap=Remap(pending=True)).xid(2, 48).look()
    assert bench.verdict == "faulty"
    assert bench.mend().look().verdict == "healthy"


def test_a_fault_that_comes_again_in_the_new_boot_is_not_cleared_by_that_boot():
    bench = Bench().gpu(2, ecc=Ecc(volatile_corrected=5)).normal().xid(2, 119).look()
    bench.reboot().gpu(2, ecc=Ecc()).xid(2, 119).look(600)
    assert bench.found == [("xid-119", GPUS[2], "faulty")]


@pytest.mark.parametrize(
    "blind",
    [{"nvidia": Nvidia(state=DriverState.NO_LIBRARY)}, {"pci": Unknown("EIO")}, {"kernel_log": Unknown("denied")}],
)
def test_a_new_boot_clears_nothing_until_the_gpu_answers_and_the_log_is_read(blind):
    bench = Bench().normal().xid(2, 79).reboot().set(**blind).look(600)
    assert bench.found == [("xid-79", GPUS[2], "faulty")]
    assert bench.mend().look().found == []


FAULTS = {
    "remap": ("nvidia", lambda bench: bench.gpu(0, remap=Remap(failed=True))),
    "recovery": ("nvidia", lambda bench: bench.gpu(0, recovery_action=1)),
    "lost": ("nvidia", lambda bench: bench.lose(0)),
    "links": ("nvidia", lambda bench: bench.gpu(0, nvlinks=links(3))),
    "all links": ("nvidia", lambda bench: bench.gpus(nvlinks=links(3))),
    "fabric": ("nvidia", lambda bench: bench.gpus(fabric=Fabric(state=FabricState.COMPLETED, error="no"))),
    "brake": ("nvidia", lambda bench: bench.gpu(0, clock_events=0x80)),
    "missing": ("pci", lambda bench: bench.unplug(GPUS[0])),
    "unplaced": ("pci", lambda bench: bench.device(GPUS[0], numa=-1)),
    "port": ("nics", lambda bench: bench.port(NICS[0], state="DOWN")),
    "slow port": ("nics", lambda bench: bench.port(NICS[0], rate=100)),
    "module": ("modules", lambda bench: bench.unload("nvidia_uvm")),
    "numa": ("numa", lambda bench: bench.set(numa=bench.snapshot.numa[:1])),
    "kubelet": ("kubelet", lambda bench: bench.set(kubelet=Kubelet(healthz="500"))),
    "lease": ("node", lambda bench: bench.set(node=NodeReport(lease_age=99.0))),
    "memory": ("memory", lambda bench: bench.set(memory=(MemoryErrors(id="mc0", uncorrected=1),))),
    "disk": ("disks", lambda bench: bench.set(disks=(Disk(id="/", space=DiskSpace(total=999, free=0)),))),
    "fan": ("sensors", lambda bench: bench.set(sensors=(Sensor(id="fan1", kind="fan", ok=False),))),
}


@pytest.mark.parametrize("nothing", [Unknown("it timed out"), UNSUPPORTED], ids=["unknown", "unsupported"])
@pytest.mark.parametrize("fault", FAULTS)
def test_only_a_good_reading_clears_a_fault(fault, nothing):
    reading, cause = FAULTS[fault]
    bench = Bench().set(sensors=(Sensor(id="fan1", kind="fan", ok=True),), memory=(MemoryErrors(id="mc0"),)).normal()
    (incident,) = cause(bench).look(60).status.incidents
    bench.set(**{reading: nothing}).look(400)
    assert incident.reason in {it.id: it.reasons for it in bench.status.incidents}.get(incident.id, [])


def test_one_unknown_field_keeps_its_gpu_from_passing_for_healthy():
    bench = Bench().normal().gpu(4, remap=Unknown("Unknown Error")).look(600)
    assert (bench.verdict, bench.found) == ("unknown", [])
    assert [gpu.pci for gpu in bench.status.gpus if gpu.verdict == "unknown"] == [GPUS[4]]


def test_maintenance_opens_and_closes_nothing_but_the_hosts_own_faults():
    bench = Bench().set(memory=(MemoryErrors(id="mc0"),)).normal().xid(1, 48)
    bench.health.suspended = "a driver upgrade"
    bench.unload("nvidia").unplug(NICS[0]).set(nvidia=replace(bench.snapshot.nvidia, state=DriverState.CLOSED, gpus=()))
    bench.xid(2, 119).set(memory=(MemoryErrors(id="mc0", uncorrected=1),)).look(600)
    assert [reason for reason, _, _ in bench.found] == ["xid-48", "memory-uncorrectable"]
    assert "a driver upgrade" in bench.check("nic").detail
    assert [event.fields["reason"] for event in bench.said("finding")] == ["xid-119"]


def test_one_reset_is_not_counted_again_to_excuse_a_relapse():
    bench = Bench().gpu(3, ecc=Ecc(volatile_corrected=5)).look().xid(3, 62).look()
    bench.health.recover(Recovery(GPUS[3], reset=True), bench.now)
    bench.mend().xid(3, 62).look()
    assert [incident.lead.reason.name for incident in bench.state.incidents] == ["xid-62"]
