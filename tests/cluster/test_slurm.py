import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from smid.cluster.base import ClusterError, OverBudget
from smid.cluster.slurm.cluster import SlurmCluster
from smid.cluster.slurm.note import Note
from smid.cluster.slurm.scontrol import Control, in_hostlist
from smid.demo.host import SimulatedHost
from smid.extensions.loading import load_catalog
from smid.model.findings import Action, Severity, Verdict
from smid.model.repair import Isolation, Target
from smid.model.settings import Budget, CordonLimit, Limit, Settings, SlurmSettings
from smid.model.vitals import IncidentBrief
from smid.repair.ladder import plan_for
from smid.repair.remediation import Remediation
from smid.repair.runner import Reports, Runner
from tests.lab.wait import stays, until

CERTAIN, SUSPECTED, HELD = Isolation(), Isolation(suspected=True), Isolation(held=True, amends=True)
FAR_OFF = ("StartTime=now+300days", "Duration=1", "Users=root", "NodeCnt=1")


@pytest.fixture
def join(slurm, monkeypatch):
    """Makes the cluster of a node, with what it has posted as `views`."""
    monkeypatch.setenv("SLURM_CONF", str(slurm.config))
    stop, threads = threading.Event(), []

    def join(name, cordoned="4", repairing="4", hourly="100", interval=600, scontrol="scontrol"):
        budget = Budget(cordoned=CordonLimit(cordoned), repairing=Limit(repairing), repairs_per_hour=Limit(hourly))
        cluster = SlurmCluster(
            Settings(node_name=name, slurm=SlurmSettings(scontrol=scontrol), budget=budget), interval
        )
        cluster.views = []
        threads.append(threading.Thread(target=cluster.watch, args=(cluster.views.append, stop)))
        threads[-1].start()
        until(lambda: cluster.views)
        return cluster

    yield join
    stop.set()
    for thread in threads:
        thread.join()


def update(slurm, *changes, node="gpu1"):
    slurm.run("scontrol", "update", f"NodeName={node}", *changes)


def winners(clusters, take):
    start = threading.Barrier(len(clusters))

    def race(cluster):
        start.wait()
        try:
            take(cluster)
        except OverBudget:
            return None
        return cluster

    with ThreadPoolExecutor(len(clusters)) as pool:
        return [cluster for cluster in pool.map(race, clusters) if cluster]


def test_a_node_with_a_running_job_drains_and_resumes(slurm, join):
    job, cluster = slurm.submit("gpu1", 600), join("gpu1")
    slurm.submit("gpu2", 600)
    cluster.cordon("The GPU fell off the bus", CERTAIN)
    assert cluster.views[-1].ours
    assert slurm.node("gpu1") == ("MIXED+DRAIN", "smid: The GPU fell off the bus")
    assert [work.name for work in cluster.evict(cluster.workloads(), "Xid 79")] == [f"job {job}"]
    assert slurm.job_state(job) == "RUNNING"
    slurm.run("scancel", job)
    until(lambda: not cluster.workloads())
    cluster.release()
    assert cluster.views[-1] == cluster.views[0]
    until(lambda: slurm.node("gpu1") == ("IDLE", ""))
    cluster.release()
    assert "smid" not in slurm.run("scontrol", "show", "node", "gpu1").replace("smid-slurm-", "")


def test_a_node_in_service_asks_for_the_switch_more_often_than_for_all_nodes(slurm, join, tmp_path):
    asked, scontrol = tmp_path / "asked", tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" >> {asked}\nexec scontrol "$@"\n')
    scontrol.chmod(0o755)
    cluster = join("gpu1", interval=0.01, scontrol=str(scontrol))
    until(lambda: "show reservations\nshow reservations\n" in asked.read_text())
    update(slurm, "State=DRAIN", "Reason=new fans")
    until(lambda: cluster.views[-1].theirs)


