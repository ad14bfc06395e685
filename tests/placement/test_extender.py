import json

import msgspec
import pytest

from smid.cluster.kubernetes.leases import Beat, read_beat
from smid.model.errors import SmidError
from smid.model.findings import Verdict
from smid.placement.cluster.hearing import FORGOTTEN_AFTER
from smid.placement.cluster.nodes import KubeNode, read_node
from smid.placement.cluster.pods import KubePod, read_pod
from smid.placement.cluster.tracker import PICK_LIFE
from smid.placement.scoring.fleet import SILENT_AFTER
from smid.placement.scoring.values import Policy, Pool, Rings, Standing
from tests.placement.support import EPOCH, Extender, node, pod, vitals


@pytest.fixture
def extender():
    return Extender(node("a"), node("b"), node("poor", health=Verdict.DEGRADED), node("bad", health=Verdict.FAULTY))


def kube_node(resources, labels=None, annotations=None, offered=None):
    capacity = {"cpu": "64", "memory": "512Gi"} | resources
    found = {
        "metadata": {"name": "n", "labels": labels, "annotations": annotations},
        "status": {"capacity": capacity, "allocatable": capacity | (offered or {})},
    }
    return read_node(msgspec.convert(found, KubeNode))


def test_a_faulty_node_is_unresolvable_and_an_unheard_of_one_passes(extender):
    reply = extender.filter(pod("p"), [*extender.names, "new"])
    assert reply["NodeNames"] == ["a", "b", "poor", "new"]
    assert reply["FailedAndUnresolvableNodes"] == {"bad": "smid: the node is faulty"}


def test_only_the_best_gets_ten_and_standing_orders_the_rest(extender):
    assert extender.scores(pod("p")) == {"a": 10, "b": 9, "poor": 3, "bad": 0}
    assert extender.scores(pod("p"), ["bad", "new", "poor", "b"]) == {"b": 10, "new": 4, "poor": 3, "bad": 0}


def test_scores_follow_nodes_that_come_and_go_between_two_calls(extender):
    extender.scores(pod("p"))
    extender.tracker.drop_node("a")
    extender.tracker.put_node(node('a "longer" name'))
    assert extender.scores(pod("p"))["b"] == 10
    assert extender.scores(pod("p"), ['a "longer" name', "poor"]) == {'a "longer" name': 10, "poor": 3}


def test_whole_nodes_are_echoed_and_keys_may_have_any_case(extender):
    items = [{"metadata": {"name": name}, "spec": {"podCIDR": name}} for name in ("a", "bad")]
    reply = extender.post("/filter", {"pod": pod("p"), "nodes": {"items": items}, "nodenames": None})
    assert (reply["Nodes"], reply["NodeNames"]) == ({"items": items[:1]}, None)


def test_a_pick_counts_at_once_and_only_once_and_lapses_if_it_is_not_followed(extender):
    assert [extender.choice(pod(name, 8)) for name in ("p", "p", "q")] == ["a", "a", "b"]
    extender.bind(pod("q", 8), "b")
    extender.now += PICK_LIFE + 1
    assert extender.choice(pod("r", 8)) == "a"
    assert extender.tracker.fleet.gpu[:2].tolist() == [0, 0]


def test_a_node_that_only_looks_full_is_left_to_the_scheduler(extender):
    extender.bind(pod("gone-already", 8), "a")
    assert "a" in extender.filter(pod("p"))["NodeNames"]
    scores = extender.scores(pod("p"))
    assert scores["b"] > scores["a"] > scores["poor"]


def test_a_faulty_gpu_that_the_scheduler_counts_as_free_is_not():
    extender = Extender(node("a", vitals=vitals(lambda gpu: {"verdict": Verdict.FAULTY} if gpu == 0 else {})))
    assert "working GPUs" in extender.filter(pod("p", 8))["FailedNodes"]["a"]
    assert extender.choice(pod("p", 7)) == "a"


def test_a_repaired_node_takes_work_before_its_next_heartbeat():
    extender = Extender(node("a", health=Verdict.FAULTY))
    extender.tracker.put_beat("node-a", Beat("a", None, vitals(lambda gpu: {"verdict": Verdict.FAULTY})))
    extender.tracker.put_node(node("a"))
    assert extender.choice(pod("p", 8)) == "a"


