"""Tests, holds and people in each other's way: nothing is stranded, and nothing is released on too little."""

import msgspec
import pytest

from smid.daemon.inputs import TestDue as ScheduleFires
from smid.daemon.lone_test import LoneTest
from smid.model.control import Hold, Pause, Resume, RunTest, SetMaintenance
from smid.model.diagnosis import Diagnosis, Level, Occasion, Order
from smid.model.findings import Verdict
from smid.model.gpu import DriverState
from smid.model.node import NodeView
from smid.model.repair import Step
from smid.model.state import State
from smid.repair.remediation import Failed, Refused, Skipped
from tests.repair.test_gpu_tests import BY_HAND, idle, miscounts, result
from tests.repair.watching import HOUR, is_clean, reach, status, told
from tests.simulation import host as faults

DAY = 24 * HOUR
TEST = {"test": ["diag"]}
BURN_IN = RunTest(Order(occasion=Occasion.BY_HAND, level=Level.BURN_IN, seconds=DAY))


def story(node):
    return "\n".join(f"{event.action}: {event.message}" for event in node.events[-14:])


def lasting(node):
    """Its GPU tests take as long as they were asked to, and notice a cancellation."""
    real = node.steps._gpu_test

    def long(order):
        for _ in range(int((order.seconds or 0) / 60)):
            yield from node.steps._sleep(60)
        yield from real(order)

    node.steps._gpu_test = long


@pytest.mark.parametrize("word", [Hold("RMA"), Pause(7 * DAY), SetMaintenance(7 * DAY)], ids=repr)
def test_a_persons_word_after_the_remedy_does_not_stop_the_clusters_repairs(fleet, word):
    world, first, second, *_ = fleet(6)
    first.suffer(faults.DOUBLE_BIT)
    reach(first, "gpu-test")
    first.ask(word)
    second.suffer(faults.DOUBLE_BIT)
    world.run(3 * DAY)
    assert "reset-gpu" in second.steps.deeds, (first.record.repair_slot, status(first).repair, status(second).repair)


def test_smid_test_returns_on_a_faulty_node_that_waits_for_the_budget(fleet):
    world, rma, node = fleet(2)
    rma.suffer(faults.REMAP_FAILED)
    world.run(HOUR)
    idle(node)
    node.suffer(faults.DOUBLE_BIT)
    world.run(60)
    assert node.ask(BY_HAND) == "Testing."
    world.run(DAY)
    assert result(node), node.decider.lifecycle.ordered.progress


@pytest.mark.parametrize("state", [DriverState.NO_LIBRARY])
def test_smid_test_does_not_strand_a_node_with_an_unreadable_check(fleet, state):
    world, node = fleet(mode="cordon")
    idle(node)
    node.suffer(faults.Fault("unreadable", "none", faults.driver(state)))
    node.stir(1)
    world.run(60)
    assert is_clean(node) and not status(node).incidents
    node.ask(BY_HAND)
    world.run(DAY)
    node.ask(Resume())
    world.run(DAY)
    assert is_clean(node), (status(node).verdict, status(node).repair, story(node))


def test_a_gpu_that_failed_the_test_is_not_released_untested(fleet):
    world, node = fleet()
    node.host.faults.append(miscounts())
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "reload-nvidia")
    node.steps.impossible.add("gpu-test")
    world.run(HOUR)
    assert node.record.out, story(node)


@pytest.mark.parametrize("stop", [Failed, Refused])
def test_a_test_that_hangs_past_its_deadline_releases_nothing(fleet, stop):
    world, node = fleet()

    def hangs(order):
        yield 1800
        raise stop("it did not end within 30m" if stop is Failed else "it is stuck, long after its deadline of 30m")

    node.steps._gpu_test = hangs
    node.suffer(faults.DOUBLE_BIT)
    world.run(2 * HOUR)
    assert node.record.out, story(node)


def test_a_skipped_site_test_is_not_called_a_pass(fleet):
    world, node = fleet(repair=TEST)
    node.steps.trouble["site-test"] = Failed
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "reload-nvidia")
    node.steps.trouble["site-test"] = Skipped
    world.run(HOUR)
    assert "site's test has passed" not in story(node) and node.record.out, story(node)


def test_a_new_node_whose_test_a_shutdown_cut_short_is_still_untested(fleet):
    world, node = fleet()
    idle(node)
    node.host.faults.append(miscounts())
    key = world.settings.kubernetes.startup_taint
    world.scheduler._kubectl(node, taints=[{"key": key, "effect": "NoSchedule"}])
    reach(node, "gpu-test")
    node.decider.stopping = node.steps.cancelled = True  # as Loop.stop does
    world.run(40)
    node.crash()
    world.run(HOUR)
    assert told(node, "gpu-tested"), (status(node).tested_as, story(node))


@pytest.mark.parametrize("how", ["uncordon", "untaint"])
def test_a_burn_in_does_not_go_on_beside_new_jobs(fleet, how):
    world, node = fleet()
    idle(node)
    lasting(node)
    if how == "uncordon":
        world.scheduler.cordon_by_hand(node)
    node.ask(BURN_IN)
    reach(node, "gpu-test")
    node.record.wanted = True
    (world.scheduler.uncordon_by_hand if how == "uncordon" else world.scheduler.remove_taint)(node)
    world.run(HOUR)
    running = node.decider.state.repair.running
    assert not (node.record.busy and running and not running.test.yields)


