"""Mellanox and software RDMA devices: their ports, their error counters, and which one manages the host."""

import errno
import re
import time
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from ..model.pci import pci_address
from ..model.reading import Reading
from ..model.snapshot import Nic, Port
from ..model.text import printable
from . import sysfs
from .open_files import OpenFiles
from .pci import DEVICES, MELLANOX, Excluded, device_names, nothing
from .root import Root
from .sysfs import reading

_RDMA = "sys/class/infiniband"
_NET = "sys/class/net"

# Each read may be a firmware command, so traffic counters are left alone.
_COUNTERS = {
    "symbol_error": "counters",
    "link_downed": "counters",
    "link_error_recovery": "counters",
    "port_rcv_errors": "counters",
    "port_xmit_discards": "counters",
    "excessive_buffer_overrun_errors": "counters",
    "local_link_integrity_errors": "counters",
    "rnr_nak_retry_err": "hw_counters",
    "local_ack_timeout_err": "hw_counters",
    "roce_slow_restart": "hw_counters",
}
_REFUSED_FOR = 3600.0
_ROUTES_EVERY = 30.0
_RATE = re.compile(r"(\d+(?:\.\d+)?) Gb/sec(?: \((\d+)X)?")
_IPV4_DEFAULT = re.compile(r"^(?P<name>\S+)\s+0{8}\s+(?:\S+\s+){4}(?P<metric>\d+)\s+0{8}\b", re.MULTILINE)
_IPV6_DEFAULT = re.compile(r"^0{32} 00 (?:\S+ ){3}(?P<metric>[0-9a-f]{8}) (?:\S+ +){3}(?P<name>\S+)", re.MULTILINE)

_files = OpenFiles()


class RdmaReader:
    def __init__(self, root: Root, clock: Callable[[], float] = time.monotonic) -> None:
        self._root = root
        self._clock = clock
        self._refused: dict[str, float] = {}  # a counter's path -> when to try it again
        self._management: set[str] = set()
        self._routes_due = 0.0

    @reading
    def read(self, excluded: Excluded) -> Reading[tuple[Nic, ...]]:
        devices = _files.devices_in(f"{self._root.path}/{_RDMA}")
        now = self._clock()
        self._refused = {path: until for path, until in self._refused.items() if until > now}
        if not self._root.is_real or now >= self._routes_due:
            self._management, self._routes_due = _management_interfaces(self._root), now + _ROUTES_EVERY
        return tuple(nic for name, _ in devices if (nic := self._nic(name, excluded)))

    def _nic(self, name: str, excluded: Excluded) -> Nic | None:
        folder = f"{self._root.path}/{_RDMA}/{name}"
        parent = sysfs.link_name(f"{folder}/device") or ""
        address, netdevs = pci_address(parent), sysfs.names(f"{folder}/device/net")
        if any(map(excluded, (name, *netdevs))) or (address and excluded(address)):
            return None
        if _is_software(name, folder):
            address = None  # that of the Ethernet card beneath it, if anything
            netdevs = (sysfs.peek(f"{folder}/parent") or sysfs.peek(f"{folder}/ports/1/gid_attrs/ndevs/0")).split()
            if any(map(excluded, netdevs)):
                return None
        elif not _is_mellanox(name, folder):
            return None
        virtual = sysfs.exists(f"{folder}/device/physfn") or ".sf." in parent  # a subfunction is as good as one
        return Nic(
            name=printable(name),
            pci=address,
            guid=printable(_files.peek(f"{folder}/node_guid")) or None,
            board=printable(_files.peek(f"{folder}/board_id")),
            firmware=printable(_files.peek(f"{folder}/fw_ver")),
            netdevs=tuple(map(printable, netdevs)),
            virtual_function=virtual,
            management=not self._management.isdisjoint(netdevs),
            ports=self._ports(folder, netdevs, counted=not virtual),
        )

    @reading
    def _ports(self, folder: str, netdevs: list[str], *, counted: bool) -> Reading[tuple[Port, ...]]:
        numbers = sysfs.numbered(f"{folder}/ports")
        return tuple(self._port(f"{folder}/ports/{number}", number, netdevs, counted) for number in numbers)

    def _port(self, folder: str, number: int, netdevs: list[str], counted: bool) -> Port:
        state = _word(_files.read(f"{folder}/state"))
        if not state:
            raise ValueError(f"{folder}/state is empty")
        physical_state = _word(_files.peek(f"{folder}/phys_state"))
        link_layer = printable(_files.peek(f"{folder}/link_layer")) or "InfiniBand"
        rate = _RATE.match(_files.peek(f"{folder}/rate"))  # some kernels refuse it while the port is down
        paths = {}
        if counted and physical_state != "Disabled":
            paths = {name: f"{folder}/{group}/{name}" for name, group in _COUNTERS.items()}
            if link_layer == "Ethernet" and (netdev := self._netdev(number, netdevs)):
                paths["carrier_down_count"] = f"{netdev}/carrier_down_count"
        return Port(
            number=number,
            link_layer=link_layer,
            state=state,
            physical_state=physical_state,
            rate=float(rate[1]) if rate else None,
            width=int(rate[2]) if rate and rate[2] else None,
            counters={name: count for name, path in paths.items() if (count := self._counter(path)) is not None},
        )

    def _netdev(self, port: int, netdevs: list[str]) -> str | None:
        """The folder of a port's own interface. A function may also have another port's, and representors."""
        for name in netdevs:
            folder = f"{self._root.path}/{_NET}/{name}"
            if len(netdevs) == 1 or (
                sysfs.peek(f"{folder}/dev_port") == str(port - 1) and "pf" not in sysfs.peek(f"{folder}/phys_port_name")
            ):
                return folder
        return None

    def _counter(self, path: str) -> int | None:
        if path in self._refused:
            return None
        try:
            # An interface may change names with another while no RDMA device does.
            return int(sysfs.read(path) if _NET in path else _files.read(path))
        except ValueError:  # "N/A (no PMA)"
            return None
        except OSError as error:
            # Firmware restricts some functions, and the driver logs every refusal.
            if error.errno == errno.EINVAL:
                self._refused[path] = self._clock() + _REFUSED_FOR
            return None


