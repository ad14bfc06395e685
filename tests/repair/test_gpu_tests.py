"""When smid tests GPUs, and what it makes of the result."""

import pytest
from msgspec.structs import replace

from smid.daemon.inputs import TestDue as ScheduleFires
from smid.model.control import Hold, Pause, Repair, Resume, RunTest, SetMaintenance, StopTest
from smid.model.diagnosis import Level, Occasion, Order
from smid.model.errors import SmidError
from tests.repair.watching import HOUR, REBOOT, is_clean, reach, status, told
from tests.simulation import host as faults

BY_HAND = RunTest(Order(occasion=Occasion.BY_HAND))


def miscounts(*cured_by, gpu=0):
    """A fault that no idle reading shows."""
    return faults.Fault(f"miscounts {faults.GPUS[gpu]}", "faulty", cured_by=frozenset(cured_by))


def idle(node):
    node.record.busy = node.record.wanted = False


def result(node):
    return node.decider.lifecycle.ordered.progress.diagnosis


def test_a_repair_is_tested_with_its_slot_held_and_the_release_says_so(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "gpu-test")
    assert (node.record.repair_slot, status(node).verdict, told(node, "repair-verified")) == (True, "faulty", [])
    world.run(HOUR)
    assert told(node, "node-released")[0].message == "Put the node back into service; 2 GPUs passed the quick test."
    assert [event.fields["verdict"] for event in told(node, "gpu-tested")] == ["healthy"] * 2
    assert [tested.gpu.pci for tested in status(node).tests] == list(faults.GPUS[:2])


def test_a_fault_that_shows_only_under_load_climbs_the_ladder_and_costs_no_second_job(fleet):
    world, node = fleet(repair=REBOOT)
    node.host.faults.append(miscounts("reboot"))
    node.suffer(faults.DOUBLE_BIT)
    world.run(5 * HOUR)
    assert node.steps.deeds == ["cordon", "drain", "reset-gpu", "reload-nvidia", "reboot", "release"]
    assert [event.fields["outcome"] for event in told(node, "repair-verified")] == ["failed", "failed", "done"]
    assert len(told(node, "incident-opened")) == 1 and is_clean(node)


def test_a_gpu_that_never_passes_ends_with_a_person_and_the_evidence(fleet):
    world, node = fleet(repair=REBOOT)
    node.host.faults.append(miscounts())
    node.suffer(faults.OFF_THE_BUS.cured("reboot"))
    world.run(5 * HOUR)
    (incident,) = status(node).incidents
    assert (incident.reason, incident.subject, status(node).repair.phase) == ("gpu-test-failed", faults.GPUS[0], "held")
    assert "SM 3" in incident.summary and not told(node, "node-released")
    node.reboot()
    world.run(5 * HOUR)
    assert node.record.ours


def test_the_ladder_does_not_go_back_down_after_a_reboot(fleet):
    world, node = fleet(repair=REBOOT)
    node.host.faults.append(miscounts(gpu=1))
    node.suffer(faults.OFF_THE_BUS)
    world.run(5 * HOUR)
    assert node.steps.deeds == ["cordon", "drain", "reboot"] and node.record.flagged


def test_an_xid_during_the_test_fails_it_though_every_sum_was_right(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "gpu-test")
    world.run(5)
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "reload-nvidia")
    assert [event.fields["verdict"] for event in told(node, "gpu-tested")] == ["faulty", "healthy"]
    assert "xid-48" in told(node, "gpu-tested")[0].message
    world.run(HOUR)


def test_where_smid_cannot_test_it_releases_and_says_not_tested(fleet):
    world, node = fleet()
    node.steps.impossible.add("gpu-test")
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert "not tested: libcuda" in told(node, "node-released")[0].message and is_clean(node)


@pytest.mark.parametrize(
    ("fault", "tests"), [(faults.NIC_FATAL, 1), (faults.KUBELET_DEAD, 0)], ids=["disruptive repair", "mild repair"]
)
def test_a_fault_elsewhere_calls_for_a_test_only_after_a_disruptive_repair(fleet, fault, tests):
    world, node = fleet()
    node.suffer(fault)
    world.run(HOUR)
    assert (len(node.steps.tests), is_clean(node)) == (tests, True)


def test_the_debt_of_a_test_outlives_a_power_cycle_by_hand(fleet):
    world, node = fleet(mode="cordon")
    node.host.faults.append(miscounts())
    node.suffer(faults.DOUBLE_BIT)
    world.run(60)
    idle(node)
    node.reboot()
    world.run(HOUR)
    assert [incident.reason for incident in status(node).incidents] == ["gpu-test-failed"] and node.record.ours


def test_a_fault_that_a_test_by_hand_finds_is_a_cordon_for_that_fault(fleet):
    world, node = fleet(mode="cordon")
    idle(node)
    node.suffer(miscounts())
    node.ask(BY_HAND)
    world.run(HOUR)
    assert [event.fields.get("reason") for event in told(node, "node-cordoned")] == ["", "gpu-test-failed"]


def test_a_withdrawal_that_widens_to_the_node_is_an_event_so_that_the_loss_can_be_counted(fleet):
    world, node = fleet(mode="cordon")
    view, withdrawn = world.scheduler.view, [(status(node).gpus[0].uuid,)]
    world.scheduler.view = lambda node: replace(view(node), only=withdrawn[0] * node.record.ours)
    cluster = world.scheduler._clusters[node]
    cordon = cluster.cordon
    node.suffer(faults.DOUBLE_BIT)
    world.run(60)
    cluster.cordon = lambda *given: withdrawn.insert(0, ()) or cordon(*given)
    node.suffer(faults.OFF_THE_BUS)
    world.run(60)
    assert [event.fields["gpus"] for event in node.events if event.action == "node-cordoned"] == [
        1,
        len(status(node).gpus),
    ]


