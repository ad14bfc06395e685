"""The phases, and the site's test as one of them."""

from itertools import groupby

import pytest

from smid.model.control import Clear, Pause, Resume, SetMaintenance
from smid.repair.remediation import Failed, Refused
from tests.lab.wait import until
from tests.repair.watching import HOUR, REBOOT, is_clean, reach, status, told
from tests.simulation import host as faults

TEST = {"test": ["diag"]}


def phases(node, seconds):
    seen = []
    node.world.run(seconds, until=lambda: node.decider and seen.append(status(node).repair.phase))
    return [phase for phase, _ in groupby(seen)]


def good_news(node):
    """Whatever says that the node is well, since its first fault."""
    events = node.events[node.events.index(told(node, "incident-opened")[0]) :]
    return [
        event.action
        for event in events
        if event.action in ("incident-closed", "node-released")
        or (event.action == "verdict" and event.fields["verdict"] == "healthy")
        or (event.action == "repair-verified" and not event.alert)
    ]


def test_a_reset_goes_through_every_phase(fleet):
    _, node = fleet(repair=TEST)
    node.suffer(faults.DOUBLE_BIT)
    assert " ".join(phases(node, HOUR)) == (
        "cordoning preparing awaiting-slot draining repairing verifying testing verifying testing verifying "
        "settling releasing in-service"
    )
    assert node.steps.deeds == ["cordon", "drain", "reset-gpu", "site-test", "release"]


def test_overruling_a_degraded_incident_does_not_cover_its_turning_faulty(fleet):
    world, node = fleet()
    node.suffer(faults.REMAP_PENDING)
    world.run(30)
    node.decider.state.repair.overruled = [status(node).incidents[0].id]
    node.suffer(faults.DOUBLE_BIT)
    assert world.run(60, until=lambda: node.record.ours)
    assert len(told(node, "incident-opened")) == 1


def test_a_fault_that_no_remedy_cures_ends_held(fleet):
    _, node = fleet()
    node.suffer(faults.REMAP_FAILED)
    assert phases(node, HOUR)[-2:] == ["draining", "held"]


@pytest.mark.parametrize(("fault", "remedy"), [(faults.DOUBLE_BIT, "reset-gpu"), (faults.OFF_THE_BUS, "reboot")])
def test_nothing_says_that_a_repair_worked_before_its_test_has_passed(fleet, fault, remedy):
    world, node = fleet(repair=TEST | REBOOT)
    node.suffer(fault)
    reach(node, "site-test")
    world.run(20)
    assert (good_news(node), status(node).verdict, node.record.repair_slot) == ([], "faulty", True)
    world.run(HOUR)
    assert good_news(node) == ["incident-closed", "verdict", "repair-verified", "node-released"]
    assert node.steps.deeds[-3:] == [remedy, "site-test", "release"]


def test_a_failed_test_keeps_the_incident_open_and_climbs_until_it_passes(fleet):
    world, node = fleet(repair=TEST | REBOOT)
    node.steps.trouble["site-test"] = Failed
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "reload-nvidia")
    assert (good_news(node), node.record.repair_slot) == ([], True)
    assert [incident.reason for incident in status(node).incidents] == ["test-failed"]
    node.steps.trouble.clear()
    world.run(HOUR)
    assert node.steps.deeds[2:] == ["reset-gpu", "site-test", "reload-nvidia", "site-test", "release"]
    assert (len(told(node, "incident-opened")), is_clean(node)) == (1, True)


@pytest.mark.parametrize("way_back", ["resume", "clear"])
def test_a_node_that_never_passes_is_left_to_a_person_and_tested_again_before_its_release(fleet, way_back):
    world, node = fleet(repair=TEST | REBOOT)
    node.steps.trouble["site-test"] = Failed
    node.suffer(faults.DOUBLE_BIT)
    world.run(5 * HOUR)
    assert node.steps.deeds[2:] == ["reset-gpu", "site-test", "reload-nvidia", "site-test", "reboot", "site-test"]
    assert (good_news(node), status(node).repair.phase, told(node, "repair-stopped")[0].alert) == ([], "held", True)
    node.steps.trouble.clear()
    node.ask(Resume() if way_back == "resume" else Clear(status(node).incidents[0].id))
    world.run(HOUR)
    assert node.steps.deeds[8:] == ["site-test", "release"]


@pytest.mark.parametrize(("fault", "outcome"), [(faults.KUBELET_DEAD, Failed), (faults.DOUBLE_BIT, Refused)])
def test_a_test_that_fails_after_a_mild_repair_or_cannot_start_brings_no_harsher_remedy(fleet, fault, outcome):
    world, node = fleet(repair=TEST | REBOOT)
    node.steps.trouble["site-test"] = outcome
    node.record.busy = node.record.wanted = False
    node.suffer(fault)
    world.run(5 * HOUR)
    assert (node.steps.deeds.count("site-test"), node.steps.deeds[-1], good_news(node)) == (1, "site-test", [])
    assert told(node, "node-held")[0].alert


def test_a_node_that_mends_by_itself_is_tested_too_and_held_if_it_fails(fleet):
    world, node = fleet(repair=TEST)
    node.steps.trouble["site-test"] = Failed
    node.record.busy = node.record.wanted = False
    node.suffer(faults.PORT_DOWN)
    world.run(600)
    node.recover(faults.PORT_DOWN)
    world.run(HOUR)
    assert (node.steps.deeds, status(node).repair.phase) == (["cordon", "site-test"], "held")


def test_a_fault_that_the_test_brings_back_fails_the_repair(fleet):
    world, node = fleet(repair=TEST)
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "site-test")
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "reload-nvidia")
    assert good_news(node) == []
    world.run(HOUR)


@pytest.mark.parametrize("interruption", [SetMaintenance(300), Pause(300), "crash"])
def test_an_interrupted_test_is_no_failure_and_runs_again(fleet, interruption):
    world, node = fleet(repair=TEST)
    node.steps.trouble["site-test"] = Failed
    node.suffer(faults.DOUBLE_BIT)
    reach(node, "site-test")
    world.run(5)
    node.crash(200) if interruption == "crash" else node.ask(interruption)
    world.run(100)
    assert good_news(node) == []
    node.steps.trouble.clear()
    world.run(HOUR)
    assert node.steps.deeds[2:] == ["reset-gpu", "site-test", "site-test", "release"]


def test_the_daemon_shows_its_phase_and_names_the_failed_test(smid):
    go_on = smid.folder / "go-on"
    script = f"until test -e {go_on}; do sleep 0.05; done; echo GPU 0 miscounts; exit 1"
    smid.configure(mode="repair", repair={"standalone": True, "test": ["sh", "-c", script], "command": ["true"]})
    assert smid.start()["repair"]["phase"] == "in-service"
    smid.do("repair", "site-command", "--yes")
    until(lambda: smid.status()["repair"]["summary"] == "Running the site's test.")
    assert "Phase   testing" in smid.run("status").stdout
    go_on.touch()
    (incident,) = smid.until("faulty")["incidents"]
    assert (incident["reason"], "GPU 0 miscounts" in incident["summary"]) == ("test-failed", True)
    assert "worked" not in smid.log.read_text()
