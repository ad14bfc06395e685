import os

import pytest

from smid.cluster.kubernetes.api import Api, pages
from smid.cluster.kubernetes.marks import DEVICE_CORDON, OWN_DEVICE_CORDON, OWN_PINS, PINS, STARTUP_TAINT
from tests.cluster.kubernetes.agent import cordoned, notes, taint_keys
from tests.lab.kubernetes import control_plane
from tests.lab.wait import free_port, until

SITE = {"key": "site", "effect": "NoSchedule"}
STARTING = {"key": "smid.io/starting", "effect": "NoSchedule"}


def leases_of(smid):
    return f"/apis/coordination.k8s.io/v1/namespaces/{smid.settings['kubernetes']['namespace']}/leases"


def lease_names(kube, smid):
    return {lease["metadata"]["name"] for lease in kube.get(leases_of(smid))["items"]}


def add_lease(kube, smid, name, holder):
    kube.request("POST", leases_of(smid), {"metadata": {"name": name}, "spec": {"holderIdentity": holder}})


@pytest.mark.parametrize("taint", [False, True])
def test_it_undoes_what_a_daemon_did_once_that_has_stopped(kube, smid, taint):
    name = smid.join(kube, taint=taint)
    kept = {"smid.io/pool": "pooled", "smid.io/owner": "ml", "smid.io/leaf": "su1", "smid.io/rack": "4"}
    kube.patch_node(name, {"metadata": {"labels": kept}, "spec": {"taints": [SITE]}})
    before = kube.node(name)
    smid.start()
    smid.xid(3, 79)
    until(lambda: "smid.io/cordon" in kube.node(name)["metadata"].get("annotations", {}))
    until(lambda: len(lease_names(kube, smid)) == 2 and "xid-79" in str(kube.node(name)["status"]))
    refused = smid.run("leave")
    assert refused.returncode == 3 and "the daemon is running" in refused.stderr
    assert len(lease_names(kube, smid)) == 2

    smid.stop()
    add_lease(kube, smid, "cordon-9", "another-node")
    add_lease(kube, smid, "not-smids", name)
    assert "left the node cordoned" in smid.do("leave")
    assert (cordoned(kube, name), taint_keys(kube, name)) == (True, {"site"})
    kube.kubectl("uncordon", name)
    until(lambda: kube.node(name)["spec"] == before["spec"])
    after = kube.node(name)
    assert after["status"] == before["status"]
    assert all(after["metadata"].get(key) == before["metadata"].get(key) for key in ("labels", "annotations"))
    assert lease_names(kube, smid) == {"cordon-9", "not-smids"}
    assert "nothing" in smid.do("leave")


def test_a_persons_cordon_device_cordons_and_word_to_an_autoscaler_stay(kube, smid):
    name = smid.join(kube)
    marks = {DEVICE_CORDON: "GPU-a, GPU-b", OWN_DEVICE_CORDON: "GPU-b", "smid.io/cordon": "old"}
    scorers = {"smid.io/daemon-sets": "a/b-"}
    marks |= dict.fromkeys(PINS, "true") | {OWN_PINS: PINS[0]} | scorers
    taints = [STARTING, STARTING | {"key": STARTUP_TAINT}, STARTING | {"key": "smid.io/exclusive"}]
    labels = {"nvidia.com/gpu.deploy.dcgm": "paused-for-smid", "nvidia.com/gpu.deploy.nvsm": "false"}
    kube.patch_node(name, {"metadata": {"annotations": marks, "labels": labels}, "spec": {"taints": taints}})
    kube.kubectl("cordon", name)
    smid.do("leave")
    node = kube.node(name)
    assert node["spec"]["unschedulable"] and taint_keys(kube, name) == {"smid.io/exclusive"}  # the scorer's
    assert node["metadata"]["annotations"] == {DEVICE_CORDON: "GPU-a", PINS[1]: "true"} | scorers
    assert [node["metadata"]["labels"][key] for key in labels] == ["true", "false"]


