"""A real kube-scheduler with the shipped configuration, and the scorer with the shipped permissions."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from smid.model.vitals import ANNOTATION
from tests.lab import rest
from tests.lab.kubernetes import unique
from tests.lab.server import Server
from tests.lab.smid import Smid
from tests.lab.wait import stays, until
from tests.placement.support import SMID, Scorer, pod

DEPLOY = Path(__file__).parents[2] / "deploy/scheduler"


class Site:
    """Its own namespace, scheduler and nodes, on an API server that other tests share."""

    def __init__(self, kube, folder, stack):
        self.kube, self.folder, self._stack = kube, folder, stack
        # Faulty nodes that other tests left would make the scorer doubt every verdict.
        kube.request("DELETE", "/api/v1/nodes?labelSelector=smid.io/health")
        self.name = kube.create_namespace()
        kube.apply(DEPLOY / "priority-classes.yaml")
        rbac = (DEPLOY / "scorer-rbac.yaml").read_text()
        kube.apply(rbac.replace("smid-scorer", self.name).replace("namespace: smid", f"namespace: {self.name}"))
        self.proxy, self.kubeconfig = kube.behind_proxy(kube.service_account_token(self.name, self.name))
        self.scorer = Scorer(folder, "--kubeconfig", self.kubeconfig, "--namespace", self.name)
        self.scorer.log.touch()

    def start(self):
        self._stack.enter_context(self.scorer).ready()
        config = yaml.safe_load((DEPLOY / "kube-scheduler.yaml").read_text())
        config["clientConnection"]["kubeconfig"] = str(self.kube.kubeconfig)
        config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{self.scorer.port}"
        config |= {"leaderElection": {"leaderElect": False}, "profiles": [{"schedulerName": self.name}]}
        (self.folder / "scheduler.json").write_text(json.dumps(config))
        argv = [self.kube.programs / "kube-scheduler", "--config=scheduler.json", "--secure-port=0"]
        argv.append("--feature-gates=SchedulerAsyncPreemption=false")  # as docs/placement.md advises
        self._stack.enter_context(Server(argv, self.folder / "kube-scheduler.log"))

    def node(self, **labels):
        name = self.kube.create_node(labels={"site": self.name} | {f"smid.io/{key}": labels[key] for key in labels})
        self._stack.callback(self.kube.delete_node, name)
        return name

    def daemon(self, node):
        """It only observes, so that nothing but the scorer keeps pods off a faulty node."""
        smid = Smid(self.folder / node)
        table = {"kubeconfig": self.kube.kubeconfig, "namespace": self.name}
        smid.configure(node_name=node, mode="observe", kubernetes=table, host={"interval": 2})
        self._stack.callback(smid.stop)
        smid.start(verdict=None)
        return smid

    def submit(self, gpus, namespace=None, on=None, **options):
        made = pod(unique("pod"), gpus, namespace or self.name, **options)
        del made["metadata"]["uid"]
        selector = {"kubernetes.io/hostname": on} if on else {"site": self.name}
        made["spec"] |= {"schedulerName": self.name, "nodeSelector": selector, "terminationGracePeriodSeconds": 0}
        path = f"/api/v1/namespaces/{made['metadata']['namespace']}/pods"
        self.kube.request("POST", path, made)
        return f"{path}/{made['metadata']['name']}"

    def landed(self, path):
        return until(lambda: self.kube.get(path)["spec"].get("nodeName"), 60, f"{path} to be bound")

    def run(self, gpus, **options):
        return self.landed(self.submit(gpus, **options))

    def refusal(self, path):
        def message():
            found = self.kube.get(path)
            assert "nodeName" not in found["spec"]
            return next((it.get("message") for it in found["status"].get("conditions", ())), None)

        return until(message, 60, f"{path} to be refused")

    def exists(self, path):
        namespace, _, name = path.split("/")[-3:]
        return name in self.kube.pods(namespace)

    def clear(self, *namespaces):
        for namespace in (self.name, *namespaces):
            self.kube.request("DELETE", f"/api/v1/namespaces/{namespace}/pods")

    def passed(self, *nodes):
        """Two unknown names keep the scorer from taking a lone survivor for its pick."""
        return self.scorer.post("/filter", {"Pod": pod("probe", 0), "NodeNames": [*nodes, "x", "y"]})["NodeNames"][:-2]


@pytest.fixture
def site(kube, tmp_path):
    with ExitStack() as stack:
        made = Site(kube, tmp_path, stack)
        yield made
        made.clear()
    assert "Traceback" not in made.scorer.log.read_text()


def test_fed_by_real_daemons_it_avoids_faults_packs_spreads_and_places_gangs_pools_and_priorities(site, kube):
    small, large = [site.node(leaf="small") for _ in range(2)], [site.node(leaf="large") for _ in range(3)]
    daemons = {name: site.daemon(name) for name in small + large}

    def health(name):
        return kube.node(name)["metadata"]["labels"].get("smid.io/health")

    def with_vitals():
        leases = kube.get(f"/apis/coordination.k8s.io/v1/namespaces/{site.name}/leases")["items"]
        told = [json.loads(it["metadata"].get("annotations", {}).get(ANNOTATION, "{}")) for it in leases]
        return sum(len(it.get("gpus", ())) == 8 for it in told)

    def clear():
        site.clear()
        until(lambda: site.scorer.metric("free_gpus") == free, what="the scorer to see the pods go")

    until(lambda: all(health(name) == "healthy" for name in daemons), 120, "the daemons' labels")
    until(lambda: with_vitals() == 5, 120, "the daemons' vitals")
    site.start()
    free = site.scorer.metric("free_gpus")

    assert len({site.run(2) for _ in range(4)}) == 1
    clear()
    assert len({site.run(1, policy="spread") for _ in range(5)}) == 5
    clear()

    gang = [site.submit(8, gang="three", gang_size=3, topology="singleSwitch") for _ in range(3)]
    assert sorted(map(site.landed, gang)) == sorted(large)
    clear()

    daemons[large[0]].xid(0, 79, "GPU has fallen off the bus.")
    until(lambda: site.passed(large[0]) == [], 60, "the scorer to hear of the fault")
    free -= 8
    assert not kube.node(large[0])["spec"].get("unschedulable")
    gang = [site.submit(8, gang="three-more", gang_size=3, topology="singleSwitch") for _ in range(3)]
    assert all("no leaf has room for 3 pods" in site.refusal(member) for member in gang)
    clear()
    assert {site.run(8) for _ in range(4)} == {*small, *large[1:]}
    assert "smid: the node is faulty" in site.refusal(site.submit(1))
    clear()

    owner, team = kube.create_namespace(), unique("team")
    kube.request("PATCH", f"/api/v1/namespaces/{owner}", {"metadata": {"labels": {"smid.io/owner": team}}})
    for name, pool in zip(small, ("exclusive", "pooled"), strict=True):
        kube.patch_node(name, {"metadata": {"labels": {"smid.io/pool": pool, "smid.io/owner": team}}})
    until(lambda: site.passed(*small) == [])
    assert "exclusive to another owner" in site.refusal(site.submit(8, on=small[0], priority="low"))
    assert "low-priority pods only" in site.refusal(site.submit(8, on=small[1], priority="high"))
    assert site.run(8, namespace=owner) == small[0]
    assert site.landed(borrower := site.submit(8, on=small[1], priority="low")) == small[1]
    assert site.run(8, namespace=owner, on=small[1], priority="high") == small[1]
    assert not site.exists(borrower)

    low, medium = site.submit(8, on=large[1], priority="low"), site.submit(8, on=large[2], priority="medium")
    assert [site.landed(low), site.landed(medium)] == large[1:]
    waiting = [site.submit(8, namespace=owner, priority="high"), site.submit(8, priority="medium"), site.submit(8)]
    assert all(map(site.refusal, waiting))
    stays(lambda: site.exists(low) and site.exists(medium), 1)
    kube.request("DELETE", waiting[0])
    assert site.run(8, priority="high") == large[1]
    assert site.exists(medium) and not site.exists(low)
    site.clear(owner)


def test_bare_nodes_schedule_a_gang_outlives_a_restart_and_pods_schedule_without_the_scorer(site):
    bare, healthy = site.node(), site.node(health="healthy")
    site.start()
    assert [site.run(8), site.run(8)] == [healthy, bare]

    large = [site.node(leaf="large") for _ in range(3)]
    member = {"gang": "pair", "gang_size": 2, "topology": "singleSwitch"}
    assert site.run(8, **member) in large
    site.scorer.stop()
    site.node(leaf="tighter", health="healthy")
    site.scorer.start()
    site.scorer.ready()
    assert site.run(8, **member) in large

    site.scorer.stop()
    assert site.run(8)


def test_a_gang_of_high_priority_preempts_its_way_onto_one_leaf(site):
    leaf, lone = [site.node(leaf="pair") for _ in range(2)], site.node(leaf="lone")
    site.start()
    low = {name: site.submit(8, on=name, priority="low") for name in (*leaf, lone)}
    assert all(map(site.landed, low.values()))
    gang = [site.submit(8, priority="high", gang="g", gang_size=2, topology="singleSwitch") for _ in range(2)]
    assert sorted(map(site.landed, gang)) == sorted(leaf)
    assert site.exists(low[lone])


def test_it_is_not_ready_before_it_has_everything_and_catches_up_after_an_outage(site, kube):
    names = [site.node(health="healthy") for _ in range(4)]
    site.proxy.cut()
    with site.scorer:
        site.scorer.wait_ready(lambda: rest.call(site.scorer.port, "GET", "/healthz"))
        for ask in (lambda: rest.call(site.scorer.port, "GET", "/readyz"), lambda: site.passed(*names)):
            with pytest.raises(rest.ApiError, match=r"503.*not ready"):
                ask()
        site.proxy.mend()
        site.scorer.ready()
        free = site.scorer.metric("free_gpus")
        kube.create_pod(site.name, "short-lived", names[1], gpus=3)
        until(lambda: site.scorer.metric("free_gpus") == free - 3)
        site.proxy.cut()
        kube.patch_node(names[0], {"metadata": {"labels": {"smid.io/pool": "exclusive"}}})
        kube.request("DELETE", f"/api/v1/namespaces/{site.name}/pods/short-lived?gracePeriodSeconds=0")
        site.proxy.mend()
        until(lambda: site.passed(*names) == names[1:] and site.scorer.metric("free_gpus") == free)


def test_place_explains_the_live_cluster(site, kube):
    model = unique("model")
    empty, used = (site.node(**{"health": "healthy", "gpu.model": model}) for _ in range(2))
    kube.create_pod(site.name, "there", used, gpus=6)
    argv = [*SMID, "place", "--kubeconfig", site.kubeconfig, "--namespace", site.name, "--model", model]
    answer = json.loads(
        subprocess.run([*argv, "--gpus=2", "--explain", "--json"], capture_output=True, check=True).stdout
    )
    assert answer["pods"] == [{"node": used, "gpus": [6, 7]}]
    assert [it["node"] for it in answer["nodes"] if "cost" in it] == [used, empty]


def test_the_api_server_accepts_the_other_manifests(kube, data):
    kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "smid"}})
    kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "volcano-system"}})
    kube.apply(data / "crds/scheduling.volcano.sh_queues.yaml")
    kube.kubectl("wait", "--for=condition=Established", "crd/queues.scheduling.volcano.sh")
    for name in ("second-scheduler", "volcano", "volcano-queues"):
        assert kube.kubectl("apply", "--server-side", "--dry-run=server", "-f", str(DEPLOY / f"{name}.yaml"))


def test_the_second_scheduler_has_the_same_extender_and_queues_promise_no_more_than_their_parent():
    def documents(name):
        return list(yaml.safe_load_all((DEPLOY / name).read_text()))

    second = next(
        yaml.safe_load(it["data"]["config.yaml"]) for it in documents("second-scheduler.yaml") if "data" in it
    )
    first = documents("kube-scheduler.yaml")[0]
    assert second["extenders"][0] | {"urlPrefix": ""} == first["extenders"][0] | {"urlPrefix": ""}
    queues = {it["metadata"]["name"]: it["spec"] for it in documents("volcano-queues.yaml")}
    for name, queue in queues.items():
        promised = sum(it["deserved"]["nvidia.com/gpu"] for it in queues.values() if it["parent"] == name)
        assert promised <= queue["deserved"]["nvidia.com/gpu"]
