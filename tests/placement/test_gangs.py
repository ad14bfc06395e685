import random
from itertools import combinations

import pytest
from msgspec.structs import replace

from smid.cluster.kubernetes.leases import micro_time
from smid.model.findings import Verdict
from smid.placement.extender.plans import PLAN_LIFE
from smid.placement.scoring.leaves import LeafRoom, fewest_leaves
from smid.placement.scoring.values import Taint
from tests.placement.support import EPOCH, Extender, What, node, pod


def fabric(**leaves):
    """`a=3` is a leaf of the nodes a0, a1 and a2."""
    return [node(f"{leaf}{n}", leaf=leaf, domain=leaf) for leaf, size in leaves.items() for n in range(size)]


def member(number, size=3, gang="g", **more):
    return pod(f"{gang}-{number}", 8, gang=gang, gang_size=size, topology="singleSwitch", **more)


@pytest.mark.parametrize("topology", ["singleSwitch", "singleDomain", "bestEffort"])
def test_a_gang_takes_the_tightest_leaf_that_holds_it(topology):
    assert What(*fabric(a=5, b=2, c=3)).nodes(gpus=8, pods=3, topology=topology) == ["c0", "c1", "c2"]


def test_a_gang_that_no_leaf_holds_is_refused_with_the_reason_and_takes_nothing():
    what = What(*fabric(a=2, b=3))
    assert what.refusal(gpus=8, pods=4, topology="singleSwitch").endswith("4 pods; b has the most, for 3")
    assert "only 5 of 6" in what.refusal(gpus=8, pods=6, topology="bestEffort")
    assert len(what.nodes(gpus=8, pods=5)) == 5


def test_nodes_of_unknown_position_are_no_leaf_and_no_domain():
    what = What(node("x"), node("y"), *fabric(a=1))
    assert "no leaf has room" in what.refusal(gpus=8, pods=2, topology="singleSwitch")
    assert "no NVLink domain" in what.refusal(gpus=8, pods=2, topology="singleDomain")
    assert what.nodes(gpus=8, pods=3, topology="bestEffort") == ["a0", "x", "y"]


def test_health_comes_before_nearness():
    nodes = [*fabric(a=1, b=1), node("a1", leaf="a", health=Verdict.DEGRADED)]
    assert sorted(What(*nodes).nodes(gpus=8, pods=2, topology="bestEffort")) == ["a0", "b0"]
    assert What(*nodes).nodes(gpus=8, pods=2, topology="singleSwitch") == ["a0", "a1"]


def test_leaves_and_then_spines_are_as_few_as_an_exhaustive_search_finds():
    rng = random.Random(1)
    for _ in range(400):
        leaves = [LeafRoom(rng.randint(1, 9), rng.randint(1, 4), code) for code in range(1, rng.randint(2, 10))]
        pods = rng.randint(1, sum(leaf.room for leaf in leaves))

        def spread(chosen):
            return len(chosen), len({leaf.spine for leaf in chosen})

        sets = (it for count in range(len(leaves) + 1) for it in combinations(leaves, count))
        chosen = fewest_leaves(leaves, pods)
        assert sum(leaf.room for leaf in set(chosen)) >= pods
        assert spread(chosen) == min(spread(it) for it in sets if sum(leaf.room for leaf in it) >= pods)


def test_two_gangs_that_arrive_interleaved_each_get_a_leaf_and_strangers_keep_out():
    extender = Extender(*fabric(a=3, b=3, c=1))
    chosen = [extender.choice(member(0, gang=gang)) for gang in "gh"]
    assert extender.filter(pod("stranger"), ["a1", "a2", "b1", "b2", "c0"])["NodeNames"] == ["c0"]
    chosen += [extender.choice(member(number, gang=gang)) for number in (1, 2) for gang in "gh"]
    assert chosen == ["a0", "b0", "a1", "b1", "a2", "b2"]


def test_a_member_that_is_asked_about_again_keeps_its_place():
    extender = Extender(*fabric(a=3))
    assert [extender.choice(member(number)) for number in (0, 0, 1, 0, 2)] == ["a0", "a0", "a1", "a0", "a2"]


def test_the_first_member_of_a_gang_that_cannot_fit_is_refused_everywhere():
    reply = Extender(*fabric(a=2, b=2)).filter(member(0))
    assert reply["NodeNames"] == []
    assert "no leaf has room for 3 pods" in reply["FailedNodes"]["a0"]


