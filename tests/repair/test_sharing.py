"""smid shares a node with people and other tools: its taint is its own, and the cordon flag is everyone's."""

import pytest

from smid.model.control import Clear, Hold, Resume
from smid.repair.remediation import Failed
from tests.repair.watching import HOUR, REBOOT, is_clean, reach, status, told
from tests.simulation import host as faults

WHOLE = ["cordon", "drain", "reset-gpu", "release"]
TEST = {"test": ["diag"]}


def marks(node):
    return {name for name in ("ours", "flagged", "theirs", "cordon_slot", "repair_slot") if getattr(node.record, name)}


def mend(node, fault):
    node.recover(fault)
    node.reboot()
    node.world.run(HOUR)


def test_a_repair_that_works_never_touches_the_cordon_flag(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.OFF_THE_BUS)
    assert not world.run(HOUR, until=lambda: node.record.flagged)
    assert is_clean(node) and "reboot" in node.steps.deeds


@pytest.mark.parametrize(
    ("fault", "flagged"),
    [
        (faults.OFF_THE_BUS, True),
        (faults.DOUBLE_BIT, True),
        (faults.REMAP_FAILED, True),
        (faults.PORT_DOWN, False),
        (faults.KUBELET_DEAD, False),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_cordon_mode_sets_the_flag_with_the_taint_unless_the_fault_may_end_by_itself(fleet, fault, flagged):
    world, node = fleet(mode="cordon")
    node.suffer(fault)
    assert world.run(HOUR, until=lambda: node.record.ours)
    assert node.record.flagged == flagged


def test_repair_mode_sets_the_flag_once_it_has_nothing_left(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT.cured())
    assert world.run(5 * HOUR, until=lambda: node.record.flagged)
    assert told(node, "repair-stopped") and node.steps.deeds.count("reload-nvidia") == 1


def test_the_setting_taint_leaves_the_flag_alone(fleet):
    world, node = fleet(mode="cordon", kubernetes={"taint": True})
    node.suffer(faults.OFF_THE_BUS)
    world.run(HOUR)
    assert marks(node) == {"ours", "cordon_slot"}


@pytest.mark.parametrize("word", ["resume", "clear", "uncordon"])
def test_after_a_power_cycle_by_hand_the_node_is_ready_and_stays_cordoned_until_a_person_says(fleet, word):
    world, node = fleet(mode="cordon")
    node.suffer(faults.OFF_THE_BUS)
    world.run(60)
    incident = status(node).incidents[0].id
    mend(node, faults.OFF_THE_BUS)
    node.crash()
    world.run(24 * HOUR)
    assert (marks(node), status(node).repair.phase) == ({"flagged", "cordon_slot"}, "ready")
    assert [event.alert for event in told(node, "node-ready")] == [True] and not told(node, "node-released")
    if word == "uncordon":
        world.scheduler.uncordon_by_hand(node)
    else:
        node.ask(Resume() if word == "resume" else Clear(incident))
    world.run(60)
    assert is_clean(node)
    assert [event.fields["incident"] for event in told(node, "node-released")] == [incident]


def test_clearing_a_latched_fault_lifts_the_cordon(fleet):
    world, node = fleet(mode="cordon")
    node.suffer(faults.DOUBLE_BIT)
    world.run(60)
    node.ask(Clear(status(node).incidents[0].id))
    world.run(120)
    assert is_clean(node) and not told(node, "node-ready") and not told(node, "node-uncordoned")


def test_a_word_given_while_the_fault_is_still_there_lifts_nothing_then_or_later(fleet):
    world, node = fleet(mode="cordon")
    node.suffer(faults.REMAP_FAILED)
    world.run(60)
    node.ask(Clear(status(node).incidents[0].id))
    assert not world.run(HOUR, until=lambda: not node.record.flagged)
    mend(node, faults.REMAP_FAILED)
    assert status(node).repair.phase == "ready"


def test_an_uncordon_leaves_the_taint_says_how_to_overrule_and_is_not_fought(fleet):
    world, node = fleet(mode="cordon")
    node.suffer(faults.OFF_THE_BUS)
    world.run(60)
    world.scheduler.uncordon_by_hand(node)
    world.run(HOUR)
    node.crash()
    world.run(HOUR)
    assert marks(node) == {"ours", "cordon_slot"} and not told(node, "node-overruled")
    (event,) = told(node, "node-uncordoned")
    assert "remove the taint smid.io/faulty, or run `smid clear`" in event.message


def test_removing_the_taint_overrules_smid_and_leaves_the_flag_to_the_person(fleet):
    world, node = fleet(mode="cordon")
    node.suffer(faults.OFF_THE_BUS)
    world.run(60)
    world.scheduler.remove_taint(node)
    world.run(HOUR)
    assert marks(node) == {"flagged", "cordon_slot"} and told(node, "node-overruled")
    world.scheduler.uncordon_by_hand(node)
    world.run(HOUR)
    assert is_clean(node)


@pytest.mark.parametrize("step", ["take-slot", "drain"])
def test_a_persons_cordon_stops_a_repair_and_stays(fleet, step):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.OFF_THE_BUS)
    reach(node, step)
    world.scheduler.cordon_by_hand(node)
    world.run(24 * HOUR)
    assert "reboot" not in node.steps.deeds and marks(node) == {"ours", "theirs", "cordon_slot"}
    mend(node, faults.OFF_THE_BUS)
    node.ask(Resume())
    world.run(HOUR)
    assert marks(node) == {"theirs"}
    assert [event.alert for event in told(node, "node-ready")] == [False]


def test_a_fault_under_a_rolling_upgrades_cordon_keeps_the_node_out_after_it(fleet):
    world, node = fleet()
    world.scheduler.cordon_by_hand(node)
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert marks(node) == {"ours", "theirs"}
    world.scheduler.uncordon_by_hand(node)
    reach(node, "reset-gpu")
    assert marks(node) == {"ours", "cordon_slot", "repair_slot"}
    world.run(HOUR)
    assert node.steps.deeds == WHOLE


def test_a_bad_rule_cannot_empty_a_cluster_behind_a_rolling_upgrade(fleet):
    world, *nodes = fleet(4, mode="cordon")
    for node in nodes:
        world.scheduler.cordon_by_hand(node)
        node.suffer(faults.DOUBLE_BIT)
        world.run(60)
        world.scheduler.uncordon_by_hand(node)
    world.run(HOUR)
    assert [node.record.out for node in nodes] == [True, True, False, False]
    assert status(nodes[3]).repair.waiting_for_budget and not told(nodes[3], "node-overruled")


def test_a_rule_that_comes_and_goes_cannot_leave_every_node_cordoned(fleet):
    world, *nodes = fleet(4, mode="cordon")
    for node in nodes:
        node.suffer(faults.REMAP_FAILED)
        world.run(600)
        node.recover(faults.REMAP_FAILED)
        world.run(600)
    assert sum(node.record.out for node in nodes) == 2


def test_smid_begins_no_repair_under_the_flag_that_it_set_for_a_person(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.REMAP_FAILED)
    world.run(HOUR)
    mend(node, faults.REMAP_FAILED)
    node.suffer(faults.OFF_THE_BUS)  # the technician pulls a board
    world.run(24 * HOUR)
    assert "reboot" not in node.steps.deeds and "smid resume" in status(node).repair.summary
    node.ask(Resume())
    world.run(HOUR)
    assert is_clean(node) and "reboot" in node.steps.deeds


@pytest.fixture
def held(fleet):
    world, node = fleet(repair=TEST)
    node.suffer(faults.REMAP_FAILED)
    reach(node, "drain")
    node.ask(Hold("RMA"))
    world.run(HOUR)
    return node


def test_a_hold_keeps_the_node_out_without_a_slot_through_a_mend_and_an_uncordon(held):
    assert marks(held) == {"ours", "flagged"}
    mend(held, faults.REMAP_FAILED)
    held.world.scheduler.uncordon_by_hand(held)
    held.world.run(HOUR)
    assert marks(held) == {"ours"} and status(held).repair.held_by_hand
    assert "smid resume" in told(held, "node-uncordoned")[0].message


def test_a_held_node_that_registers_again_is_still_held(held):
    mend(held, faults.REMAP_FAILED)
    held.world.scheduler.recreate(held)
    held.world.run(60)
    assert marks(held) == {"ours", "flagged"} and status(held).repair.phase == "held"


@pytest.mark.parametrize("passes", [True, False])
def test_after_a_hold_the_node_is_tested_and_its_return_is_an_event(held, passes):
    mend(held, faults.REMAP_FAILED)
    held.steps.trouble = {} if passes else {"site-test": Failed}
    held.ask(Resume())
    held.world.run(HOUR)
    assert held.steps.deeds.count("site-test") == 1
    assert (is_clean(held), len(told(held, "node-released")), held.record.flagged) == (passes, passes, not passes)


def test_a_held_node_that_a_person_puts_back_has_that_event_too(held):
    mend(held, faults.REMAP_FAILED)
    held.world.scheduler.uncordon_by_hand(held)
    held.world.scheduler.remove_taint(held)
    held.world.run(HOUR)
    assert is_clean(held) and len(told(held, "node-released")) == 1 and not status(held).repair.held


def test_the_sites_test_never_runs_beside_jobs(fleet):
    world, node = fleet(repair=TEST)
    node.steps.trouble["site-test"] = Failed
    node.suffer(faults.KUBELET_DEAD)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "restart-service", "release"]
    assert any("not tested" in event.message for event in told(node, "repair-step"))
