"""The names that a release offered to other people's code, manifests and queries."""

import inspect
import pkgutil
import tomllib
from contextlib import suppress
from importlib.metadata import entry_points

import pytest
from prometheus_client.parser import text_string_to_metric_families

from smid.model.event_types import EventType
from tests.lab import rest
from tests.lab.wait import free_port, until
from tests.placement.support import Scorer, pod


@pytest.fixture
def names(release):
    return tomllib.loads((release / "names.toml").read_text())


def lost_metrics(port, released):
    families = text_string_to_metric_families(rest.call(port, "GET", "/metrics"))
    served = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    return [name for name, labels in released.items() if name not in served or set(labels) - served[name]]


def until_none(lost):
    """Waits until `lost()` is empty, and otherwise fails with what it lists."""
    with suppress(AssertionError):
        until(lambda: not lost())
    assert lost() == []


def test_its_python_names_are_all_there(names):
    for path, members in names["python"].items():
        owner = pkgutil.resolve_name(path)
        if inspect.isfunction(owner):
            assert list(inspect.signature(owner).parameters)[: len(members)] == members, path
        else:
            assert set(members) <= {*dir(owner), *inspect.get_annotations(owner)}, path


def test_its_entry_point_groups_are_all_there(names):
    for group, member in names["entry_points"].items():
        assert member in entry_points(group=group).names, group


def test_its_event_actions_are_all_there(names):
    assert set(names["actions"]) <= set(EventType)


def test_a_node_bears_its_marks_and_serves_its_metrics(names, smid, kube):
    marks, port = names["node"], free_port()
    node = smid.join(kube, taint=True)
    labels = {label: f"own-{level}" for level, label in marks["position"].items()}
    labels["nvidia.com/gpu.sharing-strategy"] = "time-slicing"
    metadata = {"labels": labels, "annotations": {"hami.io/node-nvidia-register": "[]"}}
    starting = {"key": marks["startup_taint"], "effect": "NoSchedule"}
    kube.patch_node(node, {"metadata": metadata, "spec": {"taints": [starting]}})
    smid.tree.add_nic("mlx5_0", "0000:19:00.0")
    smid.tree.set_numa(0)
    smid.tree.write("run/nvidia/mps/nvidia.com/gpu/pipe/control", "")
    smid.tree.add_job(7, "2")
    smid.nvml.set(0, mig=1, mig_profiles=["3g.40gb"])
    for gpu in range(len(smid.gpus)):
        smid.nvml.set(gpu, cluster_uuid="ab" * 16)
    smid.configure(metrics={"listen": f"127.0.0.1:{port}"}, elasticsearch={"url": f"http://127.0.0.1:{free_port()}"})
    smid.start()

    def taints():
        return [taint["key"] for taint in kube.node(node)["spec"].get("taints", [])]

    def lost_marks():
        found = kube.node(node)
        present = found["metadata"] | {"conditions": [entry["type"] for entry in found["status"]["conditions"]]}
        return [
            key for part in ("labels", "annotations", "conditions") for key in marks[part] if key not in present[part]
        ]

    def vitals():
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{smid.settings['kubernetes']['namespace']}/leases"
        return kube.get(f"{leases}/node-{node}")["metadata"].get("annotations", {}).get(marks["vitals"])

    until(lambda: taints() == [], what="the start-up taint to go")
    smid.xid(1, 79)
    until(lambda: taints() == [marks["taint"]], what="the taint")
    until_none(lost_marks)
    until_none(lambda: lost_metrics(port, names["metrics"]))
    until(vitals, what="the vitals")
    assert {level: smid.status()["position"][level] for level in marks["position"]} == {
        level: labels[label] for level, label in marks["position"].items()
    }


def test_the_scorer_answers_its_routes_and_reads_its_labels(names, kube, tmp_path):
    owner = kube.create_namespace()
    pooled = {names["node"]["pool"]: "exclusive", names["node"]["owner"]: owner}
    node = kube.create_node(labels=pooled)

    def verdict(asked):
        return scorer.post("/filter", {"Pod": asked, "NodeNames": [node]})

    with Scorer(tmp_path, "--kubeconfig", kube.kubeconfig, "--namespace", owner) as scorer:
        scorer.ready()
        for route in names["scorer"]["get"]:
            assert rest.call(scorer.port, "GET", route)
        for route in names["scorer"]["post"]:
            with pytest.raises(rest.ApiError) as refusal:
                scorer.post(route, ["no request"])
            assert refusal.value.status == 400, route
        assert lost_metrics(scorer.port, names["scorer"]["metrics"]) == []

        assert verdict(pod("own", namespace=owner))["NodeNames"] == [node]
        assert verdict(pod("other"))["NodeNames"] == []
        for key in names["pod"]["annotations"]:
            misspelt = pod("misspelt", namespace=owner)
            misspelt["metadata"]["annotations"] = {key: "nonsense"}
            assert verdict(misspelt)["NodeNames"] == [], key
