import time

import pytest

from smid.model.findings import Verdict
from smid.placement.scoring.explain import fragmentation, opinions
from smid.placement.scoring.values import Demand, PodHold, Pool, Rings
from smid.placement.scoring.workload import WorkloadMix
from tests.placement.support import What, node, vitals
from tests.simulation import openb

FAULTY = {"health": Verdict.FAULTY}


def occupy(what, name, *gpus):
    what.fleet.hold((name, gpus), PodHold(name, Demand(gpus=len(gpus)), tuple((gpu, 1000) for gpu in gpus)))


def test_a_faulty_node_takes_no_work_while_a_third_at_most_are_faulty():
    what = What(node("bad", **FAULTY), node("a"), node("b"))
    assert what.nodes(gpus=8, pods=2) == ["a", "b"]
    assert "faulty (1 node)" in what.refusal(gpus=1)
    assert what.nodes(cpu_milli=1000) != ["bad"]


def test_when_more_than_a_third_read_faulty_they_are_only_ranked_last():
    all_bad = vitals(lambda gpu: {"verdict": Verdict.FAULTY})
    what = What(node("bad", vitals=all_bad, **FAULTY), node("worse", **FAULTY), node("poor", health=Verdict.DEGRADED))
    assert [what.nodes(gpus=8)[0] for _ in range(3)] == ["poor", "bad", "worse"]


def test_nodes_without_gpus_or_smid_do_not_hide_a_bad_rule():
    what = What(node("bad", **FAULTY), *(node(f"cpu{n}", 0, health=None) for n in range(9)))
    assert what.nodes(gpus=1) == ["bad"]


