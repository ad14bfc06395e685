"""Accelerators, NVSwitches and NICs on the PCI bus, each with its path to the CPU."""

import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from ..model.pci import Aer, Hop, Kind, Link, PciDevice, pci_address
from ..model.reading import UNSUPPORTED, Reading, Unknown
from . import sysfs
from .open_files import OpenFiles
from .root import Root
from .sysfs import reading

Excluded = Callable[[str], bool]

DEVICES = "sys/bus/pci/devices"
NVIDIA, MELLANOX, HUAWEI = 0x10DE, 0x15B3, 0x19E5

_NO_WIDTH = (0, 63, 255)  # no link, or a register that read as all ones
_SPEED = re.compile(r"(\d+(?:\.\d+)?) ?GT/s")
_AER_FILES = ("aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal")

_SWITCH_MANAGER = "SMDL=SW_MNG"  # in the vital product data of some of a bridge's functions

_ACS_EVERY = 4  # readings
_FIRST_CAPABILITY = 0x100
_ACS_CAPABILITY = 0x000D
_ACS_CONTROL = 6
_ACS_REDIRECTS = 0x4 | 0x8  # requests, completions

_files = OpenFiles()


@dataclass(frozen=True)
class _Identity:
    """What cannot change while a device stays on the bus."""

    kind: Kind
    model: str
    virtual_function: bool
    bridges: dict[str, str]  # address -> folder, from the root port down


class PciReader:
    def __init__(self, root: Root) -> None:
        self._folder = str(root / DEVICES)
        # By address and inode, since another device may be plugged in at an old address. None: not of interest.
        self._identities: dict[tuple[str, int], _Identity | None] = {}
        self._acs: dict[str, Reading[bool]] = {}
        self._readings = 0
        self._limits: dict[str, tuple[float | None, int | None]] = {}  # the fastest and widest that each hop can be
        self._manages_switches: dict[str, bool] = {}
        self.switch_bridges: set[str] = set()

    @reading
    def read(self, excluded: Excluded) -> Reading[tuple[PciDevice, ...]]:
        present = _files.devices_in(self._folder)
        if not self._identities.keys() <= set(present):
            self._identities = {key: self._identities[key] for key in present if key in self._identities}
            self._limits = {}
        if self._readings % _ACS_EVERY == 0:
            self._acs = {}
        self._readings += 1
        bridges: dict[str, Hop] = {}  # siblings share them
        devices = sysfs.gather(self._device(key, excluded, bridges) for key in present)
        if isinstance(devices, tuple):
            return self._with_switch_bridges(devices)
        return devices if isinstance(devices, Unknown) else ()

    def _with_switch_bridges(self, devices: tuple[PciDevice, ...]) -> tuple[PciDevice, ...]:
        """Count the functions of a ConnectX bridge as NVSwitches, since HGX B200 and B300 have none on the bus."""
        kinds = {device.kind for device in devices}
        if Kind.NVSWITCH in kinds or Kind.GPU not in kinds:
            return devices
        nics = [device for device in devices if device.kind is Kind.NIC and not device.virtual_function]
        for nic in nics:
            if nic.id not in self._manages_switches and not nic.passed_through:  # once, since the firmware is slow
                self._manages_switches[nic.id] = _SWITCH_MANAGER in sysfs.peek(f"{self._folder}/{nic.id}/vpd")
        slots = {_slot(nic.id) for nic in nics if self._manages_switches.get(nic.id)}
        self.switch_bridges = {nic.id for nic in nics if _slot(nic.id) in slots}
        return tuple(
            replace(device, kind=Kind.NVSWITCH) if device.id in self.switch_bridges else device for device in devices
        )

    @reading
    def _device(self, key: tuple[str, int], excluded: Excluded, bridges: dict[str, Hop]) -> Reading[PciDevice]:
        if key in self._identities and self._identities[key] is None:
            return UNSUPPORTED
        address, folder = pci_address(key[0]), f"{self._folder}/{key[0]}"
        if address is None or (excluded is not nothing and any(map(excluded, (address, *device_names(folder))))):
            return UNSUPPORTED
        if key not in self._identities:
            self._identities[key] = _identify(folder)
        if (identity := self._identities[key]) is None:
            return UNSUPPORTED
        for bridge, place in identity.bridges.items():
            if bridge not in bridges:
                bridges[bridge] = Hop(address=bridge) if excluded(bridge) else self._hop(bridge, place, bridge=True)
        # A virtual function has no link of its own.
        last = Hop(address=address) if identity.virtual_function else self._hop(address, folder, bridge=False)
        return PciDevice(
            address=address,
            kind=identity.kind,
            model=identity.model,
            driver=sysfs.link_name(f"{folder}/driver"),
            numa=_numa_node(folder),
            virtual_function=identity.virtual_function,
            path=(*(bridges[bridge] for bridge in identity.bridges), last),
        )

    def _hop(self, address: str, folder: str, *, bridge: bool) -> Hop:
        # The link and ACS are in config space, and the kernel wakes a device to read that.
        if _files.peek(f"{folder}/power/runtime_status") in ("suspended", "suspending"):
            return Hop(address=address, aer=_aer(folder))
        if bridge and address not in self._acs:
            self._acs[address] = _acs_redirects(folder)
        acs = self._acs.get(address, UNSUPPORTED)
        return Hop(address=address, link=self._link(address, folder), aer=_aer(folder), acs_redirects=acs)

    @reading
    def _link(self, address: str, folder: str) -> Reading[Link]:
        speed = _speed(_files.read(f"{folder}/current_link_speed"))
        width = _width(_files.read(f"{folder}/current_link_width"))
        if speed is None or width is None:
            return UNSUPPORTED
        if None in self._limits.get(address, (None,)):
            fastest, widest = sysfs.peek(f"{folder}/max_link_speed"), sysfs.peek(f"{folder}/max_link_width")
            self._limits[address] = _speed(fastest), _width(widest)
        max_speed, max_width = self._limits[address]
        return Link(speed=speed, width=width, max_speed=max_speed, max_width=max_width)


