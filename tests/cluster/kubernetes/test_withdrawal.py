"""Single GPUs out of service, where the cluster serves DRA device taints. smid has only the shipped permissions."""

from pathlib import Path

import pytest

from smid.cluster.base import ClusterError, OverBudget
from smid.model.repair import Isolation
from tests.cluster.kubernetes.agent import FAULTY, WHOLE, cordoned, notes, taint_keys
from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.kubernetes import DEVICE_TAINTS, DRA, RULES, control_plane, unique
from tests.lab.server import Server
from tests.lab.wait import stays, until

pytestmark = pytest.mark.lab

GPUS = ["GPU-a", "GPU-b", "GPU-c"]


def only(*gpus, **more):
    return Isolation(gpus=gpus, **more)


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with control_plane("resourceclaim-controller", device_taints=True) as kube:
        kube.apply(Path(__file__).parents[3] / "deploy/rbac.yaml")
        kube.request("POST", f"{DRA}/deviceclasses", {"metadata": {"name": "gpu"}, "spec": {}})
        argv = [kube.programs / "kube-scheduler", f"--kubeconfig={kube.kubeconfig}", "--leader-elect=false"]
        with Server([*argv, "--secure-port=0", DEVICE_TAINTS], tmp_path_factory.mktemp("dra") / "scheduler.log"):
            yield kube


@pytest.fixture
def node(kube):
    kube.publish_gpus(name := kube.create_node(), GPUS)
    return name


def submit(kube, namespace, node):
    """A pod that claims one GPU."""
    name, request = unique("pod"), {"name": "gpu", "exactly": {"deviceClassName": "gpu"}}
    template = {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    kube.request("POST", f"{DRA}/namespaces/{namespace}/resourceclaimtemplates", template)
    spec = {
        "containers": [{"name": "main", "image": "none"}],
        "nodeSelector": {"kubernetes.io/hostname": node},
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}],
    }
    kube.request("POST", f"/api/v1/namespaces/{namespace}/pods", {"metadata": {"name": name}, "spec": spec})


def given(agent):
    return sorted(gpu for work in agent.cluster.workloads() for gpu in work.gpus)


def test_the_scheduler_hands_out_every_gpu_but_the_withdrawn_one_until_its_release(kube, fleet, node):
    kubeconfig = kube.kubeconfig_for(kube.bound_token("smid", "smid", node))
    agent = fleet.start(node, kubeconfig=kubeconfig, namespace="smid")
    agent.cluster.cordon("Xid 48", only("GPU-a", for_person=True))
    assert (agent.view.ours, agent.view.only) == (True, ("GPU-a",))
    assert (taint_keys(kube, node), cordoned(kube, node)) == (set(), False)
    for _ in GPUS:
        submit(kube, fleet.namespace, node)
    until(lambda: len(given(agent)) >= 2, 60)
    stays(lambda: given(agent) == ["GPU-b", "GPU-c"], 2)
    agent.cluster.release()
    assert (agent.view.ours, agent.view.leftovers, kube.device_rules(node), notes(kube, node)) == (False, False, {}, {})
    until(lambda: given(agent) == GPUS, 60)

    kube.publish_gpus(node, GPUS[:2])
    until(lambda: given(agent) == GPUS[:2], what="the pod on an unpublished GPU to have no known one")
    assert [work.uses_gpu for work in agent.cluster.workloads()] == [True] * 3


def test_a_withdrawal_takes_one_slot_and_widens_to_more_gpus_and_then_the_node(kube, fleet, node):
    refused = fleet.start(node, cordoned=0, namespace=kube.create_namespace())
    with pytest.raises(OverBudget):
        refused.cluster.cordon("why", only("GPU-b"))
    refused.stop()  # two daemons on one node would each take the other's new rules for leftovers
    assert kube.device_rules(node) == {}
    agent = fleet.start(node, cordoned=1)
    for gpu in ("GPU-b", "GPU-b", "GPU-c"):
        agent.cluster.cordon("why", only(gpu))
    assert (agent.view.only, set(kube.device_rules(node))) == (("GPU-b", "GPU-c"), {"gpu-1", "gpu-2"})
    for isolation in (WHOLE, only("GPU-a")):
        agent.cluster.cordon("why", isolation)
        assert (agent.view.ours, agent.view.only, taint_keys(kube, node)) == (True, (), {FAULTY})
    assert fleet.holders("cordon") == [node]
    kube.kubectl("taint", "node", node, f"{FAULTY}-")
    until(lambda: not agent.view.ours)
    agent.cluster.release()
    assert (kube.device_rules(node), fleet.holders("cordon")) == ({}, [])


