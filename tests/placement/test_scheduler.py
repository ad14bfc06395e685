"""A real kube-scheduler with the shipped configuration, and the scorer with the shipped permissions."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest
import yaml

from smid.cluster.kubernetes.api import Api
from smid.cluster.kubernetes.leases import leases_path, micro_time
from smid.model.vitals import ANNOTATION
from smid.placement.cluster.exclusive import LIST, ExclusiveMarks
from tests.lab import rest
from tests.lab.kubernetes import DRA, RULES, STRATEGIC, control_plane, unique
from tests.lab.wait import stays, until
from tests.placement.site import DEPLOY, HOME, Site, install
from tests.placement.support import SMID

pytestmark = pytest.mark.lab
DAY = 86400
HOSTNAME = "kubernetes.io/hostname"


@pytest.fixture(scope="module")
def kube():
    """Its own, since the policy for pools binds the whole cluster."""
    with control_plane("resourceclaim-controller", "daemonset", device_taints=True) as made:
        install(made)
        yield made


@pytest.fixture
def site(kube, tmp_path):
    with ExitStack() as stack:
        made = Site(kube, tmp_path, stack)
        stack.callback(made.clear)
        yield made
    assert "Traceback" not in made.scorer.log.read_text()


def test_fed_by_real_daemons_it_avoids_faults_packs_spreads_and_places_gangs_pools_and_priorities(site, kube):
    small, large = [site.node(leaf="small") for _ in range(2)], [site.node(leaf="large") for _ in range(3)]
    daemons = {name: site.daemon(name) for name in small + large}

    def health(name):
        return kube.node(name)["metadata"]["labels"].get("smid.io/health")

    def with_vitals():
        leases = kube.get(leases_path(HOME))["items"]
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


def test_the_clusters_own_priority_classes_preempt_as_without_smid(site, kube):
    for name, value in {"prod": 500, "batch": 100}.items():
        kube.apply(
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}
        )
    plain, with_gpus, other = site.node(gpus=0), site.node(), kube.create_namespace()
    own = site.node(pool="exclusive", owner=site.name)
    site.start()
    for node, gpus, namespace in ((plain, 0, other), (with_gpus, 8, other), (own, 8, site.name)):
        whole = {"on": node, "resources": {"cpu": "60"}}
        assert site.landed(batch := site.submit(gpus, namespace, spec={"priorityClassName": "batch"}, **whole))
        assert site.run(gpus, spec={"priorityClassName": "prod"}, **whole) == node
        assert not site.exists(batch)


def away_from(app, kind="preferred", key=HOSTNAME):
    """For `submit`: a pod of that app, which keeps away from the others."""
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    terms = [{"weight": 100, "podAffinityTerm": term} if kind == "preferred" else term]
    affinity = {"podAntiAffinity": {f"{kind}DuringSchedulingIgnoredDuringExecution": terms}}
    return {"labels": {"app": app}, "spec": {"affinity": affinity}}


def spread(app, when):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME, "maxSkew": 1}
    return {"labels": {"app": app}, "spec": {"topologySpreadConstraints": [term | {"whenUnsatisfiable": when}]}}


SHUNNED = {"spec": {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}}


def test_pods_without_an_accelerator_are_placed_as_without_smid_but_not_on_faulty_or_lent_nodes(site, kube):
    shunned, *nodes = (site.node(gpus=0, health="healthy") for _ in range(5))
    kube.patch_node(shunned, SHUNNED)
    kube.create_pod(site.name, "there", shunned)
    faulty, lent = site.node(health="faulty"), site.node(pool="pooled", owner="them")
    site.start()
    small = {"resources": {"cpu": "8", "memory": "64Gi"}}
    assert sorted(site.run(0, **small, **away_from("web")) for _ in range(4)) == sorted(nodes)
    assert sorted(site.run(0, **small) for _ in range(4)) == sorted(nodes)
    assert "the node is faulty" in site.refusal(site.submit(0, on=faulty))
    assert "low-priority pods only" in site.refusal(site.submit(0, on=lent))


@pytest.mark.parametrize("entry", [0, 1], ids=["first try", "second try"])
def test_a_gpu_pods_preferences_come_before_packing(site, kube, entry):
    shunned, used, *liked = (site.node(zone=zone) for zone in "aabb")
    kube.patch_node(shunned, SHUNNED)
    kube.create_pod(site.name, "most", shunned, gpus=6)
    kube.create_pod(site.name, "some", used, gpus=3)
    site.start(only=entry)
    assert site.run(1) == used
    assert site.run(1, spec={"tolerations": [{"key": "spot", "operator": "Exists"}]}) == shunned

    wish = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": "smid.io/zone", "operator": "In", "values": ["b"]}]},
    }
    in_zone = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}}
    (packed,) = {site.run(1, spec=in_zone) for _ in range(3)}
    assert packed in liked
    assert {site.run(1, **away_from("apart")) for _ in range(3)} == {used, *liked}
    assert len({site.run(1, **spread("even", "ScheduleAnyway")) for _ in range(2)}) == 2


def test_a_hung_scorer_holds_up_a_gpu_pod_for_under_two_seconds_and_soon_no_pod_at_all(site):
    """By the tries that the scheduler logs as lost, and not by the clock, which a busy machine would upset."""
    sound = [site.node(), site.node()]
    faulty = site.node(health="faulty")
    first, second = (
        float(it["httpTimeout"].removesuffix("ms")) / 1000 for it in site.start(patient=False, direct=True)
    )
    site.scorer.process.send_signal(signal.SIGSTOP)
    try:
        assert site.run(0) and site.lost_tries() == ["choose"]
        assert site.run(1) and site.lost_tries()[1:] == ["choose", "filter", "prioritize"]
        until(lambda: "its port is closed" in site.scorer.log.read_text())
        assert (
            all([site.run(0), site.run(1)])
            and site.lost_tries("connection refused")[-4:] == site.lost_tries()[4:] != []
        )
    finally:
        site.scorer.process.send_signal(signal.SIGCONT)
    site.scorer.ready()
    assert site.passed(*sound, faulty) == sound
    assert first <= 0.2 and first + 2 * second <= 2


def marks(kube, node):
    found = kube.node(node)
    taints, metadata = [it["key"] for it in found["spec"].get("taints", ())], found["metadata"]
    return taints, metadata["labels"].get("smid.io/exclusive"), metadata.get("annotations", {})


BARE = {"containers": [{"name": "main", "image": "none"}]}


def named(kube, node, namespace, token=None):
    """Why a pod with that `nodeName` is refused, if it is."""
    body = {"metadata": {"generateName": "direct-"}, "spec": BARE | {"nodeName": node}}
    return kube.refusal(token or kube.token, "POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", body)


def test_kubernetes_itself_keeps_strangers_off_an_exclusive_node(site, kube):
    team, owner, agents = unique("team"), kube.create_namespace(), kube.create_namespace()
    kube.request("PATCH", f"/api/v1/namespaces/{owner}", {"metadata": {"labels": {"smid.io/owner": team}}})
    exclusive, public = site.node(pool="exclusive", owner=team), site.node()
    path = site.submit(1, spec={"schedulerName": "another"})
    binding = {"metadata": {"name": path.rpartition("/")[2]}, "target": {"kind": "Node", "name": exclusive}}
    until(lambda: named(kube, exclusive, site.name) and not named(kube, exclusive, owner))
    kube.create_pod(owner, "resident", exclusive)
    kube.kubectl(
        "create", "clusterrolebinding", team, "--clusterrole=cluster-admin", f"--serviceaccount={owner}:default"
    )
    resident = kube.service_account_token(owner, "default", "resident")

    def refused_by(policy):
        until(
            lambda: f"'{policy}'" in named(kube, exclusive, site.name) and not named(kube, exclusive, agents, resident)
        )
        assert not any([named(kube, exclusive, owner), named(kube, exclusive, "kube-system")])
        assert not named(kube, public, site.name)
        for route in (f"{path}/binding", f"/api/v1/namespaces/{site.name}/bindings"):
            for scheduler in (kube.token, resident):
                assert "exclusive to another owner" in kube.refusal(scheduler, "POST", route, binding)

    refused_by("smid-scorer-pools")  # no scorer has run yet
    site.start()
    until(lambda: marks(kube, exclusive) == (["smid.io/exclusive"], "listed", {}))
    refused_by("smid-scorer-listed-pools")

    template = {"metadata": {"labels": {"a": "b"}}, "spec": BARE | {"schedulerName": site.name}}
    agent = {"metadata": {"name": "agent"}, "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}
    kube.request("POST", daemon_sets := f"/apis/apps/v1/namespaces/{agents}/daemonsets", agent)
    until(lambda: any(it["spec"].get("nodeName") == exclusive for it in kube.pods(agents).values()), 60)
    assert named(kube, exclusive, agents)
    kube.request("PATCH", f"/api/v1/namespaces/{agents}", {"metadata": {"labels": {"smid.io/any-pool": "true"}}})
    until(lambda: not named(kube, exclusive, agents) and site.passed(exclusive, namespace=agents))
    assert [site.run(0, namespace=agents, on=exclusive), site.run(0, namespace=agents)] == [exclusive, public]
    kube.request("DELETE", daemon_sets)

    site.scorer.stop()
    assert [site.run(4, resources={"cpu": "20"}) for _ in range(2)] == [public, public]
    assert "exclusive to another owner" in site.refusal(stranger := site.submit(1))
    assert site.run(1, namespace=owner) == exclusive

    site.scorer.start()
    kube.patch_node(exclusive, {"metadata": {"labels": {"smid.io/pool": None}}})
    until(lambda: marks(kube, exclusive) == ([], None, {}), 90)
    assert site.landed(stranger) == exclusive


def test_the_list_of_exclusive_nodes_follows_their_labels_and_those_it_has_no_room_for_still_hold(
    site, kube, monkeypatch
):
    first, second = sorted(site.node(pool="exclusive", owner="them") for _ in range(2))
    monkeypatch.setattr("smid.placement.cluster.exclusive._MOST_TEXT", len(f"{first}=them ") + 20)
    the_list = f"/api/v1/namespaces/{HOME}/serviceaccounts/{LIST}"

    def mark(*known):
        replica = ExclusiveMarks(Api(site.kubeconfig), HOME)
        replica.put_list(LIST, kube.get(the_list))
        replica.put_daemon_set("a/b", {"kind": "DaemonSet"})
        for name in known:
            replica.put_node(name, kube.node(name))
        assert not replica.mark_all()
        return kube.get(the_list)["metadata"]["annotations"]["smid.io/nodes"].split()

    assert mark(first, second) == mark(first, second) == [f"{first}=them"]
    assert [marks(kube, name)[1:] for name in (first, second)] == [
        ("listed", {}),
        (None, {"smid.io/daemon-sets": "a/b-"}),
    ]
    until(lambda: named(kube, first, site.name) and named(kube, second, site.name))
    assert mark() == [f"{first}=them"]  # a replica that has heard of neither
    kube.patch_node(first, {"metadata": {"labels": {"smid.io/owner": site.name}}})
    assert mark(first, second) == [f"{first}={site.name}"]
    until(lambda: not named(kube, first, site.name))
    kube.patch_node(first, {"metadata": {"labels": {"smid.io/pool": "pooled"}}})
    assert mark(first, second) == [f"{second}=them"] and marks(kube, first) == ([], None, {})


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"smid.io/owner": "me"}}},
        {"metadata": {"labels": {"smid.io/pool": None}}},
        {"metadata": {"annotations": {"smid.io/cordon": "why"}}},
        {"metadata": {"finalizers": ["smid.io/stay"]}},
        {"spec": {"unschedulable": True}},
        {"spec": {"taints": []}},
        {"spec": {"taints": [*SHUNNED["spec"]["taints"], {"key": "smid.io/exclusive", "effect": "NoExecute"}]}},
    ],
)
def test_the_scorer_may_write_nothing_but_its_marks(site, kube, patch):
    exclusive, public = site.node(pool="exclusive"), site.node()
    kube.patch_node(exclusive, SHUNNED)
    note = {"metadata": {"annotations": {"smid.io/daemon-sets": "a/b-"}}}

    def refusal(node, body):
        return kube.refusal(site.token, "PATCH", f"/api/v1/nodes/{node}", body, STRATEGIC)

    assert "only its own taint" in refusal(exclusive, patch)
    assert "only exclusive nodes" in refusal(public, note)
    assert not refusal(exclusive, note)


def test_hami_pods_of_several_containers_are_counted_as_hami_counts_them(site, kube):
    node = site.node(leaf="only")
    register = json.dumps(
        [{"id": f"GPU-{n}", "devmem": 81920, "devcore": 100, "count": 10, "health": True} for n in (0, 1)]
    )
    # HAMi's scheduler is told to ignore its memory resources. This one has to find them on the node.
    capacity = {"nvidia.com/gpu": "20", "nvidia.com/gpumem-percentage": "9999"}
    notes = {"hami.io/node-nvidia-register": register}
    kube.patch_node(
        node, {"metadata": {"annotations": notes}, "status": {"capacity": capacity, "allocatable": capacity}}
    )
    site.start()

    def run(containers, percent):
        limits = {"nvidia.com/gpu": "1", "nvidia.com/gpumem-percentage": str(percent)}
        each = [{"name": f"c{n}", "image": "none", "resources": {"limits": limits}} for n in range(containers)]
        return site.run(0, spec={"containers": each}, topology="singleSwitch")

    assert run(2, 60) == node and site.scorer.metric("free_gpus") == 0.8
    assert run(4, 20) == node and site.scorer.metric("free_gpus") == 0


HOST_PORT = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": "4"}}}
HOST_PORT |= {"ports": [{"containerPort": 29500, "hostPort": 29500}]}


@pytest.mark.parametrize(
    "apart",
    [
        away_from("g", "required"),
        away_from("g", "required", "smid.io/rack"),
        away_from("g"),
        spread("g", "DoNotSchedule"),
        {"spec": {"containers": [HOST_PORT]}},
        {"resources": {"rdma/rail": "1"}},
    ],
    ids=["anti-affinity", "by rack", "preferred", "spreading", "host port", "one NIC"],
)
def test_a_gang_whose_members_cannot_share_a_node_gets_a_leaf_with_a_node_for_each(site, kube, apart):
    small, large = ([site.node(leaf=racks, rack=rack) for rack in racks] for racks in ("ab", "cdef"))
    more = {"rdma/rail": "1"}
    for name in small + large:
        kube.patch_node(name, {"status": {"capacity": more, "allocatable": more}})
    site.start()
    gang = [site.submit(4, gang="g", gang_size=4, topology="singleSwitch", **apart) for _ in range(4)]
    assert sorted(map(site.landed, gang)) == sorted(large)


def test_a_gang_that_must_spread_evenly_over_fewer_nodes_than_members_starts(site):
    nodes = [site.node(leaf="only") for _ in range(3)]
    site.start()
    gang = [
        site.submit(2, gang="g", gang_size=7, topology="singleSwitch", **spread("g", "DoNotSchedule")) for _ in range(7)
    ]
    assert sorted(map(list(map(site.landed, gang)).count, nodes)) == [2, 2, 3]


@pytest.mark.parametrize("successor", ["restarted", "standby"])
def test_a_gangs_places_are_kept_by_a_scorer_that_did_not_plan_them(site, successor):
    leaf = [site.node(leaf="pair", health="healthy") for _ in range(2)]
    elsewhere = site.node(health="degraded")
    site.start()
    standby = site.standby() if successor == "standby" else None
    member = {"gang": "pair", "gang_size": 2, "topology": "singleSwitch"}
    first = site.run(8, **member)
    site.scorer.stop()
    if standby:
        until(lambda: standby.metric("free_gpus") == 16)
        site.route_to(standby)
    else:
        site.scorer.start()
        site.scorer.ready()
    assert site.run(1) == elsewhere
    assert sorted([first, site.run(8, **member)]) == sorted(leaf)


def test_pods_with_dra_claims_are_counted_packed_and_kept_off_tainted_devices(site, kube):
    leaves = {
        leaf: [site.node(leaf=leaf) for _ in range(size)] for leaf, size in {"two": 2, "hurt": 4, "five": 5}.items()
    }
    for name in (name for names in leaves.values() for name in names):
        kube.publish_gpus(name, [f"GPU-{name}-{n}" for n in range(8)], type="gpu")
    selector = {"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}
    kube.request("POST", f"{DRA}/deviceclasses", {"metadata": {"name": site.name}, "spec": {"selectors": [selector]}})
    device = {"driver": "gpu.nvidia.com", "pool": leaves["hurt"][0], "device": "gpu-3"}
    rule = {"deviceSelector": device, "taint": {"key": "smid.io/faulty", "effect": "NoSchedule"}}
    kube.request("POST", RULES, {"metadata": {"name": site.name}, "spec": rule})

    def claiming(gpus):
        devices = {"requests": [{"name": "gpus", "exactly": {"deviceClassName": site.name, "count": gpus}}]}
        template = {"metadata": {"name": (name := unique("gpus"))}, "spec": {"spec": {"devices": devices}}}
        kube.request("POST", f"{DRA}/namespaces/{site.name}/resourceclaimtemplates", template)
        return {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": name}]}

    site.start()
    assert site.scorer.metric("free_gpus") == 87
    gang = [site.submit(0, spec=claiming(8), gang="g", gang_size=4, topology="singleSwitch") for _ in range(4)]
    assert len(landed := set(map(site.landed, gang))) == 4 and landed < set(leaves["five"])
    assert len({site.run(0, spec=claiming(2)) for _ in range(3)}) == 1
    until(lambda: site.scorer.metric("picks") == 0 and site.scorer.metric("free_gpus") == 87 - 32 - 6)
    kube.request("DELETE", f"{RULES}/{site.name}")
    until(lambda: site.scorer.metric("free_gpus") == 88 - 32 - 6)


def beat(kube, node, stamp, written=None, **vitals):
    """A heartbeat with the node's own time. `written` is when the API server took it, if not now."""
    metadata = {"name": f"node-{node}", "annotations": {ANNOTATION: json.dumps(vitals)}}
    kube.apply(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata | {"namespace": HOME}}
        | {"spec": {"holderIdentity": node, "renewTime": micro_time(stamp)}}
    )
    if written:
        path = f"{leases_path(HOME)}/node-{node}"
        fields = [it | {"time": micro_time(written)} for it in kube.get(path)["metadata"]["managedFields"]]
        kube.request("PATCH", path, {"metadata": {"managedFields": fields, "labels": {"or": "it-is-dropped"}}})