def nothing(name: str) -> bool:
    """The `Excluded` of settings that exclude nothing."""
    return False


def device_names(folder: str) -> list[str]:
    """The RDMA devices and interfaces of a PCI function, learnt without opening any of its files."""
    return sysfs.names(f"{folder}/infiniband") + sysfs.names(f"{folder}/net")


def _slot(address: str) -> str:
    return address.rpartition(".")[0]


def _identify(folder: str) -> _Identity | None:
    vendor = sysfs.number(f"{folder}/vendor", 16)
    if vendor not in (NVIDIA, MELLANOX, HUAWEI):
        return None
    device = sysfs.number(f"{folder}/device", 16)
    kind = _kind(vendor, device, sysfs.number(f"{folder}/class", 16) >> 8)
    if kind is None:
        return None
    above = reversed(Path(folder).resolve().parents)
    bridges = {parent.name: str(parent) for parent in above if pci_address(parent.name) == parent.name}
    return _Identity(kind, f"{vendor:04x}:{device:04x}", sysfs.exists(f"{folder}/physfn"), bridges)


def _kind(vendor: int, device: int, subclass: int) -> Kind | None:
    if vendor == NVIDIA and subclass >> 8 == 0x03:
        return Kind.GPU
    if vendor == NVIDIA and subclass == 0x0680:
        return Kind.NVSWITCH
    if vendor == MELLANOX and (subclass >> 8 == 0x02 or subclass == 0x0C06):
        return Kind.NIC
    if vendor == HUAWEI and (device >> 8 == 0xD8 or device in (0xD500, 0xD100)):
        return Kind.NPU
    return None


@reading
def _numa_node(folder: str) -> Reading[int]:
    return sysfs.number(f"{folder}/numa_node")


@lru_cache(maxsize=32)
def _speed(text: str) -> float | None:
    match = _SPEED.match(text)
    return float(match[1]) if match else None


def _width(text: str) -> int | None:
    return int(text) if text.isdecimal() and int(text) not in _NO_WIDTH else None


@reading
def _aer(folder: str) -> Reading[Aer]:
    return _totals(*[_files.read_or(f"{folder}/{name}") for name in _AER_FILES])


@lru_cache(maxsize=64)
def _totals(*tables: str) -> Reading[Aer]:
    if not any(tables):
        return UNSUPPORTED
    # The last line of each is its total.
    correctable, nonfatal, fatal = (int(table.rsplit(maxsplit=1)[-1]) if table else 0 for table in tables)
    return Aer(correctable=correctable, nonfatal=nonfatal, fatal=fatal)


@reading
def _acs_redirects(folder: str) -> Reading[bool]:
    """Walks the extended capabilities. Every word is a bus transaction, so only the headers are read."""
    with io.FileIO(f"{folder}/config") as config:
        offset, visited = _FIRST_CAPABILITY, set()
        while offset >= _FIRST_CAPABILITY and offset not in visited:
            visited.add(offset)
            word = os.pread(config.fileno(), 4, offset)
            if len(word) < 4 or word == b"\xff" * 4:  # without privilege, the file ends after 64 bytes
                return UNSUPPORTED
            header = int.from_bytes(word, "little")
            if header & 0xFFFF == _ACS_CAPABILITY:
                control = os.pread(config.fileno(), 2, offset + _ACS_CONTROL)
                return bool(int.from_bytes(control, "little") & _ACS_REDIRECTS)
            offset = (header >> 20) & 0xFFC
    return False
