"""Seeded random fleets, jobs and damaged input."""

import io
import json
import random
from collections import Counter
from contextlib import suppress

import msgspec
import pytest
from msgspec.structs import replace

from smid.cluster.kubernetes.leases import read_beat
from smid.model.errors import SmidError
from smid.model.findings import Verdict
from smid.model.vitals import ANNOTATION
from smid.placement.cluster.nodes import KubeNode, read_node
from smid.placement.decoding import MOST_DEPTH, check_depth
from smid.placement.extender.plans import PLAN_LIFE
from smid.placement.extender.service import VERBS
from smid.placement.files import read_cluster
from smid.placement.placer import Placer
from smid.placement.scoring.fleet import Fleet
from smid.placement.scoring.values import HamiGpu, Policy, Pool, Rings, Topology
from tests.placement.support import Extender, What, node, pod, vitals

ODD = [
    None,
    True,
    -1,
    0,
    0.5,
    1e-9,
    2**63,
    10**30,
    1e308,
    "",
    "8",
    "1e99",
    "\x1b[2J",
    "9" * 5000,
    [],
    {},
    [[]],
    {"a": 1},
]


def random_node(rng, name, plain=False):
    gpus = rng.choice([0, 1, 2, 4, 8, 8])
    special = [{"replicas": 3}, {"mig": {"1g": 7}}, {"rings": Rings.TWO_OF_FOUR} if gpus == 8 else {}, {}, {}]
    return node(
        name,
        gpus,
        cpu_milli=rng.choice([8000, 64000]),
        memory_mib=rng.choice([1000, 8000]),
        model=rng.choice("AB"),
        health=rng.choice([Verdict.HEALTHY] * 5 + [Verdict.DEGRADED, Verdict.FAULTY]),
        leaf=rng.choice(["", "x", "y", "z"]),
        spine=rng.choice(["", "s", "t"]),
        domain=rng.choice(["", "d", "e"]),
        vitals=rng.choice([None, vitals(lambda _: {"numa": rng.randrange(2), "busy": rng.randrange(100)}, gpus)]),
        **({} if plain else rng.choice(special)),
    )


def random_job(rng):
    return {
        "pods": rng.choice([1, 1, 2, 3, 7]),
        "gpus": rng.choice([0, 0.07, 0.25, 0.5, 0.81, 1, 1, 2, 3, 4, 8]),
        "cpu_milli": rng.choice([0, 1000, 9000]),
        "memory_mib": rng.choice([0, 300]),
        "models": rng.choice([[], [], ["A"]]),
        "topology": rng.choice(list(Topology)),
        "policy": rng.choice(list(Policy)),
    }


def state(fleet):
    columns = (fleet.cpu, fleet.memory, fleet.gpu, fleet.room, fleet.units, fleet.load, *fleet.mig.values())
    return [column.tolist() for column in columns]


