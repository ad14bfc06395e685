import pytest

from smid.model.control import Hold, Pause, Repair, Resume, SetMaintenance
from smid.model.errors import SmidError
from tests.repair.watching import HOUR, REBOOT, is_clean, reach, status, told
from tests.simulation import host as faults

WHOLE = ["cordon", "drain", "reset-gpu", "release"]
BY_HAND = Repair("reset-gpu", "0", dry_run=False)


def test_over_budget_a_node_is_faulty_alerts_once_and_waits_its_turn(fleet):
    world, first, second = fleet(2, budget={"cordoned": 1})
    first.suffer(faults.PORT_DOWN)
    world.run(60)
    second.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert second.steps.deeds == []
    assert status(second).verdict == "faulty" and status(second).repair.waiting_for_budget
    assert [it.alert for it in told(second, "repair-queued")] == [True]
    first.recover(faults.PORT_DOWN)
    world.run(HOUR)
    assert second.steps.deeds == WHOLE


def test_a_bad_rule_cannot_roll_through_the_fleet_faster_than_the_hourly_limit(fleet):
    world, *nodes = fleet(6, budget={"cordoned": 3, "repairing": 2, "repairs_per_hour": 2})
    for node in nodes:
        node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR - 1)
    assert sum("reset-gpu" in node.steps.deeds for node in nodes) == 2
    world.run(3 * HOUR)
    assert all(node.steps.deeds == WHOLE and is_clean(node) for node in nodes)


def test_a_degraded_node_does_not_keep_a_cordon_while_it_waits_for_a_repair_slot(fleet):
    world, slow, degraded, broken = fleet(3, budget={"cordoned": 3, "repairing": 1})
    slow.record.protected = True
    slow.suffer(faults.DOUBLE_BIT)
    reach(slow, "drain")
    degraded.record.busy = degraded.record.wanted = False
    degraded.suffer(faults.REMAP_PENDING)
    world.run(60)
    broken.suffer(faults.KUBELET_DEAD.cured())
    world.run(120)
    assert broken.record.ours and not degraded.record.ours
    broken.host.faults.clear()
    world.audit.recovered(broken, faults.KUBELET_DEAD)
    broken.ask(Resume())
    world.run(5 * HOUR)
    assert status(degraded).verdict == "healthy"


def test_a_slot_survives_its_holders_reboot(fleet):
    world, first, second = fleet(2, repair=REBOOT, budget={"cordoned": 2, "repairing": 1})
    first.suffer(faults.OFF_THE_BUS)
    reach(first, "reboot")
    second.suffer(faults.DOUBLE_BIT)
    world.run(HOUR, until=lambda: told(first, "repair-verified"))
    assert second.steps.deeds == ["cordon"]
    world.run(HOUR)
    assert second.steps.deeds == WHOLE


def test_a_node_that_is_created_again_is_cordoned_again_and_needs_a_new_slot(fleet):
    world, node = fleet()
    node.record.protected = True
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "drain")
    world.scheduler.recreate(node)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", *WHOLE]
    assert not told(node, "node-overruled")


def test_a_relapse_climbs_the_ladder_after_the_cool_down_however_long_that_is(fleet):
    world, node = fleet(repair={"cooldown": HOUR})
    node.suffer(faults.DOUBLE_BIT.cured("reload-nvidia"))
    reach(node, "reset-gpu")
    world.run(600)
    node.crash()
    world.run(HOUR - 700)
    assert "cool down" in status(node).repair.summary
    world.run(HOUR)
    assert node.steps.deeds.count("reload-nvidia") == 1


def test_a_service_that_keeps_dying_is_not_restarted_for_ever(fleet):
    world, node = fleet()
    for _ in range(6):
        node.suffer(faults.KUBELET_DEAD)
        world.run(HOUR)
    assert node.steps.deeds.count("restart-service") == 3
    assert "drain" not in node.steps.deeds


def test_a_lost_record_of_attempts_allows_none_until_a_person_says_so(fleet):
    world, node = fleet()
    node.decider.state.repair.history_lost_until = 72 * HOUR
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "drain"]
    node.ask(Resume())
    world.run(HOUR)
    assert node.steps.deeds == WHOLE