def test_an_administrators_drain_is_seen_before_a_remedy_that_needs_no_cordon(slurm, join):
    cluster, host, drained = join("gpu1"), SimulatedHost(), queue.SimpleQueue()
    update(slurm, "State=DRAIN", "Reason=new driver")
    remedy = Remediation("load", lambda job: "loaded", action=Action.RELOAD_MODULE, preflight=lambda job: None)
    first = plan_for(remedy, Target(), Settings(), faulty=False).steps[0]
    reports = Reports(lambda undo: True, print, print, print, lambda *end: drained.put(cluster.views[-1].theirs))
    Runner(Settings(), {"load": remedy}, host, cluster, reports).start(first, host.snapshot(), [])
    assert first.preflight and drained.get(timeout=60)


def test_an_administrators_earlier_reason_survives_and_takes_no_slot(slurm, join):
    update(slurm, "State=DRAIN", "Reason=new fans")
    cluster = join("gpu1", cordoned="1")
    hold = partial(cluster.cordon, "held", Isolation(held=True))
    for call in (lambda: cluster.cordon("Xid 79", CERTAIN), cluster.take_repair_slot, hold, cluster.release):
        call()
        assert slurm.node("gpu1") == ("IDLE+DRAIN", "new fans")
        assert cluster.views[-1].theirs and not cluster.views[-1].ours
    join("gpu2", cordoned="1").cordon("Xid 79", CERTAIN)


def test_an_administrators_later_reason_survives(slurm, join):
    cluster = join("gpu1")
    cluster.cordon("Xid 79", CERTAIN)
    update(slurm, "State=DRAIN", "Reason=keep for the vendor")
    cluster.release()
    assert slurm.node("gpu1") == ("IDLE+DRAIN", "keep for the vendor")
    assert not cluster.views[-1].leftovers


def test_a_resume_is_seen_and_not_fought(slurm, join):
    cluster = join("gpu1", interval=0.1)
    cluster.cordon("Xid 79", CERTAIN)
    update(slurm, "State=RESUME")
    until(lambda: not cluster.views[-1].ours)
    assert cluster.views[-1].leftovers
    cluster.release()
    assert not cluster.views[-1].leftovers
    stays(lambda: "DRAIN" not in slurm.node("gpu1").state, 0.5)


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("DOWN", "Node unexpectedly rebooted"),
        ("DOWN", "Not responding"),
        ("DRAIN", "Kill task failed (JobId=7 StepId=0)"),
        ("DRAIN", "gres/gpu:h100 count too low (7 < 8)"),
        ("DRAIN", "gres/gpu count changed and jobs are using them (8 != 7)"),
    ],
)
def test_slurms_own_reason_takes_neither_the_node_nor_its_slot_from_smid(slurm, join, state, reason):
    before = join("gpu1")
    before.cordon("Xid 79", CERTAIN)
    before.take_repair_slot()
    update(slurm, f"State={state}", f"Reason={reason}")
    with pytest.raises(OverBudget):
        join("gpu2", repairing="1").take_repair_slot()
    after = join("gpu1")
    assert after.views[-1].ours
    after.release()
    assert not after.views[-1].out_of_service


def test_a_release_keeps_an_administrators_pending_reboot(slurm, join):
    with slurm.config.open("a") as config:
        config.write("RebootProgram=/bin/true\n")
    slurm.stop_controller()
    slurm.start_controller()
    slurm.submit("gpu1", 600)
    cluster = join("gpu1")
    cluster.cordon("Xid 79", CERTAIN)
    slurm.run("scontrol", "reboot", "gpu1")
    cluster.release()
    assert {"DRAIN", "REBOOT_REQUESTED"} & set(slurm.node("gpu1").state.split("+")) == {"REBOOT_REQUESTED"}


def test_a_node_whose_registration_is_invalid_stays_smids_but_frees_its_repair_slot(tmp_path):
    record = "NodeName=gpu1\n State=IDLE+DRAIN+INVALID_REG\n Reason=gres/gpu count too low (7 < 8) [slurm@1]\n"
    scontrol, updates = tmp_path / "scontrol", tmp_path / "updates"
    scontrol.write_text(
        f'#!/bin/sh\n[ "$1" != update ] || echo "$@" >> {updates}\necho "{record} Comment=[smid drained repairing]"\n'
    )
    scontrol.chmod(0o755)
    with pytest.raises(ClusterError, match="restart slurmd"):
        SlurmCluster(Settings(node_name="gpu1", slurm=SlurmSettings(scontrol=str(scontrol)))).release()
    assert updates.read_text() == "update NodeName=gpu1 Comment=[smid drained]\n"


