"""Labels, vitals, HAMi's cordon and the start-up taint, on the real API server."""

import msgspec
import pytest

from smid.model.findings import Verdict
from smid.model.position import Position
from smid.model.settings import Mode
from smid.model.status import GpuStatus, RepairStatus
from smid.model.vitals import ANNOTATION, GpuVitals, Vitals
from smid.outputs.kubernetes.output import KubernetesOutput
from smid.store.outbox import Outbox
from tests.cluster.kubernetes.agent import fleet as fleet
from tests.lab.wait import until
from tests.outputs.samples import status_of
from tests.outputs.samples import store as store

HAMI = {"hami.io/node-nvidia-register": "[]"}
CORDON = "hami.io/device-cordon"


@pytest.fixture
def start(kube, fleet, store):
    def start(patch=None, **options):
        name = kube.create_node()
        kube.patch_node(name, patch or {})
        agent = fleet.start(name, **options)
        return agent, KubernetesOutput(agent.cluster, Outbox(store, "kubernetes"))

    return start


def with_gpus(*verdicts, **fields):
    gpus = [
        GpuStatus(id=str(n), index=n, pci=str(n), uuid=f"GPU-{n}", name="H100", verdict=Verdict(verdict))
        for n, verdict in enumerate(verdicts)
    ]
    return msgspec.structs.replace(status_of("faulty" if "faulty" in verdicts else "healthy", gpus=gpus), **fields)


def test_stale_labels_go_unread_ones_stay_and_others_are_untouched(kube, start):
    others = {f"smid.io/{key}": "x" for key in ("leaf", "spine", "pool", "owner", "site")} | {"a.io/gpu.count": "x"}
    old = {"smid.io/mig.1g.10gb": "7", "smid.io/sharing.mig": "true", "smid.io/nvlink-domain": "d.1"}
    agent, output = start({"metadata": {"labels": others | old}})
    before = kube.node(agent.name)["metadata"]["labels"]
    output.converge(status_of(labels={"smid.io/gpu.count": "8", "smid.io/nvlink-domain": "", "smid.io/gpu.model": ""}))
    kept = {key: value for key, value in before.items() if "mig" not in key}
    assert kube.node(agent.name)["metadata"]["labels"] == kept | {"smid.io/gpu.count": "8", "smid.io/health": "healthy"}
    assert agent.view.position == Position("x", "x", "d.1")


def test_sharing_that_only_the_node_shows_is_added(kube, start):
    agent, output = start({"metadata": {"labels": {"nvidia.com/gpu.sharing-strategy": "mps"}, "annotations": HAMI}})
    output.converge(status_of(labels={"smid.io/sharing.time-slicing": "true"}))
    labels = kube.node(agent.name)["metadata"]["labels"]
    assert sorted(key for key in labels if "/sharing." in key) == ["smid.io/sharing.hami", "smid.io/sharing.mps"]


def test_vitals_reach_the_lease_and_never_write_the_node(kube, fleet, start):
    tap = fleet.tap()
    agent, output = start({"metadata": {"annotations": HAMI}}, kubeconfig=tap.kubeconfig)
    status = with_gpus("healthy", labels={"smid.io/gpu.count": "1"})
    output.converge(status)
    writes = tap.writes("/nodes")

    def published():
        found = [it["metadata"].get("annotations", {}).get(ANNOTATION) for it in kube.get(fleet.leases_path)["items"]]
        return [msgspec.json.decode(text, type=Vitals) for text in found if text]

    for holders in ((), ("pod ml/train-0",)):
        vitals = Vitals(gpus=(GpuVitals(pci="0", busy=50, holders=holders),))
        output.publish(status := msgspec.structs.replace(status, vitals=vitals))
        output.converge(status)
        until(lambda vitals=vitals: published() == [vitals], 40)
    assert tap.writes("/nodes") == writes
    assert agent.view.problem == ""


def test_hami_loses_a_faulty_gpu_and_keeps_the_entries_of_others(kube, start):
    agent, output = start({"metadata": {"annotations": HAMI | {CORDON: "GPU-9, GPU-1"}}})

    def after(*verdicts, **fields):
        output.converge(with_gpus(*verdicts, **fields))
        return kube.node(agent.name)["metadata"]["annotations"][CORDON].replace(" ", "")

    assert after("faulty", "faulty", mode=Mode.OBSERVE) == "GPU-9,GPU-1"
    assert after("faulty", "faulty", repair=RepairStatus(paused=True)) == "GPU-9,GPU-1"
    assert after("faulty", "faulty", "degraded") == "GPU-9,GPU-1,GPU-0"
    assert after("unknown", "unknown") == after() == "GPU-9,GPU-1,GPU-0"
    assert after("healthy", "healthy") == "GPU-9,GPU-1"
    assert "smid.io/device-cordon" not in kube.node(agent.name)["metadata"]["annotations"]


def test_a_node_without_hami_gets_no_device_cordon(kube, start):
    agent, output = start()
    output.converge(with_gpus("faulty"))
    assert CORDON not in kube.node(agent.name)["metadata"].get("annotations", {})


@pytest.mark.parametrize("name", ["smid.io/starting", "startup-taint.cluster-autoscaler.kubernetes.io/smid"])
def test_the_start_up_taint_goes_at_the_first_good_verdict_even_in_observe_mode(kube, start, name):
    taints = [{"key": key, "effect": "NoSchedule"} for key in (name, "example.com/other")]
    agent, output = start({"spec": {"taints": taints}})
    for verdict, left in (("unknown", taints), ("faulty", taints), ("degraded", taints[1:])):
        output.converge(msgspec.structs.replace(status_of(verdict), mode=Mode.OBSERVE))
        assert kube.node(agent.name)["spec"]["taints"] == left
