import json
import random

import pytest

from smid.fabric.build import from_labels
from smid.fabric.inventory import Member
from smid.fabric.report import flaws
from smid.model.errors import SmidError
from tests.fabric.plans import FACTORY, Plan, fabric_of, guid, leaves, output, two_racks
from tests.lab.ibsim import discover

RACKS = {"a-rail0": ["a1", "a2", "a3"], "b-rail0": ["b1", "b2", "b3"]}


def spines(fabric):
    return {spine.name: (spine.tier, spine.children) for spine in fabric.spines}


def odd(fabric):
    return {it.host: it.detail for it in fabric.miscabled}


def test_the_recorded_40_switch_fabric_has_one_leaf_per_rack(data):
    found = json.loads(output("--from", data / "ibnetdiscover/topograph/example.out", "--json"))
    racks = [{host[:3] for host in leaf["hosts"] if "-dgx-" in host} for leaf in found["leaves"]]
    assert racks == [{f"{row}0{rack}"} for row in "ab" for rack in range(5, 9)]
    assert [len(it["switches"]) for it in found["leaves"] + found["spines"]] == [3, 4, 4, 4, 4, 4, 4, 4, 9]
    assert sorted(it["description"].split()[0] for it in found["unmatched"]) == ["MT4129"] * 69 + ["localhost"] * 3
    # One host has two rails swapped, and two management servers have two cables where their neighbours have four.
    assert {it["host"] for it in found["miscabled"]} == {"b08-p1-dgx-08-c01", "B11-P1-CUFM-02", "ubuntu"}


def test_the_blades_of_a_recorded_director_switch_are_tiers(data):
    fabric = fabric_of((data / "ibnetdiscover/superbenchmark/ib_traffic_topo_aware_ibnetdiscover.txt").read_bytes())
    assert [len(leaf.hosts) for leaf in fabric.leaves] == [2] * 5
    assert [(it.name[-3:], it.tier, len(it.children)) for it in fabric.spines] == [
        ("l01", 2, 3),
        ("l02", 2, 2),
        ("s01", 3, 2),
    ]


@pytest.mark.lab
@pytest.mark.parametrize("options", [(), ("--grouping",), ("--full",)])
def test_a_simulated_fabric_read_by_the_real_ibnetdiscover_comes_back_as_described(tmp_path, options):
    racks = {rack: [f"{rack}{n}" for n in range(1, 6)] for rack in "abcd"}
    plan = Plan().above(["east1", "east2", "west1", "west2"], ["core1", "core2"])
    for rack, hosts in racks.items():
        plan.rack(rack, hosts, rails=4, spines=["east1", "east2"] if rack in "ab" else ["west1", "west2"])
    plan.move("a2 mlx5_3", "c-rail3").move("d4 mlx5_1", None).move(FACTORY, "b-rail0")

    fabric = fabric_of(discover(tmp_path, plan.switches, plan.cables, *options).encode())

    assert leaves(fabric) == {f"{rack}-rail0": hosts for rack, hosts in racks.items()}
    assert [leaf.switches for leaf in fabric.leaves] == [[f"{rack}-rail{n}" for n in range(4)] for rack in racks]
    assert spines(fabric) == {
        "east1": (2, ["a-rail0", "b-rail0"]),
        "west1": (2, ["c-rail0", "d-rail0"]),
        "core1": (3, ["east1", "west1"]),
    }
    assert odd(fabric) == {
        "a2": "no cable to a-rail3; 1 cable to c-rail3, which is in leaf c-rail0",
        "d4": "no cable to d-rail1",
    }
    assert [it.cables for it in fabric.unmatched] == [["b-rail0[8]"]]


def test_a_sound_fabric_has_no_flaws():
    fabric = two_racks().fabric()
    assert (leaves(fabric), spines(fabric)) == (RACKS, {"spine1": (2, ["a-rail0", "b-rail0"])})
    assert list(flaws(fabric)) == []


def test_swapped_rails_are_pointed_out():
    fabric = two_racks().move("a2 mlx5_0", "a-rail1").move("a2 mlx5_1", "a-rail0").fabric()
    assert list(odd(fabric)) == ["a2"]
    assert odd(fabric)["a2"].startswith("mlx5_0 is on a-rail1, its neighbours' on a-rail0")


def test_two_cables_on_one_rail_are_pointed_out():
    assert odd(two_racks().move("b1 mlx5_1", "b-rail0").fabric()) == {
        "b1": "no cable to b-rail1; 2 cables to b-rail0, where its neighbours have 1"
    }


def test_of_two_hosts_that_differ_neither_is_blamed():
    fabric = Plan().rack("a", ["a1", "a2"]).move("a2 mlx5_1", None).fabric()
    assert (odd(fabric), fabric.leaves[0].switches) == ({}, ["a-rail0", "a-rail1"])


