"""The installed daemon on a made-up host, against a real API server and a real Slurm."""

import signal

import pytest

from tests.lab.commands import Commands
from tests.lab.smid import Smid
from tests.lab.wait import stays, until

PATIENCE = 120
THEIR_TAINT = {"key": "example.com/reserved", "effect": "NoSchedule"}


@pytest.fixture
def commands(smid, recorder):
    made = Commands(recorder, smid.tree.path, "systemctl", "nvidia-smi", "modprobe")
    made.on("systemctl is-active", status=3, output="inactive")
    return made


@pytest.fixture
def other(tmp_path):
    made = Smid(tmp_path / "other")
    yield made
    made.stop()


def resets(commands):
    return [call for call in commands.calls if "--gpu-reset" in call]


def cordoned(kube, name):
    return bool(kube.node(name)["spec"].get("unschedulable"))


def tainted(kube, name):
    return any(taint["key"] == "smid.io/faulty" for taint in kube.node(name)["spec"].get("taints", ()))


def slots(kube, smid):
    path = f"/apis/coordination.k8s.io/v1/namespaces/{smid.settings['kubernetes']['namespace']}/leases"
    names = [lease["metadata"]["name"] for lease in kube.get(path)["items"]]
    return sorted(name.partition("-")[0] for name in names if name.startswith(("cordon-", "repair-")))


def soon(condition):
    __tracebackhide__ = True
    return until(condition, PATIENCE)


def test_a_disruption_budget_holds_the_drain_and_other_owners_taints_survive(smid, kube, commands):
    name, namespace = smid.join(kube, "repair"), kube.create_namespace()
    kube.patch_node(name, {"spec": {"taints": [THEIR_TAINT]}})
    kube.create_pod(namespace, "db", name, labels={"app": "db"}, gpus=1)
    budgets = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    kube.request("POST", budgets, {"metadata": {"name": "db"}, "spec": spec})
    soon(lambda: kube.get(f"{budgets}/db")["status"].get("currentHealthy"))
    smid.start()
    smid.xid(2, 48)
    soon(lambda: smid.status()["repair"]["summary"] == "Evicting the pods in the way.")
    stays(lambda: "deletionTimestamp" not in kube.pods(namespace)["db"]["metadata"] and not resets(commands), 3)
    assert len(kube.node(name)["spec"]["taints"]) == 2
    kube.request("DELETE", f"{budgets}/db")
    soon(lambda: kube.finish_evicted(namespace))
    soon(lambda: smid.events("node-released"))
    assert resets(commands) == [f"nvidia-smi --gpu-reset -i {smid.nvml.uuid(2)}"]
    assert kube.node(name)["spec"]["taints"] == [THEIR_TAINT]
    assert slots(kube, smid) == []


def test_over_budget_a_node_is_labelled_alerts_and_gets_the_slot_that_a_hold_frees(smid, other, kube):
    first = smid.join(kube)
    second = other.join(kube, namespace=smid.settings["kubernetes"]["namespace"])
    smid.start()
    other.start()
    smid.xid(0, 48)
    soon(lambda: cordoned(kube, first))
    other.xid(0, 48)
    assert soon(lambda: other.events("repair-queued"))[0]["event"]["kind"] == "alert"
    soon(lambda: kube.node(second)["metadata"]["labels"].get("smid.io/health") == "faulty")
    assert not cordoned(kube, second)
    smid.do("hold", "--reason", "RMA")
    soon(lambda: cordoned(kube, second))
    smid.do("clear", smid.status()["incidents"][0]["id"])
    smid.until("healthy")
    stays(lambda: cordoned(kube, first) and tainted(kube, first), 3)
    assert slots(kube, smid) == ["cordon"]


def test_removing_the_taint_ends_the_drain_and_is_not_fought(smid, kube, commands):
    name, namespace = smid.join(kube, "repair"), kube.create_namespace()
    kube.create_pod(namespace, "train", name, gpus=1, annotations={"smid.io/do-not-evict": "true"})
    smid.start()
    smid.xid(0, 48)
    soon(lambda: slots(kube, smid) == ["cordon", "repair"])
    kube.kubectl("taint", "node", name, "smid.io/faulty-")
    soon(lambda: slots(kube, smid) == [])
    assert "smid.io/cordon" not in kube.node(name)["metadata"].get("annotations", {})
    assert smid.events("node-overruled")[0]["event"]["kind"] == "alert"
    smid.stop(signal.SIGKILL)
    smid.start("faulty")
    stays(lambda: not tainted(kube, name) and not resets(commands), 3)