def damaged(rng, value):
    """One value somewhere inside is replaced or removed."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.08:
        return rng.choice(ODD)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = damaged(rng, value[key])
    return value


def damaged_bytes(rng, value):
    if rng.random() < 0.8:
        return json.dumps(damaged(rng, value)).encode()
    data = bytearray(json.dumps(value).encode())
    at = rng.randrange(len(data))
    data[at : at + rng.choice([0, 1, 9, 9999])] = rng.randbytes(rng.randrange(3)).replace(b"\n", b"")
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_jobs_go_whole_where_they_fit_and_nowhere_else_by_an_independent_ledger(seed):
    rng = random.Random(seed)
    nodes = {f"n{n}": random_node(rng, f"n{n}", plain=True) for n in range(12)}
    what, used, running = What(*nodes.values()), Counter(), {}
    doubt = 3 * sum(it.health is Verdict.FAULTY for it in nodes.values()) > len(nodes)

    def room(it, job):
        if (it.health is Verdict.FAULTY and not doubt) or it.model not in (job["models"] or "AB"):
            return 0
        left, milli = [1000 - used[it.name, gpu] for gpu in range(it.gpus)], round(1000 * job["gpus"])
        most = [(getattr(it, key) - used[it.name, key]) // job[key] for key in ("cpu_milli", "memory_mib") if job[key]]
        if milli:
            most.append(sum(free // milli for free in left) if milli < 1000 else left.count(1000) // job["gpus"])
        return min(most, default=99)

    for _ in range(150):
        if running and rng.random() < 0.35:
            what.placer.release(name := rng.choice(list(running)))
            used -= running.pop(name)
            continue
        job, rooms = random_job(rng), Counter()
        level = {Topology.SINGLE_SWITCH: "leaf", Topology.SINGLE_DOMAIN: "domain"}.get(job["topology"])
        for it in nodes.values():
            rooms[getattr(it, level) if level else "all"] += room(it, job)
        answer = what.answer(**job)
        assert answer["placed"] == any(group and pods >= job["pods"] for group, pods in rooms.items())
        if answer["placed"]:
            assert len(answer["pods"]) == job["pods"]
            assert not level or len({getattr(nodes[it["node"]], level) for it in answer["pods"]}) == 1
            running[answer["name"]] = taken = Counter()
            for it in answer["pods"]:
                assert room(nodes[it["node"]], job) and len(set(it["gpus"])) == -(-job["gpus"] // 1)
                more = Counter({(it["node"], gpu): min(1000, round(1000 * job["gpus"])) for gpu in it["gpus"]})
                more.update({(it["node"], key): job[key] for key in ("cpu_milli", "memory_mib")})
                taken += more
                used += more
                assert all(used[it["node"], gpu] <= 1000 and gpu < nodes[it["node"]].gpus for gpu in it["gpus"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_over_committed_a_refusal_takes_nothing_and_releases_restore(seed):
    rng = random.Random(seed)
    what = What(*(random_node(rng, f"n{n}") for n in range(12)), reserve=rng.choice([0, 4000]))
    empty, placed = state(what.fleet), []
    for _ in range(80):
        before = state(what.fleet)
        answer = what.answer(**random_job(rng), mig=rng.choice([{}, {}, {}, {"1g": 2}]))
        assert not any(map(what.fleet.oversubscribed, what.fleet.all_rows()))
        if answer["placed"]:
            placed.append(answer["name"])
        else:
            assert state(what.fleet) == before
    for name in rng.sample(placed, len(placed)):
        what.placer.release(name)
    assert placed and state(what.fleet) == empty


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_a_changing_cluster_leaves_nothing_held_once_its_pods_are_gone(seed):
    rng = random.Random(seed)
    extender = Extender(*(random_node(rng, f"n{n}") for n in range(8)))
    tracker = extender.tracker
    for _ in range(300):
        gang = {"gang": rng.choice("gh"), "gang_size": 3, "topology": rng.choice(list(Topology))}
        share = {"nvidia.com/gpumem-percentage": "30"}
        notes = rng.choice([{}, gang, {"resources": share}, gang | {"resources": share}])
        it = pod(f"p{rng.randrange(30)}", rng.choice([0, 1, 2, 8]), priority=rng.choice(["low", "high"]), **notes)
        name, step = rng.choice(extender.names), rng.randrange(8)
        if step < 3:
            assert extender.choice(it, offered := rng.sample(extender.names, 6)) in (None, *offered)
        elif step == 3:
            extender.bind(it, name)
        elif step == 4:
            tracker.drop_pod(it["metadata"]["uid"])
        elif step == 5:
            tracker.put_node(random_node(rng, name))
        elif step == 6:
            extender.preempt(it, **{name: [f"p{rng.randrange(30)}"] for name in extender.names})
        elif rng.random() < 0.3:
            tracker.drop_node(name)
        extender.now += rng.random()
    for key in list(tracker.pods):
        tracker.drop_pod(key)
    extender.now += PLAN_LIFE + 1
    with extender.advisor.turn():
        fleet, rows = tracker.fleet, tracker.fleet.all_rows()
    assert not (fleet.holds or tracker.members or tracker.picks or extender.advisor.plans.open)
    assert (fleet.gpu[rows] == fleet.gpu_total[rows]).all()


def test_a_damaged_cluster_file_is_refused_in_one_line_or_works():
    rng, refused = random.Random(0), 0
    told = {"gpus": [{"numa": 0, "busy": 3, "temperature": 40}] * 2, "faults": 1, "last_fault": 5, "io_pressure": 1}
    entry = {"name": "a", "gpus": 2, "cpu_milli": 9, "memory_mib": 9, "leaf": "x", "mig": {"1g": 1}, "replicas": 2}
    for _ in range(2000):
        try:
            nodes = read_cluster(io.BytesIO(damaged_bytes(rng, {"nodes": [entry | {"vitals": told}]})), "file")
        except SmidError as error:
            assert str(error).isprintable() and len(str(error)) < 400
            refused += 1
        else:
            What(*nodes).answer(gpus=1)
    assert 0 < refused < 2000


def test_every_damaged_stream_line_gets_one_answer():
    rng = random.Random(0)
    jobs = [random_job(rng) | {"name": f"j{n}", "mig": {}} if n % 3 else {"release": f"j{n - 1}"} for n in range(2000)]
    lines = [line for job in jobs if (line := damaged_bytes(rng, job)).strip()]
    placer = Placer(Fleet(random_node(rng, f"n{n}") for n in range(6)), explain=True)
    answers = list(placer.answers(io.BytesIO(b"\n".join(lines))))
    assert len(answers) == len(lines)
    assert all(len(answer.keys() & {"error", "placed", "released"}) == 1 for answer in answers)


@pytest.mark.slow
@pytest.mark.parametrize("path", VERBS)
def test_a_damaged_request_is_refused_or_answered_in_json(path):
    rng, answered = random.Random(0), 0
    extender = Extender(
        node("a", leaf="x", gpu_mib=80, hami=(HamiGpu(80, 100, 10),) * 8, labels={"zone": "2"}),
        node("b", pool=Pool.POOLED, rings=Rings.TWO_OF_FOUR),
    )
    extender.bind(pod("v", priority="low"), "a")
    for number in range(1200):
        resources = {"cpu": "1", "memory": "1Gi"} | rng.choice(
            [{}, {"nvidia.com/gpumem": "9"}, {"nvidia.com/mig-1g": "1"}]
        )
        notes = rng.choice([{}, {"gang": "g", "gang_size": 2, "topology": "bestEffort"}])
        it = pod(f"p{number}", priority="high", resources=resources, **notes)
        term = {"labelSelector": {"matchLabels": {}}, "topologyKey": "zone", "maxSkew": 1}
        wish = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Gt", "values": ["1"]}]}}
        required, preferred = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))
        affinity = {
            "nodeAffinity": {preferred: [wish]},
            rng.choice(["podAffinity", "podAntiAffinity"]): {required: [term]},
        }
        it["spec"] |= rng.choice([{}, {"affinity": affinity, "topologySpreadConstraints": [term]}])
        victims = rng.choice(
            [
                {"NodeNameToVictims": {"a": {"Pods": [pod("v", priority="low")]}}},
                {"NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}},
            ]
        )
        nodes = rng.choice(
            [{"NodeNames": ["a", "b", "c", "a"]}, {"Nodes": {"items": [{"metadata": {"name": "a"}}] * 2}}]
        )
        body = {
            "/preempt": {"Pod": it} | victims,
            "/volcano/predicate": {"task": {"Pod": it}, "node": {"Name": "a", "Tasks": {"ml/v": {}}}},
            "/volcano/prioritize": {"task": {"Pod": it}, "nodes": [{"Name": "a"}]},
        }.get(path, {"Pod": it} | nodes)
        extender.now += 7
        with suppress(SmidError):
            json.loads(VERBS[path](extender.advisor, damaged_bytes(rng, body)))
            answered += 1
    assert 0 < answered < 1200


def test_a_damaged_node_or_heartbeat_is_skipped_or_scored():
    rng, scored, extender = random.Random(0), 0, Extender(node("a"))
    extender.bind(pod("there", resources={"nvidia.com/gpumem": "9"}), "a")
    register = [{"id": f"GPU-{n}", "devmem": 80, "health": True} for n in range(2)]
    told = {"gpus": [{"uuid": "GPU-0", "numa": 0, "busy": 3, "holders": ["pod ml/there"]}] * 2, "last_fault": 5}
    labels = {"smid.io/health": "healthy", "smid.io/leaf": "x", "nvidia.com/gpu.replicas": "2"}
    for number in range(1500):
        sizes = {"cpu": "8", "memory": "1Gi", rng.choice(["nvidia.com/gpu", "huawei.com/Ascend910"]): rng.choice("48")}
        notes = rng.choice([{}, {"hami.io/node-nvidia-register": json.dumps(damaged(rng, register))}])
        found = {
            "metadata": {"labels": labels, "annotations": notes},
            "status": {"capacity": sizes, "allocatable": sizes},
        }
        lease = {"metadata": {"name": "node-a", "annotations": {ANNOTATION: json.dumps(damaged(rng, told))}}}
        extender.tracker.put_beat("node-a", read_beat(lease))
        extender.now += 7
        with suppress(msgspec.ValidationError, SmidError):
            extender.tracker.put_node(replace(read_node(msgspec.convert(damaged(rng, found), KubeNode)), name="a"))
            assert 0 <= extender.scores(pod(f"p{number}", rng.choice([0, 1, 2])))["a"] <= 10
            scored += 1
    assert 0 < scored < 1500


def test_nesting_is_measured_exactly_whatever_the_strings_hold():
    rng = random.Random(0)
    for depth in list(range(MOST_DEPTH - 3, MOST_DEPTH + 4)) * 10:
        value = 0
        for _ in range(depth):
            text = "".join(rng.choices('[]{}"\\', k=5))
            value = rng.choice([[text, value], {text: value}])
        if depth > MOST_DEPTH:
            with pytest.raises(SmidError, match="nested"):
                check_depth(json.dumps(value).encode())
        else:
            check_depth(json.dumps(value).encode())
