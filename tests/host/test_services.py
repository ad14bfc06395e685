import pytest

from smid.checks.services import CHECK
from smid.host.processes.services import ServiceReader
from smid.host.root import Root
from smid.model.gpu import Fabric, FabricState
from smid.model.reading import UNSUPPORTED
from smid.model.settings import HostSettings
from smid.model.snapshot import Service, ServiceName
from tests.health.bench import Bench
from tests.lab.tree import Tree

POD = "/kubepods.slice/kubepods-pod1.slice"
FABRIC = ServiceName.FABRIC_MANAGER


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def running(reader):
    return [service.name for service in reader.read() if service.running]


def service(tree, name):
    return next(found for found in ServiceReader(tree.root).read() if found.name == name)


def test_without_the_hosts_processes_nothing_is_said(tree):
    assert ServiceReader(Root(tree.path / "nowhere")).read() == UNSUPPORTED
    tree.root.is_real = True
    tree.add_process("sh", pid=2)
    assert ServiceReader(tree.root).read() == UNSUPPORTED


@pytest.mark.parametrize("name", ServiceName)
def test_a_service_is_seen_to_start_and_stop(tree, name):
    reader = ServiceReader(tree.root)
    assert running(reader) == []
    tree.add_service(name)
    assert running(reader) == [name]
    tree.stop_service(name)
    assert running(reader) == []
    assert service(tree, name).enabled


def test_the_gpu_operators_fabric_manager_runs_without_a_unit(tree):
    tree.add_service(FABRIC, containerized=True)
    assert service(tree, FABRIC) == Service(name=FABRIC, running=True, containerized=True)


@pytest.mark.parametrize(
    ("program", "details", "expected"),
    [
        ("kubelet", {"state": "Z"}, []),
        ("nv-fabricmanager", {"uid": 1000}, []),
        ("nv-fabricmanager", {"uid": 1001, "cgroup": "/system.slice/nvidia-fabricmanager.service"}, [FABRIC]),
        ("nv-fabricmanager", {"uid": 1001, "cgroup": "/system.slice/slurmd.service"}, []),
        ("containerd", {"cgroup": POD}, []),
        ("kubelet", {"cgroup": POD}, []),
        ("containerd-shim-runc-v2", {}, []),
        ("nvidia-persistenced", {"uid": 122}, [ServiceName.PERSISTENCED]),
        ("dockerd", {"cgroup": "/system.slice/docker.service"}, [ServiceName.RUNTIME]),
        ("k3s-agent", {}, [ServiceName.KUBELET]),
    ],
)
def test_only_the_hosts_own_live_processes_count(tree, program, details, expected):
    tree.add_process(program, **details)
    assert running(ServiceReader(tree.root)) == expected


UNIT = "system.slice/nvidia-fabricmanager.service"
NAMESAKES = {
    "pod": {"cgroup": POD, "privileged": False},
    "privileged pod": {"cgroup": POD},
    "pod with its own systemd": {"cgroup": f"{POD}/cri-containerd-{'ab' * 32}.scope/{UNIT}"},
    "docker": {"cgroup": f"/system.slice/docker-{'ab' * 32}.scope", "privileged": False},
    "user's unit": {"cgroup": f"/user.slice/user-1000.slice/user@1000.service/{UNIT}", "uid": 1000},
    "job": {"cgroup": "/system.slice/slurmstepd.scope/job_7/step_0/user/task_0", "uid": 500},
}


@pytest.mark.parametrize("containerized", [False, True])
@pytest.mark.parametrize("namesake", NAMESAKES)
def test_a_namesake_does_not_hide_a_services_death(tree, namesake, containerized):
    tree.add_process("nv-fabricmanager", **NAMESAKES[namesake])
    tree.add_service(FABRIC, containerized=containerized)
    bench = Bench().add_switch().set(services=ServiceReader(tree.root).read()).normal()
    tree.stop_service(FABRIC)
    bench.restart().set(services=ServiceReader(tree.root).read())
    assert bench.look(40).found == [("fabric-manager-down", FABRIC, "faulty")]


def test_docker_does_not_hide_the_death_of_containerd(tree):
    tree.add_service(ServiceName.RUNTIME, running=False)
    tree.add_process("dockerd", cgroup="/system.slice/docker.service")
    assert running(ServiceReader(tree.root)) == []


@pytest.mark.slow
@pytest.mark.parametrize("details", [*NAMESAKES.values(), {"cgroup": "/user.slice/user-0.slice/session-4.scope"}])
@pytest.mark.parametrize("program", ["nv-fabricmanager", "nvidia-persistenced", "nvlsm", "containerd"])
def test_a_namesake_that_comes_and_goes_is_never_missed(tree, program, details):
    reader, bench = ServiceReader(tree.root), Bench().gpus(fabric=Fabric(state=FabricState.COMPLETED))
    tree.add_service(ServiceName.KUBELET)
    pid = tree.add_process(program, **details)
    bench.set(services=reader.read()).look(60)
    tree.end_process(pid)
    assert bench.set(services=reader.read()).look(600).said("incident-opened") == []


def test_a_platforms_own_privileged_pod_counts_where_the_host_has_no_such_service(tree):
    tree.add_process("nv-fabricmanager", cgroup=POD, privileged=False)
    assert running(ServiceReader(tree.root)) == []
    tree.add_process("nv-fabricmanager", cgroup=POD)
    assert running(ServiceReader(tree.root)) == [FABRIC]


def test_a_masked_unit_is_not_enabled(tree):
    tree.add_service(FABRIC, running=False)
    (tree.path / "etc/systemd/system/nvidia-fabricmanager.service").symlink_to("/dev/null")
    assert service(tree, FABRIC) == Service(name=FABRIC, masked=True)


def test_of_several_runtimes_the_enabled_one_is_the_unit(tree):
    tree.write("usr/lib/systemd/system/crio.service", "[Service]")
    tree.add_service(ServiceName.RUNTIME)
    assert service(tree, ServiceName.RUNTIME).unit == "containerd.service"


def test_on_a_real_host_deaths_and_restarts_are_seen_sooner_than_newcomers(tree):
    tree.root.is_real = True
    now = 0
    reader = ServiceReader(tree.root, lambda: now)
    assert running(reader) == []
    tree.add_service(FABRIC)
    assert running(reader) == []
    now = 30
    assert running(reader) == [FABRIC]
    tree.stop_service(FABRIC)
    assert running(reader) == []
    tree.add_service(FABRIC)
    assert running(reader) == [FABRIC]


def test_a_service_that_was_restarting_as_smid_started_is_seen_before_it_counts_as_down(tree):
    tree.root.is_real = True
    now = 0
    reader = ServiceReader(tree.root, lambda: now)
    assert running(reader) == []
    tree.add_service(ServiceName.RUNTIME)
    # A snapshot is judged when its slowest reader ends, which may be seconds after the services were read.
    now = min(reason.after for rule in CHECK.rules for reason in rule.reasons) - HostSettings().deadline
    assert running(reader) == [ServiceName.RUNTIME]
