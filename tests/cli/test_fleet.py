import json
import re
import subprocess
import time

import pytest

from smid.cluster.kubernetes.leases import micro_time
from tests.lab.kubernetes import control_plane
from tests.lab.smid import PROGRAM
from tests.lab.terminal import terminal
from tests.lab.wait import until

LEASES = "/apis/coordination.k8s.io/v1/namespaces/smid/leases"
LONG = "ip-10-120-33-201.us-west-2.compute.internal"


@pytest.fixture(scope="module")
def cluster():
    def add(name, verdict, vitals=None, age=0, healthy=8):
        labels = {"smid.io/health": verdict, "smid.io/gpu.count": "8", "smid.io/gpu.healthy": str(healthy)}
        kube.request("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels | {"smid.io/leaf": "su1"}}})
        notes = {"smid.io/vitals": vitals if isinstance(vitals, str) else json.dumps(vitals or {})}
        metadata = {"name": f"node-{name}", "labels": {"smid.io/lease": "heartbeat"}, "annotations": notes}
        spec = {"holderIdentity": name, "renewTime": micro_time(time.time() - age)}
        kube.request("POST", LEASES, {"metadata": metadata, "spec": spec})

    with control_plane() as kube:
        kube.create_namespace("smid")
        for number in range(255):
            add(f"fine-{number}", "healthy")
        add("garbled", "healthy", "[" * 5000)
        incident = {"id": "883c298817", "reason": "xid-79", "severity": "faulty", "summary": "It fell off the bus."}
        mending = {"doing": "Resetting the GPU \x1b[2J", "faults": 3, "incidents": [incident]}
        add("mending", "faulty", mending, healthy=7)
        add("resting", "healthy", {"paused": True})
        add("taken", "healthy", {"held": True})
        add(LONG, "faulty", {"waiting_for_budget": True}, healthy=7)
        add("quiet", "healthy", {"doing": "long ago"}, age=3 * 3600)
        add("wasted", "healthy", {"gpus": [{"idle_seconds": 7200, "holders": ["pod ml/notebook"]}, {}]})
        kube.create_node("plain")
        condition = {"type": "SmidGpuHealthy", "status": "False", "message": "xid-79 on 0000:18:00.0"}
        out = {"metadata": {"annotations": {"smid.io/cordon": "xid-79"}}, "spec": {"unschedulable": True}}
        kube.patch_node("mending", out | {"status": {"conditions": [condition]}})
        kube.request("POST", LEASES, {"metadata": {"name": "repair-0"}, "spec": {"holderIdentity": "mending"}})
        yield kube


def fleet(*options):
    return subprocess.run([PROGRAM, "fleet", *options], capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.lab
def test_it_counts_every_page_and_each_kind_of_trouble(cluster):
    found = json.loads(fleet(f"--kubeconfig={cluster.kubeconfig}", "--json").stdout)
    assert found["verdicts"] == {"faulty": 2, "healthy": 260}
    assert set(found["counts"].values()) == {1}
    assert [node["name"] for node in found["nodes"][:6]] == [LONG, "mending", "quiet", "resting", "taken", "wasted"]


@pytest.mark.lab
def test_at_80_columns_it_shows_the_trouble_and_folds_the_rest(cluster, tmp_path):
    with terminal(tmp_path, [PROGRAM, "fleet", f"--kubeconfig={cluster.kubeconfig}"]) as window:
        screen = window.shows("exit 0")
    for words in ("xid-79 on 0000:18:00.0", "3 faults in 30 days", "last heard 3h", "1 GPU idle for 2h", r"\x1b[2J"):
        assert words in screen
    assert "incident 883c298817" in screen and re.search(r"resting .* paused\s+taken .* held", screen)
    assert "257 more nodes" in screen and "fine-" not in screen and "long ago" not in screen
    assert "fine-254" in fleet(f"--kubeconfig={cluster.kubeconfig}", "--all").stdout


@pytest.mark.lab
def test_the_wrong_namespace_is_pointed_out(cluster):
    assert "holds no heartbeat" in fleet(f"--kubeconfig={cluster.kubeconfig}", "--namespace=default").stdout


def test_it_shows_what_a_real_daemon_publishes(kube, smid):
    name = smid.join(kube)
    smid.start()
    smid.xid(3, 79)

    def published():
        node = next(it for it in smid.json("fleet")["nodes"] if it["name"] == name)
        return node["faults"] and node["why"] and node["out_of_service"] and node

    node = until(published, 120, "the vitals")
    assert (node["verdict"], node["healthy_gpus"], node["silent"]) == ("faulty", 7, False)
    assert [it["id"] for it in node["incidents"]] == [smid.status()["incidents"][0]["id"]]
    assert node["why"] == f"xid-79 on {smid.gpus[3]}"


@pytest.mark.parametrize(
    ("options", "said"),
    [([], "no cluster is set"), (["--kubeconfig=none"], "cannot load none"), (["--namespace=a/b"], "no namespace")],
)
def test_bad_usage_is_one_line(smid, options, said):
    done = smid.run("fleet", *options)
    assert done.returncode == 3 and said in done.stderr and done.stderr.count("\n") == 1
