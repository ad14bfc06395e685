"""Whose work a drain moves."""

import json
from dataclasses import replace

import pytest
from msgspec import structs

from smid.cluster.base import Workload
from smid.host.processes.pods import CHECKPOINT
from smid.model.repair import Reach, Step, Target
from smid.model.settings import KubernetesSettings
from smid.model.snapshot import Sharing, Use
from smid.remediations.drain import DRAIN, IDLE
from smid.repair.remediation import Wait

BROKEN, SOUND, NIC = "0000:18:00.0", "0000:2a:00.0", "0000:1a:00.0"


class Node:
    """Its pods end as soon as they are evicted."""

    def __init__(self, host):
        self.pods, self.tainted = [], False
        self._host, self._entries = host, []

    def add(self, name, given=None, opens=None, **uses):
        pid = 500 + len(self.pods)
        uid = f"{pid:08}-0000-0000-0000-000000000000"
        self.pods.append(Workload(name, uid=uid, **{"uses_gpu": bool(given), **uses}))
        self._host.write(f"var/log/pods/ml_{name}_{uid}/0.log")
        if given:
            self._entries.append({"PodUID": uid, "DeviceIDs": {"0": [given]}})
            self._host.write(CHECKPOINT, json.dumps({"Data": {"PodDeviceEntries": self._entries}}))
        if opens:
            self._host.process(pid, "python", opens, f"/kubepods/pod{uid}/main")

    def workloads(self):
        return self.pods

    def evict(self, work, why):
        self.pods = [pod for pod in self.pods if pod not in work]
        return [replace(pod, stopping=True) for pod in work]

    def cordon(self, why, isolation):
        self.tainted = not isolation.gpus


@pytest.fixture
def node(bare):
    bare.scheduler, bare.cluster = {"kubernetes": KubernetesSettings()}, Node(bare)
    bare.cluster.add("here", "GPU-aa")
    bare.cluster.add("there", "GPU-bb", "nvidia0")
    bare.cluster.add("web")
    return bare.cluster


def drained(host, reach=Reach.PARTS, target=None, **step):
    host.step = Step("drain", reach=reach, **{"parts": ((target or host.gpu).subject,), **step})
    host.run(DRAIN, target)
    return host.evicted


@pytest.mark.parametrize(
    ("reach", "gone"),
    [(Reach.PARTS, ["here"]), (Reach.GPUS, ["here", "there"]), (Reach.NODE, ["here", "there", "web"])],
)
def test_a_drain_goes_as_far_as_its_step_says(bare, node, reach, gone):
    assert drained(bare, reach) == gone
    assert not node.tainted


@pytest.mark.parametrize("reach", [Reach.PARTS, Reach.GPUS])
def test_a_pod_that_opens_a_gpu_that_it_never_asked_for_goes_too(bare, node, reach):
    node.add("privileged", opens="nvidia1")
    assert "privileged" in drained(bare, reach)


def test_a_pod_with_a_claim_is_spared_only_if_it_is_seen_on_another_gpu(bare, node):
    for name in ("seen-here", "seen-there", "unseen"):
        node.add(name, uses_gpu=True)
    bare.see(uses=(Use(gpu=BROKEN, holder="seen-here"), Use(gpu=SOUND, holder="seen-there")))
    assert drained(bare) == ["here", "seen-here", "unseen"]


def test_a_claim_that_names_its_gpus_needs_no_process(bare, node):
    for name, gpus in (("claims-here", {"GPU-aa", "GPU-bb"}), ("claims-there", {"GPU-bb"})):
        node.add(name, uses_gpu=True, gpus=frozenset(gpus))
    assert drained(bare) == ["here", "claims-here"]


def test_a_mig_instance_counts_as_its_gpu(bare, node):
    bare.see_driver(gpus=tuple(structs.replace(gpu, mig_uuids=(f"MIG-{gpu.index}",)) for gpu in bare.snapshot.gpus))
    node.add("slice-here", "MIG-0")
    node.add("slice-there", "MIG-1")
    assert drained(bare) == ["here", "slice-here"]


def test_a_lost_gpu_is_evacuated_alone(bare, node):
    bare.see_driver(gpus=bare.snapshot.gpus[1:])
    assert drained(bare, past_stuck=True) == ["here"]


def test_a_nic_loses_the_pods_that_may_use_rdma(bare, node):
    node.add("asked", uses_rdma=True)
    node.add("opened", opens="infiniband/uverbs0")
    assert drained(bare, target=Target(kind="nic", subject=NIC)) == ["asked", "opened"]


def test_without_kubernetes_all_work_counts(bare, node):
    bare.scheduler = {}
    assert drained(bare) == ["here", "there", "web"]


WIDENS = {
    "imex": lambda host: host.process(43, "nvidia-imex", "nvidia1"),
    "mps-server": lambda host: host.process(44, "nvidia-cuda-mps-server", "nvidia1"),
    "mps": lambda host: host.see(sharing=(Sharing.MPS,)),
    "no-minor": lambda host: host.see_driver(gpus=host.snapshot.gpus[1:]),
}


@pytest.mark.parametrize("cause", WIDENS)
def test_all_gpu_work_goes_and_is_kept_off_where_one_gpu_cannot_be_freed_alone(bare, node, cause):
    WIDENS[cause](bare)
    assert drained(bare) == ["here", "there"]
    assert node.tainted


def test_an_imex_that_does_not_hold_the_gpu_widens_nothing(bare, node):
    bare.process(43, "nvidia-imex", "nvidiactl")
    assert drained(bare) == ["here"]


def test_an_evacuation_stops_no_service_and_so_is_not_widened(bare, node):
    WIDENS["imex"](bare)
    assert drained(bare, past_stuck=True) == ["here"]


def test_plugins_are_no_jobs(bare):
    bare.process(70, "compute-domain-kubelet-plugin", "nvidia0")
    bare.process(71, "nvidia-gpu-device-plugin", "nvidia0")
    assert bare.run(IDLE) == "found the node idle"
    bare.process(500, "python", "nvidia0")
    with pytest.raises(Wait):
        bare.run(IDLE)
