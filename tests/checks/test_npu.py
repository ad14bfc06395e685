import pytest

from smid.checks.npu import CHECK
from smid.health.seen import Seen
from smid.model.baseline import Baseline, Part
from smid.model.counters import Counters
from smid.model.findings import Action, Judgement
from smid.model.pci import Kind, PciDevice
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.settings import Expected
from smid.model.snapshot import Npu, Snapshot

GOOD = {"health": "OK", "temperature": 70, "uncorrected_errors": 0, "isolated_pages": 2, "hccs_ok": True}


def chip(card, number=0, **changes):
    return Npu(pci=f"0000:0{card}:00.0", card=card, chip=number, index=card, **GOOD | {"hccs_lanes": 28} | changes)


def bus(npus, driver="devdrv_device_driver"):
    return tuple(PciDevice(address=pci, kind=Kind.NPU, driver=driver) for pci in sorted({npu.pci for npu in npus}))


def memory(npus, accepted=False):
    return Baseline(parts={npu.id: Part(npu.id, Kind.NPU, links=npu.hccs_lanes, accepted=accepted) for npu in npus})


FOUR = tuple(chip(card) for card in range(4))


def judge(npus, pci=(), baseline=None, expected=0, excluded=()):
    snapshot = Snapshot(npus=npus, pci=pci, excluded=excluded)
    seen = Seen(snapshot, baseline or Baseline(), Expected(npus=expected), CHECK.settings(), Counters(), 0)
    for rule in CHECK.rules:
        seen.judgement.findings.extend(rule.judge(seen))
    return seen.judgement


def found(*args, **options):
    return [(finding.reason.name, finding.subject) for finding in judge(*args, **options).findings]


def test_healthy_chips_are_judged_and_raise_nothing():
    judgement = judge(FOUR, bus(FOUR), memory(FOUR), expected=4)
    assert not judgement.findings and not judgement.unknown
    assert judgement.judged >= {npu.id for npu in FOUR}


@pytest.mark.parametrize("npus", [UNSUPPORTED, Unknown("npu-smi came with the image, and finds no driver")])
@pytest.mark.parametrize("pci", [(), Unknown("no sysfs")])
def test_a_host_without_npus_judges_nothing_and_needs_nothing(npus, pci):
    assert judge(npus, pci) == Judgement()


@pytest.mark.parametrize("npus", [UNSUPPORTED, Unknown("timed out")])
def test_npus_that_cannot_be_asked_are_unknown_and_not_missing(npus):
    judgement = judge(npus, bus(FOUR), memory(FOUR), expected=8)
    assert judgement.unknown and not judgement.findings and not judgement.judged


def test_npus_given_to_virtual_machines_are_no_fault():
    assert judge(UNSUPPORTED, bus(FOUR, "vfio-pci"), memory(FOUR), expected=4) == Judgement()
    assert not found(FOUR[:3], bus(FOUR[:3]) + bus(FOUR[3:], "vfio-pci"), memory(FOUR), expected=4)


@pytest.mark.parametrize(("npus", "pci"), [(FOUR[:3], FOUR[:3]), (FOUR[:3], FOUR), (Unknown("hangs"), FOUR[:3])])
def test_a_lost_chip_is_one_finding(npus, pci):
    assert found(npus, bus(pci), memory(FOUR), expected=4) == [("npu-missing", FOUR[3].id)]


def test_one_chip_of_a_two_chip_card_can_be_missing():
    card = (chip(1, 0), chip(1, 1))
    assert found(card[:1], bus(card), memory(card)) == [("npu-missing", "0000:01:00.0/1")]


def test_a_renumbered_bus_is_no_loss():
    moved = (*FOUR[:3], chip(7))
    assert not found(moved, bus(moved), memory(FOUR))


def test_a_first_boot_is_judged_by_the_bus_and_the_settings():
    assert found(FOUR[:3], bus(FOUR)) == [("npu-unlisted", FOUR[3].pci)]
    assert found(FOUR, bus(FOUR), expected=8) == [("npu-missing", "")]


def test_an_excluded_chip_is_neither_judged_nor_missed():
    for npus in (FOUR[:3], (*FOUR[:3], chip(3, health="Critical"))):
        assert not found(npus, bus(FOUR[:3]), memory(FOUR), expected=4, excluded=(FOUR[3].pci,))


@pytest.mark.parametrize(
    ("change", "reason", "severity"),
    [
        ({"health": "Warning"}, "npu-warning", "degraded"),
        ({"health": "Alarm"}, "npu-alarm", "faulty"),
        ({"health": "Critical"}, "npu-alarm", "faulty"),
        ({"uncorrected_errors": 1}, "npu-ecc-uncorrected", "faulty"),
        ({"isolated_pages": 64}, "npu-memory-worn", "faulty"),
        ({"temperature": 95}, "npu-hot", "degraded"),
        ({"hccs_ok": False}, "npu-hccs-fault", "faulty"),
        ({"hccs_lanes": 26}, "npu-hccs-narrow", "degraded"),
    ],
)
def test_one_bad_reading_is_blamed_on_that_chip_alone(change, reason, severity):
    (finding,) = judge((*FOUR[:3], chip(3, **change)), bus(FOUR)).findings
    assert (finding.reason.name, finding.subject, finding.severity) == (reason, FOUR[3].id, severity)


def test_lanes_are_compared_with_the_past_when_all_chips_lost_them():
    narrow = tuple(chip(card, hccs_lanes=24) for card in range(4))
    assert len(found(narrow, bus(FOUR), memory(FOUR))) == 4


def test_an_accepted_chip_may_differ_from_its_siblings():
    odd = (*FOUR[:3], chip(3, hccs_lanes=24))
    assert not found(odd, bus(odd), memory(odd, accepted=True))


def test_cards_without_a_bridge_have_no_hccs_fault():
    alone = tuple(chip(card, hccs_ok=False, hccs_lanes=0) for card in range(2))
    assert not found(alone, bus(alone))


def test_no_reason_asks_for_a_repair_made_for_nvidia_gpus():
    assert {reason.action for reason in CHECK.reasons} <= {Action.NONE, Action.REBOOT, Action.INSPECT}
