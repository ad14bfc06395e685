"""Who holds a GPU, whether smid can move them, and what follows if not."""

from dataclasses import replace

import pytest

from smid.cluster.base import Client, Workload
from smid.model.settings import KubernetesSettings, SlurmSettings
from smid.remediations import client_pods, in_the_way
from smid.remediations.reload_nvidia import REMEDIATION as RELOAD
from smid.remediations.reset_gpu import REMEDIATION as RESET
from smid.repair.remediation import Failed, Refused, Skipped, Wait

DEPLOY = "nvidia.com/gpu.deploy."
JOB = "/system.slice/slurmstepd.scope/job_7/step_batch"
both = pytest.mark.parametrize("remedy", [RESET, RELOAD], ids=lambda remedy: remedy.name)


def uid(pid):
    return f"{pid:08}-0000-0000-0000-000000000000"


def cgroup(pid):
    return f"/kubepods/pod{uid(pid)}/main"


class Node:
    """A cluster whose pods end one look after they are paused or evicted."""

    def __init__(self, host):
        self.clients, self.story, self.values, self.refuses = self, [], {}, ""
        self._host, self._pods, self._ending = host, {}, set()

    def add(self, pid, name, program, device="nvidia1", label=None, fixed=""):
        self._host.process(pid, program, device, cgroup(pid))
        labels = frozenset([DEPLOY + label] if label else [])
        self.values |= dict.fromkeys(labels, "true")
        self._pods[pid] = Client(Workload(name, uid=uid(pid)), labels, "is the Operator's" if label else fixed)

    def labels(self):
        return {label: value for label, value in self.values.items() if value == "true"}

    def pods(self):
        for pid, client in list(self._pods.items()):
            if pid in self._ending:
                self.story.append(f"{self._pods.pop(pid).pod.name} ends")
                (self._host.root / f"proc/{pid}/fd/3").unlink()
            elif client.pod.stopping or client.labels - self.labels().keys():
                self._ending.add(pid)
        return list(self._pods.values())

    def set_labels(self, labels):
        self.values |= labels
        self.story += [f"{label.removeprefix(DEPLOY)}={value}" for label, value in labels.items()]

    def cordon(self, why, isolation):
        assert isolation.amends and not isolation.gpus
        self.story.append("taint")

    def evict(self, work, why):
        for pid, client in self._pods.items():
            if client.pod in work and not client.pod.stopping and not self.refuses:
                self.story.append(f"evict {client.pod.name}")
                self._pods[pid] = replace(client, pod=replace(client.pod, stopping=True))
        return [replace(pod, stopping=not self.refuses, obstacle=self.refuses) for pod in work]


@pytest.fixture
def node(host, monkeypatch):
    monkeypatch.setattr(in_the_way, "_EXIT_TIMEOUT", 0)
    host.scheduler, host.cluster = {"kubernetes": KubernetesSettings()}, Node(host)
    return host.cluster


@both
def test_the_operators_pods_are_paused_awaited_and_brought_back(host, node, remedy):
    node.add(70, "plugin", "nvidia-device-plugin", label="device-plugin")
    host.preflight(remedy)
    assert node.story == []
    host.run(remedy)
    assert node.story == ["device-plugin=paused-for-smid", "plugin ends", "device-plugin=true"]


def test_a_reset_pauses_only_what_holds_its_gpu_and_a_reload_every_client(host, node):
    node.add(70, "dcgm", "nv-hostengine", label="dcgm")
    node.add(71, "toolkit", "nvidia-toolkit", "null", label="container-toolkit")
    node.add(72, "cni", "cilium", "null")
    node.add(73, "exporter", "exporter", "nvidia0")
    host.run(RESET)
    assert node.story == ["dcgm=paused-for-smid", "dcgm ends", "dcgm=true"]
    host.run(RELOAD)
    assert {it for it in node.story if it.endswith("ends")} == {"dcgm ends", "toolkit ends", "exporter ends"}


@both
def test_a_stand_alone_holder_is_evicted_behind_the_nodes_taint_and_reported(host, node, remedy):
    node.add(70, "exporter", "some-exporter")
    host.preflight(remedy)
    host.run(remedy)
    assert node.story == ["taint", "evict exporter", "exporter ends"]
    assert host.evicted == ["exporter"]


@pytest.mark.parametrize(("label", "stop"), [("dra-driver", "dra-driver=paused-for-smid"), (None, "evict dra")])
@pytest.mark.parametrize("program", ["gpu-kubelet-plugin", "compute-domain-kubelet-plugin"])
@pytest.mark.slow
def test_the_dra_plugin_stops_only_once_the_other_clients_are_gone(host, node, label, stop, program):
    node.add(70, "dra", program, label=label)
    node.add(71, "dcgm", "nv-hostengine", label="dcgm-dra")
    node.add(72, "exporter", "some-exporter")
    host.run(RESET)
    assert node.story.index(stop) > max(node.story.index("dcgm ends"), node.story.index("exporter ends"))


def test_a_client_that_does_not_go_fails_the_remedy_and_says_why(host, node, monkeypatch):
    monkeypatch.setattr(client_pods, "_TIMEOUT", 0)
    node.add(70, "exporter", "some-exporter")
    node.refuses = "a disruption budget"
    with pytest.raises(Failed, match=r"exporter \(a disruption budget\)"):
        host.run(RESET)
    assert host.changes == []


@both
def test_a_pod_that_smid_cannot_move_is_found_before_the_drain(host, node, remedy):
    node.add(70, "plugin", "nvidia-gpu-device-plugin", fixed="tolerates it")
    with pytest.raises(Skipped, match=r"held by nvidia-gpu-devi .*: plugin tolerates it"):
        host.preflight(remedy)


def test_a_pod_that_runs_the_driver_is_never_evicted(host, node):
    node.add(70, "driver", "nv-fabricmanager")
    host.run(RESET)
    host.process(71, "nvidia-gridd", "nvidia1", cgroup(70))
    with pytest.raises(Skipped, match="driver runs the driver"):
        host.run(RESET)
    assert node.story == []


@pytest.mark.parametrize(
    ("scheduler", "owner"), [({"kubernetes": KubernetesSettings()}, cgroup(500)), ({"slurm": SlurmSettings()}, JOB)]
)
def test_work_is_left_to_the_drain_and_what_outlives_that_makes_the_ladder_climb(host, node, scheduler, owner):
    host.scheduler = scheduler
    host.process(500, "python", "nvidia1", owner)
    host.preflight(RESET)
    with pytest.raises(Skipped, match="held by python"):
        host.run(RESET)


def test_a_process_outside_the_scheduler_is_waited_for_before_the_drain_and_stops_the_repair_after(host, node):
    host.process(500, "python", "nvidia1", "/user.slice/session-3.scope")
    with pytest.raises(Wait, match="in use by python"):
        host.preflight(RESET)
    with pytest.raises(Refused, match="held by python"):
        host.run(RESET)
    host.scheduler = {}
    host.preflight(RESET)  # with no scheduler, the drain waits for it


def test_the_ladder_does_not_climb_to_a_reboot_over_someones_work_on_another_gpu(host, node):
    host.process(40, "nv-hostengine", "nvidia1", "/system.slice/unheard-of.service")
    with pytest.raises(Skipped, match="nv-hostengine"):
        host.preflight(RESET)
    host.process(500, "python", "nvidia0")
    with pytest.raises(Wait, match="python"):
        host.preflight(RESET)
    with pytest.raises(Refused, match="a reboot would end python"):
        host.run(RESET)