@pytest.mark.parametrize("what", ["scheduler", "store"])
def test_nothing_disruptive_starts_in_an_outage_or_just_after_it(fleet, what):
    world, node = fleet(repair={"outage_wait": 200})
    switch = {
        "scheduler": lambda down: world.scheduler.set_outage("no answer" * down),
        "store": lambda down: node.set_store(works=not down),
    }[what]
    switch(True)
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon"] * (what == "store")
    switch(False)
    node.stir(0)
    world.run(99)
    assert node.steps.deeds == ["cordon"]
    world.run(HOUR)
    assert node.steps.deeds == WHOLE


def test_an_outage_within_one_request_still_calls_for_the_wait(fleet):
    world, node = fleet(repair={"outage_wait": 200})
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "take-slot")
    world.scheduler.set_outage("no answer")
    world.scheduler.set_outage("")
    world.run(99)
    assert node.steps.deeds == ["cordon"]


def test_a_dead_control_plane_restarts_only_the_kubelet_that_is_locally_dead(fleet):
    world, silent, dead = fleet(2)
    world.scheduler.set_outage("no answer")
    silent.suffer(faults.LEASE_STALE)
    dead.suffer(faults.KUBELET_DEAD)
    world.run(HOUR)
    world.scheduler.set_outage("")
    world.run(30)
    silent.recover(faults.LEASE_STALE)
    world.run(HOUR)
    assert (silent.steps.deeds, dead.steps.deeds) == ([], ["restart-service"])


def test_a_remedy_that_has_begun_outlasts_an_outage_but_not_a_pause(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "reset-gpu")
    world.scheduler.set_outage("no answer")
    assert not node.steps.cancelled
    node.ask(Pause(HOUR))
    assert node.steps.cancelled


def test_what_was_mended_during_maintenance_is_not_repaired_after_it(fleet):
    world, node = fleet()
    node.ask(SetMaintenance(HOUR))
    node.suffer(faults.READ_ONLY)
    world.run(300)
    node.host.faults.clear()
    world.audit.recovered(node, faults.READ_ONLY)
    node.ask(SetMaintenance(0))
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "release"]
    assert not told(node, "repair-started")


def test_a_persons_cordon_stays_and_takes_no_slot(fleet):
    world, node = fleet()
    world.scheduler.cordon_by_hand(node)
    node.suffer(faults.REMAP_FAILED)
    world.run(HOUR)
    assert not (node.record.cordon_slot or node.record.repair_slot)
    node.recover(faults.REMAP_FAILED)
    world.run(HOUR)
    assert node.record.theirs and is_clean(node) and node.steps.deeds == ["cordon", "release"]


def test_a_hold_under_a_persons_cordon_outlasts_an_uncordon(fleet):
    world, node = fleet()
    world.scheduler.cordon_by_hand(node)
    node.ask(Hold("new fans"))
    world.run(HOUR)
    world.scheduler.uncordon_by_hand(node)
    world.run(HOUR)
    assert node.record.ours and not node.record.cordon_slot
    node.ask(Resume())
    world.run(HOUR)
    assert is_clean(node)


def test_a_hold_that_is_taken_back_at_once_leaves_no_repair_without_its_slot(fleet):
    world, node = fleet()
    node.ask(BY_HAND)
    reach(node, "take-slot")
    node.ask(Hold(""))
    reach(node, "cordon")
    node.ask(Resume())
    world.run(HOUR)
    assert is_clean(node)


@pytest.mark.parametrize("step", ["take-slot", "drain", "reset-gpu"])
def test_removing_the_taint_cancels_the_plan_clears_the_marks_and_is_not_fought(fleet, step):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.DOUBLE_BIT)
    reach(node, step)
    world.scheduler.remove_taint(node)
    world.run(HOUR)
    node.crash()
    world.run(24 * HOUR)
    assert node.steps.deeds == ["cordon", "drain"][: 1 + (step == "reset-gpu")]
    assert is_clean(node)
    assert [it.alert for it in told(node, "node-overruled")] == [True]
    assert "a person put it back" in status(node).repair.summary


def test_an_overruling_is_noticed_after_a_restart_and_covers_no_later_fault(fleet):
    world, node = fleet(mode="cordon")
    node.suffer(faults.DOUBLE_BIT)
    world.run(60)
    node.crash(60)
    world.scheduler.remove_taint(node)
    world.scheduler.uncordon_by_hand(node)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon"]
    node.suffer(faults.PORT_DOWN)
    world.run(60)
    assert node.steps.deeds == ["cordon", "cordon"]