def test_burn_ins_leave_a_cordon_for_a_lost_gpu(fleet):
    world, broken, *others = fleet(8, mode="cordon")
    for node in others[:3]:
        idle(node)
        lasting(node)
        node.ask(BURN_IN)
    world.run(60)
    broken.suffer(faults.OFF_THE_BUS)
    world.run(12 * HOUR)
    assert broken.record.out, status(broken).repair


def test_a_fault_ends_a_burn_in_so_that_it_is_repaired(fleet):
    world, node = fleet()
    idle(node)
    lasting(node)
    node.ask(BURN_IN)
    reach(node, "gpu-test")
    node.suffer(faults.KUBELET_DEAD)
    world.run(12 * HOUR)
    assert "restart-service" in node.steps.deeds, status(node).repair


def lemon(world, node):
    for _ in range(3):
        node.suffer(faults.GSP_TIMEOUT)
        world.run(2 * DAY)


def test_a_lemon_is_held_with_its_history_though_its_pod_cannot_be_evicted(fleet):
    world, node = fleet(kubernetes={"taint": True})
    lemon(world, node)
    node.record.protected = True
    node.suffer(faults.GSP_TIMEOUT)
    world.run(5 * HOUR)
    node.reboot()
    world.run(HOUR)
    assert node.record.out and told(node, "node-held"), story(node)


def test_swapping_another_part_does_not_end_a_lemons_hold(fleet):
    world, node = fleet(kubernetes={"taint": True})
    lemon(world, node)
    node.suffer(faults.GSP_TIMEOUT)  # of GPU 1
    world.run(HOUR)
    assert told(node, "node-held")
    node.host.faults.append(faults.Fault("swap", "none", faults.gpu(0, uuid="GPU-new", serial="1")))
    node.reboot()
    world.run(HOUR)
    assert node.record.out, story(node)


def test_a_hold_and_a_swap_under_a_persons_cordon_end_in_a_test(fleet):
    world, node = fleet(repair=TEST)
    idle(node)
    world.scheduler.cordon_by_hand(node)
    node.ask(Hold("swap the slow GPU"))
    node.host.faults.append(faults.Fault("swap", "none", faults.gpu(0, uuid="GPU-new", serial="1")))
    node.reboot()
    world.run(HOUR)
    assert told(node, "part-replaced")
    node.ask(Resume())
    world.scheduler.uncordon_by_hand(node)
    world.run(HOUR)
    assert node.steps.tests and "site-test" in node.steps.deeds, story(node)


@pytest.mark.parametrize("left", ["testing", "held"])
def test_a_node_that_0_1_0_was_testing_or_held_for_a_failed_test_is_tested(fleet, left):
    """0.1.0 closed the incident before the site's test, and stored no debt."""
    world, node = fleet(repair=TEST, kubernetes={"taint": True})
    idle(node)
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "gpu-test")
    node.crash()
    state = msgspec.json.decode(node.stored, type=State)
    repair, state.incidents = state.repair, []
    repair.plan, repair.owed, repair.disrupted = None, set(), False
    repair.running = Step("site-test") if left == "testing" else None
    repair.held = "the site's test failed: exit 1" if left == "held" else ""
    node.stored = msgspec.json.encode(state)
    node.steps.trouble["site-test"] = Failed
    world.run(HOUR)
    if left == "held":
        node.ask(Resume())
    world.run(HOUR)
    assert node.record.out, (node.steps.deeds, story(node))


def test_observe_mode_takes_no_repair_slot(fleet):
    world, node = fleet(mode="observe")
    idle(node)
    node.post(ScheduleFires())
    took = world.run(600, until=lambda: node.record.repair_slot)
    assert not took


def test_tests_by_hand_do_not_count_as_flapping(fleet):
    world, node = fleet()
    idle(node)
    for _ in range(8):  # one for each GPU
        began = world.time
        node.ask(BY_HAND)
        world.run(HOUR, until=lambda: result(node) and is_clean(node))
        world.run(5)
    assert world.time - began < 120


def test_a_lone_test_whose_release_fails_keeps_its_result_and_says_that_the_taint_is_left(fleet):
    world, node = fleet()
    node.crash(DAY)
    lone = LoneTest(world.settings, world.sound, list)
    lone._cluster = world.scheduler._clusters[node]
    lone._cluster.watch = lambda post, stop: post(NodeView(uid="1"))

    def passes(order, show):
        world.scheduler.api.outage = "no answer"
        return Diagnosis(verdict=Verdict.HEALTHY, level=order.level, seconds=3600)

    lone._run = passes
    found = lone.run(BY_HAND.order, print)
    assert found.verdict is Verdict.HEALTHY, (found.summary, node.record.ours, node.record.cordon_slot)


@pytest.mark.parametrize("accident", ["outage", "crash"])
def test_a_cordon_that_does_not_land_ends_no_hold_and_overrules_nothing(fleet, accident):
    world, node = fleet()
    world.scheduler.cordon_by_hand(node)
    node.ask(Hold("working on it"))
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "cordon")
    node.crash() if accident == "crash" else world.scheduler.set_outage("no answer")
    world.run(10)
    world.scheduler.set_outage("")
    world.run(HOUR)
    held = status(node).repair.held_by_hand
    world.scheduler.uncordon_by_hand(node)
    world.run(DAY)
    assert held and node.record.out, (held, node.record.busy, status(node).repair.summary, story(node))
