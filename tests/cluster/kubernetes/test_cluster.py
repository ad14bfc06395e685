import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from smid.cluster.base import ClusterError, OverBudget
from smid.cluster.kubernetes.cluster import KubernetesCluster
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.repair import Isolation
from smid.model.snapshot import NodeReport
from tests.cluster.kubernetes.agent import FAULTY, FOR_PERSON, WHOLE, cordoned, notes, taint_keys
from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.kubernetes import unique
from tests.lab.wait import stays, until

OTHER_TAINT = {"key": "example.com/other", "effect": "NoSchedule"}
PINS = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", "karpenter.sh/do-not-disrupt": "true"}


def reason(kube, name):
    return notes(kube, name).get("smid.io/cordon")


def test_cordon_and_release_post_one_view_each_and_no_older_one(kube, fleet):
    agent = fleet.start(kube.create_node().upper())
    for _ in range(10):
        agent.cluster.cordon("Xid 79", WHOLE)
        assert agent.view.ours
        assert reason(kube, agent.name) == "Xid 79"
        assert (cordoned(kube, agent.name), taint_keys(kube, agent.name)) == (False, {FAULTY})
        agent.cluster.cordon("Xid 79", WHOLE)
        assert fleet.holders("cordon") == [agent.name]
        agent.cluster.release()
    stays(lambda: len(agent.views) == 21, 0.3)
    assert [(view.ours, view.leftovers) for view in agent.views[1:]] == [(True, True), (False, False)] * 10
    assert not taint_keys(kube, agent.name)
    assert fleet.holders("cordon") == []


@pytest.mark.parametrize("advertised", ["8", None])
@pytest.mark.parametrize("isolation", [WHOLE, Isolation(gpus=("GPU-1",), for_person=True)], ids=["node", "gpu"])
def test_the_usual_cordon_is_one_create_and_one_patch(kube, fleet, isolation, advertised):
    tap, name = fleet.tap(), kube.create_node()
    kube.patch_node(name, {"status": {"capacity": {"nvidia.com/gpu": advertised}}})
    agent = fleet.start(name, kubeconfig=tap.kubeconfig)
    slots = f"{fleet.leases_path}?labelSelector"
    until(lambda: sum(slots in path for _, path in tap.requests) >= 2, what="the background work to pause")
    tap.requests.clear()
    agent.cluster.cordon("why", isolation)
    assert tap.requests[:2] == [("POST", fleet.leases_path), ("PATCH", f"/api/v1/nodes/{name}")]
    assert (taint_keys(kube, name), cordoned(kube, name), agent.view.only) == ({FAULTY}, isolation.for_person, ())
    agent.cluster.release()
    stays(lambda: not any("resource.k8s.io" in path for _, path in tap.requests), 0.3)


def test_a_taint_that_arrives_during_the_patch_survives(kube, fleet):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)

    def race(method, path):
        if method == "PATCH" and "/nodes/" in path:
            tap.meddle = lambda *_: None
            kube.patch_node(agent.name, {"spec": {"taints": [OTHER_TAINT]}})

    tap.meddle = race
    agent.cluster.cordon("why", WHOLE)
    assert taint_keys(kube, agent.name) == {"smid.io/faulty", OTHER_TAINT["key"]}
    agent.cluster.release()
    assert taint_keys(kube, agent.name) == {OTHER_TAINT["key"]}


def test_a_cordon_that_wins_the_race_stays_theirs_and_takes_no_slot(kube, fleet):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)

    def race(method, path):
        if method == "PATCH" and "/nodes/" in path:
            kube.patch_node(agent.name, {"spec": {"unschedulable": True}})

    tap.meddle = race
    agent.cluster.cordon("why", FOR_PERSON)
    assert (agent.view.ours, agent.view.theirs, agent.view.flagged, agent.view.slotless) == (True, True, False, True)
    assert fleet.holders("cordon") == []


def test_smids_own_flag_outlives_a_release_and_a_restart_with_its_slot(kube, fleet):
    before = fleet.start()
    before.cluster.cordon("why", WHOLE)
    before.cluster.cordon("another", Isolation(for_person=True, amends=True))
    assert reason(kube, before.name) == "why"
    before.cluster.take_repair_slot()
    before.cluster.release()
    before.stop()
    agent = fleet.start(before.name)
    assert (agent.view.ours, agent.view.flagged, agent.view.theirs) == (False, True, False)
    assert (cordoned(kube, agent.name), taint_keys(kube, agent.name)) == (True, set())
    assert (fleet.holders("cordon"), fleet.holders("repair")) == ([agent.name], [])
    agent.cluster.uncordon()
    agent.cluster.release()
    assert (cordoned(kube, agent.name), notes(kube, agent.name), fleet.holders("cordon")) == (False, {}, [])