def test_slurms_own_drain_of_a_node_that_smid_had_not_drained_stays(slurm, join):
    update(slurm, "State=DRAIN", "Reason=Prolog error")
    cluster = join("gpu1")
    cluster.cordon("Xid 79", CERTAIN)
    cluster.release()
    assert slurm.node("gpu1") == ("IDLE+DRAIN", "Prolog error")


def test_a_held_node_stays_drained_and_takes_no_slot_until_the_hold_ends(slurm, join):
    first, second, third = (join(name, cordoned="1", repairing="1") for name in ("gpu1", "gpu2", "gpu3"))
    first.cordon("Xid 79", CERTAIN)
    first.take_repair_slot()
    first.cordon("root holds the node", HELD)
    first.give_repair_slot()
    assert slurm.node("gpu1") == ("IDLE+DRAIN", "smid: Xid 79")
    assert first.views[-1].ours and first.views[-1].slotless
    second.cordon("Xid 79", CERTAIN)
    second.take_repair_slot()
    first.cordon("Xid 79", Isolation(amends=True))  # with the budget spent, it is drained all the same
    assert first.views[-1].ours and not first.views[-1].slotless
    second.release()
    with pytest.raises(OverBudget):
        third.cordon("Xid 79", CERTAIN)


def test_a_hold_does_not_drain_a_node_that_a_person_has_just_resumed(slurm, join):
    cluster = join("gpu1")
    cluster.cordon("Xid 79", CERTAIN)
    update(slurm, "State=RESUME")
    cluster.cordon("root holds the node", HELD)
    assert "DRAIN" not in slurm.node("gpu1").state


def test_suspected_faults_leave_a_third_of_the_budget_to_certain_ones(slurm, join):
    clusters = [join(name, cordoned="3") for name in slurm.nodes]
    for cluster in clusters[:2]:
        cluster.cordon("port down", SUSPECTED)
    with pytest.raises(OverBudget):
        clusters[2].cordon("port down", SUSPECTED)
    clusters[3].cordon("Xid 79", CERTAIN)
    assert [slurm.marks(name) for name in slurm.nodes] == [["drained"], ["drained"], ["waiting"], ["drained"]]


@pytest.fixture
def waiting(slurm, join):
    """gpu1, while gpu2 has the only slot of each kind."""
    cluster, other = (join(name, cordoned="1", repairing="1") for name in ("gpu1", "gpu2"))
    other.cordon("Xid 79", CERTAIN)
    other.take_repair_slot()
    with pytest.raises(OverBudget):
        cluster.cordon("Xid 79", CERTAIN)
    assert (slurm.node("gpu1").state, slurm.marks("gpu1")) == ("IDLE", ["waiting"])
    return cluster


def test_a_prologs_drain_of_a_waiting_node_is_smids_even_while_it_waits_for_a_repair_slot(slurm, waiting):
    update(slurm, "State=DRAIN", "Reason=Prolog error")
    with pytest.raises(OverBudget):
        waiting.take_repair_slot()
    assert waiting.views[-1].ours and not waiting.views[-1].theirs
    waiting.release()
    assert ("DRAIN" in slurm.node("gpu1").state, slurm.marks("gpu1")) == (False, [])


def test_a_prologs_drain_that_overtakes_smids_own_is_smids(slurm, join, tmp_path):
    scontrol, drain = tmp_path / "scontrol", "scontrol update NodeName=gpu1 State=DRAIN Reason='Prolog error'"
    scontrol.write_text(f'#!/bin/sh\ncase "$*" in *wants-cordon*) {drain};; esac\nexec scontrol "$@"\n')
    scontrol.chmod(0o755)
    cluster = join("gpu1", scontrol=str(scontrol))
    cluster.cordon("Xid 79", CERTAIN)
    assert (cluster.views[-1].ours, slurm.node("gpu1").reason) == (True, "Prolog error")