def test_a_plan_expires():
    extender = Extender(*fabric(a=3))
    extender.bind(member(0), extender.choice(member(0)))
    assert "a1" not in extender.filter(pod("stranger"))["NodeNames"]
    extender.now += PLAN_LIFE + 1
    assert "a1" in extender.filter(pod("stranger"))["NodeNames"]


@pytest.mark.parametrize("failure", ["faulty", "degraded", "deleted", "taken"])
def test_a_plan_is_redone_on_the_same_leaf_when_a_node_fails(failure):
    extender = Extender(*fabric(a=4, b=5))
    extender.bind(member(0), extender.choice(member(0)))
    if failure == "deleted":
        extender.tracker.drop_node("a1")
    elif failure == "taken":
        extender.bind(pod("intruder"), "a1")
    else:
        extender.tracker.put_node(node("a1", leaf="a", health=Verdict(failure)))
    assert [extender.choice(member(number)) for number in (1, 2)] == ["a2", "a3"]


def test_a_plan_is_recovered_from_the_bound_pods():
    extender = Extender(*fabric(a=2, b=5))
    extender.bind(member(0), "b3")
    assert [extender.choice(member(number)) for number in (1, 2)] == ["b0", "b1"]


@pytest.mark.parametrize(("age", "kept"), [(5, ["a3"]), (3600, [])])
def test_a_recovered_plan_keeps_only_nodes_that_a_starting_gang_may_use(age, kept):
    ours = {"labels": {"team": "x"}, "leaf": "a"}
    tainted = node("a2", taints=(Taint("theirs", "", "NoSchedule"),), **ours)
    extender = Extender(node("a0", **ours), node("a1", leaf="a"), tainted, node("a3", **ours))
    first = member(0, 2) | {"status": {"startTime": micro_time(EPOCH - age)}}
    first["spec"]["nodeSelector"] = {"team": "x"}
    extender.bind(first, "a0")
    assert list(extender.filter(pod("stranger"))["FailedNodes"]) == kept


def test_a_gang_stays_within_what_its_pod_affinity_allows_and_follows_its_preferred_nodes():
    extender = Extender(*(node(f"{zone}{n}", labels={"zone": zone}) for zone in "abc" for n in range(1 + (zone > "a"))))
    term = {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}, "topologyKey": "zone"}
    wish = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["b"]}]}}
    affinity = {
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]},
    }
    gang = [pod(name, 8, gang="g", gang_size=2) for name in "pq"]
    for it in gang:
        it["metadata"]["labels"], it["spec"]["affinity"] = {"app": "g"}, affinity
    assert [extender.choice(it) for it in gang] == ["c0", "c1"]


def spaced(size, **rule):
    """Members of 4 GPUs, with that in their spec."""
    gang = [pod(f"g-{number}", 4, gang="g", gang_size=size, topology="singleSwitch") for number in range(size)]
    for it in gang:
        it["metadata"]["labels"], it["spec"] = {"app": "g"}, it["spec"] | rule
    return gang


def hosts(**leaves):
    return [replace(it, labels={"host": it.name}, others={"ephemeral-storage": 7 << 20}) for it in fabric(**leaves)]


OTHER_MEMBERS = {"labelSelector": {"matchLabels": {"app": "g"}}, "topologyKey": "host"}


@pytest.mark.parametrize(
    ("rule", "waits"),
    [
        ({"topologySpreadConstraints": [OTHER_MEMBERS | {"whenUnsatisfiable": "DoNotSchedule"}]}, True),
        ({"topologySpreadConstraints": [OTHER_MEMBERS | {"whenUnsatisfiable": "DoNotSchedule", "maxSkew": 2}]}, False),
        ({"topologySpreadConstraints": [OTHER_MEMBERS | {"whenUnsatisfiable": "ScheduleAnyway"}]}, False),
        ({"overhead": {"ephemeral-storage": "4Ti"}}, True),
        ({"overhead": {"ephemeral-storage": "3Ti", "no.node/lists-it": "1"}}, False),
    ],
)
def test_a_gang_waits_for_a_busy_leaf_rather_than_start_where_the_scheduler_would_let_half_of_it_in(rule, waits):
    extender, gang = Extender(*hosts(a=2, b=4)), spaced(4, **rule)
    for name in ("b0", "b1", "b2"):
        extender.bind(pod(f"on-{name}", 8), name)
    if not waits:
        assert sorted(map(extender.choice, gang)) == ["a0", "a0", "a1", "a1"]
        return
    assert extender.choice(gang[0]) is None
    for name in ("b0", "b1", "b2"):
        extender.tracker.drop_pod(f"on-{name}")
    assert sorted(map(extender.choice, gang)) == ["b0", "b1", "b2", "b3"]