def test_a_pause_stops_all_action_outlives_a_restart_and_runs_out(fleet):
    world, node = fleet()
    node.ask(Pause(HOUR))
    node.suffer(faults.DOUBLE_BIT)
    world.run(60)
    node.crash()
    world.run(HOUR - 100)
    assert node.steps.deeds == []
    assert len(told(node, "repair-withheld")) == 1
    world.run(HOUR)
    assert node.steps.deeds == WHOLE


def test_the_cluster_wide_switch_stops_a_repair_under_way(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "drain")
    world.scheduler.set_switch(off=True)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon"] and not node.record.repair_slot
    world.scheduler.set_switch(off=False)
    world.run(HOUR)
    assert node.steps.deeds == WHOLE


def test_with_no_scheduler_a_disruptive_repair_needs_its_own_leave(fleet):
    for standalone, deeds in ((False, ["cordon"]), (True, WHOLE)):
        world, node = fleet(kubernetes=None, repair={"standalone": standalone})
        node.suffer(faults.DOUBLE_BIT)
        world.run(HOUR)
        assert node.steps.deeds == deeds


@pytest.mark.parametrize("impossible", [set(), {"reset-gpu"}], ids=["first rung", "first rung skipped"])
@pytest.mark.parametrize(
    "fault", [faults.DOUBLE_BIT, faults.OFF_THE_BUS, faults.KUBELET_DEAD, faults.REMAP_FAILED], ids=lambda it: it.name
)
def test_observe_records_exactly_what_repair_does(fleet, fault, impossible):
    nodes = {}
    for mode in ("observe", "repair"):
        world, nodes[mode] = fleet(mode=mode, repair=REBOOT)
        nodes[mode].steps.impossible = impossible
        nodes[mode].suffer(fault)
        world.run(HOUR)
    (recorded,) = told(nodes["observe"], "repair-withheld")
    done = told(nodes["repair"], "repair-started")[-1]
    assert recorded.fields["steps"] == done.fields["steps"]
    assert nodes["observe"].steps.deeds == []


def test_a_repair_by_hand_meets_the_same_guards(fleet):
    world, node = fleet(repair={"attempts": 1})
    assert node.ask(Repair("reset-gpu", "0")).steps == ["cordon", "take-slot", "drain", "reset-gpu 0000:18:00.0"]
    assert isinstance(node.ask(Repair("reboot", dry_run=False)), SmidError)
    node.ask(Pause(60))
    assert "paused" in str(node.ask(BY_HAND))
    world.run(120)
    assert node.steps.deeds == []
    node.ask(BY_HAND)
    assert "under way" in str(node.ask(BY_HAND))
    world.run(HOUR)
    assert node.steps.deeds == WHOLE
    assert "smid resume" in str(node.ask(BY_HAND))


@pytest.mark.parametrize("accident", ["crash", "reboot"])
@pytest.mark.parametrize("into", [0, 0.7], ids=["before it acts", "after it acts"])
@pytest.mark.parametrize("step", ["cordon", "take-slot", "drain", "reset-gpu", "reboot", "give-slot", "release"])
def test_after_an_accident_at_any_step_the_repair_resumes_or_rolls_back(fleet, step, into, accident):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.OFF_THE_BUS if step == "reboot" else faults.DOUBLE_BIT)
    reach(node, step)
    world.run(into)
    getattr(node, accident)()
    world.run(2 * HOUR)
    assert all(attempt.outcome for attempt in node.decider.state.repair.attempts)
    assert node.steps.deeds.count("reboot") <= 1
    assert is_clean(node) and status(node).verdict == "healthy"


def test_a_crash_just_before_the_reboot_is_no_reboot_and_no_second_attempt(fleet):
    world, node = fleet(repair=REBOOT | {"attempts": 1})
    node.suffer(faults.OFF_THE_BUS)
    reach(node, "reboot")
    node.crash()
    world.run(60)
    assert node.steps.deeds.count("reboot") == 1
    world.run(HOUR)
    assert is_clean(node) and len(node.decider.state.repair.attempts) == 1


def test_a_person_who_cordons_while_smid_is_down_is_not_rebooted_by_its_second_try(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.OFF_THE_BUS)
    reach(node, "reboot")
    node.crash()
    world.scheduler.cordon_by_hand(node)
    world.run(HOUR)
    assert "reboot" not in node.steps.deeds and told(node, "repair-cancelled")