def test_an_administrators_drain_of_a_waiting_node_stays_theirs(slurm, waiting):
    update(slurm, "State=DRAIN", "Reason=new fans")
    waiting.release()
    assert (slurm.node("gpu1"), slurm.marks("gpu1")) == (("IDLE+DRAIN", "new fans"), [])


def test_outside_text_is_only_a_reason_and_the_sites_comment_is_kept(slurm, join):
    update(slurm, "Comment='rack 7' State=ok \"B\"")
    comment = [line for line in slurm.run("scontrol", "show", "node", "gpu1").splitlines() if "Comment=" in line]
    cluster = join("gpu1")
    cluster.cordon('bad"\n   State=RESUME \x1b[31m [root@now]' + "x" * 5000, CERTAIN)
    assert slurm.node("gpu1").reason.startswith("smid: bad State RESUME 31m root now xxx")
    cluster.release()
    assert comment[0] in slurm.run("scontrol", "show", "node", "gpu1").splitlines()


def test_sinfo_shows_the_reasons_name_alone(slurm, join):
    join("gpu1").cordon("xid-79: incident 883c298817, 0000:18:00.0: The GPU has fallen off the bus.", CERTAIN)
    assert slurm.run("sinfo", "-R", "--noheader")[:21].strip() == "smid: xid-79"
    assert Control("scontrol", "gpu1").node().why.startswith("xid-79: incident 883c298817, 0000:18:00.0: The GPU")


def test_no_two_faulty_reasons_look_alike_in_sinfo():
    names = {it.name for check in load_catalog(Settings()).known for it in check.reasons if it.severity == "faulty"}
    assert len({f"smid: {name}"[:20] for name in names}) == len(names)


@pytest.mark.parametrize("comment", ["rack 7", '"quoted" rack "7"', "rack 7\nticket 12 [open]"])
def test_the_note_leaves_the_sites_comment_whole(slurm, join, comment):
    update(slurm, f"Comment={comment}", "Extra=theirs")
    before, cluster = slurm.run("scontrol", "show", "node", "gpu1").partition("Comment=")[2], join("gpu1", interval=0.1)
    control = Control("scontrol", "gpu1")
    incident = IncidentBrief(id="883c298817", reason="xid-79", severity=Severity.FAULTY, summary="")
    for note in (Note(Verdict.HEALTHY, 8, 8), Note(Verdict.FAULTY, 8, 7, 2, True, True, (incident,))):
        cluster.publish(note)
        until(lambda note=note: control.node().note == note)
    cluster.cordon("Xid 79", CERTAIN)
    assert (slurm.marks("gpu1"), control.node().note) == (["drained"], note)
    cluster.release()
    cluster.publish(None)
    cluster.refresh()  # which waits for a poll that is under way
    control.update(node := control.node(), node.marks, note="")
    assert slurm.run("scontrol", "show", "node", "gpu1").partition("Comment=")[2] == before


def test_a_refused_note_is_told_and_is_no_outage(slurm, join, tmp_path):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text('#!/bin/sh\n[ "$1" != update ] || { echo Invalid user id; exit 1; }\nexec scontrol "$@"\n')
    scontrol.chmod(0o755)
    cluster = join("gpu1", interval=0.1, scontrol=str(scontrol))
    with pytest.raises(ClusterError, match="Invalid user id"):
        until(lambda: cluster.publish(Note(Verdict.HEALTHY)))
    assert not any(view.problem for view in cluster.views)


def test_a_switch_that_no_poll_has_seen_yet_stops_a_drain(slurm, join):
    cluster = join("gpu1")
    slurm.run("scontrol", "create", "reservation", "ReservationName=smid-pause", *FAR_OFF)
    with pytest.raises(ClusterError, match="smid-pause"):
        cluster.cordon("Xid 79", CERTAIN)
    assert cluster.views[-1].switched_off and slurm.node("gpu1") == ("IDLE", "")