def test_lifting_smids_flag_leaves_its_taint(kube, fleet):
    agent = fleet.start()
    agent.cluster.cordon("why", FOR_PERSON)
    agent.cluster.uncordon()
    assert (cordoned(kube, agent.name), taint_keys(kube, agent.name), agent.view.ours) == (False, {FAULTY}, True)


def test_an_earlier_cordon_gets_the_taint_beside_it_and_outlives_the_fault(kube, fleet):
    agent = fleet.start(cordoned=0)
    kube.kubectl("cordon", agent.name)
    until(lambda: agent.view.theirs)
    agent.cluster.cordon("why", FOR_PERSON)
    assert (agent.view.ours, agent.view.theirs, agent.view.slotless, fleet.holders("cordon")) == (True, True, True, [])
    assert taint_keys(kube, agent.name) == {FAULTY}
    agent.cluster.uncordon()
    agent.cluster.release()
    assert (cordoned(kube, agent.name), taint_keys(kube, agent.name)) == (True, set())


@pytest.mark.parametrize("room", [1, 0])
def test_once_their_cordon_goes_the_taint_needs_a_slot(kube, fleet, room):
    agent = fleet.start(cordoned=room)
    kube.kubectl("cordon", agent.name)
    until(lambda: agent.view.theirs)
    agent.cluster.cordon("why", WHOLE)
    kube.kubectl("uncordon", agent.name)
    until(lambda: not agent.view.theirs)
    with nullcontext() if room else pytest.raises(OverBudget):
        agent.cluster.cordon("why", Isolation(amends=True))
    assert (len(taint_keys(kube, agent.name)), len(fleet.holders("cordon")), agent.view.slotless) == (room, room, False)


def test_a_persons_own_use_of_the_taint_is_left_alone(kube, fleet):
    agent = fleet.start()
    kube.kubectl("taint", "node", agent.name, f"{FAULTY}:NoSchedule")
    until(lambda: agent.view.theirs)
    agent.cluster.cordon("why", FOR_PERSON)
    assert (agent.view.ours, agent.view.stacks, fleet.holders("cordon")) == (False, False, [])
    agent.cluster.release()
    assert (cordoned(kube, agent.name), taint_keys(kube, agent.name)) == (False, {FAULTY})


def test_a_later_cordon_outlives_the_taint(kube, fleet):
    agent = fleet.start()
    agent.cluster.cordon("why", WHOLE)
    kube.kubectl("cordon", agent.name)
    until(lambda: agent.view.ours and agent.view.theirs)
    agent.cluster.release()
    assert cordoned(kube, agent.name)
    assert "smid.io/faulty" not in taint_keys(kube, agent.name)


def test_a_cordon_set_again_while_smid_was_down_is_theirs(kube, fleet):
    before = fleet.start()
    before.cluster.cordon("why", FOR_PERSON)
    before.stop()
    kube.kubectl("uncordon", before.name)
    kube.kubectl("cordon", before.name)
    after = fleet.start(before.name)
    assert (after.view.ours, after.view.theirs, after.view.flagged) == (True, True, False)
    after.cluster.uncordon()
    after.cluster.release()
    assert (cordoned(kube, after.name), reason(kube, after.name), after.view.leftovers) == (True, None, False)


def test_a_held_node_keeps_its_taint_and_flag_and_holds_no_slot(kube, fleet):
    agent = fleet.start()
    agent.cluster.cordon("why", FOR_PERSON)
    agent.cluster.take_repair_slot()
    agent.cluster.cordon("why", Isolation(held=True, amends=True))
    agent.cluster.give_repair_slot()
    assert (agent.view.ours, agent.view.flagged, agent.view.slotless) == (True, True, True)
    assert (cordoned(kube, agent.name), taint_keys(kube, agent.name)) == (True, {FAULTY})
    assert fleet.holders("cordon") == fleet.holders("repair") == []
    agent.cluster.cordon("why", Isolation(amends=True))
    assert (agent.view.slotless, fleet.holders("cordon")) == (False, [agent.name])