@pytest.mark.parametrize(
    ("kind", "cache", "namespace", "leaf"),
    [("podAffinity", "b1", "ml", "b"), ("podAffinity", "b1", "other", "a"), ("podAntiAffinity", "a0", "ml", "b")],
)
def test_a_gangs_preference_about_other_pods_comes_before_the_tightest_leaf(kind, cache, namespace, leaf):
    extender = Extender(*(replace(it, labels={"leaf": it.leaf}) for it in fabric(a=1, b=2)))
    other = pod("cache", 0, namespace)
    other["metadata"]["labels"] = {"app": "cache"}
    extender.bind(other, cache)
    term = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": "leaf"}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}
    assert {extender.choice(it)[0] for it in spaced(2, affinity={kind: wish})} == {leaf}


def test_members_that_would_rather_be_apart_share_a_node_before_they_take_a_poor_one():
    sound, poor = hosts(a=2)
    extender = Extender(sound, replace(poor, health=Verdict.DEGRADED))
    gang = spaced(2, topologySpreadConstraints=[OTHER_MEMBERS | {"whenUnsatisfiable": "ScheduleAnyway"}])
    assert list(map(extender.choice, gang)) == ["a0", "a0"]


@pytest.mark.parametrize(("leaves", "nodes"), [({"a": 2, "b": 4}, 4), ({"a": 2}, 2)])
def test_members_with_claims_that_it_cannot_count_get_a_node_each_if_there_are_so_many(leaves, nodes):
    extender = Extender(*hosts(**leaves))
    request = {"name": "nic", "exactly": {"deviceClassName": "another-driver"}}
    extender.tracker.dra.put_claim("ml/nic", {"spec": {"devices": {"requests": [request]}}})
    chosen = set(map(extender.choice, spaced(4, resourceClaims=[{"resourceClaimName": "nic"}])))
    assert len(chosen) == nodes and None not in chosen


def test_a_gang_that_was_split_without_the_scorer_says_so():
    extender = Extender(*fabric(a=3, b=3))
    extender.bind(member(0), "a0")
    extender.bind(member(1), "b0")
    assert "not in one known leaf" in extender.filter(member(2))["FailedNodes"]["a1"]


def test_under_volcano_a_member_is_not_kept_out_of_its_own_gangs_place():
    extender = Extender(*fabric(a=2))
    extender.bind(member(0, 2), "a0")
    asked = ({"task": {"Pod": it}, "node": {"Name": "a1"}} for it in (pod("stranger"), member(1, 2)))
    assert [extender.post("/volcano/predicate", it)["code"] for it in asked] == [2, 0]


def test_a_gang_preempts_only_where_it_would_then_fit():
    extender = Extender(*fabric(a=2, b=2))
    for name, priority in {"a0": "low", "a1": "medium", "b0": "low", "b1": "low"}.items():
        extender.bind(pod(f"on-{name}", 8, priority=priority), name)
    proposed = {name: [f"on-{name}"] for name in extender.names}
    assert extender.preempt(member(0, 2, priority="high"), **proposed) == {"b0": ["on-b0"], "b1": ["on-b1"]}
    assert extender.preempt(member(0, 3, priority="high"), **proposed) == {}
    assert not extender.tracker.fleet.gpu.any()


def test_a_gang_may_preempt_pods_that_the_scorer_has_not_yet_seen_bound():
    extender = Extender(*fabric(a=2))
    for name in extender.names:
        extender.filter(pod(f"on-{name}", 8, priority="low"), [name])
    assert extender.preempt(member(0, 2, priority="high"), a0=["on-a0"], a1=["on-a1"]).keys() == {"a0", "a1"}


def test_members_that_are_each_offered_only_their_own_cleared_node_all_land():
    extender = Extender(*fabric(a=2))
    for name in extender.names:
        extender.bind(pod(f"on-{name}", 8, priority="low"), name)
    first, second = (member(number, 2, priority="high") for number in range(2))
    assert extender.preempt(first, a0=["on-a0"], a1=["on-a1"]).keys() == {"a0", "a1"}
    assert extender.preempt(second, a1=["on-a1"]) == {"a1": ["on-a1"]}
    # The scorer has not yet heard that the victims are gone.
    assert extender.filter(second, ["a1"])["NodeNames"] == ["a1"]
    assert extender.filter(first, ["a0"])["NodeNames"] == ["a0"]