def _word(text: str) -> str:
    """`ACTIVE`, of `4: ACTIVE`."""
    return printable(text.rpartition(":")[2].strip())


def _is_software(name: str, folder: str) -> bool:
    if name.startswith("mlx"):
        return False
    return name.startswith(("rxe", "siw")) or sysfs.peek(f"{folder}/node_desc") in ("rxe", "Software iWARP stack")


def _is_mellanox(name: str, folder: str) -> bool:
    """Whether the device is Mellanox's. udev may have named it after its slot, as in ibp26s0."""
    if name.startswith("smi"):  # a ConnectX-8's second face, for subnet management, at the same address
        return False
    return name.startswith(("mlx4", "mlx5")) or sysfs.peek(f"{folder}/device/vendor") == f"{MELLANOX:#06x}"


def _management_interfaces(root: Root) -> set[str]:
    """The interfaces of the preferred default route, and all that lie beneath them."""
    # proc/net is the reader's own network namespace, which in a container is not the host's.
    net = f"{root.path}/proc/1/net" if sysfs.exists(f"{root.path}/proc/1/net") else f"{root.path}/proc/net"
    # IPv4 first: a router advertisement gives every RoCE rail an IPv6 default route of the same metric.
    routes = _default_routes(f"{net}/route", _IPV4_DEFAULT, 10) or _default_routes(
        f"{net}/ipv6_route", _IPV6_DEFAULT, 16
    )
    lowest = min((metric for metric, _ in routes), default=0)
    found: set[str] = set()
    left = [name for metric, name in routes if metric == lowest]
    while left:
        if (name := left.pop()) not in found:
            found.add(name)
            entries = sysfs.names(f"{root.path}/{_NET}/{name}")
            left += [entry.removeprefix("lower_") for entry in entries if entry.startswith("lower_")]
    return found


def _default_routes(path: str, pattern: re.Pattern[str], base: int) -> list[tuple[int, str]]:
    routes = [(int(match["metric"], base), match["name"]) for match in pattern.finditer(sysfs.peek(path))]
    return [(metric, name) for metric, name in routes if name not in ("lo", "*")]  # those two lead nowhere


def exclusion(patterns: Iterable[str]) -> Excluded:
    """Whether the settings' entries cover an address or a name. An address without a function covers all of them."""
    globs = []
    for pattern in patterns:
        if address := pci_address(pattern):
            globs.append(address if "." in address else f"{address}.?")
        else:
            globs += [pattern, pattern.lower(), f"0000:{pattern.lower()}"] if ":" in pattern else [pattern]
    return (lambda name: any(fnmatchcase(name, glob) for glob in globs)) if globs else nothing


def resolve_excluded(root: Root, patterns: tuple[str, ...]) -> tuple[str, ...]:
    """The ids of the devices that the settings' entries mean now. A full address counts even if it is absent."""
    excluded = exclusion(patterns)
    ids = {address for address in map(pci_address, patterns) if address and "." in address}
    ids.update(device for device, names in _named_devices(root) if any(map(excluded, (device, *names))))
    return tuple(sorted(ids))


def _named_devices(root: Root) -> Iterator[tuple[str, list[str]]]:
    for address in sysfs.names(f"{root.path}/{DEVICES}"):
        yield address, device_names(f"{root.path}/{DEVICES}/{address}")
    for name in sysfs.names(f"{root.path}/{_RDMA}"):
        device = f"{root.path}/{_RDMA}/{name}/device"
        parent = None if name.startswith(("rxe", "siw")) else pci_address(sysfs.link_name(device) or "")
        yield parent or name, [name, *sysfs.names(f"{device}/net")]