@pytest.mark.parametrize("end", ["give_repair_slot", "release"])
@pytest.mark.parametrize("theirs", [{}, {"karpenter.sh/do-not-disrupt": "true"}, dict.fromkeys(PINS, "false")])
def test_autoscalers_are_kept_off_for_as_long_as_the_repair_slot_is_held(kube, fleet, theirs, end):
    before = fleet.start()
    kube.patch_node(before.name, {"metadata": {"annotations": theirs}})
    before.cluster.take_repair_slot()
    before.stop()
    after = fleet.start(before.name)
    after.cluster.take_repair_slot()
    assert notes(kube, after.name).items() >= (PINS | theirs).items()
    getattr(after.cluster, end)()
    assert notes(kube, after.name) == theirs


def test_a_policy_that_refuses_the_autoscalers_marks_stops_no_repair(kube, fleet):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    tap.once("PATCH", "/nodes/", 422)
    agent.cluster.take_repair_slot()
    assert (fleet.holders("repair"), notes(kube, agent.name)) == ([agent.name], {})


def test_an_uncordon_leaves_the_taint_and_its_removal_is_seen_and_stands(kube, fleet):
    agent = fleet.start()
    agent.cluster.cordon("why", FOR_PERSON)
    kube.kubectl("annotate", "node", agent.name, "example.com/note=mine")
    kube.kubectl("uncordon", agent.name)
    until(lambda: not agent.view.flagged)
    assert agent.view.ours
    kube.kubectl("taint", "node", agent.name, f"{FAULTY}-")
    until(lambda: not agent.view.ours)
    agent.cluster.cordon("why", Isolation(for_person=True, amends=True))
    assert (agent.view.ours, agent.view.flagged, agent.view.leftovers) == (False, False, True)
    agent.cluster.release()
    assert notes(kube, agent.name) == {"example.com/note": "mine"}
    assert (agent.view.leftovers, fleet.holders("cordon")) == (False, [])


def test_a_429_is_waited_out_and_nothing_lists_the_cluster(fleet):
    tap, asked = fleet.tap(), []
    agent = fleet.start(kubeconfig=tap.kubeconfig)

    def busy_for_a_second(method, path):
        if method == "PATCH" and "/nodes/" in path:
            asked.append(time.monotonic())
            return 429 if asked[-1] - asked[0] < 1 else None
        return None

    tap.meddle = busy_for_a_second
    agent.cluster.cordon("why", WHOLE)
    agent.drain()
    agent.cluster.clients.pods()
    assert (agent.view.ours, len(asked)) == (True, 2)
    lists = [path for _, path in tap.requests if path.partition("?")[0].endswith(("/nodes", "/pods"))]
    assert lists
    assert all(agent.name in path for path in lists)


def test_an_outage_is_a_problem_and_changes_made_during_it_are_seen_after(kube, fleet):
    proxy, kubeconfig = kube.behind_proxy()
    agent = fleet.start(kubeconfig=kubeconfig)
    agent.cluster.cordon("why", WHOLE)
    proxy.cut()
    assert "cannot reach" in until(lambda: agent.view.problem)
    assert agent.view.ours
    assert isinstance(agent.cluster.report(), Unknown)
    with pytest.raises(ClusterError):
        agent.cluster.release()
    kube.kubectl("taint", "node", agent.name, f"{FAULTY}-")
    proxy.mend()
    until(lambda: not agent.view.problem)
    assert not agent.view.ours
    assert isinstance(agent.cluster.report(), NodeReport)


def test_an_expired_watch_starts_afresh_without_a_problem(kube, fleet):
    tap = fleet.tap()
    tap.meddle = lambda _, path: "gone" if "/nodes?" in path and "watch=" in path else None
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    kube.kubectl("cordon", agent.name)
    until(lambda: agent.view.theirs)
    assert not any(view.problem for view in agent.views)


def test_a_missing_node_is_a_problem_until_it_is_created(kube, fleet):
    agent = fleet.start(unique("absent"))
    assert "no node named" in agent.view.problem
    for call in (lambda: agent.cluster.cordon("why", WHOLE), agent.cluster.workloads):
        with pytest.raises(ClusterError, match="no node named"):
            call()
    kube.create_node(agent.name)
    first = until(lambda: not agent.view.problem and agent.view.uid)
    kube.delete_node(agent.name)
    until(lambda: agent.view.problem)
    kube.create_node(agent.name)
    until(lambda: not agent.view.problem and agent.view.uid != first)