def standing(extender):
    with extender.advisor.turn():
        return extender.tracker.fleet.standing([0])[0]


@pytest.mark.parametrize("skew", [0, 86400, -86400])
def test_a_node_falls_silent_and_ends_its_probation_by_the_scorers_clock(skew):
    extender = Extender(node("a"))

    def beat(fault_age):
        stamp = EPOCH + extender.now + skew
        extender.tracker.put_beat("node-a", Beat("a", stamp, vitals(last_fault=stamp - fault_age * 86400)))

    for fault_age, expected in [(0, Standing.DOUBTFUL), (6.5, Standing.DOUBTFUL), (7.5, Standing.GOOD)]:
        extender.now += 60
        beat(fault_age)
        assert standing(extender) == expected
    stamp = EPOCH + extender.now + skew
    extender.now += SILENT_AFTER + 1
    extender.tracker.put_beat("node-a", Beat("a", stamp, vitals()))  # the same heartbeat, listed again
    assert standing(extender) == Standing.DOUBTFUL


@pytest.mark.parametrize("heartbeat", [True, False])
def test_a_silent_nodes_fault_is_believed_for_an_hour_and_again_when_it_speaks(heartbeat):
    broken = vitals(lambda gpu: {"verdict": Verdict.FAULTY})
    extender = Extender(node("a", health=Verdict.FAULTY, vitals=broken if heartbeat else None))
    for name in "bc":
        extender.tracker.put_node(node(name, health=None))
    extender.now = FORGOTTEN_AFTER - 1
    assert extender.choice(pod("p", 8)) is None
    extender.now = FORGOTTEN_AFTER + 1
    assert extender.choice(pod("p", 8)) == "a" and standing(extender) == Standing.DOUBTFUL
    extender.tracker.put_beat("node-a", Beat("a", EPOCH + extender.now, broken))
    assert extender.choice(pod("p", 8)) is None


def test_choosing_leaves_the_best_node_or_all_the_sound_ones_or_the_reasons(extender):
    def chosen(it, names=extender.names):
        return extender.post("/choose", {"Pod": it, "NodeNames": names})

    assert [chosen(pod(name, 8))["NodeNames"] for name in "pq"] == [["a"], ["b"]]
    assert chosen(pod("web", 0))["NodeNames"] == ["a", "b", "poor"]
    assert chosen(pod("packed", 0, policy="compact"))["NodeNames"] == ["a"]
    assert chosen(pod("p"), ["bad"])["FailedAndUnresolvableNodes"] == {"bad": "smid: the node is faulty"}
    assert extender.scores(pod("web", 0)) == {"a": 9, "b": 9, "poor": 9, "bad": 0}


def test_a_pod_that_is_tried_again_and_again_counts_once_in_the_workload(extender):
    for _ in range(3):
        extender.choice(pod("p"))
    extender.bind(pod("p"), "a")
    assert extender.tracker.fleet.workload.gpu == 1000


def test_a_daemon_set_reaches_faulty_nodes(extender):
    daemon = pod("smid", 0)
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    assert extender.choice(daemon, ["bad"]) == "bad"


@pytest.mark.parametrize(
    ("notes", "word"),
    [({"policy": "tight"}, "hybrid"), ({"topology": "rack"}, "singleSwitch"), ({"gang": "g"}, "gang-size")],
)
def test_a_misspelt_annotation_keeps_the_pod_pending_and_says_why(extender, notes, word):
    reply = extender.filter(pod("p", **notes))
    assert reply["NodeNames"] == []
    assert word in reply["FailedAndUnresolvableNodes"]["a"]


