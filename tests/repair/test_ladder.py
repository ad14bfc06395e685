import pytest

from smid.model.control import Clear, Resume, SetMaintenance
from smid.model.gpu import DriverState
from smid.repair.remediation import Refused
from tests.repair.watching import HOUR, REBOOT, is_clean, reach, status, told
from tests.simulation import host as faults


@pytest.mark.parametrize(
    ("fault", "deeds"),
    [
        (faults.DOUBLE_BIT, ["cordon", "drain", "reset-gpu", "release"]),
        (faults.NIC_FATAL, ["cordon", "drain", "reload-mellanox", "release"]),
        (faults.OFF_THE_BUS, ["cordon", "drain", "reboot", "release"]),
        (faults.KUBELET_DEAD, ["cordon", "restart-service", "release"]),
        (faults.NO_UVM, ["load-module"]),
    ],
    ids=lambda it: getattr(it, "name", ""),
)
def test_each_reason_starts_at_the_mildest_action_that_can_work(fleet, fault, deeds):
    world, node = fleet(repair=REBOOT)
    node.suffer(fault)
    world.run(HOUR)
    assert node.steps.deeds == deeds
    assert is_clean(node)
    assert [it.fields["outcome"] for it in told(node, "repair-verified")] == ["done"]


def test_the_ladder_is_climbed_when_a_fault_comes_back(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.DOUBLE_BIT.cured("reboot"))
    world.run(2 * HOUR)
    assert [it for it in node.steps.deeds if it.startswith(("res", "relo", "reb"))] == [
        "reset-gpu",
        "reload-nvidia",
        "reboot",
    ]
    assert is_clean(node)


def test_a_rung_that_the_host_cannot_do_costs_no_drain_and_no_attempt(fleet):
    world, node = fleet(repair={"attempts": 1})
    node.steps.impossible = {"reset-gpu"}
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "drain", "reload-nvidia", "release"]


def test_without_leave_to_reboot_the_node_is_drained_and_left_to_a_person(fleet):
    world, node = fleet()
    node.suffer(faults.OFF_THE_BUS)
    world.run(24 * HOUR)
    assert node.steps.deeds == ["cordon", "drain"]
    assert [it.alert for it in told(node, "repair-stopped")] == [True]
    assert node.record.ours and not node.record.repair_slot


def test_a_fault_that_needs_inspection_is_held_with_the_evidence_for_an_rma(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.REMAP_FAILED)
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "drain"]
    (stopped,) = told(node, "repair-stopped")
    assert (stopped.fields["serial"], stopped.fields["reason"]) == ("1650000000000", "remap-failed")
    assert status(node).repair.held


def test_a_degraded_node_is_repaired_only_once_it_is_idle(fleet):
    world, node = fleet()
    node.suffer(faults.REMAP_PENDING)
    world.run(HOUR)
    assert node.steps.deeds == []
    assert not any(it.alert for it in told(node, "repair-waiting"))
    node.record.busy = node.record.wanted = False
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "reset-gpu", "release"]


def test_a_port_that_goes_down_is_only_cordoned_and_released_once_steady(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.PORT_DOWN)
    world.run(5 * HOUR)
    node.recover(faults.PORT_DOWN)
    world.run(25)
    assert node.steps.deeds == ["cordon"]
    world.run(120)
    assert node.steps.deeds == ["cordon", "release"]


def test_an_eviction_stops_when_only_a_degraded_cause_is_left(fleet):
    world, node = fleet()
    node.record.protected = True
    node.suffer(faults.NARROW_GPU)
    node.suffer(faults.REMAP_FAILED)
    reach(node, "drain")
    world.run(60)
    node.recover(faults.REMAP_FAILED)
    world.run(20)
    node.record.protected = False
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "release"]


def test_a_drain_that_times_out_stops_the_repair_and_alerts(fleet):
    world, node = fleet(repair=REBOOT)
    node.record.protected = True
    node.suffer(faults.DOUBLE_BIT)
    world.run(10 * HOUR)
    assert node.steps.deeds == ["cordon"]
    assert [it.alert for it in told(node, "repair-stopped")] == [True]
    assert node.record.busy and not node.record.repair_slot


def test_a_holder_stops_the_ladder_and_what_was_stopped_is_put_back(fleet):
    world, node = fleet(repair=REBOOT)
    node.steps.trouble["reset-gpu"] = Refused
    node.suffer(faults.DOUBLE_BIT)
    world.run(5 * HOUR)
    assert node.steps.deeds == ["cordon", "drain", "reset-gpu"]
    assert not node.steps.stopped


def test_a_repair_is_not_judged_by_readings_from_within_maintenance(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.DOUBLE_BIT)
    assert world.run(HOUR, until=lambda: (plan := node.decider.state.repair.plan) and plan.acted)
    node.ask(SetMaintenance(HOUR))
    world.run(3 * HOUR)
    assert [it.fields["outcome"] for it in told(node, "repair-verified")] == ["done"]


def test_two_faults_get_one_reboot_and_a_restart_replays_neither(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.OFF_THE_BUS)
    reach(node, "reboot")
    node.suffer(faults.DOUBLE_BIT)
    world.run(HOUR)
    node.crash()
    world.run(HOUR)
    assert node.steps.deeds == ["cordon", "drain", "reboot", "release"]


def test_a_mismatch_kills_no_job_and_gets_one_reboot_at_most(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(faults.MISMATCH.cured())
    world.run(HOUR)
    assert node.steps.deeds == []
    assert [it.reason for it in status(node).incidents] == ["driver-mismatch"]
    node.record.busy = node.record.wanted = False
    world.run(40 * 24 * HOUR)
    assert node.steps.deeds == ["cordon", "reload-nvidia", "reboot", "release"]
    assert told(node, "repair-stopped")


def test_a_fault_that_survives_reboots_stops_after_its_attempts(fleet):
    world, node = fleet(repair=REBOOT)
    node.suffer(fault := faults.DOUBLE_BIT.cured())
    for _ in range(20):
        world.run(500)
        node.crash()
    world.run(30 * 24 * HOUR)
    assert sum(it in ("reset-gpu", "reload-nvidia", "reboot") for it in node.steps.deeds) == 3
    assert node.record.ours and status(node).repair.held
    node.recover(fault)
    node.ask(Clear(status(node).incidents[0].id))
    world.run(2 * HOUR)
    assert is_clean(node)


def test_a_remedy_that_kills_the_daemon_is_counted_each_time(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT)
    for _ in range(3):
        reach(node, "reset-gpu")
        world.run(5)
        node.crash()
    world.run(24 * HOUR)
    assert node.steps.deeds.count("reset-gpu") == 3
    assert "3 repairs" in told(node, "node-held")[0].message
    node.ask(Resume())
    world.run(HOUR)
    assert is_clean(node)


def test_a_reboot_that_never_comes_is_declared_failed(fleet):
    world, node = fleet(repair=REBOOT)
    node.reboot = lambda: None
    node.suffer(faults.OFF_THE_BUS)
    world.run(2 * HOUR)
    assert "did not reboot" in told(node, "repair-verified")[0].message
    assert node.record.ours and not node.record.repair_slot


def test_a_finished_repair_is_no_release_until_the_checks_can_pass(fleet):
    world, node = fleet()
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "reset-gpu")
    node.suffer(blind := faults.Fault("blind", "none", faults.driver(DriverState.DENIED)))
    world.run(5 * HOUR)
    assert node.record.ours
    node.recover(blind)
    world.run(HOUR)
    assert is_clean(node)