def test_a_persons_cordon_during_the_drain_stops_the_reboot_and_stays(smid, kube, commands):
    name, namespace = smid.join(kube, "repair"), kube.create_namespace()
    smid.configure(repair={"allow_reboot": True, "settle": 0})
    kube.create_pod(namespace, "web", name)
    smid.start()
    smid.xid(0, 79)
    soon(lambda: smid.events("repair-evicted"))
    assert "already cordoned" not in kube.kubectl("cordon", name)
    soon(lambda: slots(kube, smid) == ["cordon"])
    kube.finish_evicted(namespace)
    stays(lambda: "systemctl reboot" not in commands.calls, 3)
    smid.do("clear", smid.status()["incidents"][0]["id"])
    soon(lambda: smid.events("node-ready"))
    assert (cordoned(kube, name), tainted(kube, name), slots(kube, smid)) == (True, False, [])


def test_an_uncordon_leaves_the_taint_and_an_event_says_how_to_overrule(smid, kube):
    name = smid.join(kube)
    smid.start()
    smid.xid(0, 79)
    soon(lambda: cordoned(kube, name))
    kube.kubectl("uncordon", name)
    events = f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name},reason=NodeUncordoned"
    assert "smid.io/faulty" in soon(lambda: kube.get(events)["items"])[0]["message"]
    stays(lambda: tainted(kube, name) and not cordoned(kube, name), 2)
    assert "reboot needs repair.allow_reboot" in smid.do("repair", "--dry-run")
    smid.do("clear", smid.status()["incidents"][0]["id"])
    soon(lambda: not tainted(kube, name))


def test_a_pause_and_the_cluster_wide_switch_each_stop_all_action(smid, kube):
    name = smid.join(kube)
    switches = f"/api/v1/namespaces/{smid.settings['kubernetes']['namespace']}/configmaps"
    smid.start()
    smid.do("pause", "--for", "1h")
    smid.xid(0, 48)
    smid.until("faulty")
    stays(lambda: not cordoned(kube, name), 2)
    smid.stop()
    kube.request("POST", switches, {"metadata": {"name": "smid-pause"}})
    smid.start("faulty")
    smid.do("resume")
    soon(lambda: "smid-pause" in smid.status()["repair"]["summary"])
    stays(lambda: not cordoned(kube, name), 2)
    kube.request("DELETE", f"{switches}/smid-pause")
    soon(lambda: cordoned(kube, name))


def test_a_dry_run_prints_the_steps_and_a_repair_by_hand_asks_first(smid, kube, commands):
    name = smid.join(kube, "cordon")
    smid.start()
    printed = smid.do("repair", "reset-gpu", "3", "--dry-run").splitlines()
    assert printed[:6] == [
        "1. cordon the node",
        "2. wait for a repair slot",
        "3. evict the pods in the way",
        f"4. reset the GPU {smid.gpus[3]}",
        "5. check that it worked",
        "6. put the node back into service",
    ]
    assert smid.run("repair", "reset-gpu", "3", input="n\n").returncode == 3
    assert "do not allow" in smid.run("repair", "reboot", "--yes").stderr
    assert commands.calls == [] and not cordoned(kube, name)
    assert smid.run("repair", "reset-gpu", "3", input="y\n").returncode == 0
    soon(lambda: smid.events("node-released"))
    assert resets(commands) == [f"nvidia-smi --gpu-reset -i {smid.nvml.uuid(3)}"]
    assert not (cordoned(kube, name) or tainted(kube, name)) and slots(kube, smid) == []


def test_observe_records_what_repair_then_does(smid, kube, commands):
    name = smid.join(kube, "observe")
    smid.start()
    smid.xid(1, 48)
    (recorded,) = soon(lambda: smid.events("repair-withheld"))
    assert commands.calls == [] and not tainted(kube, name) and slots(kube, smid) == []
    smid.stop()
    smid.configure(mode="repair")
    smid.start(None)
    soon(lambda: smid.events("node-released"))
    assert [it["smid"]["steps"] for it in smid.events("repair-started")] == [recorded["smid"]["steps"]]


