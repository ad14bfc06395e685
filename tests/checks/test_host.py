import pytest

from smid.model.snapshot import Disk, DiskSpace, MemoryErrors, Sensor
from tests.health.bench import Bench

GIB = 1 << 30


def memory(**counts):
    return (MemoryErrors(id="mc0"), MemoryErrors(id="mc1", **counts))


def test_an_uncorrectable_error_is_one_incident_from_the_counter_and_the_log():
    bench = Bench().set(memory=memory()).normal().set(memory=memory(uncorrected=1)).look(10)
    assert bench.found == [("memory-uncorrectable", "mc1", "faulty")]
    bench.log("EDAC MC1: 1 UE memory read error on CPU_SrcID#0_Ha#0_Chan#1_DIMM#0 (channel:1 slot:0)")
    bench.log("Memory failure: 0x2f1a3c: recovery action for dirty LRU page: Recovered")
    (incident,) = bench.status.incidents
    assert incident.reasons == ["memory-uncorrectable", "edac-uncorrected", "memory-page-poisoned"]


def test_errors_from_before_the_install_are_a_note_and_the_next_one_counts():
    bench = Bench().set(memory=memory(uncorrected=3)).look(600).restart().look(60)
    assert (bench.verdict, len(bench.check("host").notes)) == ("healthy", 1)
    assert bench.set(memory=memory(uncorrected=4)).look(10).found == [("memory-uncorrectable", "mc1", "faulty")]


def test_an_error_in_a_later_boot_counts_though_it_came_before_smid_started():
    bench = Bench().set(memory=memory()).normal().reboot().set(memory=memory(uncorrected=1))
    assert bench.look(10).verdict == "faulty"


def test_a_person_can_clear_an_uncorrectable_error():
    bench = Bench().set(memory=memory()).normal().set(memory=memory(uncorrected=1)).look(10)
    bench.health.clear(bench.state.incidents[0], "a person cleared it", bench.now)
    assert bench.look().restart().look(10).verdict == "healthy"
    assert bench.set(memory=memory(uncorrected=2)).look(10).verdict == "faulty"


@pytest.mark.parametrize("firmware_first", [True, False])
@pytest.mark.parametrize(("severity", "verdict"), [("info", "healthy"), ("recoverable", "faulty")])
def test_the_firmwares_record_says_what_edac_has_counted(firmware_first, severity, verdict):
    bench = Bench().set(memory=memory(firmware_first=firmware_first)).normal()
    bench.log(f"{{1}}[Hardware Error]: event severity: {severity}")
    bench.log("EDAC MC1: 1 UE Unknown on unknown memory (page:0x0 offset:0x0 grain:1 - APEI location: node:0)")
    assert bench.set(memory=memory(uncorrected=1, firmware_first=firmware_first)).look(600).verdict == verdict


def test_a_dead_drive_is_found_in_the_log():
    bench = Bench().normal().log("nvme nvme2: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0xffff")
    assert bench.look().verdict == "degraded"


def test_corrected_errors_count_only_when_they_grow_fast():
    bench = Bench().set(memory=memory(corrected=50_000)).normal()
    assert bench.set(memory=memory(corrected=50_020)).look().found == []
    assert bench.set(memory=memory(corrected=51_000)).look().found == [("memory-correctable-rate", "mc1", "degraded")]


@pytest.mark.parametrize(
    ("space", "found"),
    [
        (DiskSpace(total=100 * GIB, free=GIB // 2), [("disk-full", "/var", "degraded")]),
        (DiskSpace(total=100 * GIB, free=50 * GIB, inodes=1000, free_inodes=2), [("disk-full", "/var", "degraded")]),
        (DiskSpace(total=100 * GIB, free=50 * GIB, read_only=True), [("disk-read-only", "/var", "faulty")]),
        (DiskSpace(total=100 * GIB, free=5 * GIB), []),
        (DiskSpace(total=30_000 * GIB, free=100 * GIB), []),
    ],
)
def test_a_system_disk_needs_room_and_must_be_writable(space, found):
    assert Bench().set(disks=(Disk(id="/var", space=space),)).look(60).found == found


@pytest.mark.parametrize("kind", ["fan", "power-supply"])
def test_a_fan_or_supply_that_worked_is_missed_and_an_empty_bay_is_not(kind):
    def sensors(ok):
        return (Sensor(id="empty", kind=kind, ok=False), Sensor(id="fitted", kind=kind, ok=ok))

    bench = Bench().set(sensors=sensors(True)).look(120)
    assert bench.found == []
    assert bench.set(sensors=sensors(False)).look(60).found == [(f"{kind}-failed", "fitted", "degraded")]