@pytest.mark.parametrize(
    ("health", "held", "stays_out"), [("healthy", None, False), ("healthy", "held", True), ("unknown", None, True)]
)
def test_a_tainted_node_goes_back_only_if_it_is_good_and_not_held(kube, smid, health, held, stays_out):
    name = smid.join(kube)
    metadata = {"labels": {"smid.io/health": health}, "annotations": {"smid.io/cordon": "why", "smid.io/no-slot": held}}
    kube.patch_node(name, {"metadata": metadata, "spec": {"taints": [SITE | {"key": "smid.io/faulty"}]}})
    assert ("left the node cordoned" if stays_out else "back in service") in smid.do("leave")
    assert (cordoned(kube, name), taint_keys(kube, name), notes(kube, name)) == (stays_out, set(), {})


def test_the_leases_of_a_deleted_node_still_go(kube, smid):
    name = smid.join(kube)
    add_lease(kube, smid, "hourly-0", name)
    kube.delete_node(name)
    assert "deleted 1 Lease" in smid.do("leave")


def test_all_waits_for_live_daemons_and_then_cleans_every_page_of_nodes(smid):
    with control_plane() as kube:
        smid.join(kube)
        for number in range(260):
            labels = {"smid.io/health": "healthy", "smid.io/spine": "s1", "smid.io/exclusive": "listed"}
            spec = {"taints": [STARTING | {"key": "smid.io/exclusive"}]}
            metadata = {"name": f"n{number}", "labels": labels, "annotations": {"smid.io/daemon-sets": "a/b-"}}
            kube.request("POST", "/api/v1/nodes", {"metadata": metadata, "spec": spec})
        assert len(list(pages(Api(kube.kubeconfig), "/api/v1/nodes"))) > 1
        smid.start()
        until(lambda: lease_names(kube, smid))
        smid.stop()
        refused = smid.run("leave", "--all")
        assert refused.returncode == 3 and "--force" in refused.stderr
        smid.do("leave", "--all", "--force")
        assert "smid.io" not in kube.kubectl("get", "nodes", "--show-labels")
        assert "smid.io" not in kube.kubectl("get", "nodes", "-o=jsonpath={..taints}{..annotations}")
        assert not lease_names(kube, smid)


def test_a_server_out_of_reach_is_one_line(kube, smid):
    smid.configure(kubernetes={"kubeconfig": kube.kubeconfig_for("none", f"https://127.0.0.1:{free_port()}")})
    done = smid.run("leave")
    assert done.returncode == 3 and done.stderr.startswith("smid: cannot reach the API server")


def test_the_feature_file_goes(smid):
    smid.configure(nfd={"path": "/features"})
    (file := smid.folder / "host/features").write_text("smid.io/health=healthy\n")
    smid.do("leave")
    assert not file.exists()


def test_under_slurm_smids_drains_are_left_to_a_person(slurm, smid):
    smid.env = {**os.environ, **slurm.env}
    smid.configure(node_name="gpu1", slurm={})
    for node, reason in (("gpu1", "smid: xid-79"), ("gpu2", "smid: xid-48"), ("gpu3", "new fans")):
        changes = ["State=DRAIN", f"Reason={reason}", "Comment=rack 4 [smid drained]"]
        slurm.run("scontrol", "update", f"NodeName={node}", *changes)

    def owners():
        return [it["out_of_service"] for it in sorted(smid.json("fleet")["nodes"], key=lambda it: it["name"])]

    try:
        shown = {it["name"]: (it["out_of_service"], it["why"]) for it in smid.json("fleet")["nodes"]}
        assert [shown[it] for it in ("gpu1", "gpu3", "gpu4")] == [
            ("smid", "xid-79"),
            ("others", "new fans"),
            (None, ""),
        ]
        smid.do("leave")
        assert owners() == ["others", "smid", "others", None]
        assert [slurm.node(it).reason for it in slurm.nodes[:2]] == ["left to a person: xid-79", "smid: xid-48"]
        smid.do("leave", "--all")
        assert [slurm.node(it).reason for it in slurm.nodes[1:]] == ["left to a person: xid-48", "new fans", ""]
        assert owners() == ["others", "others", "others", None]
        assert ["DRAIN" in slurm.node(it).state for it in slurm.nodes] == [True, True, True, False]
        assert slurm.run("scontrol", "show", "nodes").count("Comment=rack 4\n") == 3
    finally:
        slurm.run("scontrol", "update", "NodeName=gpu[1-3]", "State=RESUME")
        slurm.run("scontrol", "update", "NodeName=gpu[1-3]", "Comment=")