def test_racing_nodes_never_pass_the_budget_for_cordons(slurm, join):
    clusters = [join(name, cordoned="50%") for name in slurm.nodes]
    won = winners(clusters, lambda cluster: cluster.cordon("Xid 79", CERTAIN))
    assert len(won) <= 2
    for cluster in clusters:  # those that stepped back try again
        winners([cluster], lambda cluster: cluster.cordon("Xid 79", CERTAIN))
    assert sum("DRAIN" in slurm.node(name).state for name in slurm.nodes) == 2
    assert sorted(slurm.marks(name) for name in slurm.nodes) == [["drained"]] * 2 + [["waiting"]] * 2


def test_racing_nodes_never_pass_the_budget_for_repairs(slurm, join):
    clusters = [join(name, repairing="1") for name in slurm.nodes]
    counts = []
    for _ in range(8):
        won = winners(clusters, SlurmCluster.take_repair_slot)
        counts.append(len(won))
        for cluster in won:
            cluster.give_repair_slot()
    assert max(counts) == 1


def test_the_hours_repairs_stay_spent_until_the_hour_is_over(slurm, join):
    first, second = (join(name, hourly="1") for name in ("gpu1", "gpu2"))
    first.take_repair_slot()
    first.take_repair_slot()  # as after a crash
    first.release()
    with pytest.raises(OverBudget, match="this hour"):
        second.take_repair_slot()
    update(slurm, f"Comment=[smid repaired@{time.time() - 3601:.0f}]")
    second.take_repair_slot()


def test_the_claim_of_a_node_that_died_stops_counting(slurm, join):
    cluster = join("gpu2", repairing="1")
    update(slurm, f"Comment=[smid wants-repair@{time.time():.0f}]")
    with pytest.raises(OverBudget):
        cluster.take_repair_slot()
    update(slurm, f"Comment=[smid wants-repair@{time.time() - 1000:.0f}]")
    cluster.take_repair_slot()


def test_a_reservation_is_the_cluster_wide_switch(slurm, join):
    cluster = join("gpu1", interval=0.1)
    assert not cluster.views[-1].switched_off
    slurm.run("scontrol", "create", "reservation", "ReservationName=smid-pause", *FAR_OFF)
    until(lambda: cluster.views[-1].switched_off)
    slurm.run("scontrol", "delete", "ReservationName=smid-pause")
    until(lambda: not cluster.views[-1].switched_off)


def test_a_dead_controller_is_an_outage_that_the_drain_and_the_slot_outlive(slurm, join):
    with slurm.config.open("a") as config:
        config.write("MessageTimeout=2\n")
    cluster, other = join("gpu1", interval=0.1), join("gpu2", repairing="1")
    cluster.cordon("Xid 79", CERTAIN)
    cluster.take_repair_slot()
    slurm.stop_controller()
    until(lambda: cluster.views[-1].problem)
    assert cluster.views[-1].ours
    for call in (other.take_repair_slot, other.workloads):
        with pytest.raises(ClusterError, match="scontrol failed"):
            call()
    slurm.start_controller()
    until(lambda: not cluster.views[-1].problem)
    assert cluster.views[-1].ours
    with pytest.raises(OverBudget):
        other.take_repair_slot()


def test_a_node_that_slurm_does_not_know_is_a_problem(join):
    assert "gpu9" in join("gpu9").views[-1].problem


def test_a_missing_scontrol_is_an_outage(tmp_path):
    cluster = SlurmCluster(Settings(node_name="gpu1", slurm=SlurmSettings(scontrol=str(tmp_path / "scontrol"))))
    with pytest.raises(ClusterError, match="could not start"):
        cluster.cordon("Xid 79", CERTAIN)


@pytest.mark.parametrize("hostlist", ["gpu1", "gpu[1-3,10]", "gpu[008-011],cpu2", "r[1-2]n[09-10],gpu[9-10]"])
def test_a_hostlist_holds_the_names_that_slurm_expands_it_to(slurm, hostlist):
    names = {f"{head}{n:0{width}}" for head in ("gpu", "cpu", "r1n", "r3n") for n in range(13) for width in (1, 2, 3)}
    expanded = set(slurm.run("scontrol", "show", "hostnames", hostlist).split())
    assert {name for name in names | expanded if in_hostlist(name, hostlist)} == expanded