def test_a_storage_switch_that_serves_every_rack_merges_none():
    plan = two_racks().above(["storage"], [])
    plan.cables += [(f"{host} mlx5_9", "storage") for hosts in RACKS.values() for host in hosts]
    assert (leaves(plan.fabric()), odd(plan.fabric())) == (RACKS, {})


def test_a_manager_cabled_to_a_spine_is_a_leaf_of_its_own():
    fabric = two_racks().move("ufm mlx5_0", "spine1").fabric()
    assert leaves(fabric) == RACKS | {"spine1": ["ufm"]}
    assert fabric.roots() == ["spine2"]


def test_leaves_cabled_to_each_other_get_a_parent():
    plan = Plan().rack("a", ["a1"], 1, []).rack("b", ["b1"], 1, []).above(["a-rail0"], ["b-rail0"])
    assert spines(plan.fabric()) == {"above-a-rail0": (2, ["a-rail0", "b-rail0"])}


def test_separate_fabrics_stay_separate_and_that_is_said():
    dumps = Plan().rack("a", ["a1"], spines=["east"]).dump() + Plan().rack("b", ["b1"], spines=["west"]).dump()
    assert list(flaws(fabric_of(dumps.encode()))) == ["No cable joins east, west, so no job can span them."]


def test_the_order_of_discovery_changes_nothing():
    plan = two_racks().rack("c", ["c1", "c2"], spines=["far"]).above(["far", "spine1"], ["core"])
    expected, shuffle = plan.move("a1 mlx5_1", "b-rail1").fabric(), random.Random(1).shuffle
    for _ in range(20):
        shuffle(plan.cables)
        assert plan.fabric() == expected


def test_switches_with_no_name_of_their_own_go_by_guid():
    plan = two_racks()
    plan.descriptions = {"a-rail0": "Quantum Mellanox Technologies", "spine1": "sw", "spine2": "sw"}
    fabric = plan.fabric()
    assert f"switch-{guid('a-rail0')}" in fabric.leaves[0].switches
    assert set(fabric.spines[0].switches) == {f"sw-{guid('spine1')}", f"sw-{guid('spine2')}"}


@pytest.mark.parametrize(
    "description", [FACTORY, "localhost HCA-1", "localhost.localdomain mlx5_0", "(none) HCA-1", ""]
)
def test_an_adapter_with_no_host_name_is_matched_by_guid_or_else_reported(description):
    plan = Plan().rack("a", ["a1", "a2"], rails=1)
    plan.descriptions["a2 mlx5_0"] = description
    assert leaves(plan.fabric()) == {"a-rail0": ["a1"]}
    assert [it.guid for it in plan.fabric().unmatched] == [guid("a2 mlx5_0")]
    fabric = plan.fabric({"gpu7": Member(guids=frozenset([guid("a2 mlx5_0")]))})
    assert (leaves(fabric), fabric.unmatched) == ({"a-rail0": ["a1", "gpu7"]}, [])


def test_a_name_or_a_guid_that_two_hosts_claim_is_given_to_neither():
    plan = Plan().rack("a", ["a1", "a2", "a3", "a4"], rails=1)
    plan.descriptions = {"a1 mlx5_0": "ubuntu mlx5_0", "a2 mlx5_0": "ubuntu mlx5_0"}
    fabric = plan.fabric(dict.fromkeys(["x", "y"], Member(guids=frozenset([guid("a3 mlx5_0")]))))
    assert leaves(fabric) == {"a-rail0": ["a4"]}
    assert [it.reason for it in fabric.unmatched] == [
        *["several hosts call themselves ubuntu"] * 2,
        "several nodes publish the GUID",
    ]


def test_hosts_take_their_nodes_names_unless_that_is_ambiguous():
    plan = Plan().rack("a", ["A1", "a2", "a3.site", "a4"])
    nodes = dict.fromkeys(["a1", "a2.site", "a3", "a4.east", "a4.west"], Member())
    assert leaves(plan.fabric(nodes)) == {"a-rail0": ["a1", "a2.site", "a3", "a4"]}


def test_a_fabric_with_no_named_adapter_says_how_to_name_them():
    with pytest.raises(SmidError, match="rdma-ndd"):
        Plan().above(["leaf"], []).move(FACTORY, "leaf").fabric()


def test_a_clouds_leaves_of_one_name_stay_apart_and_get_a_root():
    key = "cloud.google.com/gce-topology-"
    fabric = from_labels({f"n{it}": Member({f"{key}block": it, f"{key}subblock": "s0"}) for it in "xy"})
    assert leaves(fabric) == {"x-s0": ["nx"], "y-s0": ["ny"]}
    assert spines(fabric) == {"x": (2, ["x-s0"]), "y": (2, ["y-s0"]), "root": (3, ["x", "y"])}
