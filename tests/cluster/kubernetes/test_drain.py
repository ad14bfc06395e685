from datetime import UTC, datetime, timedelta

import pytest

from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.wait import until


def add_budget(kube, namespace, name):
    path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    kube.request("POST", path, {"metadata": {"name": name}, "spec": spec})
    until(lambda: kube.get(f"{path}/{name}")["status"].get("currentHealthy"))


def told(kube, namespace):
    events = kube.get(f"/api/v1/namespaces/{namespace}/events?fieldSelector=source=smid")["items"]
    return [event["involvedObject"]["name"] for event in events]


def obstacles(agent):
    return [workload.obstacle for workload in agent.drain()]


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

    found = [(work.name, work.uses_gpu, work.stopping) for work in agent.cluster.workloads()]
    assert found == [(f"pod {namespace}/train", True, False), (f"pod {namespace}/web", False, False)]
    assert kube.finish_evicted(namespace) == []
    assert [(work.stopping, work.obstacle) for work in agent.drain()] == [(True, "")] * 2
    assert kube.finish_evicted(namespace) == ["train", "web"]
    assert agent.cluster.workloads() == []


def test_only_the_chosen_pods_go_and_each_is_told_why_once(kube, fleet):
    agent = fleet.start()
    for name in ("chosen", "spared"):
        kube.create_pod(fleet.namespace, name, agent.name)
    for _ in range(2):
        agent.cluster.evict(agent.cluster.workloads()[:1], "Xid 48")
    assert told(kube, fleet.namespace) == ["chosen"]
    assert f"from {agent.name} for Xid 48" in kube.kubectl("describe", "pod", "chosen", "-n", fleet.namespace)
    assert kube.finish_evicted(fleet.namespace) == ["chosen"]


def test_a_refused_event_stops_no_drain(kube, fleet):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    tap.meddle = lambda _, path: 403 if path.endswith("/events") else None
    for name in ("a", "b"):
        kube.create_pod(fleet.namespace, name, agent.name)
    assert obstacles(agent) == ["", ""]
    assert kube.finish_evicted(fleet.namespace) == ["a", "b"]


def test_a_later_pod_of_the_same_name_is_not_evicted(kube, fleet):
    agent = fleet.start()
    kube.create_pod(fleet.namespace, "db-0", agent.name)
    work = agent.cluster.workloads()
    kube.request("DELETE", f"/api/v1/namespaces/{fleet.namespace}/pods/db-0?gracePeriodSeconds=0")
    kube.create_pod(fleet.namespace, "db-0", kube.create_node())
    assert not agent.cluster.evict(work, "why")[0].stopping
    assert kube.finish_evicted(fleet.namespace) == []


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
    assert told(kube, fleet.namespace) == []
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


def test_karpenters_duration_protects_a_pod_for_that_long_from_its_start(kube, fleet):
    agent, started = fleet.start(), (datetime.now(UTC) - timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    durations = {"over": "30m", "over-sum": "0.5h600s500ms", "left": "2h", "left-sum": "50m20m", "left-typo": "30"}
    for name, duration in (durations | {"left-unstarted": "1s"}).items():
        kube.create_pod(fleet.namespace, name, agent.name, annotations={"karpenter.sh/do-not-disrupt": duration})
    for name in durations:
        path = f"/api/v1/namespaces/{fleet.namespace}/pods/{name}/status"
        kube.request("PATCH", path, {"status": {"startTime": started}})
    agent.drain()
    assert kube.finish_evicted(fleet.namespace) == ["over", "over-sum"]


def test_gpu_clients_are_the_running_ones_and_never_the_driver(kube, fleet):
    clients = {"device-plugin": "true", "driver": "true", "dcgm": "false"}
    agent = fleet.start(labels={f"nvidia.com/gpu.deploy.{client}": value for client, value in clients.items()})
    labels = agent.cluster.clients.labels()
    assert labels == {"nvidia.com/gpu.deploy.device-plugin": "true"}
    agent.cluster.set_labels(dict.fromkeys(labels, "paused-for-smid"))
    assert (agent.cluster.clients.labels(), agent.view.maintenance) == ({}, "")
