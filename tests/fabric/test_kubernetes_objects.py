import json

import pytest
import yaml

from smid.model.vitals import ANNOTATION
from tests.fabric.plans import FACTORY, Plan, guid, output, refusal, smid_fabric
from tests.lab.kubernetes import unique
from tests.lab.wait import free_port

HYPER_NODES = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
TOPOLOGY = "/apis/kueue.x-k8s.io/v1beta2/topologies/smid"


@pytest.fixture
def crds(kube, data):
    for name in ("topology.volcano.sh_hypernodes.yaml", "kueue.x-k8s.io_topologies.yaml"):
        kube.apply(data / "crds" / name)
        kube.kubectl("wait", "--for=condition=Established", "-f", str(data / "crds" / name))
    yield
    kube.request("DELETE", HYPER_NODES)
    kube.request("DELETE", TOPOLOGY.removesuffix("/smid"))


class Site:
    """Two racks of two nodes, and a cluster that holds no others."""

    def __init__(self, kube, folder):
        for node in kube.get("/api/v1/nodes")["items"]:
            kube.delete_node(node["metadata"]["name"])
        self.kube, self.namespace, self.dump = kube, kube.create_namespace(), folder / "dump"
        self.nodes = [kube.create_node(unique(f"n{n}"), {"team": "ml"}) for n in range(4)]
        self.plan = Plan().rack("a", self.nodes[:2]).rack("b", self.nodes[2:])
        self.config = folder / "smid.toml"
        self.config.write_text(f'[kubernetes]\nkubeconfig = "{kube.kubeconfig}"\nnamespace = "{self.namespace}"\n')

    def label(self, *options, answer=""):
        self.dump.write_text(self.plan.dump())
        return smid_fabric("--config", self.config, "--from", self.dump, "--label", *options, stdin=answer)

    def publish(self, node, vitals):
        lease = {"metadata": {"name": f"node-{node}", "annotations": {ANNOTATION: vitals}}}
        self.kube.request("POST", f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases", lease)

    def labels(self, key):
        return [self.kube.node(node)["metadata"]["labels"].get(key) for node in self.nodes]


@pytest.fixture
def site(kube, tmp_path):
    site = Site(kube, tmp_path)
    yield site
    for node in site.nodes:
        kube.delete_node(node)


def levels(kube):
    return [level["nodeLabel"] for level in kube.get(TOPOLOGY)["spec"]["levels"]]


def test_the_api_server_accepts_every_object_of_the_recorded_fabric(kube, data, crds):
    for form in ("volcano", "kueue"):
        kube.apply(output("--from", data / "ibnetdiscover/topograph/example.out", "--format", form))
    specs = [it["spec"] for it in kube.get(HYPER_NODES)["items"]]
    assert sorted(spec["tier"] for spec in specs) == [1] * 8 + [2]
    assert sum(len(spec["members"]) for spec in specs) == 121 + 8
    assert levels(kube) == ["smid.io/spine", "smid.io/leaf", "kubernetes.io/hostname"]


def test_names_that_yaml_could_read_as_numbers_or_booleans_arrive_as_text(kube, crds):
    hosts = ["1e3", "0o7", "y", "n", "no", "null", "0x1f", "1.5", "089"]
    plan = Plan().rack("a", [*hosts, "not_a_node"], rails=1, spines=["1e5"])
    done = smid_fabric("--from", "-", "--format", "volcano", stdin=plan.dump())
    kube.apply(done.stdout)
    members = kube.get(f"{HYPER_NODES}/a-rail0")["spec"]["members"]
    assert {it["selector"]["exactMatch"]["name"] for it in members} == set(hosts)
    assert "no Kubernetes nodes: not_a_node" in done.stderr


def test_other_tools_labels_give_every_format(kube, site, crds):
    keys = ["fabric.topograph.run/tier-1", "fabric.topograph.run/tier-0", "nvidia.com/gpu.clique"]
    for n, node in enumerate(site.nodes):
        values = ["Spine_1", f"Leaf.{n // 2}", f"7b968a6d.{n // 2}"]
        kube.patch_node(node, {"metadata": {"labels": dict(zip(keys, values, strict=True))}})
    shown = {it: output("--kubeconfig", kube.kubeconfig, "--format", it) for it in ("volcano", "kueue", "slurm-block")}
    kube.apply(f"{shown['volcano']}---\n{shown['kueue']}")
    assert [it["metadata"]["name"] for it in yaml.safe_load_all(shown["volcano"])] == ["leaf-0", "leaf-1", "spine-1"]
    assert levels(kube) == [*keys, "kubernetes.io/hostname"]
    assert f"BlockName=7b968a6d.1 Nodes={site.nodes[2]},{site.nodes[3]}\n" in shown["slurm-block"]


def test_labelling_shows_the_change_and_waits_for_a_yes(site):
    for options, answer, code in (([], "n\n", 0), ([], "", 3), (["--dry-run", "--yes"], "y\n", 0)):
        done = site.label(*options, answer=answer)
        assert f"{site.nodes[0]}: smid.io/leaf (none) -> a-rail0, smid.io/spine (none) -> spine1" in done.stdout
        assert (done.returncode, site.labels("smid.io/leaf")) == (code, [None] * 4)

    assert site.label(answer="y\n").returncode == 0
    assert site.labels("smid.io/leaf") == ["a-rail0"] * 2 + ["b-rail0"] * 2
    assert (site.labels("smid.io/spine"), site.labels("team")) == (["spine1"] * 4, ["ml"] * 4)
    assert json.loads(site.label("--json").stdout) == {"changes": []}


def test_a_node_that_left_the_fabric_keeps_its_labels_until_pruned(site):
    site.label("--yes")
    site.plan = Plan().rack("c", site.nodes[:3], spines=[])
    assert site.nodes[3] in site.label("--yes").stderr
    assert site.labels("smid.io/leaf") == ["c-rail0"] * 3 + ["b-rail0"]
    assert site.labels("smid.io/spine") == [None] * 3 + ["spine1"]
    site.label("--yes", "--prune")
    assert site.labels("smid.io/leaf") == ["c-rail0"] * 3 + [None]


def test_nameless_adapters_are_matched_by_the_guids_on_heartbeats(site):
    adapters = [[f"{node} mlx5_0", f"{node} mlx5_1"] for node in site.nodes]
    site.plan.descriptions = {adapter: FACTORY for its in adapters for adapter in its}
    for n, version in ((0, 1), (2, 1), (3, 99)):
        site.publish(site.nodes[n], json.dumps({"version": version, "guids": list(map(guid, adapters[n]))}))
    site.publish(site.nodes[1], "{")
    assert "Left out 4 adapters" in site.label("--yes").stderr
    assert site.labels("smid.io/leaf") == ["a-rail0", None, "b-rail0", None]


def test_another_clusters_dump_prunes_nothing(site):
    site.label("--yes")
    site.plan = Plan().rack("x", ["x1"])
    assert site.label("--yes", "--prune").returncode == 3
    assert None not in site.labels("smid.io/leaf")


def test_an_unreachable_cluster_is_one_line(kube):
    assert "cannot reach" in refusal("--kubeconfig", kube.kubeconfig_for("x", f"https://127.0.0.1:{free_port()}"))


@pytest.mark.parametrize(
    "argv",
    [
        "",
        "--from - --label --yes",
        "--from - --label --kubeconfig none",
        "--kubeconfig none --label",
        "--from - --prune",
        "--from - --json --format kueue",
    ],
)
def test_options_that_make_no_sense_together_are_refused_before_any_reading(argv):
    assert "--" in refusal(*argv.split(), stdin=Plan().rack("a", ["a1"]).dump())