def test_a_faulty_gpu_is_never_handed_out():
    what = What(node("a", vitals=vitals(lambda gpu: {"verdict": Verdict.FAULTY} if gpu == 2 else {})))
    assert not what.answer(gpus=8)["placed"]
    assert what.gpus(gpus=7) == [0, 1, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("policy", ["hybrid", "compact", "spread"])
@pytest.mark.parametrize(
    ("standing", "trouble"),
    [
        ("degraded", {"health": Verdict.DEGRADED}),
        ("unknown", {"health": Verdict.UNKNOWN}),
        ("no verdict", {"health": None}),
        ("silent", {"heard": time.time() - 3600}),
        ("recently repaired", {"vitals": vitals(last_fault=time.time() - 86400)}),
        ("often faulty", {"vitals": vitals(lemon=2.2)}),
        ("a GPU is slow", {"vitals": vitals(lambda gpu: {"slow": gpu == 7})}),
    ],
)
def test_a_doubtful_node_comes_last_however_well_the_pod_would_fit(policy, standing, trouble):
    what = What(node("doubtful", **trouble), node("good"), policy=policy)
    occupy(what, "good" if policy == "spread" else "doubtful", 0, 1, 2, 3)
    assert [(it.node, it.standing) for it in opinions(what.fleet, Demand(gpus=4))][1] == ("doubtful", standing)
    assert what.nodes(gpus=4) == ["good"]
    assert "doubtful" in what.nodes(gpus=4, pods=2)


def test_a_slow_gpu_is_handed_out_last_and_holds_nothing_against_its_node_once_it_is_taken():
    slow = node("a", vitals=vitals(lambda gpu: {"slow": gpu == 0}))
    assert What(slow).gpus(gpus=7) == [1, 2, 3, 4, 5, 6, 7]
    what = What(slow, node("b", vitals=vitals()))
    occupy(what, "a", 0)
    assert what.nodes(gpus=4) == ["a"]


def test_of_two_nodes_with_as_many_faults_the_one_whose_are_older_wins():
    what = What(
        *(node(name, vitals=vitals(faults=2, lemon=lemon)) for name, lemon in {"lately": 1.1, "once": 0.3}.items())
    )
    assert what.nodes(gpus=1) == ["once"]


def test_old_faults_count_a_little_once_the_probation_is_over():
    old = vitals(faults=2, last_fault=time.time() - 20 * 86400)
    what = What(node("scarred", vitals=old), node("clean", vitals=vitals()), node("poor", health=Verdict.DEGRADED))
    assert what.nodes(gpus=8, pods=3) == ["clean", "scarred", "poor"]


@pytest.mark.parametrize(
    ("policy", "seats"),
    [
        ("compact", [("a", 0), ("a", 0), ("a", 0)]),
        ("hybrid", [("a", 0), ("a", 1), ("a", 2)]),
        ("spread", [("a", 0), ("b", 0), ("b", 1)]),
    ],
)
def test_each_policy_packs_or_spreads_nodes_and_gpus(policy, seats):
    for what, own in (
        (What(node("a"), node("b"), policy=policy), {}),
        (What(node("a"), node("b")), {"policy": policy}),
    ):
        pods = [what.answer(gpus=share, **own)["pods"][0] for share in (0.5, 0.3, 0.2)]
        assert [(it["node"], *it["gpus"]) for it in pods] == seats


def test_a_hungry_pod_goes_where_it_strands_no_gpu():
    what = What(node("lean", 4, cpu_milli=32000), node("rich", 4, cpu_milli=128000), node("first", 1, model="x"))
    what.nodes(gpus=1, cpu_milli=2000, models=["x"])
    assert what.nodes(gpus=1, cpu_milli=30000) == ["rich"]


@pytest.mark.parametrize("small", [{"gpus": 1, "memory_mib": 90_000}, {"gpus": 0.5, "memory_mib": 90_000}])
def test_the_only_nodes_that_large_pods_fit_are_kept_whole(small):
    def fleet():
        return What(node("rich1"), node("rich2"), *(node(f"lean{at}", memory_mib=400_000) for at in range(8)))

    unaware, aware = fleet(), fleet()
    assert unaware.nodes(**small) == ["rich1"]
    assert aware.nodes(gpus=8, memory_mib=500_000) == ["rich1"]
    assert aware.nodes(**small) == ["lean0"]
    assert aware.nodes(gpus=8, memory_mib=500_000) == ["rich2"]


def test_large_pods_keep_no_node_that_they_could_not_use():
    what = What(node("a", model="A"), node("b", model="B"))
    what.nodes(gpus=8, models=["A"])
    what.placer.release("j1")
    cost = {opinion.node: opinion.factors["empty node"] for opinion in opinions(what.fleet, Demand(gpus=1))}
    assert cost == {"a": 4100, "b": 100}


def test_an_owner_breaks_up_its_own_last_node_before_it_takes_a_public_one():
    what = What(node("own", pool=Pool.POOLED, owner="us"), node("public"))
    assert what.nodes(gpus=8, owner="us") == ["own"]
    what.placer.release("j1")
    what.nodes(gpus=1)
    assert what.nodes(gpus=1, owner="us") == ["own"]


def test_ever_new_shapes_of_large_pods_are_not_all_remembered_but_all_count():
    workload = WorkloadMix()
    for cpu in range(1000):
        workload.see(Demand(gpus=8, cpu_milli=cpu))
        workload.see(Demand(gpus=1))
    parts = workload.large_parts()
    assert len(parts) == 16
    assert sum(part for _, part in parts) == pytest.approx(8 / 9)


def test_a_pod_without_a_gpu_leaves_an_empty_node_its_cores():
    what = What(node("empty", cpu_milli=64000), node("used"))
    occupy(what, "used", 0)
    assert what.nodes(cpu_milli=32000) == ["used"]


@pytest.mark.parametrize("typo", [{"memory_mib": 64 << 30}, {"cpu_milli": 10**9}])
def test_a_job_larger_than_every_node_does_not_change_where_the_next_ones_go(typo):
    what = What(node("lean", 4, cpu_milli=32000), node("rich", 4, cpu_milli=128000), node("first", 1, model="x"))
    what.nodes(gpus=1, cpu_milli=2000, models=["x"])
    before = opinions(what.fleet, hungry := Demand(gpus=1, cpu_milli=30000))
    assert "too small" in what.refusal(gpus=1, **typo)
    assert opinions(what.fleet, hungry) == before


def test_a_model_that_others_need_is_spared():
    what = What(node("rare", model="A"), node("common", model="B"), node("common2", model="B"))
    what.nodes(gpus=2, models=["A"])
    assert what.nodes(gpus=1) == ["common"]


@pytest.mark.parametrize(
    "strained",
    [
        vitals(lambda gpu: {"temperature": 84}),
        vitals(lambda gpu: {"throttled": gpu == 3}),
        vitals(lambda gpu: {"busy": 90}),
        vitals(io_pressure=40),
        vitals(cpu_pressure=40),
    ],
)
def test_a_nominally_idle_node_under_strain_scores_lower(strained):
    assert What(node("strained", vitals=strained), node("calm", vitals=vitals())).nodes(gpus=1) == ["calm"]


def test_busy_gpus_that_are_handed_out_do_not_undo_packing():
    what = What(node("empty", vitals=vitals()), node("used", vitals=vitals(lambda gpu: {"busy": 100 * (gpu < 4)})))
    occupy(what, "used", 0, 1, 2, 3)
    assert what.nodes(gpus=1) == ["used"]


def test_a_quiet_node_loses_its_lead_with_each_pick_until_its_next_vitals():
    what = What(node("quiet", vitals=vitals(), heard=time.time()), node("busy", vitals=vitals(io_pressure=40)))

    def load():
        return next(it.factors["load"] for it in opinions(what.fleet, Demand(gpus=1)) if it.node == "quiet")

    what.nodes(gpus=4)
    assert load() == 50
    what.fleet.put(node("quiet", vitals=vitals(), heard=time.time() + 60))
    assert load() == 0


@pytest.mark.parametrize(
    "apart", [lambda gpu: {"numa": gpu % 2}, lambda gpu: {"link_group": gpu % 2}, lambda gpu: {"nic": False}]
)
def test_the_node_whose_free_gpus_are_near_each_other_wins(apart):
    what = What(node("apart", vitals=vitals(apart)), node("near", vitals=vitals()))
    for name in ("apart", "near"):
        occupy(what, name, 2, 3, 4, 5, 6, 7)
    assert what.nodes(gpus=2) == ["near"]


def test_gpus_come_from_the_tightest_numa_node_that_has_enough():
    what = What(node("a", vitals=vitals()))
    occupy(what, "a", 4)
    assert what.gpus(gpus=3) == [5, 6, 7]


def test_pods_without_gpus_use_spare_cores_but_not_the_reserve():
    what = What(node("a"), reserve=10000)
    assert "reserved" in what.refusal(cpu_milli=17000)
    assert "only 2 of 3" in what.refusal(cpu_milli=8000, pods=3)
    assert what.nodes(cpu_milli=16000) == ["a"]
    assert what.nodes(gpus=8, cpu_milli=80000) == ["a"]


def test_time_slicing_hands_a_gpu_out_as_often_as_it_has_replicas():
    what = What(node("a", 2, replicas=3), policy="compact")
    assert [what.gpus(gpus=1) for _ in range(6)] == [[0]] * 3 + [[1]] * 3
    assert not what.answer(gpus=1)["placed"]


def test_mig_slices_are_counted_by_profile_and_packed():
    what = What(node("many", 0, mig={"1g.10gb": 7}), node("few", 0, mig={"1g.10gb": 2, "3g.40gb": 1}))
    assert what.nodes(mig={"1g.10gb": 1}, pods=3) == ["few", "few", "many"]
    assert what.nodes(mig={"3g.40gb": 1}) == ["few"]
    assert "MIG" in what.refusal(mig={"3g.40gb": 1})
    assert "MIG" in what.refusal(mig={"7g.80gb": 1})


@pytest.mark.parametrize(
    ("rings", "used", "count", "chips"),
    [
        (Rings.TWO_OF_FOUR, (), 3, None),
        (Rings.TWO_OF_FOUR, (0, 4), 4, None),
        (Rings.TWO_OF_FOUR, (0, 1, 4), 1, [5]),
        (Rings.TWO_OF_FOUR, (0,), 2, [4, 5]),
        (Rings.TWO_OF_EIGHT, (8, 9), 5, [10, 11, 12, 13, 14]),
        (Rings.TWO_OF_EIGHT, (0, 9), 10, [2, 3, 4, 5, 6, 10, 11, 12, 13, 14]),
        (Rings.TWO_OF_EIGHT, (), 9, None),
        (Rings.PAIRS, (5,), 1, [4]),
        (Rings.PAIRS, (1,), 4, [2, 3, 4, 5]),
        (Rings.PAIRS, (), 3, None),
    ],
)
def test_ascend_chips_follow_their_ring_rules(rings, used, count, chips):
    what = What(node("a", 8 if rings is Rings.TWO_OF_FOUR else 16, rings=rings))
    occupy(what, "a", *used)
    answer = what.answer(gpus=count)
    assert answer["pods"][0]["gpus"] == chips if chips else "ring" in answer["reason"]


@pytest.mark.parametrize(
    ("job", "order"),
    [
        ({"owner": "us"}, ["exclusive", "pooled", "public"]),
        ({"owner": "them", "priority": "high"}, ["public"]),
        ({"priority": "low"}, ["public", "pooled"]),
    ],
)
def test_pools_take_their_owner_first_and_lend_only_to_low_priority(job, order):
    what = What(*(node(pool.value, pool=pool, owner="us") for pool in Pool))
    assert what.nodes(gpus=8, pods=len(order), **job) == order
    assert not what.answer(gpus=8, **job)["placed"]


def test_fragmentation_counts_what_a_whole_node_pod_cannot_use():
    what = What(node("a"), node("b"), node("c", **FAULTY))
    what.nodes(gpus=0.5)
    found = fragmentation(what.fleet)
    assert (found.gpus, found.on_empty_nodes, found.on_used_nodes, found.slivers) == (16, 8, 7, 0.5)
    assert found.share == pytest.approx(7.5 / 15.5, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("mix", openb.TARGETS)
def test_compact_reaches_its_target_on_openb(data, mix):
    allocated, _ = openb.run(data, mix, "compact", seed=0)
    assert allocated >= openb.TARGETS[mix] - 0.15  # the target is for a mean of ten seeds


@pytest.mark.slow
@pytest.mark.parametrize("mix", ["cpu500", "memory"])
def test_large_pods_do_not_pay_for_the_gain_where_cpu_or_memory_is_scarce(data, mix):
    allocated, large = openb.run(data, mix, "compact", seed=0)
    by_best_fit, large_by_best_fit = openb.run(data, mix, "best-fit", seed=0)
    assert allocated > by_best_fit + 3
    assert large >= large_by_best_fit - 3
