"""No slow step, spent budget or fleeting repair leaves a bad node taking work, and no drain is wider than needed."""

import pytest

from smid.model.control import Repair, Resume
from smid.model.settings import Budget
from tests.repair.watching import HOUR, REBOOT, is_clean, reach, status, told
from tests.simulation import host as faults

DAY = 24 * HOUR


def test_a_cordon_does_not_wait_for_a_step_under_way(fleet):
    world, node = fleet()
    node.suffer(faults.NO_UVM)
    reach(node, "load-module")
    world.run(2)
    node.suffer(faults.DOUBLE_BIT)
    world.run(1)
    assert node.record.ours and node.decider.state.repair.running.name == "load-module"
    world.run(HOUR)
    assert is_clean(node)


@pytest.mark.parametrize(
    ("nodes", "certain", "suspected"),
    [(None, 1, 1), (1, 1, 1), (2, 1, 1), (3, 2, 1), (5, 2, 1), (6, 3, 2), (39, 3, 2), (100, 10, 6), (1000, 100, 66)],
)
def test_the_default_budget_for_cordons(nodes, certain, suspected):
    assert (Budget().cordoned.of(nodes), Budget().cordoned.of(nodes, suspected=True)) == (certain, suspected)


def test_in_a_small_cluster_a_node_that_awaits_a_part_leaves_room_for_the_next_fault(fleet):
    world, rma, other, *_ = fleet(4)
    rma.suffer(faults.REMAP_FAILED)
    world.run(DAY)
    other.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert other.steps.deeds == ["cordon", "drain", "reset-gpu", "release"]


def test_a_racks_dead_ports_leave_room_for_a_certain_fault_even_on_a_node_that_waits(fleet):
    world, *nodes = fleet(8, mode="cordon")
    for node in nodes:
        node.suffer(faults.PORT_DOWN)
    world.run(HOUR)
    waiting = [node for node in nodes if not node.record.ours]
    assert len(waiting) == 6
    waiting[0].suffer(faults.DOUBLE_BIT)
    world.run(1)
    assert waiting[0].record.ours


def test_over_budget_a_dead_service_is_still_restarted_and_nothing_is_drained(fleet):
    world, rma, node = fleet(2)
    rma.suffer(faults.REMAP_FAILED)
    world.run(HOUR)
    node.suffer(faults.DOUBLE_BIT)
    node.suffer(faults.KUBELET_DEAD)
    world.run(HOUR)
    assert node.steps.deeds == ["restart-service"]
    assert ([incident.reason for incident in status(node).incidents], status(node).repair.phase) == (
        ["xid-48"],
        "cordoning",
    )
    assert status(node).repair.waiting_for_budget


@pytest.mark.slow
def test_under_slurm_a_node_waits_for_its_job_without_a_slot_and_goes_on_when_it_ends(fleet):
    world, slow, idle = fleet(2, kubernetes=None, slurm={}, budget={"cordoned": 2})
    slow.record.protected = True
    slow.suffer(faults.DOUBLE_BIT)
    reach(slow, "drain")
    idle.record.busy = idle.record.wanted = False
    idle.suffer(faults.DOUBLE_BIT)
    world.run(600)
    assert idle.steps.deeds == ["cordon", "reset-gpu", "release"]
    assert not world.run(3 * DAY, until=lambda: slow.record.repair_slot)
    assert [event.alert for event in told(slow, "repair-waiting")] == [True]
    slow.record.busy = False
    world.run(600)
    assert slow.steps.deeds == ["cordon", "reset-gpu", "release"]


def test_a_reset_whose_fault_is_back_within_seconds_did_not_work(fleet):
    world, node = fleet()
    node.suffer(faults.GSP_TIMEOUT)
    assert world.run(HOUR, until=lambda: told(node, "incident-closed"))
    world.run(3)
    node.suffer(faults.GSP_TIMEOUT)
    world.run(HOUR)
    verdicts = [(event.fields["step"], event.fields["outcome"]) for event in told(node, "repair-verified")]
    assert verdicts == [("reset-gpu", "failed"), ("reload-nvidia", "done")]


