"""PCI addresses, devices and their paths to the CPU."""

import re
from enum import StrEnum

from .reading import UNSUPPORTED, Reading, Value

PCI_PATTERN = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"  # a whole address, to build other patterns from
_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?)")

# Gigatransfers a second, by PCIe generation.
SPEEDS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0, 7: 128.0}


def pci_address(text: str) -> str | None:
    """The address as sysfs spells it, or None if `text` is none. A missing function stays missing."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def pci_of(subject: str) -> str | None:
    """The address of a subject that is a device. An NPU's subject is `address/chip`."""
    return pci_address(subject.partition("/")[0])


class Kind(StrEnum):
    GPU = "gpu"
    NVSWITCH = "nvswitch"
    NIC = "nic"
    NPU = "npu"


class Link(Value, frozen=True, kw_only=True):
    speed: float  # GT/s
    width: int
    max_speed: float | None = None
    max_width: int | None = None


class Aer(Value, frozen=True, kw_only=True):
    """Advanced Error Reporting totals since boot."""

    correctable: int = 0
    nonfatal: int = 0
    fatal: int = 0


class Hop(Value, frozen=True, kw_only=True):
    """A bridge on the way to a device, or the device itself."""

    address: str
    link: Reading[Link] = UNSUPPORTED
    aer: Reading[Aer] = UNSUPPORTED
    acs_redirects: Reading[bool] = UNSUPPORTED  # peer-to-peer traffic is sent up to the root complex


class PciDevice(Value, frozen=True, kw_only=True):
    address: str
    kind: Kind
    model: str = ""  # vendor:device, such as 10de:2330
    driver: str | None = None
    numa: Reading[int] = UNSUPPORTED  # -1 when the firmware names none
    virtual_function: bool = False
    path: tuple[Hop, ...] = ()  # from the root port down; the last hop is the device

    @property
    def id(self) -> str:
        return self.address

    @property
    def passed_through(self) -> bool:
        """Given to a virtual machine: the host can count it, and see nothing else."""
        return self.driver is not None and ("vfio" in self.driver or self.driver == "pci-stub")
