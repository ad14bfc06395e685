"""The reset of one GPU, by the installed daemon on a made-up host, against a real API server."""

import pytest

from smid.cluster.kubernetes.api import Api
from smid.cluster.kubernetes.clients import KubernetesClients
from tests.lab.commands import Commands
from tests.lab.wait import stays, until

PATIENCE = 120
DEPLOY = "nvidia.com/gpu.deploy."
LAYOUT = ["3g.40gb", "3g.40gb"]


@pytest.fixture
def commands(smid, recorder):
    made = Commands(recorder, smid.tree.path, "systemctl", "nvidia-smi", "modprobe")
    made.on("systemctl is-active", status=3, output="inactive")
    for gpu in range(8):
        smid.nvml.set(gpu, minor=gpu)
    return made


def soon(condition):
    __tracebackhide__ = True
    return until(condition, PATIENCE)


def resets(commands):
    return [call for call in commands.calls if "--gpu-reset" in call]


def run_in(smid, pod, program, *gpus):
    cgroup = f"/kubepods/pod{pod['metadata']['uid']}/main"
    return smid.tree.add_gpu_process(program, *(f"nvidia{gpu}" for gpu in gpus), cgroup=cgroup)


def daemon_pod(kube, namespace, name, node, **spec):
    owner = kube._create_owner(namespace, "DaemonSet", containers := [{"name": "main", "image": "none"}])
    pod = {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": containers, **spec},
    }
    return kube.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod)


def end_evicted(smid, kube, namespace, name, pid):
    """As the kubelet would, once that pod and no other is terminating."""
    soon(lambda: "deletionTimestamp" in kube.pods(namespace)[name]["metadata"])
    smid.tree.end_process(pid)
    assert kube.finish_evicted(namespace) == [name]


def evicted(smid):
    return [name for event in smid.events("repair-evicted") for name in event["smid"]["evicted"]]


def test_one_xid_48_evicts_only_the_pod_on_that_gpu_and_tells_it_why(smid, kube, commands):
    node, namespace, pids = smid.join(kube, "repair"), kube.create_namespace(), []
    for gpu in range(8):
        pids.append(run_in(smid, kube.create_pod(namespace, f"serve-{gpu}", node, gpus=1), "python", gpu))
        smid.tree.add_pod(f"{namespace}/serve-{gpu}", smid.nvml.uuid(gpu))
    for name in ("web", "db"):
        kube.create_pod(namespace, name, node)
    smid.start()
    smid.xid(2, 48)
    end_evicted(smid, kube, namespace, "serve-2", pids[2])
    soon(lambda: smid.events("node-released"))
    assert resets(commands) == [f"nvidia-smi --gpu-reset -i {smid.nvml.uuid(2)}"]
    assert kube.finish_evicted(namespace) == [] and len(kube.pods(namespace)) == 9
    assert evicted(smid) == [f"pod {namespace}/serve-2"]
    (event,) = kube.get(f"/api/v1/namespaces/{namespace}/events")["items"]
    assert (event["involvedObject"]["name"], event["reason"]) == ("serve-2", "EvictedForRepair")
    assert "xid-48" in event["message"]


def test_a_stand_alone_device_plugin_is_moved_and_its_absence_does_not_hold_up_the_release(smid, kube, commands):
    node, namespace = smid.join(kube, "repair"), kube.create_namespace()
    plugin = run_in(smid, daemon_pod(kube, namespace, "plugin", node), "nvidia-device-plugin", *range(8))
    daemon_pod(kube, namespace, "cni", node)
    job = run_in(smid, kube.create_pod(namespace, "train", node, gpus=1), "python", 2)
    smid.configure(reasons={"gpus-not-advertised": {"after": 0}})
    smid.start()
    smid.xid(2, 48)
    end_evicted(smid, kube, namespace, "train", job)
    soon(lambda: "deletionTimestamp" in kube.pods(namespace)["plugin"]["metadata"])
    kube.patch_node(node, {"status": {"allocatable": {"nvidia.com/gpu": "0"}}})
    stays(lambda: not resets(commands), 1)
    assert [taint["key"] for taint in kube.node(node)["spec"]["taints"]] == ["smid.io/faulty"]
    end_evicted(smid, kube, namespace, "plugin", plugin)
    soon(lambda: smid.events("node-released"))
    assert len(resets(commands)) == 1 and "taints" not in kube.node(node)["spec"]
    assert evicted(smid) == [f"pod {namespace}/train", f"pod {namespace}/plugin"]
    assert "advertises fewer GPUs" in str(smid.until("degraded")["incidents"])


def test_a_node_is_not_released_until_its_mig_layout_is_back(smid, commands):
    smid.configure(mode="repair", repair={"standalone": True, "settle": 3}, reasons={"mig-layout-lost": {"after": 0}})
    smid.nvml.set(5, mig=1, mig_profiles=LAYOUT)
    smid.start()
    smid.xid(2, 48)
    soon(lambda: resets(commands))
    smid.nvml.set(5, mig_profiles=[])  # behind the remedy's back, as in a reboot
    soon(lambda: f"nvidia-smi mig -i {smid.nvml.uuid(5)} -cgi 3g.40gb,3g.40gb -C" in commands.calls)
    stays(lambda: not smid.events("node-released"), 4)
    smid.nvml.set(5, mig_profiles=LAYOUT)
    soon(lambda: smid.events("node-released"))
    assert len(resets(commands)) == 1


def test_only_a_daemon_sets_pod_that_the_taint_keeps_away_may_be_evicted(kube):
    node, namespace = kube.create_node(), kube.create_namespace()
    movable = {
        "plain": [],
        "gpu": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "no-execute": [{"operator": "Exists", "effect": "NoExecute"}],
        "other-value": [{"key": "smid.io/faulty", "value": "x"}],
    }
    fixed = {"all": [{"operator": "Exists"}], "ours": [{"key": "smid.io/faulty", "effect": "NoSchedule"}]}
    for name, tolerations in (movable | fixed).items():
        daemon_pod(kube, namespace, name, node, tolerations=tolerations)
    for name in ("driver", "dra-driver"):
        daemon_pod(kube, namespace, name, node, nodeSelector={DEPLOY + name: "true"})
    kube.create_pod(namespace, "kept", node, owner_kind="DaemonSet", annotations={"smid.io/do-not-evict": "true"})
    kube.create_pod(namespace, "work", node)
    pods = KubernetesClients(Api(kube.kubeconfig), node, lambda: kube.node(node)).pods()
    clients = {client.pod.name.partition("/")[2]: client for client in pods}
    assert {name for name, client in clients.items() if not client.fixed} == movable.keys()
    assert {name: client.labels for name, client in clients.items() if client.labels} == {
        "dra-driver": {f"{DEPLOY}dra-driver"}
    }
