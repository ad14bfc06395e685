"""What the other tests take for granted about the lab."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import kubernetes
import pytest
import urllib3
from elasticsearch import Elasticsearch

from tests.lab.install import unavailable
from tests.lab.rest import ApiError
from tests.lab.server import Server
from tests.lab.wait import stays, until


def test_a_disruption_budget_holds_an_eviction_until_it_is_relaxed(kube):
    node, namespace = kube.create_node(), kube.create_namespace()
    kube.create_pod(namespace, "train", node, labels={"app": "train"}, owner_kind="ReplicaSet", gpus=8)
    budgets = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "train"}}}
    kube.request("POST", budgets, {"metadata": {"name": "train"}, "spec": spec})
    # Before the controller has counted the pod, the refusal would mean nothing.
    until(lambda: kube.get(f"{budgets}/train")["status"]["currentHealthy"] == 1)

    def evict():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "train"}}
        kube.request("POST", f"/api/v1/namespaces/{namespace}/pods/train/eviction", eviction)

    with pytest.raises(ApiError, match=r"429 .*needs 1 healthy pods and has 1"):
        evict()
    assert kube.finish_evicted(namespace) == []

    kube.request("PATCH", f"{budgets}/train", {"spec": {"minAvailable": 0}})
    until(lambda: kube.get(f"{budgets}/train")["status"]["disruptionsAllowed"])
    evict()
    assert kube.finish_evicted(namespace) == ["train"]
    assert kube.pods(namespace) == {}
    kube.delete_node(node)


def test_owned_pods_survive_the_garbage_collector(kube):
    node, namespace = kube.create_node(), kube.create_namespace()
    for kind in ("DaemonSet", "ReplicaSet", "StatefulSet", "Job"):
        kube.create_pod(namespace, kind.lower(), node, owner_kind=kind)
    stays(lambda: not kube.finish_evicted(namespace), 1)
    assert len(kube.pods(namespace)) == 4
    kube.delete_node(node)


def test_a_service_account_may_do_only_what_its_role_grants(kube):
    namespace = kube.create_namespace()
    metadata = {"name": "reader", "namespace": namespace}
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
    role = {**common, "kind": "Role", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": namespace}]
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"}
    binding = {**common, "kind": "RoleBinding", "roleRef": reference, "subjects": subjects}
    kube.apply([role, binding])

    token = kube.service_account_token(namespace, "default")
    assert kube.request("GET", f"/api/v1/namespaces/{namespace}/pods", token=token)["items"] == []
    with pytest.raises(ApiError, match=" 403 "):
        kube.request("GET", "/api/v1/nodes", token=token)


def test_a_cut_proxy_is_an_outage_for_its_client_alone(kube):
    node = kube.create_node()
    proxy, kubeconfig = kube.behind_proxy()
    with kubernetes.config.new_client_from_config(str(kubeconfig)) as client:
        api = kubernetes.client.CoreV1Api(client)
        assert not api.read_node(node).spec.unschedulable

        proxy.cut()
        with pytest.raises(urllib3.exceptions.HTTPError, match="refused"):
            api.read_node(node)
        fault = {"type": "Fault", "status": "True"}
        kube.patch_node(node, {"spec": {"unschedulable": True}, "status": {"conditions": [fault]}})

        proxy.mend()
        seen = api.read_node(node)
    assert seen.spec.unschedulable
    assert {condition.type for condition in seen.status.conditions} == {"Ready", "Fault"}
    kube.delete_node(node)


def test_the_elasticsearch_client_writes_to_a_data_stream(search):
    assert search.documents("lab-events") == []
    event = {"@timestamp": "2025-01-01T00:00:00Z", "xid": 79}
    with Elasticsearch(search.url, http_compress=True) as client:
        assert client.ping()
        client.indices.put_index_template(name="lab", index_patterns=["lab-*"], data_stream={})
        reply = client.bulk(index="lab-events", operations=[{"create": {"_id": "one"}}, event] * 2)

    assert [item["create"]["status"] for item in reply["items"]] == [201, 409]
    [hit] = search.documents("lab-events", {"term": {"xid": 79}})
    assert hit["_source"] == event
    assert hit["_index"].startswith(".ds-lab-events")


def test_a_slurm_job_runs_through_a_drain_and_a_controller_restart(slurm):
    first, second = slurm.nodes[:2]
    long, short = slurm.submit(first, 600), slurm.submit(second, 0)
    until(lambda: slurm.job_state(short) == "COMPLETED")
    slurm.run("scontrol", "update", f"NodeName={first}", "State=DRAIN", "Reason=fan [2] is loose")

    slurm.stop_controller()
    slurm.start_controller()

    until(lambda: slurm.node(first) == ("MIXED+DRAIN", "fan [2] is loose"))
    until(lambda: slurm.node(second) == ("IDLE", ""))
    assert slurm.job_state(long) == "RUNNING"


def test_slurm_listens_on_loopback_only(slurm):
    ports = {int(port) for port in re.findall(r"Port=(\d+)", slurm.config.read_text())}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = [row[1].split(":") for row in rows if row[3] == "0A"]
    addresses = [int(address, 16).to_bytes(4, sys.byteorder) for address, port in listening if int(port, 16) in ports]
    assert [socket.inet_ntoa(address) for address in addresses] == ["127.0.0.1"] * (1 + len(slurm.nodes))


def test_promtool_tells_good_metrics_from_bad(promtool):
    def accepts(text):
        done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True, check=False)
        return done.returncode == 0

    assert accepts("# HELP up Whether it is up.\n# TYPE up gauge\nup 1\n")
    assert not accepts("up{ 1\n")


def test_a_server_that_fails_to_start_shows_its_log(tmp_path):
    with (
        Server(["sh", "-c", "echo no such flag; exit 2"], tmp_path / "broken.log") as server,
        pytest.raises(AssertionError, match=r"(?s)broken exited with 2.*no such flag"),
    ):
        server.wait_ready(lambda: False)


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_something_missing_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        unavailable("no such program")
    assert raised.type is outcome
