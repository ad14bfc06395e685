"""The installed daemon and its prolog, on a real Slurm."""

import re
import shlex
import signal
import time

import pytest

from tests.lab.commands import Commands
from tests.lab.smid import Smid
from tests.lab.wait import stays, until


@pytest.fixture
def node(slurm, recorder, tmp_path):
    """Starts the daemon of a node, with one slot of each kind in the cluster unless told otherwise."""
    made = []

    def start(name, cordoned="1", **repair):
        made.append(smid := Smid(tmp_path / name))
        smid.commands = Commands(recorder, smid.tree.path, "systemctl", "nvidia-smi", "modprobe")
        smid.commands.on("systemctl is-active", status=3, output="inactive")
        smid.env |= slurm.env
        budget = {"cordoned": cordoned, "repairing": "1"}
        smid.configure(mode="repair", node_name=name, slurm={}, budget=budget, repair=repair)
        smid.start()
        return smid

    yield start
    for smid in made:
        smid.stop()
        print(smid.log.read_text())
        assert "Traceback" not in smid.log.read_text()


def soon(condition):
    __tracebackhide__ = True
    return until(condition, 120)


def ran(smid, words):
    return sum(words in call for call in smid.commands.calls)


def check_script(smid, flag):
    env = [f"{name}={value}" for name, value in smid.nvml.env.items()]
    return shlex.join(["/usr/bin/env", *env, str(smid.program), "check", flag, "--config", str(smid.config)])


def use_prolog(slurm, smid):
    slurm.set_prolog(check_script(smid, "--prolog"))


def spend_budget(slurm):
    slurm.run("scontrol", "update", "NodeName=gpu4", "State=DRAIN", "Reason=smid: another fault")


def in_fleet(smid):
    found = next(it for it in smid.json("fleet")["nodes"] if it["name"] == smid.settings["node_name"])
    return found["verdict"], found["out_of_service"], found["waiting_for_budget"]


def test_a_node_that_waits_out_a_long_job_holds_no_repair_slot_and_is_repaired_when_it_ends(slurm, node):
    busy, idle = (node(name, cordoned="2", drain_timeout=1) for name in ("gpu1", "gpu2"))
    job = slurm.submit("gpu1", 600)
    busy.xid(0, 48)
    assert f"not drained after 1s: job {job}" in soon(lambda: busy.events("repair-waiting"))[0]["message"]
    stays(lambda: slurm.marks("gpu1") == ["drained"], 3)
    idle.xid(0, 48)
    soon(lambda: idle.events("node-released"))
    assert (ran(idle, "--gpu-reset"), ran(busy, "--gpu-reset"), slurm.job_state(job)) == (1, 0, "RUNNING")
    slurm.run("scancel", job)
    soon(lambda: busy.events("node-released"))
    assert (ran(busy, "--gpu-reset"), busy.events("repair-stopped"), slurm.marks("gpu1")) == (1, [], ["repaired"])
    slurm.submit("gpu1", 1)


def test_over_budget_the_fleet_shows_the_node_and_only_a_lost_gpu_stops_jobs_and_is_repaired(slurm, node):
    smid = node("gpu1", allow_reboot=True)
    use_prolog(slurm, smid)
    spend_budget(slurm)
    smid.xid(0, 48)
    soon(lambda: slurm.marks("gpu1") == ["waiting"])
    soon(lambda: in_fleet(smid) == ("faulty", None, True))
    shown = smid.do("fleet")
    assert "1 waiting for budget" in shown and "gpu1" in shown and "2 more nodes with nothing to report" in shown
    harmless = slurm.submit("gpu1", 0, wait=False)
    soon(lambda: slurm.began(harmless))

    smid.xid(3, 79, "pid=0, GPU has fallen off the bus.")
    soon(lambda: len(smid.status()["incidents"]) == 2)
    job = slurm.submit("gpu1", 600, wait=False)
    soon(lambda: slurm.node("gpu1").reason == "Prolog error")
    assert in_fleet(smid) == ("faulty", "smid", False)
    soon(lambda: ran(smid, "reboot"))
    assert not slurm.began(job)
    smid.stop(signal.SIGKILL)
    smid.tree.reboot()
    smid.start(None)
    soon(lambda: smid.events("node-released"))
    assert ("DRAIN" in slurm.node("gpu1").state, slurm.marks("gpu1")) == (False, ["repaired"])


def test_with_the_daemon_dead_jobs_start_until_a_gpu_is_lost(slurm, node):
    smid = node("gpu1")
    use_prolog(slurm, smid)
    smid.stop(signal.SIGKILL)
    harmless = slurm.submit("gpu1", 0, wait=False)
    soon(lambda: slurm.began(harmless))
    smid.nvml.lose(3)
    job = slurm.submit("gpu1", 600, wait=False)
    soon(lambda: slurm.node("gpu1").reason == "Prolog error")
    assert not slurm.began(job)
    assert "Prolog error" in smid.do("fleet")


