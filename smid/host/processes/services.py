"""The services that GPU work depends on, found by their processes, since not all have a systemd unit."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ...model.reading import UNSUPPORTED, Reading
from ...model.snapshot import Service, ServiceName
from .. import sysfs
from ..root import Root
from ..sysfs import reading
from .holders import FABRIC_MANAGER
from .proc import NAME_LENGTH, Proc, owner_of

_PROGRAMS = {
    FABRIC_MANAGER: ServiceName.FABRIC_MANAGER,
    "nvidia-persistenced"[:NAME_LENGTH]: ServiceName.PERSISTENCED,
    "nvlsm": ServiceName.NVLSM,
    "nvidia-imex": ServiceName.IMEX,
    **dict.fromkeys(("containerd", "crio", "dockerd"), ServiceName.RUNTIME),
    # k3s and MicroK8s have the kubelet inside them. Their containerd, like all of RKE2's parts, is a process.
    **dict.fromkeys(("kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite"), ServiceName.KUBELET),
}
_BUNDLES = ("k3s", "k3s-agent", "rke2-server", "rke2-agent")
_UNITS = {
    ServiceName.FABRIC_MANAGER: ("nvidia-fabricmanager",),
    ServiceName.NVLSM: ("nvidia-fabricmanager",),  # whose script starts both
    ServiceName.PERSISTENCED: ("nvidia-persistenced",),
    ServiceName.IMEX: ("nvidia-imex",),
    ServiceName.RUNTIME: ("crio", *_BUNDLES, "containerd", "docker"),
    ServiceName.KUBELET: ("kubelet", *_BUNDLES),
}
# In systemd's order of precedence.
_UNIT_FOLDERS = tuple(f"{prefix}/systemd/system" for prefix in ("etc", "run", "usr/local/lib", "usr/lib", "lib"))

_FIRST_PERSON = 1000  # lower user ids are the system's
_SYS_ADMIN = 1 << 21
# Only root can make a cgroup that has nothing but the system's slices above it. From a container, the path starts /..
_SYSTEM_UNIT = re.compile(r"^\d+:[^:\n]*:(?:/\.\.)*(?:/(?!user[.-])[^/\n]+\.slice)+/([^/\n]+)\.service(?:/|$)", re.M)
_CONTAINER = re.compile(r"kubepods|/docker/|libpod-|/lxc[./]|[0-9a-f]{64}")
_DRIVER_ROOT = "run/nvidia/driver"  # where a driver container mounts its own root
_SCAN_EVERY = 18.0  # every other snapshot; and with its deadline, within the 30 s for which a service may be down


@dataclass(frozen=True)
class _Process:
    pid: int
    service: ServiceName
    containerized: bool = False
    transient: bool = False
    docker: bool = False


class ServiceReader:
    def __init__(self, root: Root, clock: Callable[[], float] = time.monotonic) -> None:
        self._root = root
        self._proc = Proc(root)
        self._clock = clock
        self._running: dict[ServiceName, _Process] = {}
        self._ever_ran: set[ServiceName] = set()
        self._units: dict[ServiceName, Service] = {}
        self._due = 0.0

    @reading
    def read(self) -> Reading[tuple[Service, ...]]:
        if not self._proc.exists(1):
            return UNSUPPORTED
        # Kernel threads are seen only from the host's pid namespace. From any other, every service would look dead.
        if self._root.is_real and self._proc.text(2, "comm") != "kthreadd":
            return UNSUPPORTED
        vanished = any(self._process(known.pid) != known for known in self._running.values())
        if vanished or not self._root.is_real or self._clock() >= self._due:
            self._scan()
        return tuple(self._service(name) for name in ServiceName)

    def _service(self, name: ServiceName) -> Service:
        if (process := self._running.get(name)) is None:
            return self._units[name]
        return replace(
            self._units[name], running=True, containerized=process.containerized, transient=process.transient
        )

    def _scan(self) -> None:
        processes = filter(None, map(self._process, self._proc.pids()))
        self._running, self._units = {}, _installed_units(self._root)
        for process in sorted(processes, key=lambda process: process.transient):
            installed = self._units[process.service]
            # Some platforms run a service in a pod of their own. Where the host has its own, a pod's is a namesake.
            namesake = process.transient and process.containerized
            beside_the_runtime = process.docker and installed.unit != "docker.service"
            if not (installed.enabled and (namesake or beside_the_runtime)):
                self._running.setdefault(process.service, process)
        # One that died is likely to be restarted, so it is looked for at every reading.
        self._ever_ran.update(self._running)
        self._due = self._clock() + (0 if self._ever_ran - self._running.keys() else _SCAN_EVERY)

    def _process(self, pid: int) -> _Process | None:
        """The service that a process is. Anyone can take a name, so it counts only where no tenant could be."""
        name = self._proc.text(pid, "comm")[:NAME_LENGTH]
        if (service := _PROGRAMS.get(name)) is None:
            return None
        status, cgroup = self._proc.status(pid), self._proc.text(pid, "cgroup")
        containerized = bool(_CONTAINER.search(cgroup))
        if status.uid is None or status.dead:
            return None
        if not containerized and any(stem in _UNITS[service] for stem in _SYSTEM_UNIT.findall(cgroup)):
            return _Process(pid, service, docker=name == "dockerd")  # a unit may run its service under any account
        if status.uid >= _FIRST_PERSON or owner_of(cgroup).startswith("job "):
            return None
        if not containerized:
            return _Process(pid, service, transient="/user.slice" in cgroup)
        # Jobs run Docker, and whole clusters, inside containers. Some distributions do keep the kubelet in one.
        if service is ServiceName.RUNTIME or (service is ServiceName.KUBELET and "kubepods" in cgroup):
            return None
        if self._in_driver_container(pid):
            return _Process(pid, service, containerized=True)
        if status.capabilities is not None and not status.capabilities & _SYS_ADMIN:
            return None
        return _Process(pid, service, containerized=True, transient=True)

    def _in_driver_container(self, pid: int) -> bool:
        try:
            return (self._root / _DRIVER_ROOT).samefile(f"{self._proc.path}/{pid}/root")
        except PermissionError:  # only root may look
            return bool(sysfs.names(str(self._root / _DRIVER_ROOT)))
        except OSError:
            return False


def _installed_units(root: Root) -> dict[ServiceName, Service]:
    """Each service as it is installed. Of several units, the first that starts at boot."""
    files: dict[str, str] = {}
    wanted: set[str] = set()
    for folder in _UNIT_FOLDERS:
        for name in sysfs.names(f"{root.path}/{folder}"):
            files.setdefault(name, f"{root.path}/{folder}/{name}")
            if name.endswith((".wants", ".requires")):
                wanted.update(sysfs.names(f"{root.path}/{folder}/{name}"))
    units = {}
    for service, stems in _UNITS.items():
        installed = [f"{stem}.service" for stem in stems if f"{stem}.service" in files]
        usable = [unit for unit in installed if sysfs.link_target(files[unit]) != "/dev/null"]
        unit = min(usable, key=lambda unit: unit not in wanted, default=None)
        units[service] = Service(name=service, unit=unit, enabled=unit in wanted, masked=bool(installed) and not usable)
    return units
