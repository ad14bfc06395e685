from pathlib import Path

import msgspec
import pytest

from smid.cluster.base import ClusterError, Workload
from smid.model.event import Event
from smid.model.event_types import EventType
from smid.model.findings import Verdict
from smid.model.status import CheckStatus
from smid.outputs.kubernetes.output import KubernetesOutput
from smid.store.outbox import Outbox
from tests.cluster.kubernetes.agent import WHOLE, cordoned, notes, taint_keys
from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.kubernetes import STRATEGIC
from tests.lab.wait import until
from tests.outputs.samples import LOST_GPU, record, status_of
from tests.outputs.samples import store as store

FAULTY = status_of("faulty", {"xid": "faulty", "nic": "unknown"}, incidents=[LOST_GPU])


def output_of(agent, store):
    return KubernetesOutput(agent.cluster, Outbox(store, "kubernetes"))


def label(kube, name):
    return kube.node(name)["metadata"]["labels"].get("smid.io/health")


def conditions(kube, name, key="status"):
    return {condition["type"]: condition.get(key) for condition in kube.node(name)["status"]["conditions"]}


def messages(kube, name):
    events = kube.get(f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name},source=smid")
    return sorted(event["message"] for event in events["items"])


def test_the_label_and_conditions_follow_the_status_and_ready_survives(kube, fleet, store):
    agent = fleet.start()
    output = output_of(agent, store)
    output.converge(FAULTY)
    assert label(kube, agent.name) == "faulty"
    assert conditions(kube, agent.name) == {
        "Ready": "True",
        "SmidGpuHealthy": "False",
        "SmidNetworkHealthy": "Unknown",
        "SmidHostHealthy": "True",
    }
    assert conditions(kube, agent.name, "message")["SmidGpuHealthy"] == "xid-79 on 0000:18:00.0"

    status = status_of("degraded", {"nic": "unsupported", "host": "degraded"})
    status.checks.append(CheckStatus(name="script", status=Verdict.UNKNOWN, area="gpu", advisory=True))
    output.converge(status)
    assert conditions(kube, agent.name) == {"Ready": "True", "SmidGpuHealthy": "True", "SmidHostHealthy": "False"}


def test_an_unchanged_node_writes_nothing_even_after_a_restart(fleet, store):
    before, tap = fleet.start(), fleet.tap()
    output_of(before, store).converge(FAULTY)
    before.stop()
    output = output_of(fleet.start(before.name, kubeconfig=tap.kubeconfig), store)
    output.converge(FAULTY)
    output.converge(msgspec.structs.replace(FAULTY, time=15))
    assert tap.writes("/nodes") == []


def test_removed_marks_and_a_recreated_node_are_mended(kube, fleet, store):
    agent = fleet.start()
    output = output_of(agent, store)
    output.start()
    output.publish(FAULTY)

    def marked():
        return label(kube, agent.name) == "faulty" and "SmidGpuHealthy" in conditions(kube, agent.name)

    until(marked)
    kube.kubectl("label", "node", agent.name, "smid.io/health-")
    patch = {"status": {"conditions": [{"type": "SmidGpuHealthy", "$patch": "delete"}]}}
    kube.request("PATCH", f"/api/v1/nodes/{agent.name}/status", patch, STRATEGIC)
    until(marked)
    kube.delete_node(agent.name)
    kube.create_node(agent.name)
    until(marked)
    output.stop(10)


def test_notable_recent_events_show_once_in_describe(kube, fleet, store):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    output = output_of(agent, store)
    record(store, Event(EventType.INCIDENT_OPENED, "stale"), age=7200)
    record(store, "routine", Event(EventType.NODE_CORDONED, "taken out"), Event(EventType.STORE_LOST, "alerting"))
    tap.once("POST", "/events", "lose")
    with pytest.raises(ClusterError):
        output.converge(FAULTY)
    output.converge(FAULTY)
    assert messages(kube, agent.name) == ["alerting", "taken out"]
    assert "NodeCordoned" in kube.kubectl("describe", "node", agent.name)
    assert Outbox(store, "kubernetes").backlog == 0


