import json

import msgspec
import pytest

from smid.cluster.kubernetes.leases import Beat, read_beat
from smid.model.errors import SmidError
from smid.model.findings import Verdict
from smid.placement.cluster.nodes import KubeNode, read_node
from smid.placement.cluster.pods import KubePod, read_pod
from smid.placement.cluster.tracker import PICK_LIFE
from smid.placement.scoring.values import Policy, Pool, Rings
from tests.placement.support import Extender, node, pod, vitals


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
    extender.tracker.fleet.drop("a")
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


def test_volcano_gets_a_reason_in_status_and_a_code(extender):
    def predicate(name):
        return extender.post(
            "/volcano/predicate", {"task": volcano_task(8, gang="g", gang_size=9), "node": volcano_node(name)}
        )

    assert predicate("a") == {"status": "", "code": 0}
    assert predicate("bad") == {"status": "smid: the node is faulty", "code": 3}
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
