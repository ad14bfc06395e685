"""The hardware that smid remembers."""

import msgspec

from .gpu import Ecc, Gpu
from .pci import Kind
from .reading import Unknown, value_or

NVML_LINK = "nvml"  # in `Part.pcie`, a GPU's link as NVML reads it; in a virtual machine sysfs shows another
# In `Baseline.services`, where the GPU Operator or the Network Operator brings the driver.
DRIVER_CONTAINER, RDMA_CONTAINER = "driver-container", "rdma-driver-container"


class Lanes(msgspec.Struct, frozen=True, omit_defaults=True):
    """The best that a PCIe link (GT/s) or an RDMA port (Gb/s) has been."""

    speed: float = 0
    width: int = 0


class Setup(msgspec.Struct, frozen=True, omit_defaults=True):
    """What should be alike on a host's GPUs of one model. None where it is not known."""

    ecc: bool | None = None
    power_limit: float | None = None
    vbios: str | None = None

    @classmethod
    def of(cls, gpu: Gpu) -> "Setup":
        # Under MIG, NVML may give no counts although ECC is on.
        ecc = None if isinstance(gpu.ecc, Unknown) or gpu.mig is True else isinstance(gpu.ecc, Ecc)
        return cls(ecc, value_or(gpu.power_limit, None), gpu.vbios)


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
    mig: tuple[str, ...] = ()  # the profiles of its instances
    management: bool = False
    accepted: bool = False  # a person vouched for it as it is, so it may differ from its siblings
    accepted_setup: Setup = Setup()


class Start(msgspec.Struct, frozen=True, omit_defaults=True):
    """When smid first looked at this host. Without a boot, that is the next reading."""

    boot: str = ""
    uptime: float = 0


class Baseline(msgspec.Struct, omit_defaults=True):
    since: Start | None = None  # None if nothing is remembered, or if that start was never recorded
    accepted: bool = False  # a person vouched for the host as it is
    identity: dict[str, str] = {}
    parts: dict[str, Part] = {}
    modules: set[str] = set()
    services: set[str] = set()
    enabled: dict[str, bool] = {}  # by service: whether its unit was ever enabled while it ran
    numa: dict[str, int] = {}  # bytes of memory, by node
    kubelet_answered: bool = False
    sensors: set[str] = set()  # those seen working

    def of_kind(self, *kinds: Kind) -> list[Part]:
        return [part for part in self.parts.values() if part.kind in kinds]