def test_a_refused_label_blocks_neither_conditions_nor_events(kube, fleet, store):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    tap.meddle = lambda method, path: 403 if method == "PATCH" and path.endswith(f"nodes/{agent.name}") else None
    record(store, Event(EventType.REPAIR_STARTED, "started"))
    with pytest.raises(ClusterError, match="403"):
        output_of(agent, store).converge(FAULTY)
    assert conditions(kube, agent.name)["SmidGpuHealthy"] == "False"
    assert messages(kube, agent.name) == ["started"]


def test_a_node_that_the_first_release_cordoned_gets_the_taint(kube, fleet, store):
    name = kube.create_node()
    old = {"metadata": {"annotations": {"smid.io/cordon": "Xid 79"}}, "spec": {"unschedulable": True}}
    kube.request("PATCH", f"/api/v1/nodes/{name}?fieldManager=smid", old)
    agent = fleet.start(name)
    assert (agent.view.ours, agent.view.flagged) == (True, True)
    output = output_of(agent, store)
    output.converge(FAULTY)
    assert (taint_keys(kube, name), notes(kube, name)["smid.io/cordon"]) == ({"smid.io/faulty"}, "Xid 79")
    agent.cluster.release()
    output.converge(FAULTY)
    assert (taint_keys(kube, name), cordoned(kube, name), agent.view.ours) == (set(), True, False)


def test_the_shipped_rbac_rules_are_enough_for_everything_on_one_node_alone(kube, fleet, store):
    kube.apply(Path(__file__).parents[2] / "deploy/rbac.yaml")
    fleet.namespace, pods = "smid", fleet.namespace
    name = kube.create_node()
    renewed = {"renewTime": "2020-01-01T00:00:00.000000Z"}
    kubelet_leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
    kube.request("POST", kubelet_leases, {"metadata": {"name": name}, "spec": renewed})
    kube.request("POST", fleet.leases_path, {"metadata": {"name": "hourly-0"}, "spec": {"holderIdentity": "old"}})
    kube.create_pod(pods, "train", name)
    exporter = kube.create_pod(pods, "exporter", name, owner_kind="DaemonSet")
    token, other = kube.bound_token("smid", "smid", name), kube.create_node()
    cordon = {"spec": {"unschedulable": True}}
    # The API server takes a moment to load new policies.
    until(lambda: "only its own node" in kube.refusal(token, "PATCH", f"/api/v1/nodes/{other}?dryRun=All", cordon))
    agent = fleet.start(name, kubeconfig=kube.kubeconfig_for(token), cordoned="10%", repairs_per_hour=1)

    assert agent.view.problem == ""
    assert agent.cluster.report().lease_age > 0
    until(lambda: name in fleet.holders("node"))
    agent.cluster.cordon("why", WHOLE)
    agent.cluster.take_repair_slot()
    assert "karpenter.sh/do-not-disrupt" in notes(kube, name)
    agent.drain()
    assert "EvictedForRepair" in str(kube.get(f"/api/v1/namespaces/{pods}/events"))
    agent.cluster.evict([Workload(f"pod {pods}/exporter", uid=exporter["metadata"]["uid"])], "why")
    assert kube.finish_evicted(pods) == ["exporter", "train"]
    record(store, Event(EventType.NODE_CORDONED, "taken out"))
    output_of(agent, store).converge(FAULTY)
    assert (label(kube, name), messages(kube, name)) == ("faulty", ["taken out"])
    agent.cluster.release()
    assert not agent.view.leftovers
    kube.kubectl("create", "configmap", "smid-pause", "-n", "smid")
    until(lambda: agent.view.switched_off)

    agent.stop()
    kube.kubectl("delete", "configmaps,leases", "--all", "-n", "smid")