@pytest.mark.parametrize("text", [None, "", "[1, 2]", "users: [{token: hush", "current-context: x"])
def test_a_bad_kubeconfig_is_a_problem_until_it_is_mended(kube, fleet, tmp_path, text):
    path = tmp_path / "kubeconfig"
    if text is not None:
        path.write_text(text)
    agent = fleet.start(kubeconfig=path)
    assert f"cannot load {path}" in agent.view.problem
    assert "hush" not in agent.view.problem
    path.write_text(kube.kubeconfig.read_text())
    until(lambda: not agent.view.problem)


def test_a_rotated_token_is_read_after_a_401(kube, fleet):
    path = kube.kubeconfig_for("expired")
    agent = fleet.start(kubeconfig=path)
    assert "401" in agent.view.problem
    path.write_text(kube.kubeconfig.read_text())
    until(lambda: not agent.view.problem)


def test_the_switch_is_in_the_first_view_and_follows_its_configmap(kube, fleet):
    kube.kubectl("create", "configmap", "smid-pause", "-n", fleet.namespace)
    agent = fleet.start()
    assert agent.views[0].switched_off
    kube.kubectl("delete", "configmap", "smid-pause", "-n", fleet.namespace)
    until(lambda: not agent.view.switched_off)
    kube.kubectl("create", "configmap", "smid-pause", "-n", fleet.namespace)
    until(lambda: agent.view.switched_off)


def test_a_switch_that_may_not_be_read_is_absent(fleet):
    tap = fleet.tap()
    tap.meddle = lambda _, path: 403 if "configmaps" in path else None
    view = fleet.start(kubeconfig=tap.kubeconfig).view
    assert (view.problem, view.switched_off) == ("", False)


@pytest.mark.parametrize(
    ("label", "value", "clause"),
    [
        ("nvidia.com/gpu-driver-upgrade-state", "pod-restart-required", "GPU Operator is upgrading"),
        ("nvidia.com/gpu-driver-upgrade-state", "upgrade-required", ""),
        ("nvidia.com/gpu-driver-upgrade-state", "upgrade-failed", ""),
        ("nvidia.com/ofed-driver-upgrade-state", "drain-required", "Network Operator"),
        ("nvidia.com/mig.config.state", "pending", "MIG"),
        ("nvidia.com/mig.config.state", "success", ""),
        ("nvidia.com/gpu.deploy.dcgm", "paused-for-driver-upgrade", "driver upgrade"),
        ("nvidia.com/gpu.deploy.dcgm", "paused-for-smid", ""),
    ],
)
def test_operators_labels_show_maintenance(fleet, label, value, clause):
    maintenance = fleet.start(labels={label: value}).view.maintenance
    assert clause in maintenance
    assert bool(clause) == bool(maintenance)


@pytest.mark.parametrize("driver", ["gpu.nvidia.com", "compute-domain.nvidia.com"])
def test_a_node_with_no_gpu_to_advertise_is_known_to_have_moved_to_dra(kube, fleet, driver):
    name, other = kube.create_node(), kube.create_node()
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": name, "pool": pool, "devices": [{"name": "gpu-0"}]}
    kube.request("POST", "/apis/resource.k8s.io/v1/resourceslices", {"metadata": {"name": name}, "spec": spec})
    for node in (name, other):
        kube.patch_node(node, {"status": {"allocatable": {"nvidia.com/gpu": "0"}}})
    reports = [KubernetesCluster(fleet.settings(node)).report() for node in (name, other)]
    assert [(it.advertised_gpus, it.dra) for it in reports] == [(0, driver == "gpu.nvidia.com"), (0, False)]


def test_report_works_without_a_watch_and_is_cached(kube, fleet):
    name, tap = kube.create_node(), fleet.tap()
    settings = fleet.settings(name, kubeconfig=tap.kubeconfig)
    assert KubernetesCluster(settings).report() == NodeReport(lease_age=UNSUPPORTED, advertised_gpus=8)

    renewed = (datetime.now(UTC) - timedelta(minutes=10)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    lease = {"metadata": {"name": name}, "spec": {"renewTime": renewed}}
    kube.request("POST", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", lease)
    kube.patch_node(name, {"status": {"allocatable": {"nvidia.com/gpu": None}}})
    cluster = KubernetesCluster(settings)
    report = cluster.report()
    assert report.lease_age >= 600
    assert report.advertised_gpus == UNSUPPORTED
    tap.requests.clear()
    assert (cluster.report(), tap.requests) == (report, [])
