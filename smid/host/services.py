"""The services that GPU work depends on, found by their processes, so it does not matter who started them."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..model.reading import UNSUPPORTED, Reading
from ..model.snapshot import Service, ServiceName
from . import sysfs
from .root import Root
from .sysfs import reading

_COMM = 15  # the kernel keeps this much of a program's name
_PROGRAMS = {
    "nv-fabricmanager"[:_COMM]: ServiceName.FABRIC_MANAGER,
    "nvidia-persistenced"[:_COMM]: ServiceName.PERSISTENCED,
    "nvidia-imex": ServiceName.IMEX,
    **dict.fromkeys(("containerd", "crio", "dockerd"), ServiceName.RUNTIME),
    # k3s and MicroK8s have the kubelet inside them. Their containerd, like all of RKE2's parts, is a process.
    **dict.fromkeys(("kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite"), ServiceName.KUBELET),
}
_BUNDLES = ("k3s", "k3s-agent", "rke2-server", "rke2-agent")
_UNITS = {
    ServiceName.FABRIC_MANAGER: ("nvidia-fabricmanager",),
    ServiceName.PERSISTENCED: ("nvidia-persistenced",),
    ServiceName.IMEX: ("nvidia-imex",),
    ServiceName.RUNTIME: ("crio", *_BUNDLES, "containerd", "docker"),
    ServiceName.KUBELET: ("kubelet", *_BUNDLES),
}
# In systemd's order of precedence.
_UNIT_FOLDERS = tuple(f"{prefix}/systemd/system" for prefix in ("etc", "run", "usr/local/lib", "usr/lib", "lib"))

_FIRST_PERSON = 1000  # lower user ids are the system's
_UID = re.compile(r"^Uid:\s*(\d+)", re.MULTILINE)
_DEAD = re.compile(r"^State:\s*[ZX]", re.MULTILINE)
_CONTAINER = re.compile(r"kubepods|/docker/|libpod-|/lxc[./]|[0-9a-f]{64}")
_SCAN_EVERY = 18.0  # every other snapshot; and with its deadline, within the 30 s for which a service may be down
_SCAN_WHILE_MISSING = 2.0


@dataclass(frozen=True)
class _Process:
    pid: int
    service: ServiceName
    containerized: bool


class ServiceReader:
    def __init__(self, root: Root, clock: Callable[[], float] = time.monotonic) -> None:
        self._root = root
        self._proc = str(root / "proc")
        self._clock = clock
        self._running: dict[ServiceName, _Process] = {}
        self._ever_ran: set[ServiceName] = set()
        self._units: dict[ServiceName, tuple[str | None, bool]] = {}
        self._due = 0.0

    @reading
    def read(self) -> Reading[tuple[Service, ...]]:
        if not sysfs.exists(f"{self._proc}/1"):
            return UNSUPPORTED
        # Kernel threads are seen only from the host's pid namespace. From any other, every service would look dead.
        if self._root.is_real and sysfs.peek(f"{self._proc}/2/comm") != "kthreadd":
            return UNSUPPORTED
        vanished = any(self._process(known.pid) != known for known in self._running.values())
        if vanished or not self._root.is_real or self._clock() >= self._due:
            self._scan()
        return tuple(self._service(name) for name in ServiceName)

    def _service(self, name: ServiceName) -> Service:
        process, (unit, enabled) = self._running.get(name), self._units[name]
        containerized = process is not None and process.containerized
        return Service(name=name, running=process is not None, unit=unit, enabled=enabled, containerized=containerized)

    def _scan(self) -> None:
        running: dict[ServiceName, _Process] = {}
        for process in filter(None, map(self._process, sysfs.numbered(self._proc))):
            running.setdefault(process.service, process)
        self._running, self._units = running, _installed_units(self._root)
        self._ever_ran.update(running)
        # One that died is likely to be restarted, and its return should not go unseen for half a minute.
        self._due = self._clock() + (_SCAN_WHILE_MISSING if self._ever_ran - running.keys() else _SCAN_EVERY)

    def _process(self, pid: int) -> _Process | None:
        service = _PROGRAMS.get(sysfs.peek(f"{self._proc}/{pid}/comm")[:_COMM])
        if service is None:
            return None
        status = sysfs.peek(f"{self._proc}/{pid}/status")
        owner = _UID.search(status)
        cgroup = sysfs.peek(f"{self._proc}/{pid}/cgroup")
        # A unit may run its service under any account. Anywhere else, a person's process only shares the name.
        in_unit = any(f"/system.slice/{stem}.service" in cgroup for stem in _UNITS[service])
        if _DEAD.search(status) or (owner and int(owner[1]) >= _FIRST_PERSON and not in_unit):
            return None
        containerized = bool(_CONTAINER.search(cgroup))
        # Jobs run Docker, and whole clusters, inside containers. Some distributions do keep the kubelet in one.
        nested = containerized if service is ServiceName.RUNTIME else "kubepods" in cgroup
        if nested and service in (ServiceName.RUNTIME, ServiceName.KUBELET):
            return None
        return _Process(pid, service, containerized)


def _installed_units(root: Root) -> dict[ServiceName, tuple[str | None, bool]]:
    """Each service's unit and whether it starts at boot. Of several, the first that does."""
    files: dict[str, str] = {}
    wanted: set[str] = set()
    for folder in _UNIT_FOLDERS:
        for name in sysfs.names(f"{root.path}/{folder}"):
            files.setdefault(name, f"{root.path}/{folder}/{name}")
            if name.endswith((".wants", ".requires")):
                wanted.update(sysfs.names(f"{root.path}/{folder}/{name}"))
    units = {}
    for service, stems in _UNITS.items():
        candidates = (f"{stem}.service" for stem in stems)
        usable = [unit for unit in candidates if unit in files and sysfs.link_target(files[unit]) != "/dev/null"]
        unit = min(usable, key=lambda unit: unit not in wanted, default=None)
        units[service] = (unit, unit in wanted)
    return units
