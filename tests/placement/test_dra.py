"""What the scorer makes of slices, taints and claims. The scheduler's tests have the real API server's."""

import pytest

from smid.model.findings import Verdict
from tests.placement.support import Extender, node, pod

DRIVER = "gpu.nvidia.com"
MIG = f"device.attributes['{DRIVER}'].type == 'mig'"


def cel(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def device(name, **attributes):
    return {"name": name, "attributes": {key: {"string": value} for key, value in attributes.items()}}


def gpus(count):
    return [device(f"gpu-{n}", uuid=f"GPU-{n}") for n in range(count)]


class Cluster(Extender):
    def __init__(self, *names):
        super().__init__(*(node(name, 0, leaf="x") for name in names))
        self.dra = self.tracker.dra
        self.dra.put_class("gpu", {"spec": cel(f"device.driver == '{DRIVER}'")})
        self.dra.put_class("mig", {"spec": cel(MIG)})
        self.dra.put_class("nic", {"spec": cel("device.driver == 'dra.net'")})
        for name in names:
            self.publish(name, gpus(4))

    def publish(self, name, devices, generation=1):
        spec = {"nodeName": name, "pool": {"name": name, "generation": generation}, "devices": devices}
        self.tracker.refresh(self.dra.put_slice(f"{name}-{generation}", {"spec": spec}))

    def claim(self, name, *requests, **status):
        named = [{"name": f"r{n}"} | request for n, request in enumerate(requests)]
        self.dra.put_claim(f"ml/{name}", {"spec": {"devices": {"requests": named}}, "status": status})
        self.tracker.recount(f"ml/{name}")

    def room(self):
        return self.tracker.fleet.room[0].tolist()


def exactly(device_class="gpu", **more):
    return {"exactly": {"deviceClassName": device_class} | more}


def given(*devices):
    results = [{"request": "r0", "driver": DRIVER, "pool": "a", "device": name} for name in devices]
    return {"devices": {"results": results}}


def claimant(name, claim, **notes):
    made = pod(name, 0, **notes)
    made["spec"]["resourceClaims"] = [{"name": "it", "resourceClaimName": claim}]
    return made


@pytest.mark.parametrize(
    ("asked", "whole", "mig"),
    [
        (exactly(), 1, {}),
        ({"deviceClassName": "gpu", "count": 3}, 3, {}),  # v1beta1
        ({"firstAvailable": [{"name": f"o{n}", "deviceClassName": "gpu", "count": n} for n in (4, 2)]}, 2, {}),
        (exactly("nic", count=2), 0, {}),
        (exactly(adminAccess=True), 0, {}),
        (exactly("mig", **cel(f"device.attributes['{DRIVER}'].profile == '1g.5gb'")), 0, {"1g.5gb": 1}),
        (exactly("mig"), 0, {}),
    ],
)
def test_a_claim_counts_for_the_gpus_that_it_takes_from_others(asked, whole, mig):
    cluster = Cluster("a")
    cluster.claim("c", asked)
    assert cluster.dra.claimed("p", ["ml/c"])[:2] == (whole, mig)


def test_a_claim_sits_on_the_devices_that_it_was_given_and_counts_once_if_pods_share_it():
    cluster = Cluster("a")
    for name in ("p", "q"):
        cluster.bind(claimant(name, "c"), "a")
    cluster.claim("c", exactly(count=2), allocation=given("gpu-1", "gpu-3"), reservedFor=[{"uid": "p"}, {"uid": "q"}])
    assert cluster.room() == [1000, 0, 1000, 0] and not cluster.tracker.fleet.oversubscribed(0)


def test_members_that_each_claim_all_of_a_node_get_one_each():
    cluster = Cluster("a", "b")
    for name in "pq":
        cluster.claim(name, exactly(allocationMode="All"))
    assert [cluster.choice(claimant(name, name, gang="g", gang_size=2)) for name in "pq"] == ["a", "b"]


@pytest.mark.parametrize(
    ("selector", "effect", "free"),
    [
        ({"pool": "a", "device": "gpu-1"}, "NoSchedule", 3),
        ({"pool": "a"}, "NoExecute", 0),
        ({"pool": "b"}, "NoSchedule", 4),
        ({"driver": "dra.net"}, "NoSchedule", 4),
        ({}, "None", 4),
        (None, "NoSchedule", 4),
    ],
)
def test_a_taint_rule_withholds_the_devices_that_it_selects(selector, effect, free):
    cluster = Cluster("a")
    rule = {"spec": {"deviceSelector": selector, "taint": {"effect": effect}}}
    cluster.tracker.refresh(cluster.dra.put_rule("r", rule))
    assert cluster.room().count(1000) == free


def test_only_the_newest_slices_count_with_the_drivers_own_taints_and_mig_slices():
    cluster = Cluster("a")
    cluster.tracker.put_node(node("a", 0, health=Verdict.UNKNOWN))
    first, second = gpus(2)
    slices = [device(f"mig-{n}", parentUUID="GPU-2", profile="1g.5gb") for n in range(3)]
    cluster.publish("a", [first, second | {"taints": [{"effect": "NoSchedule"}]}, *slices], generation=2)
    (found,) = cluster.tracker.fleet.nodes
    assert (found.gpus, found.barred, found.mig, found.health) == (2, (1,), {"1g.5gb": 3}, Verdict.UNKNOWN)


def test_a_node_that_has_moved_to_dra_is_counted_by_its_slices_while_its_old_capacity_lingers():
    cluster = Cluster("a")
    cluster.tracker.put_node(node("a", 4, withheld=4))
    assert cluster.room() == [1000] * 4
