"""The hardware that smid remembers."""

import msgspec

from .pci import Kind

NVML_LINK = "nvml"  # in `Part.pcie`, a GPU's link as NVML reads it; in a virtual machine sysfs shows another


class Lanes(msgspec.Struct, frozen=True, omit_defaults=True):
    """The best that a PCIe link (GT/s) or an RDMA port (Gb/s) has been."""

    speed: float = 0
    width: int = 0


class Part(msgspec.Struct, omit_defaults=True):
    id: str
    kind: Kind
    name: str = ""
    uuid: str | None = None  # a GPU's UUID, a NIC's GUID or an NPU's serial; None until it has answered
    serial: str | None = None
    on_bus: bool = False  # sysfs has shown it; a sandbox may show it through NVML alone
    numa: int | None = None
    links: int = 0  # NVLinks up, or HCCS lanes
    pcie: dict[str, Lanes] = {}  # by the address of each hop
    ports: dict[int, Lanes] = {}  # those that have been up
    management: bool = False
    accepted: bool = False  # a person vouched for it as it is, so it may differ from its siblings


class Baseline(msgspec.Struct, omit_defaults=True):
    identity: dict[str, str] = {}
    parts: dict[str, Part] = {}
    modules: set[str] = set()
    services: set[str] = set()
    numa: dict[str, int] = {}  # bytes of memory, by node
    kubelet_answered: bool = False
    sensors: set[str] = set()  # those seen working

    def of_kind(self, *kinds: Kind) -> list[Part]:
        return [part for part in self.parts.values() if part.kind in kinds]