def test_with_the_daemon_dead_the_epilog_drains_for_a_broken_gpu_and_not_for_a_degraded_one(slurm, node):
    smid = node("gpu1")
    slurm.set_epilog(check_script(smid, "--epilog"))
    smid.stop(signal.SIGKILL)
    smid.xid(0, 92)
    assert smid.run("check").returncode == 1
    job = slurm.submit("gpu1", 0)
    soon(lambda: slurm.job_state(job) == "COMPLETED")  # which it is only after the epilog
    assert slurm.node("gpu1") == ("IDLE", "")
    smid.xid(0, 48)
    slurm.submit("gpu1", 0)
    soon(lambda: slurm.node("gpu1") == ("IDLE+DRAIN", "Epilog error"))


def test_a_hold_keeps_the_drain_outside_the_budget_and_leaving_keeps_it_too(slurm, node):
    smid, other = node("gpu1"), node("gpu2")
    slurm.submit("gpu1", 600)
    smid.xid(0, 48)
    soon(lambda: slurm.marks("gpu1") == ["drained"])
    other.xid(0, 48)
    soon(lambda: slurm.marks("gpu2") == ["waiting"])
    smid.do("hold")
    soon(lambda: other.events("node-released"))
    assert slurm.marks("gpu1") == ["drained", "held"] and "held by a person" in smid.do("fleet")
    smid.do("resume")
    soon(lambda: slurm.marks("gpu1") == ["drained"])
    smid.stop()
    smid.do("leave")
    state, reason = slurm.node("gpu1")
    assert (state, reason.startswith("left to a person: xid-48"), slurm.marks("gpu1")) == ("MIXED+DRAIN", True, [])
    assert "Comment=" not in slurm.run("scontrol", "show", "node", "gpu1")


def test_the_fleet_shows_verdicts_incidents_pauses_and_a_daemon_that_has_died(slurm, node):
    faulty, degraded = node("gpu1"), node("gpu2")
    long_ago = f"Comment=[smid-health healthy gpus=8/8 heard@{time.time() - 3600:.0f}]"
    slurm.run("scontrol", "update", "NodeName=gpu3", long_ago)
    slurm.submit("gpu1", 600)
    faulty.xid(0, 48)
    degraded.do("pause")
    degraded.xid(0, 92)
    ids = [smid.until(verdict)["incidents"][0]["id"] for smid, verdict in ((faulty, "faulty"), (degraded, "degraded"))]

    def nodes():
        return {
            it["name"]: (it["verdict"], it["silent"], it["paused"], [incident["id"] for incident in it["incidents"]])
            for it in faulty.json("fleet")["nodes"]
        }

    wanted = {
        "gpu1": ("faulty", False, False, ids[:1]),
        "gpu2": ("degraded", False, True, ids[1:]),
        "gpu3": ("healthy", True, False, []),
        "gpu4": (None, False, False, []),
    }
    soon(lambda: nodes() == wanted)
    assert ids[0] in soon(lambda: slurm.node("gpu1").reason)
    print(shown := faulty.do("fleet"))
    assert all(words in shown for words in (*ids, "1 paused", "1 silent", "1 without smid", "last heard"))


def test_from_the_dry_run_to_the_resume_it_speaks_of_drains_and_jobs_and_of_no_step_by_its_name(slurm, node):
    smid, job = node("gpu1", drain_timeout=1), slurm.submit("gpu1", 600)
    smid.do("pause")
    smid.xid(0, 48)
    [withheld] = soon(lambda: smid.events("repair-withheld"))
    steps = f"drain the node, wait for its jobs to end, wait for a repair slot, reset the GPU {smid.gpus[0]}"
    assert withheld["message"].startswith(f"Would {steps}, check that it worked, then resume the node; but ")
    assert withheld["smid"]["steps"] == ["cordon", "drain", "take-slot", f"reset-gpu {smid.gpus[0]}"]
    said = [smid.do("repair", "--dry-run")]
    spend_budget(slurm)
    smid.do("resume")
    soon(lambda: smid.events("repair-queued"))
    said += [smid.run("status").stdout, smid.do("fleet")]
    slurm.run("scontrol", "update", "NodeName=gpu4", "State=RESUME")
    soon(lambda: smid.events("repair-waiting"))
    said += [smid.run("status").stdout]
    slurm.run("scancel", job)
    soon(lambda: smid.events("node-released"))
    print(text := "\n".join([*said, *(event["message"] for event in smid.events())]))
    assert re.findall(r"(?i)cordon|taint|evict|\bpods?\b|\brelease|\w+-slot|gpu-test|site-test", text) == []
    assert "Drained the node for xid-48" in text and "Resumed the node" in text