def test_where_one_gpu_is_withdrawn_only_that_one_is_tested(fleet):
    world, node = fleet()
    view = world.scheduler.view
    withdrawn = (status(node).gpus[0].uuid,)
    world.scheduler.view = lambda node: replace(view(node), only=withdrawn * node.record.ours)
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert [order.gpus for order in node.steps.tests] == [(faults.GPUS[0],)] and is_clean(node)


def test_automatic_tests_can_be_turned_off(fleet):
    world, node = fleet(test={"automatic": False})
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert (node.steps.tests, told(node, "node-released")[0].message) == ([], "Put the node back into service.")


def test_by_hand_it_keeps_work_off_and_puts_the_node_back(fleet):
    world, node = fleet(mode="cordon", repair={"test": ["diag"]})
    idle(node)
    node.ask(BY_HAND)
    reach(node, "gpu-test")
    assert node.record.ours and not node.record.flagged and not node.decider.state.repair.running.test.yields
    assert "under way" in str(node.ask(BY_HAND)) and "under way" in str(node.ask(Repair("reset-gpu", "0", False)))
    world.run(120)
    assert (result(node).verdict, node.steps.deeds, is_clean(node)) == ("healthy", ["cordon", "release"], True)


def test_by_hand_a_failure_keeps_the_node_out_and_is_tested_as_deeply_after_its_repair(fleet):
    world, node = fleet()
    idle(node)
    node.host.faults.append(miscounts("reset-gpu"))
    node.ask(RunTest(Order(occasion=Occasion.BY_HAND, level=Level.BURN_IN, seconds=60)))
    world.run(HOUR)
    assert result(node).verdict == "faulty" and node.steps.deeds == ["cordon", "reset-gpu", "release"]
    assert [order.level for order in node.steps.tests] == ["burn-in", "standard"]


def test_by_hand_over_budget_it_does_not_run_and_nobody_is_alerted(fleet):
    world, rma, node = fleet(2)
    rma.suffer(faults.REMAP_FAILED)
    world.run(HOUR)
    idle(node)
    node.ask(BY_HAND)
    world.run(60)
    assert (result(node).verdict, node.steps.tests, is_clean(node)) == ("unknown", [], True)
    assert "budget" in result(node).summary and not any(event.alert for event in node.events)


def test_a_pass_by_hand_closes_no_incident_and_ends_no_hold(fleet):
    world, node = fleet()
    node.suffer(faults.REMAP_FAILED)
    world.run(HOUR)
    node.ask(Hold("RMA"))
    node.ask(BY_HAND)
    world.run(HOUR)
    assert (result(node).verdict, status(node).verdict, node.record.ours) == ("healthy", "faulty", True)


def test_in_observe_mode_a_test_by_hand_changes_nothing_and_gives_way(fleet):
    world, node = fleet(mode="observe")
    idle(node)
    node.ask(BY_HAND)
    world.run(120)
    assert (node.steps.deeds, [order.yields for order in node.steps.tests]) == ([], [True])


@pytest.mark.parametrize("stop", [StopTest(), SetMaintenance(60), "crash"])
def test_a_test_by_hand_that_is_cut_short_leaves_no_mark(fleet, stop):
    world, node = fleet()
    idle(node)
    node.ask(BY_HAND)
    reach(node, "gpu-test")
    node.crash() if stop == "crash" else node.ask(stop)
    world.run(HOUR)
    assert is_clean(node) and status(node).verdict == "healthy"


def test_a_slow_gpu_is_degraded_until_it_passes(fleet):
    world, node = fleet()
    idle(node)
    node.host.faults.append(slow := faults.Fault(f"slow {faults.GPUS[1]}", "degraded"))
    node.ask(BY_HAND)
    world.run(HOUR)
    assert [incident.reason for incident in status(node).incidents] == ["gpu-test-degraded"] and is_clean(node)
    node.ask(Resume())
    assert status(node).verdict == "degraded"
    node.recover(slow)
    node.ask(BY_HAND)
    world.run(HOUR)
    assert status(node).verdict == "healthy"
    assert [len(order.past.get(status(node).gpus[1].uuid, {}).get("copy", [])) for order in node.steps.tests] == [0, 0]
    assert len(node.steps.tests[1].past[status(node).gpus[0].uuid]["copy"]) == 1


def test_scheduled_tests_take_turns_without_a_cordon_or_the_hours_repairs(fleet):
    world, *nodes = fleet(5, budget={"repairing": 1, "repairs_per_hour": 1})
    for node in nodes:
        idle(node)
        node.post(ScheduleFires())
    running = lambda: sum(node.decider.state.repair.testing for node in nodes)  # noqa: E731
    assert not world.run(1800, until=lambda: running() > 1 or any(node.record.out for node in nodes))
    assert [[order.yields for order in node.steps.tests] for node in nodes] == [[True]] * 5
    assert all(map(is_clean, nodes)) and not any(event.alert for node in nodes for event in node.events)
    nodes[0].suffer(faults.DOUBLE_BIT)
    world.run(600)
    assert "reset-gpu" in nodes[0].steps.deeds


@pytest.mark.parametrize("word", [Pause(HOUR), Hold(""), SetMaintenance(HOUR)])
def test_a_scheduled_test_obeys_people(fleet, word):
    world, node = fleet()
    idle(node)
    node.ask(word)
    node.post(ScheduleFires())
    world.run(600)
    assert node.steps.tests == []


def test_a_test_by_hand_is_refused_during_a_repair(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "drain")
    assert isinstance(node.ask(BY_HAND), SmidError)
    world.run(HOUR)
