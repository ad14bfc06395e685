import pytest

from smid.cluster.base import Workload
from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.wait import until


def add_budget(kube, namespace, name):
    path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    kube.request("POST", path, {"metadata": {"name": name}, "spec": spec})
    until(lambda: kube.get(f"{path}/{name}")["status"].get("currentHealthy"))


def obstacles(agent):
    return [workload.obstacle for workload in agent.cluster.workloads(evict=True)]


def test_a_drain_evicts_only_this_nodes_ordinary_pods(kube, fleet):
    agent, namespace = fleet.start(), fleet.namespace
    kube.create_pod(namespace, "train", agent.name, gpus=8, owner_kind="Job")
    kube.create_pod(namespace, "web", agent.name)
    kube.create_pod(namespace, "daemon", agent.name, owner_kind="DaemonSet")
    kube.create_pod(namespace, "elsewhere", kube.create_node())
    kube.create_pod(namespace, "done", agent.name)
    kube.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/done/status", {"status": {"phase": "Succeeded"}})
    mirror = {
        "metadata": {"name": "mirror", "annotations": {"kubernetes.io/config.mirror": "x"}},
        "spec": {"nodeName": agent.name, "containers": [{"name": "main", "image": "none"}]},
    }
    kube.request("POST", f"/api/v1/namespaces/{namespace}/pods", mirror)

    expected = [Workload(f"pod {namespace}/train", uses_gpu=True), Workload(f"pod {namespace}/web")]
    assert agent.cluster.workloads() == expected
    assert kube.finish_evicted(namespace) == []
    assert agent.cluster.workloads(evict=True) == expected
    assert kube.finish_evicted(namespace) == ["train", "web"]
    assert agent.cluster.workloads() == []


def test_a_pod_is_leaving_only_after_its_grace_period(kube, fleet):
    agent = fleet.start()
    kube.create_pod(fleet.namespace, "stuck", agent.name)
    path = f"/api/v1/namespaces/{fleet.namespace}/pods/stuck"
    kube.request("DELETE", f"{path}?gracePeriodSeconds=3600")
    assert not agent.cluster.workloads()[0].leaving
    kube.request("DELETE", f"{path}?gracePeriodSeconds=1")
    until(lambda: agent.cluster.workloads()[0].leaving)


def test_a_disruption_budget_holds_a_drain_until_there_is_a_spare(kube, fleet):
    agent = fleet.start()
    kube.create_pod(fleet.namespace, "db-0", agent.name, labels={"app": "db"})
    add_budget(kube, fleet.namespace, "one")
    assert obstacles(agent) == ["a disruption budget"]
    assert kube.finish_evicted(fleet.namespace) == []
    kube.create_pod(fleet.namespace, "db-1", kube.create_node(), labels={"app": "db"})
    until(lambda: obstacles(agent) == [""])
    assert kube.finish_evicted(fleet.namespace) == ["db-0"]


def test_two_budgets_on_one_pod_are_an_obstacle(kube, fleet):
    agent = fleet.start()
    kube.create_pod(fleet.namespace, "db-0", agent.name, labels={"app": "db"})
    add_budget(kube, fleet.namespace, "one")
    add_budget(kube, fleet.namespace, "two")
    assert obstacles(agent) == ["more than one disruption budget"]


@pytest.mark.parametrize(
    ("annotation", "protects", "permits"),
    [
        ("karpenter.sh/do-not-disrupt", "true", "false"),
        ("karpenter.sh/do-not-evict", "true", "false"),
        ("smid.io/do-not-evict", "true", "false"),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", "true"),
    ],
)
def test_a_do_not_evict_annotation_is_honoured(kube, fleet, annotation, protects, permits):
    agent = fleet.start()
    kube.create_pod(fleet.namespace, "kept", agent.name, annotations={annotation: protects})
    kube.create_pod(fleet.namespace, "other", agent.name, annotations={annotation: permits})
    assert obstacles(agent) == ["a do-not-evict annotation", ""]
    assert kube.finish_evicted(fleet.namespace) == ["other"]


def test_gpu_clients_are_the_running_ones_and_never_the_driver(kube, fleet):
    clients = {"device-plugin": "true", "driver": "true", "dcgm": "false"}
    agent = fleet.start(labels={f"nvidia.com/gpu.deploy.{client}": value for client, value in clients.items()})
    for client in ("device-plugin", "driver"):
        spec = {"nodeName": agent.name, "nodeSelector": {f"nvidia.com/gpu.deploy.{client}": "true"}}
        pod = {"metadata": {"name": client}, "spec": spec | {"containers": [{"name": "main", "image": "none"}]}}
        kube.request("POST", f"/api/v1/namespaces/{fleet.namespace}/pods", pod)
    labels = agent.cluster.gpu_client_labels()
    assert labels == {"nvidia.com/gpu.deploy.device-plugin": "true"}
    agent.cluster.set_labels(dict.fromkeys(labels, "paused-for-smid"))
    assert (agent.cluster.gpu_client_labels(), agent.view.maintenance) == ({}, "")
    assert agent.cluster.gpu_client_pods() == [f"pod {fleet.namespace}/device-plugin"]