def test_old_news_is_doubted_whatever_the_nodes_clock_says(site, kube):
    now, broken = time.time(), [{"verdict": "faulty"}] * 8
    old, ahead, behind, fresh = site.node(health="faulty"), *(site.node(health="healthy") for _ in range(3))
    beat(kube, old, now - 30 * DAY, gpus=broken)
    beat(kube, ahead, now + DAY, written=now - 600)
    beat(kube, behind, now - DAY)
    beat(kube, fresh, now)
    site.start()
    assert site.scorer.metric('nodes{standing="doubtful"}') == 3
    beat(kube, behind, now - DAY + 60)
    until(lambda: site.scorer.metric('nodes{standing="good"}') == 2)
    assert {site.run(8), site.run(8)} == {behind, fresh}
    assert {site.run(8), site.run(8)} == {old, ahead}


def test_a_gang_avoids_a_slow_gpu_and_a_lemon_although_their_leaves_are_tighter(site, kube):
    leaves = {
        leaf: [site.node(leaf=leaf, health="healthy") for _ in range(2 + (leaf == "sound"))]
        for leaf in ("slow", "lemon", "sound")
    }
    beat(kube, leaves["slow"][0], time.time(), gpus=[{"slow": n == 5} for n in range(8)])
    beat(kube, leaves["lemon"][0], time.time(), lemon=2.5)
    site.start()
    gang = [site.submit(8, gang="g", gang_size=2, topology="singleSwitch") for _ in range(2)]
    assert set(map(site.landed, gang)) < set(leaves["sound"])


def test_place_explains_the_live_cluster(site, kube):
    model = unique("model")
    empty, used = (site.node(**{"health": "healthy", "gpu.model": model}) for _ in range(2))
    kube.create_pod(site.name, "there", used, gpus=6)
    argv = [*SMID, "place", "--kubeconfig", site.kubeconfig, "--model", model]
    answer = json.loads(
        subprocess.run([*argv, "--gpus=2", "--explain", "--json"], capture_output=True, check=True).stdout
    )
    assert answer["pods"] == [{"node": used, "gpus": [6, 7]}]
    assert [it["node"] for it in answer["nodes"] if "cost" in it] == [used, empty]


def test_the_api_server_accepts_the_other_manifests(kube, data):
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
    ours, theirs = ([it | {"urlPrefix": ""} for it in config["extenders"]] for config in (first, second))
    assert ours == theirs
    queues = {it["metadata"]["name"]: it["spec"] for it in documents("volcano-queues.yaml")}
    for name, queue in queues.items():
        promised = sum(it["deserved"]["nvidia.com/gpu"] for it in queues.values() if it["parent"] == name)
        assert promised <= queue["deserved"]["nvidia.com/gpu"]