def daily(node, fault, days):
    for _ in range(days):
        node.suffer(fault)
        node.world.run(DAY + 60)
        node.crash()
        node.world.run(60)


def test_a_gpu_that_fails_every_day_is_handed_to_a_person_with_its_history(fleet):
    world, node = fleet(repair=REBOOT)
    daily(node, faults.GSP_TIMEOUT, 2)
    node.ask(Resume())  # as at the end of a pause
    daily(node, faults.GSP_TIMEOUT, 4)
    assert node.steps.deeds.count("reset-gpu") == 3 and node.steps.deeds[-1] == "drain"
    relapses, opened = told(node, "repair-relapsed"), told(node, "incident-opened")
    assert [event.fields["relapses"] for event in relapses] == [1, 2, 3]
    assert [event.fields["repaired"] for event in relapses] == [event.fields["incident"] for event in opened[:3]]
    assert told(node, "node-held")[0].message.count("reset-gpu for xid-119 lasted") == 3
    node.reboot()
    world.run(DAY)
    assert (status(node).verdict, node.record.ours, node.record.flagged) == ("healthy", True, True)


def test_a_lemon_that_a_person_gives_another_try_is_handed_back_at_its_next_relapse(fleet):
    world, node = fleet()
    daily(node, faults.GSP_TIMEOUT, 4)
    node.ask(Resume())
    world.run(DAY)
    assert is_clean(node)
    daily(node, faults.GSP_TIMEOUT, 1)
    assert node.steps.deeds.count("reset-gpu") == 4 and status(node).repair.held


def test_a_swap_ends_a_lemons_hold_and_its_record(fleet):
    world, node = fleet()
    daily(node, faults.GSP_TIMEOUT, 4)
    node.host.faults = [faults.Fault("a new GPU", "none", faults.gpu(1, uuid="GPU-new", serial="2"))]
    node.reboot()
    world.run(HOUR)
    assert status(node).repair.phase == "ready"
    world.scheduler.uncordon_by_hand(node)
    daily(node, faults.GSP_TIMEOUT, 1)
    assert is_clean(node) and len(told(node, "repair-relapsed")) == 3


def test_faults_that_are_rare_or_on_different_gpus_make_no_lemon(fleet):
    world, node = fleet()
    for fault in [faults.GSP_TIMEOUT, faults.DOUBLE_BIT] * 6:
        node.suffer(fault)
        world.run(8 * DAY)
    assert node.steps.deeds.count("reset-gpu") == 12 and is_clean(node)


def drains(node):
    seen = {}

    def note():
        step = node.decider and node.decider.state.repair.running
        if step and step.name == "drain":
            seen[step.reach, step.parts if step.reach == "parts" else ()] = None

    node.world.run(5 * HOUR, until=note)
    return list(seen)


def test_the_drain_widens_only_as_the_ladder_climbs(fleet):
    _, node = fleet(repair=REBOOT)
    node.suffer(faults.DOUBLE_BIT.cured("reboot"))
    assert drains(node) == [("parts", (faults.GPUS[0],)), ("gpus", ()), ("node", ())]


def test_the_sites_test_needs_every_gpu_free(fleet):
    _, node = fleet(repair={"test": ["diag"]})
    node.suffer(faults.DOUBLE_BIT)
    assert drains(node) == [("gpus", ())]


def test_with_no_repair_left_each_broken_part_loses_its_own_users(fleet):
    _, node = fleet()
    node.suffer(faults.REMAP_FAILED)
    node.suffer(faults.OFF_THE_BUS)
    assert sorted(drains(node)) == [("parts", (faults.GPUS[0],)), ("parts", (faults.GPUS[1],))]


def test_a_broken_disk_is_everyones(fleet):
    _, node = fleet()
    node.suffer(faults.READ_ONLY)
    assert drains(node) == [("node", ())]


@pytest.mark.parametrize("mode", ["observe", "cordon", "repair"])
def test_a_dry_run_says_what_stands_in_the_way(fleet, mode):
    world, node = fleet(mode=mode)
    node.suffer(faults.OFF_THE_BUS)
    world.run(HOUR)
    (obstacle,) = node.ask(Repair()).obstacles
    assert "xid-79" in obstacle and "reboot needs repair.allow_reboot" in obstacle
