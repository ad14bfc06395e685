import time
from datetime import UTC, datetime, timedelta

import pytest

from smid.cluster.base import ClusterError
from smid.cluster.kubernetes.cluster import KubernetesCluster
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import NodeReport
from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.kubernetes import unique
from tests.lab.wait import stays, until

OTHER_TAINT = {"key": "example.com/other", "effect": "NoSchedule"}
both_forms = pytest.mark.parametrize("taint", [False, True], ids=["cordon", "taint"])


def cordoned(kube, name):
    return kube.node(name)["spec"].get("unschedulable", False)


def taint_keys(kube, name):
    return {taint["key"] for taint in kube.node(name)["spec"].get("taints", ())}


def reason(kube, name):
    return kube.node(name)["metadata"].get("annotations", {}).get("smid.io/cordon")


@both_forms
def test_cordon_and_release_post_one_view_each_and_no_older_one(kube, fleet, taint):
    agent = fleet.start(kube.create_node().upper(), taint=taint)
    for _ in range(10):
        agent.cluster.cordon("Xid 79")
        assert agent.view.ours
        assert reason(kube, agent.name) == "Xid 79"
        assert (cordoned(kube, agent.name), "smid.io/faulty" in taint_keys(kube, agent.name)) == (not taint, taint)
        agent.cluster.cordon("Xid 79")
        assert fleet.holders("cordon") == [agent.name]
        agent.cluster.release()
    stays(lambda: len(agent.views) == 21, 0.3)
    assert [(view.ours, view.leftovers) for view in agent.views[1:]] == [(True, True), (False, False)] * 10
    assert not cordoned(kube, agent.name)
    assert fleet.holders("cordon") == []


def test_the_usual_cordon_is_one_create_and_one_patch(fleet):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig)
    until(lambda: sum("labelSelector" in path for _, path in tap.requests) >= 2, what="the background work to pause")
    tap.requests.clear()
    agent.cluster.cordon("why")
    assert tap.requests[:2] == [("POST", fleet.leases_path), ("PATCH", f"/api/v1/nodes/{agent.name}")]


def test_a_taint_that_arrives_during_the_patch_survives(kube, fleet):
    tap = fleet.tap()
    agent = fleet.start(kubeconfig=tap.kubeconfig, taint=True)

    def race(method, path):
        if method == "PATCH" and "/nodes/" in path:
            tap.meddle = lambda *_: None
            kube.patch_node(agent.name, {"spec": {"taints": [OTHER_TAINT]}})

    tap.meddle = race
    agent.cluster.cordon("why")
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
    agent.cluster.cordon("why")
    assert (agent.view.ours, agent.view.theirs, agent.view.leftovers) == (False, True, False)
    assert fleet.holders("cordon") == []


@both_forms
def test_release_undoes_either_form_whatever_the_setting_is_now(kube, fleet, taint):
    before = fleet.start(taint=taint)
    before.cluster.cordon("why")
    before.stop()
    after = fleet.start(before.name, taint=not taint)
    assert after.view.ours
    after.cluster.release()
    assert not cordoned(kube, after.name)
    assert "smid.io/faulty" not in taint_keys(kube, after.name)


@both_forms
def test_an_earlier_cordon_outlives_a_fault(kube, fleet, taint):
    agent = fleet.start(taint=taint)
    kube.kubectl("cordon", agent.name)
    agent.cluster.cordon("why")
    assert (agent.view.ours, agent.view.theirs, fleet.holders("cordon")) == (False, True, [])
    agent.cluster.release()
    assert cordoned(kube, agent.name)


def test_a_later_cordon_outlives_the_taint(kube, fleet):
    agent = fleet.start(taint=True)
    agent.cluster.cordon("why")
    kube.kubectl("cordon", agent.name)
    until(lambda: agent.view.ours and agent.view.theirs)
    agent.cluster.release()
    assert cordoned(kube, agent.name)
    assert "smid.io/faulty" not in taint_keys(kube, agent.name)


def test_a_cordon_set_again_while_smid_was_down_is_theirs(kube, fleet):
    before = fleet.start()
    before.cluster.cordon("why")
    before.stop()
    kube.kubectl("uncordon", before.name)
    kube.kubectl("cordon", before.name)
    after = fleet.start(before.name)
    assert (after.view.ours, after.view.theirs, after.view.leftovers) == (False, True, True)
    after.cluster.release()
    assert (cordoned(kube, after.name), reason(kube, after.name), after.view.leftovers) == (True, None, False)


@both_forms
def test_a_handed_over_node_stays_cordoned_and_holds_no_slot(kube, fleet, taint):
    agent = fleet.start(taint=taint)
    agent.cluster.cordon("why")
    agent.cluster.take_repair_slot()
    agent.cluster.hand_over()
    assert (agent.view.ours, agent.view.theirs, agent.view.leftovers) == (False, True, False)
    agent.cluster.release()
    assert cordoned(kube, agent.name)
    assert "smid.io/faulty" not in taint_keys(kube, agent.name)
    assert fleet.holders("cordon") == fleet.holders("repair") == []


def test_an_uncordon_is_seen_and_only_smids_marks_are_cleared(kube, fleet):
    agent = fleet.start()
    agent.cluster.cordon("why")
    kube.kubectl("annotate", "node", agent.name, "example.com/note=mine")
    kube.kubectl("uncordon", agent.name)
    until(lambda: not agent.view.ours)
    assert agent.view.leftovers
    agent.cluster.release()
    assert kube.node(agent.name)["metadata"]["annotations"] == {"example.com/note": "mine"}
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
    agent.cluster.cordon("why")
    agent.cluster.workloads(evict=True)
    agent.cluster.gpu_client_pods()
    assert (agent.view.ours, len(asked)) == (True, 2)
    lists = [path for _, path in tap.requests if path.partition("?")[0].endswith(("/nodes", "/pods"))]
    assert lists
    assert all(agent.name in path for path in lists)


def test_an_outage_is_a_problem_and_changes_made_during_it_are_seen_after(kube, fleet):
    proxy, kubeconfig = kube.behind_proxy()
    agent = fleet.start(kubeconfig=kubeconfig)
    agent.cluster.cordon("why")
    proxy.cut()
    assert "cannot reach" in until(lambda: agent.view.problem)
    assert agent.view.ours
    assert isinstance(agent.cluster.report(), Unknown)
    with pytest.raises(ClusterError):
        agent.cluster.release()
    kube.kubectl("uncordon", agent.name)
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
    for call in (lambda: agent.cluster.cordon("why"), agent.cluster.workloads):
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