@pytest.mark.parametrize(
    ("priority", "victim", "pool", "allowed"),
    [
        ("high", {"priority": "low"}, Pool.PUBLIC, True),
        ("high", {"priority": "low", "namespace": "other"}, Pool.PUBLIC, False),
        ("high", {"priority": "low", "namespace": "other"}, Pool.POOLED, True),
        ("high", {"priority": "low", "namespace": "sister"}, Pool.POOLED, False),
        ("high", {"priority": "medium"}, Pool.PUBLIC, False),
        ("high", {}, Pool.PUBLIC, False),
        ("high", {"priority": "high"}, Pool.PUBLIC, False),
        ("medium", {"priority": "low"}, Pool.PUBLIC, False),
    ],
)
def test_who_may_preempt_whom(priority, victim, pool, allowed):
    extender = Extender(node("a", pool=pool, owner="ml"))
    extender.tracker.owners["sister"] = "ml"
    extender.bind(pod("victim", 8, **victim), "a")
    assert extender.preempt(pod("p", priority=priority), a=["victim"]) == ({"a": ["victim"]} if allowed else {})


def ranked(name, value, **options):
    """A pod of one of the cluster's own classes."""
    made = pod(name, 8, **options)
    made["spec"] |= {"priorityClassName": name, "priority": value}
    return made


@pytest.mark.parametrize(
    ("preemptor", "victim", "pool", "allowed"),
    [
        (ranked("prod", 9), ranked("victim", 5, namespace="other"), Pool.PUBLIC, True),
        (ranked("prod", 9), ranked("victim", 5), Pool.EXCLUSIVE, True),
        (ranked("prod", 0), ranked("victim", -5, namespace="other"), Pool.POOLED, True),
        (ranked("prod", -1, namespace="other"), ranked("victim", -5, namespace="third"), Pool.POOLED, True),
        (ranked("prod", -1, namespace="other"), ranked("victim", -5), Pool.POOLED, False),
        (ranked("prod", 5000), pod("victim", 8, priority="medium"), Pool.PUBLIC, False),
        (ranked("prod", 5000), pod("victim", 8, priority="low"), Pool.PUBLIC, True),
    ],
)
def test_the_clusters_own_classes_yield_only_to_smids_and_to_a_pools_owner(preemptor, victim, pool, allowed):
    extender = Extender(node("a", pool=pool, owner="ml"))
    extender.bind(victim, "a")
    assert bool(extender.preempt(preemptor, a=["victim"])) == allowed


def test_no_pod_of_a_higher_priority_is_named_in_place_of_a_protected_one():
    extender = Extender(node("a", 16))
    extender.bind(pod("protected", 8, priority="medium"), "a")
    extender.bind(ranked("other", 100), "a")
    assert extender.preempt(ranked("prod", 99), a=["protected"]) == {}
    assert extender.preempt(ranked("prod", 101), a=["protected"]) == {"a": ["other"]}


def test_a_gangs_places_are_not_kept_from_a_pod_that_outranks_it():
    extender = Extender(node("a"), node("b"))
    extender.choice(pod("member", 8, gang="g", gang_size=2))
    assert [extender.choice(ranked("lone", value), ["b"]) for value in (0, 1)] == [None, "b"]


def test_a_protected_victim_is_replaced_by_as_few_allowed_ones_as_will_do(extender):
    for name, gpus, namespace in (("theirs", 4, "other"), ("ours", 2, "ml"), ("ours-too", 2, "ml")):
        extender.bind(pod(name, gpus, namespace, "low"), "a")
    assert len(extender.preempt(pod("p", 2, priority="high"), a=["theirs"])["a"]) == 1
    assert sorted(extender.preempt(pod("p", 4, priority="high"), a=["theirs"])["a"]) == ["ours", "ours-too"]
    assert extender.preempt(pod("p", 5, priority="high"), a=["theirs", "ours"]) == {}