def test_after_kill_9_in_a_remedy_what_it_had_stopped_is_put_back(smid, kube, commands):
    label, namespace = "nvidia.com/gpu.deploy.device-plugin", kube.create_namespace()
    name = smid.join(kube, "repair")
    kube.patch_node(name, {"metadata": {"labels": {label: "true"}}})
    # The remedy waits for this pod, which no kubelet ends.
    owner = kube.create_pod(namespace, "sample", name, owner_kind="DaemonSet")["metadata"]["ownerReferences"]
    spec = {"nodeName": name, "nodeSelector": {label: "true"}, "containers": [{"name": "main", "image": "none"}]}
    pod = {"metadata": {"name": "device-plugin", "ownerReferences": owner}, "spec": spec}
    kube.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
    smid.configure(repair={"cooldown": "1h"})
    smid.start()
    smid.xid(0, 48)
    soon(lambda: kube.node(name)["metadata"]["labels"][label] == "paused-for-smid")
    smid.stop(signal.SIGKILL)
    smid.start("faulty")
    soon(lambda: kube.node(name)["metadata"]["labels"][label] == "true")
    assert smid.events("repair-step")[-1]["smid"]["outcome"] == "cancelled"
    assert tainted(kube, name) and not resets(commands)


def test_after_kill_9_in_a_remedy_a_service_that_it_had_stopped_is_started(smid, commands):
    smid.configure(mode="repair", repair={"standalone": True, "cooldown": "1h"})
    commands.on("systemctl is-active nvidia-dcgm.service", output="active")
    # The remedy waits a while for this holder of the driver, which is not a user of a GPU, to let go.
    pid = smid.tree.add_process("nv-hostengine", cgroup="/system.slice/nvidia-dcgm.service")
    (smid.tree.path / f"proc/{pid}/fd").mkdir()
    (smid.tree.path / f"proc/{pid}/fd/3").symlink_to("/dev/nvidia0")
    smid.nvml.set(0, minor=0)
    smid.start()
    smid.xid(0, 48)
    soon(lambda: "systemctl stop nvidia-dcgm.service" in commands.calls)
    smid.stop(signal.SIGKILL)
    assert "systemctl start nvidia-dcgm.service" not in commands.calls
    smid.start("faulty")
    soon(lambda: "systemctl start nvidia-dcgm.service" in commands.calls)


def join_slurm(smid, slurm, mode, name="gpu1"):
    smid.env |= slurm.env
    smid.configure(mode=mode, node_name=name, slurm={})


def prolog(smid):
    return smid.run("check", "--prolog").returncode


def test_under_slurm_a_node_with_a_running_job_drains_and_resumes(smid, slurm, commands):
    join_slurm(smid, slurm, "repair")
    job = slurm.submit("gpu1", 600)
    smid.start()
    assert prolog(smid) == 0
    smid.xid(0, 48)
    soon(lambda: smid.status()["repair"]["summary"] == "Waiting for its jobs to end.")
    assert "DRAIN" in slurm.node("gpu1").state and slurm.node("gpu1").reason.startswith("smid:")
    assert prolog(smid) == 2
    stays(lambda: slurm.job_state(job) == "RUNNING" and not resets(commands), 2)
    slurm.run("scancel", job)
    soon(lambda: smid.events("node-released"))
    assert len(resets(commands)) == 1
    soon(lambda: slurm.node("gpu1") == ("IDLE", ""))
    assert prolog(smid) == 0


def test_the_prolog_passes_on_a_faulty_node_that_mode_pause_or_budget_keep_in_service(smid, slurm):
    join_slurm(smid, slurm, "observe")
    assert prolog(smid) == 0  # with no daemon
    smid.start()
    smid.xid(0, 48)
    smid.until("faulty")
    assert prolog(smid) == 0
    smid.do("pause")
    smid.stop()
    smid.configure(mode="cordon", budget={"cordoned": 1})
    smid.start("faulty")
    assert prolog(smid) == 0
    slurm.run("scontrol", "update", "NodeName=gpu2", "State=DRAIN", "Reason=smid: another fault")
    smid.do("resume")
    soon(lambda: smid.status()["repair"]["waiting_for_budget"])
    assert prolog(smid) == 0 and slurm.node("gpu1").state == "IDLE"
    slurm.run("scontrol", "update", "NodeName=gpu2", "State=RESUME")
    soon(lambda: prolog(smid) == 2)
