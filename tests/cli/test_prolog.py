"""`smid check --prolog` and `--epilog` on a made-up host. tests/cluster/test_slurm_daemon.py has Slurm run them."""

import signal
import time

import pytest

from smid.model.repair import Attempt, Plan, Step, Target
from smid.store.database import Store
from tests.lab.wait import until


def prolog(smid, flag="--prolog"):
    """The reason for which it fails, if it does."""
    done = smid.run("check", flag)
    assert done.returncode == (2 if done.stderr else 0), done.stderr
    return done.stderr.split(": ")[1] if done.stderr else None


def epilog(smid):
    return prolog(smid, "--epilog")


def remove(smid):
    smid.tree.remove(smid.gpus[3])
    smid.nvml.hide(3)


GONE = {
    "gpu-missing": remove,
    "gpu-lost": lambda smid: smid.nvml.lose(3),
    "xid-79": lambda smid: smid.xid(3, 79, "pid=0, GPU has fallen off the bus."),
    "nvrm-fell-off-bus": lambda smid: smid.tree.kmsg(f"NVRM: GPU {smid.gpus[3]}: GPU has fallen off the bus."),
}


@pytest.fixture
def started(smid):
    smid.configure(mode="cordon")
    smid.start()
    return smid


@pytest.mark.parametrize("reason", GONE)
def test_without_a_daemon_it_finds_a_gpu_that_is_gone(started, reason):
    started.stop(signal.SIGKILL)
    GONE[reason](started)
    assert prolog(started) == epilog(started) == reason


def test_a_pause_a_stuck_daemon_or_a_damaged_store_lets_no_job_start_on_it_but_observe_does(started):
    started.do("pause")
    remove(started)
    started.until("faulty")
    assert prolog(started) == "gpu-missing"
    started.process.send_signal(signal.SIGSTOP)
    assert prolog(started) == "gpu-missing"
    started.stop(signal.SIGKILL)
    for file in (started.folder / "state").glob("smid.db*"):
        file.write_bytes(b"not a database" * 1000)
    assert prolog(started) == "gpu-missing"
    started.configure(mode="observe")
    assert prolog(started) is None
    started.start("faulty")
    assert prolog(started) is None


def test_without_a_daemon_other_faults_and_a_wrong_count_let_the_job_start(smid):
    smid.configure(mode="repair", expect={"gpus": 9})
    smid.xid(0, 48)
    assert {it["reason"] for it in smid.json("check")["incidents"]} == {"gpu-too-few", "xid-48"}
    assert prolog(smid) is None


def test_what_the_settings_turn_off_stops_no_job(smid):
    smid.configure(mode="repair", checks={"gpu": {"enabled": False}}, reasons={"xid-79": {"severity": "degraded"}})
    GONE["gpu-lost"](smid)
    GONE["xid-79"](smid)
    assert prolog(smid) is None


def test_a_driver_that_hangs_neither_holds_up_a_job_for_long_nor_hides_the_log(smid):
    smid.configure(mode="cordon", host={"deadline": 60})
    smid.nvml.hang("nvmlInit")
    GONE["xid-79"](smid)
    began = time.monotonic()
    assert prolog(smid) == "xid-79"
    assert time.monotonic() - began < 30


def test_a_gpu_that_goes_during_maintenance_counts_only_after_it(started):
    started.do("maintenance", "on")
    remove(started)
    assert prolog(started) is None
    started.stop(signal.SIGKILL)
    assert prolog(started) is None
    started.start(None)
    until(lambda: started.status()["source"] == "daemon")
    started.do("maintenance", "off")
    started.until("faulty")
    assert prolog(started) == "gpu-missing"


def test_a_gpu_that_smid_is_resetting_is_not_gone(started):
    started.stop()
    store, target = Store(started.folder / "state"), Target("gpu", started.gpus[3])
    repair = store.state.repair
    repair.plan = Plan(remedy="reset-gpu", target=target, steps=[], boot=started.tree.boot_id)
    repair.running = Step("reset-gpu", target)
    repair.attempts = [Attempt(remedy="reset-gpu", target=target, disruptive=True, clock=0)]
    store.save(store.state, [], [])
    store.close()
    remove(started)
    assert prolog(started) is None


def test_without_a_daemon_the_epilog_fails_for_a_damaged_gpu_alone(smid):
    smid.configure(mode="cordon", expect={"gpus": 9, "modules": ["nvidia_peermem"]})
    smid.xid(0, 92)
    assert {it["severity"] for it in smid.json("check")["incidents"]} == {"degraded", "faulty"}
    assert epilog(smid) is None
    smid.xid(1, 48)
    assert epilog(smid) == "xid-48"
    smid.configure(mode="observe")
    assert epilog(smid) is None


def test_the_epilog_leaves_draining_to_a_daemon_unless_a_gpu_is_gone_and_the_node_takes_jobs(started):
    started.do("pause")
    started.xid(1, 48)
    started.until("faulty")
    assert epilog(started) is None
    remove(started)
    until(lambda: len(started.status()["incidents"]) == 2)
    assert epilog(started) == "gpu-missing"
    started.do("resume")
    until(lambda: started.status()["repair"]["out_of_service"])
    assert epilog(started) is None


def test_broken_settings_fail_no_epilog(smid):
    smid.config.write_text("mdoe = 1")
    done = smid.run("check", "--epilog")
    assert done.returncode == 0 and done.stderr.startswith("smid: leaving the node in service: ")