def test_nobody_is_preempted_for_a_node_that_would_be_refused(extender):
    victims = {name: {"Pods": [pod(f"on-{name}", 8, priority="low")], "NumPDBViolations": 1} for name in ("a", "bad")}
    reply = extender.post("/preempt", {"Pod": pod("p", priority="high"), "NodeNameToVictims": victims})
    assert reply == {"NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "on-a"}], "NumPDBViolations": 1}}}


def test_nobody_is_preempted_in_vain_beside_a_faulty_gpu_that_the_scheduler_counts_as_free():
    extender = Extender(node("a", vitals=vitals(lambda gpu: {"verdict": Verdict.FAULTY} if gpu == 0 else {})))
    for name, gpus in (("small", 1), ("large", 6)):
        extender.bind(pod(name, gpus, priority="low"), "a")
    assert extender.preempt(pod("p", 8, priority="high"), a=["small", "large"]) == {}
    assert extender.preempt(pod("p", 7, priority="high"), a=["large"]) == {"a": ["large", "small"]}
    assert extender.preempt(pod("p", 6, priority="high"), a=["large"]) == {"a": ["large"]}


def test_when_naming_other_victims_takes_long_the_nodes_left_are_ruled_out(monkeypatch):
    extender = Extender(*map(node, "abc"))
    for name in "abc":
        extender.bind(pod(f"protected-{name}", 4, priority="medium"), name)
        extender.bind(pod(f"low-{name}", 4, priority="low"), name)
    monkeypatch.setattr("time.thread_time", iter([0, 0, 1]).__next__)
    kept = extender.preempt(pod("p", 4, priority="high"), a=["protected-a"], b=["protected-b"], c=["low-c"])
    assert kept == {"a": ["low-a"], "c": ["low-c"]}


def test_a_namespace_that_may_use_any_pool_takes_another_owners_node_last():
    extender = Extender(node("own", pool=Pool.EXCLUSIVE), node("lent", pool=Pool.POOLED), node("public"))
    extender.tracker.any_pool.add("ml")
    for gpus in (0, 1):
        assert extender.post("/choose", {"Pod": pod("p", gpus), "NodeNames": extender.names})["NodeNames"] == ["public"]
        assert extender.filter(pod("p", gpus))["NodeNames"] == extender.names


def test_system_pods_preempt_as_the_scheduler_sees_fit(extender):
    critical = pod("dns", 0)
    critical["spec"]["priority"] = 2_000_000_000
    assert extender.preempt(critical, a=["anyone"]) == {"a": ["anyone"]}


def volcano_task(gpus, **notes):
    resource = {"MilliCPU": 0, "Memory": 0, "ScalarResources": {"nvidia.com/gpu": 1000 * gpus, "pods": 1}}
    task = {"UID": "t", "Job": "ml/job", "Name": "t", "Namespace": "ml", "Resreq": resource, "InitResreq": resource}
    return task | {"NodeName": "", "Status": 1, "Priority": 1, "Preemptable": False, "Pod": pod("t", gpus, **notes)}


def volcano_node(name, *tasks):
    idle = {"MilliCPU": 96000, "Memory": 8.2e11, "ScalarResources": {"nvidia.com/gpu": 8000}}
    seated = {f"ml/{task}": {"Name": task, "Namespace": "ml"} for task in tasks}
    return {"Name": name, "Node": {"metadata": {"name": name}}, "Idle": idle, "Tasks": seated, "Others": None}


def test_volcano_gets_the_reason_where_old_and_new_versions_look_for_it(extender):
    def predicate(name):
        return extender.post(
            "/volcano/predicate", {"task": volcano_task(8, gang="g", gang_size=9), "node": volcano_node(name)}
        )

    assert predicate("a") == {"status": None, "errorMessage": "", "code": 0}
    why = "smid: the node is faulty"
    assert predicate("bad") == {"status": why, "errorMessage": why, "code": 3}
    extender.tracker.fleet.put(node("b", vitals=vitals(lambda gpu: {"verdict": Verdict.FAULTY} if gpu else {})))
    assert predicate("b")["code"] == 2


def test_a_task_that_volcano_tried_and_took_back_keeps_no_other_off_its_chips():
    extender = Extender(node("a", rings=Rings.TWO_OF_FOUR))
    extender.post("/volcano/prioritize", {"task": {"Pod": pod("tried", 8)}, "nodes": [volcano_node("a")]})

    def code(*tasks):
        return extender.post("/volcano/predicate", {"task": volcano_task(2), "node": volcano_node("a", *tasks)})["code"]

    assert [code("tried"), code(), code("tried")] == [2, 0, 2]
    extender.post("/volcano/predicate", {"task": {"Pod": pod("tried", 8)}, "node": volcano_node("a")})
    assert not extender.tracker.fleet.holds
    extender.bind(pod("tried", 8), "a")
    assert code() == 2


def test_volcano_gets_scaled_scores_and_never_a_null(extender):
    extender.bind(pod("there", 4), "b")
    reply = extender.post("/volcano/prioritize", {"task": volcano_task(2), "nodes": list(map(volcano_node, "ab"))})
    assert reply == {"nodeScore": {"a": 600.0, "b": 1000.0}, "errorMessage": ""}
    assert extender.post("/volcano/prioritize", {"task": volcano_task(2), "nodes": None})["nodeScore"] == {}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "no Pod"),
        ([], "Expected `object`"),
        ({"Pod": pod("p")}, "neither NodeNames nor Nodes"),
        ({"Pod": pod("p"), "NodeNames": [1]}, "NodeNames: Expected `str`"),
        ({"Pod": pod("p", resources={"cpu": "lots"}), "NodeNames": []}, "no quantity"),
        ({"Pod": pod("p"), "NodeNames": [], "x": json.loads("[" * 64 + "]" * 64)}, "nested more than 64"),
    ],
)
def test_a_malformed_request_names_its_cause(extender, body, cause):
    with pytest.raises(SmidError, match=cause):
        extender.post("/filter", body)


