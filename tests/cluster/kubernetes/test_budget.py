from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import pytest

from smid.cluster.base import ClusterError, OverBudget
from smid.cluster.kubernetes.api import Api
from smid.cluster.kubernetes.leases import Leases
from smid.model.repair import Isolation
from tests.cluster.kubernetes.agent import WHOLE, taint_keys
from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.kubernetes import unique
from tests.lab.wait import until


def cordons(agent, isolation=WHOLE):
    with suppress(OverBudget):
        agent.cluster.cordon("why", isolation)
    return agent.view.ours


def repairs(agent):
    try:
        agent.cluster.take_repair_slot()
    except OverBudget:
        return False
    return True


def all_at_once(agents, act):
    """The agents for which `act` succeeded."""
    barrier = Barrier(len(agents))

    def run(agent):
        barrier.wait()
        return act(agent)

    with ThreadPoolExecutor(len(agents)) as pool:
        return [agent for agent, won in zip(agents, pool.map(run, agents), strict=True) if won]


def start_many(fleet, count, **settings):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda _: fleet.start(**settings), range(count)))


def names(agents):
    return sorted(agent.name for agent in agents)


def test_fifty_nodes_at_once_keep_to_the_budgets_and_releases_go_through(kube, fleet):
    agents = start_many(fleet, 50, cordoned=5, repairing=2, repairs_per_hour=3)
    for repaired in (2, 1, 0):
        out = all_at_once(agents, cordons)
        assert len(out) == 5
        assert names(out) == fleet.holders("cordon")
        assert names(out) == names(agent for agent in agents if taint_keys(kube, agent.name))
        repairing = all_at_once(out, repairs)
        assert len(repairing) == repaired
        assert names(repairing) == fleet.holders("repair")
        all_at_once(out, lambda agent: agent.cluster.release())
        assert fleet.holders("cordon") == fleet.holders("repair") == []


def test_a_share_grows_with_the_heartbeats_and_not_with_the_slots(kube, fleet):
    agents = start_many(fleet, 5, cordoned="50%")
    until(lambda: cordons(agents[0]) and cordons(agents[1]), timeout=60)
    assert repairs(agents[0])
    assert not cordons(agents[2])
    until(lambda: len(fleet.holders("node")) == 5)
    assert Leases(Api(kube.kubeconfig), fleet.namespace, None).count_nodes("") == 5


def test_each_group_has_its_own_budget_and_count(kube, fleet):
    settings = {"group_label": "example.com/rack", "cordoned": 1}
    racks = ["Rack_A", "rack.a", "x" * 63, None, "Rack_A"]
    agents = [fleet.start(labels=rack and {"example.com/rack": rack}, **settings) for rack in racks]
    assert [cordons(agent) for agent in agents] == [True, True, True, True, False]
    leases = Leases(Api(kube.kubeconfig), fleet.namespace, "example.com/rack")
    groups = [leases.group_of(kube.node(agent.name)) for agent in agents]
    until(lambda: [leases.count_nodes(group) for group in groups] == [2, 1, 1, 1, 2])


def test_slots_above_a_lowered_limit_still_count(fleet):
    old = [fleet.start(cordoned=4) for _ in range(4)]
    assert all(map(cordons, old))
    by_slot = {lease["metadata"]["name"]: lease["spec"] for lease in fleet.kube.get(fleet.leases_path)["items"]}
    for agent in old:
        if agent.name != by_slot["cordon-3"]["holderIdentity"]:
            agent.cluster.release()
    new = start_many(fleet, 6, cordoned=2)
    assert len(all_at_once(new, cordons)) <= 1
    assert sum(map(cordons, new)) == 1


def test_suspected_faults_leave_a_third_of_the_budget_to_certain_ones(fleet):
    agents = start_many(fleet, 6, cordoned=3)
    suspects = all_at_once(agents[:4], lambda agent: cordons(agent, Isolation(suspected=True)))
    assert len(suspects) == 2
    assert [cordons(agent) for agent in agents[4:]] == [True, False]


def test_a_limit_of_zero_allows_nothing(fleet):
    agent = fleet.start(cordoned=0, repairing=0)
    assert (cordons(agent), repairs(agent), fleet.holders("hourly")) == (False, False, [])


@pytest.mark.parametrize(("method", "part"), [("POST", "/leases"), ("PATCH", "/nodes/")])
def test_a_lost_answer_costs_no_second_slot(fleet, method, part):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    until(lambda: fleet.holders("node"))
    tap.once(method, part, "lose")
    with pytest.raises(ClusterError):
        agent.cluster.cordon("why", WHOLE)
    assert fleet.holders("cordon") == [agent.name]
    assert cordons(agent)
    assert fleet.holders("cordon") == [agent.name]


def test_a_refused_cordon_keeps_no_slot(fleet):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    tap.once("PATCH", "/nodes/", 403)
    with pytest.raises(ClusterError, match="403"):
        agent.cluster.cordon("why", WHOLE)
    assert (fleet.holders("cordon"), agent.view.leftovers) == ([], False)


def test_a_slot_outlives_a_restart_and_is_not_spent_twice(fleet):
    before = fleet.start()
    assert repairs(before)
    before.stop()
    after = fleet.start(before.name)
    assert after.views[0].leftovers
    assert repairs(after)
    assert fleet.holders("repair") == fleet.holders("hourly") == [after.name]
    after.cluster.give_repair_slot()
    assert (after.view.leftovers, fleet.holders("repair"), fleet.holders("hourly")) == (False, [], [after.name])


def test_deleting_a_node_frees_its_slots_but_not_the_hour(kube, fleet):
    agent = fleet.start()
    assert cordons(agent)
    assert repairs(agent)
    until(lambda: fleet.holders("node"))
    kube.delete_node(agent.name)
    until(lambda: not fleet.holders(("cordon", "repair", "node")))
    assert fleet.holders("hourly") == [agent.name]


def test_an_hour_old_repair_makes_room_for_exactly_one_more(kube, fleet):
    agents = start_many(fleet, 5, repairs_per_hour=1)
    assert repairs(agents[0])
    agents[0].cluster.give_repair_slot()
    assert not any(map(repairs, agents))
    kube.request("PATCH", f"{fleet.leases_path}/hourly-0", {"spec": {"acquireTime": "2020-01-01T00:00:00.000000Z"}})
    winners = all_at_once(agents, repairs)
    assert len(winners) == 1
    assert fleet.holders("repair") == names(winners)


def test_a_missing_namespace_is_created(fleet):
    assert cordons(fleet.start(namespace=unique("absent")))


def test_a_namespace_that_cannot_be_created_is_named(fleet):
    tap, namespace = fleet.tap(), unique("absent")
    tap.meddle = lambda _, path: 403 if path == "/api/v1/namespaces" else None
    with pytest.raises(ClusterError, match=f"kubectl create namespace {namespace}"):
        fleet.start(kubeconfig=tap.kubeconfig, namespace=namespace).cluster.cordon("why", WHOLE)


def test_without_permission_for_leases_nothing_is_cordoned_and_the_fix_is_named(fleet):
    tap = fleet.tap()
    tap.meddle = lambda _, path: 403 if "/leases" in path else None
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    with pytest.raises(ClusterError, match=r"deploy/rbac\.yaml"):
        agent.cluster.cordon("why", WHOLE)
    assert (agent.view.problem, agent.view.ours) == ("", False)