@pytest.mark.parametrize("why", ["unpublished", "mig", "device plugin", "refused"])
def test_otherwise_the_node_is_tainted(kube, fleet, node, why):
    tap = fleet.tap()
    if why == "unpublished":
        kube.publish_gpus(node, GPUS[:1])
    elif why == "mig":
        kube.publish_gpus(node, ["MIG-1"], parentUUID="GPU-b")
    elif why == "device plugin":
        kube.patch_node(node, {"status": {"capacity": {"nvidia.com/gpu": "3"}}})
    else:
        tap.once("POST", "/devicetaintrules", 403)
    agent = fleet.start(node, kubeconfig=tap.kubeconfig)
    agent.cluster.cordon("why", only("GPU-b", for_person=True))
    assert (agent.view.only, taint_keys(kube, node), cordoned(kube, node)) == ((), {FAULTY}, True)
    assert kube.device_rules(node) == {}


def test_a_device_plugin_that_comes_later_gets_the_node_tainted(kube, fleet, node):
    agent = fleet.start(node)
    agent.cluster.cordon("why", only("GPU-b"))
    agent.stop()
    kube.patch_node(node, {"status": {"capacity": {"nvidia.com/gpu": "3"}}})
    fleet.start(node)
    until(lambda: taint_keys(kube, node) == {FAULTY})


@pytest.mark.parametrize("while_down", [False, True])
def test_it_outlives_a_restart_and_a_deleted_rule_overrules_smid(kube, fleet, node, while_down):
    before = fleet.start(node)
    before.cluster.cordon("why", only("GPU-a", "GPU-b"))
    before.stop()
    agent = None if while_down else fleet.start(node)
    if agent:
        stays(lambda: agent.view.only == ("GPU-a", "GPU-b"), 0.5)
    kube.request("DELETE", f"{RULES}/{kube.device_rules(node)['gpu-0']['metadata']['name']}")
    agent = agent or fleet.start(node)
    until(lambda: not agent.view.ours, 10)
    agent.cluster.cordon("why", only("GPU-a", "GPU-b", amends=True))
    assert (agent.view.ours, agent.view.only, agent.view.leftovers) == (False, (), True)
    agent.cluster.release()
    assert (kube.device_rules(node), notes(kube, node), fleet.holders("cordon")) == ({}, {}, [])


def test_smids_own_deletions_overrule_nothing_and_the_watch_ends_with_the_withdrawal(fleet, node):
    tap = fleet.tap()
    agent = fleet.start(node, kubeconfig=tap.kubeconfig)
    for _ in range(5):
        agent.cluster.cordon("why", only("GPU-a"))
        agent.cluster.release()
    agent.cluster.cordon("why", only("GPU-a"))
    stays(lambda: agent.view.ours, 1)
    tap.meddle = lambda _, path: "gone" if "devicetaintrules" in path and "watch=" in path else None
    agent.cluster.release()
    tap.requests.clear()
    stays(lambda: not any("resource.k8s.io" in path for _, path in tap.requests), 1.5)


def test_the_rule_follows_a_gpu_that_has_another_name_after_a_reboot(kube, fleet, node):
    before = fleet.start(node)
    before.cluster.cordon("why", only("GPU-c"))
    before.stop()
    kube.publish_gpus(node, GPUS[::-1])
    agent = fleet.start(node)
    until(lambda: set(kube.device_rules(node)) == {"gpu-0"})
    stays(lambda: agent.view.only == ("GPU-c",), 0.5)


def test_a_rule_whose_record_never_reached_the_node_still_goes(kube, fleet, node):
    tap = fleet.tap()
    before = fleet.start(node, kubeconfig=tap.kubeconfig)
    tap.once("PATCH", "/nodes/", 503)
    with pytest.raises(ClusterError):
        before.cluster.cordon("why", only("GPU-a"))
    before.stop()
    agent = fleet.start(node)
    assert (agent.view.ours, agent.view.leftovers, set(kube.device_rules(node))) == (False, True, {"gpu-0"})
    agent.cluster.release()
    assert kube.device_rules(node) == {}


def test_rules_go_with_their_node_and_that_overrules_nothing(kube, fleet, node):
    agent = fleet.start(node)
    agent.cluster.cordon("why", only("GPU-a"))
    assert kube.device_rules(node)
    kube.delete_node(node)
    until(lambda: not kube.device_rules(node))
    stays(lambda: agent.view.ours, 0.5)


def test_the_daemon_withdraws_a_broken_gpu_which_fleet_shows_and_leave_turns_into_a_cordon(kube, smid):
    node = smid.join(kube)
    kube.publish_gpus(node, map(smid.nvml.uuid, range(8)))
    smid.start()
    smid.xid(3, 79)
    until(lambda: set(kube.device_rules(node)) == {"gpu-3"})
    until(lambda: kube.node(node)["metadata"]["labels"].get("smid.io/health") == "faulty")
    (shown,) = (it for it in smid.json("fleet")["nodes"] if it["name"] == node)
    assert (shown["withdrawn"], shown["out_of_service"]) == ([smid.nvml.uuid(3)], None)
    assert "1 GPU withdrawn" in smid.do("fleet")
    assert (taint_keys(kube, node), cordoned(kube, node)) == (set(), False)
    smid.stop()
    assert "deleted 1 DeviceTaintRule" in smid.do("leave")
    assert (kube.device_rules(node), notes(kube, node), cordoned(kube, node)) == ({}, {}, True)