def test_a_pod_adds_up_as_it_does_for_the_scheduler():
    def container(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu, "memory": "1.5Gi"}, "limits": {"cpu": "99"}}} | more

    spec = {
        "initContainers": [container("500m", restartPolicy="Always"), container("4")],
        "containers": [container("1"), container(2)],
        "overhead": {"cpu": "1e-1"},
    }
    demand = read_pod(msgspec.convert({"spec": spec}, KubePod), Policy.HYBRID).demand
    assert (demand.cpu_milli, demand.memory_mib) == (4600, 4608)


def test_hami_shares_sit_where_hami_put_them():
    register = json.dumps([{"id": f"GPU-{n}", "devmem": 80000, "count": 10, "health": n != 2} for n in range(4)])
    notes = {"hami.io/node-nvidia-register": register, "hami.io/device-cordon": "GPU-3"}
    extender = Extender(kube_node({"nvidia.com/gpu": "40"}, annotations=notes))
    bound = pod("p", resources={"nvidia.com/gpumem": "20000"})
    bound["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] = "GPU-1,NVIDIA,20000,10:;"
    extender.bind(bound, "n")
    assert extender.tracker.fleet.room[0].tolist() == [1000, 750, 0, 0]
    assert extender.scores(pod("q", resources={"nvidia.com/gpumem": "40000"})) == {"n": 10}
    assert extender.tracker.fleet.room[0].tolist() == [500, 750, 0, 0]


def sharer(name, *containers):
    """Each container is its GPUs, its memory (MiB, or a percentage as text) and its percent of the cores."""
    made = pod(name, 0, topology="singleSwitch")  # so that it is refused where it does not fit
    made["spec"]["containers"] = []
    for gpus, memory, cores in containers:
        kind = "gpumem-percentage" if isinstance(memory, str) else "gpumem"
        limits = {"nvidia.com/gpu": gpus, f"nvidia.com/{kind}": memory, "nvidia.com/gpucores": cores}
        made["spec"]["containers"].append({"resources": {"limits": limits}})
    return made


@pytest.mark.parametrize(
    ("gpus", "pods", "fitting"),
    [
        (1, [[(1, "20", 0)] * 4, [(1, "20", 0)], [(1, "1", 0)]], 2),
        (2, [[(1, 49152, 0)] * 2, [(2, "40", 0)], [(1, 1, 0)]], 2),
        (2, [[(1, "90", 0), (1, "10", 0)], [(1, "90", 0)], [(1, "20", 0)]], 2),
        (1, [[(2, "20", 0)]], 0),
        (1, [[(1, "80", 10)], [(1, "10", 80)], [(1, "5", 20)]], 2),
        (1, [[(1, 27306, 0)]] * 4, 3),
        (1, [[(1, 1, 0)]] * 6, 5),
        (1, [[(1, 1, 0)], [(1, 1, 100)]], 1),
        (1, [[(1, 1, 100)], [(1, 1, 0)]], 1),
        (1, [[(1, 0, 10)], [(1, 1, 0)]], 1),
    ],
    ids=[
        "4 at 20%",
        "2 at 60%",
        "unequal",
        "distinct",
        "cores",
        "thirds",
        "tasks",
        "alone",
        "left alone",
        "all memory",
    ],
)
def test_as_many_pods_fit_as_hami_would_take(gpus, pods, fitting):
    register = [{"id": f"GPU-{n}", "devmem": 81920, "devcore": 100, "count": 5, "health": True} for n in range(gpus)]
    notes = {"hami.io/node-nvidia-register": json.dumps(register)}
    extender = Extender(kube_node({"nvidia.com/gpu": str(5 * gpus)}, {"smid.io/leaf": "x"}, notes))
    chosen = [extender.choice(sharer(f"p{number}", *containers)) for number, containers in enumerate(pods)]
    assert chosen == ["n"] * fitting + [None] * (len(pods) - fitting)
    for key in list(extender.tracker.pods):
        extender.tracker.drop_pod(key)
    assert extender.tracker.fleet.room[0].tolist() == [1000] * gpus


def test_vitals_correct_the_guess_of_which_gpus_a_pod_has():
    extender = Extender(node("a"))
    extender.bind(pod("p", 2), "a")
    extender.tracker.fleet.put(node("a", vitals=vitals(lambda gpu: {"holders": ("pod ml/p",) * (gpu in (3, 6))})))
    assert extender.tracker.fleet.room[0].tolist() == [1000, 1000, 1000, 0, 1000, 1000, 0, 1000]


def test_nodes_are_read_with_their_sharing_rings_and_others_labels():
    sliced = kube_node({"nvidia.com/gpu.shared": "32"}, {"nvidia.com/gpu.replicas": "4"})
    assert (sliced.gpus, sliced.replicas, sliced.health) == (8, 4, None)
    assert kube_node({"nvidia.com/gpu": "8"}, offered={"nvidia.com/gpu": "7"}).withheld == 1
    assert kube_node({"nvidia.com/mig-1g.5gb": "7"}).mig == {"1g.5gb": 7}
    assert kube_node({"huawei.com/Ascend910": "8"}).rings is Rings.TWO_OF_FOUR
    assert kube_node({"huawei.com/Ascend910": "8"}, {"accelerator-type": "module-910b-8"}).rings is None
    assert kube_node({}, {"fabric.topograph.run/tier-0": "x", "smid.io/pool": "privat"}).leaf == "x"
    assert kube_node({}, {"smid.io/pool": "privat"}).pool is Pool.EXCLUSIVE
    older = {"hami.io/node-nvidia-register": "GPU-a,10,16384,100,NVIDIA-T4,0,true,0,hami-core:"}
    assert kube_node({"nvidia.com/gpu": "10"}, annotations=older).uuids == ("GPU-a",)


@pytest.mark.parametrize(
    ("labels", "position"),
    [
        ({"nvidia.com/gpu.clique": "00000000-0000-0000-0000-000000000000.0"}, ("", "", "")),
        ({f"topology.k8s.aws/network-node-layer-{n}": f"nn-{n}" for n in (1, 2, 3, 4)}, ("nn-4", "nn-3", "")),
        ({"smid.io/leaf": "su1", "cloud.google.com/gce-topology-block": "another-tree"}, ("su1", "", "")),
    ],
)
def test_a_node_has_the_position_that_the_rest_of_smid_gives_it(labels, position):
    found = kube_node({}, labels)
    assert (found.leaf, found.spine, found.domain) == position


@pytest.mark.parametrize("text", ["", "{", '{"version": 99}', '{"gpus": 3}'])
def test_unreadable_or_newer_vitals_leave_a_plain_heartbeat(text):
    lease = {
        "metadata": {"name": "node-a", "annotations": {"smid.io/vitals": text}},
        "spec": {"renewTime": "1970-01-01T00:01:00.000000Z"},
    }
    assert read_beat(lease) == ("a", 60, None)
