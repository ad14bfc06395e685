"""Everything that the checks read, at one moment."""

from enum import StrEnum

from .findings import Judgement
from .gpu import Gpu, Nvidia
from .pci import Kind, PciDevice
from .reading import UNSUPPORTED, Reading, Value, value_or


class Machine(Value, frozen=True, kw_only=True):
    hostname: str = ""
    boot_id: str = ""
    uptime: float | None = None  # seconds
    kernel: str = ""
    serial: str | None = None  # of the chassis; only root may read it
    identity: dict[str, str] = {}  # digests of `machine-id` and `product_uuid`, where readable
    virtual: bool = False


class Port(Value, frozen=True, kw_only=True):
    number: int
    link_layer: str  # InfiniBand or Ethernet
    state: str  # the kernel's word: ACTIVE, DOWN, INIT, ARMED
    physical_state: str = ""  # LinkUp, Polling, Disabled, ...
    rate: float | None = None  # Gb/s
    width: int | None = None  # lanes
    counters: dict[str, int] = {}  # error counters by sysfs name; those that are no number are left out

    @property
    def up(self) -> bool:
        return self.state == "ACTIVE"


class Nic(Value, frozen=True, kw_only=True):
    """An RDMA device."""

    name: str  # mlx5_0; may change at a reboot
    pci: str | None = None  # None for a software device
    guid: str | None = None
    board: str = ""
    firmware: str = ""
    netdevs: tuple[str, ...] = ()
    virtual_function: bool = False
    management: bool = False  # carries the host's default route, itself or through a bond, bridge or VLAN
    ports: Reading[tuple[Port, ...]] = UNSUPPORTED

    @property
    def id(self) -> str:
        return self.pci or self.name


class NumaNode(Value, frozen=True, kw_only=True):
    number: int
    cpus: str = ""  # 0-31,64-95; empty for a node of memory alone, such as a Grace Hopper GPU's
    memory: int = 0  # bytes

    @property
    def id(self) -> str:
        return f"node{self.number}"


class Module(Value, frozen=True, kw_only=True):
    name: str
    references: int = 0
    used_by: tuple[str, ...] = ()


class ServiceName(StrEnum):
    FABRIC_MANAGER = "fabric-manager"
    NVLSM = "nvlsm"
    PERSISTENCED = "persistenced"
    IMEX = "imex"
    RUNTIME = "container-runtime"
    KUBELET = "kubelet"


class Service(Value, frozen=True, kw_only=True):
    name: ServiceName
    running: bool = False
    unit: str | None = None  # the systemd unit installed for it, if any
    enabled: bool = False  # that unit starts at boot
    masked: bool = False  # its unit is, and so it has none
    containerized: bool = False  # the running process belongs to a container
    transient: bool = False  # it runs in someone's session or container, so nothing says that it must go on

    @property
    def id(self) -> str:
        return self.name.value


class Kubelet(Value, frozen=True, kw_only=True):
    healthz: Reading[str] = UNSUPPORTED  # "ok", or what came instead: "connection refused"
    api_path: Reading[str] = UNSUPPORTED  # "ok" if the server in the kubelet's kubeconfig accepts a connection


class NodeReport(Value, frozen=True, kw_only=True):
    """What the API server says of this node. Unknown as a whole while smid cannot reach the server."""

    lease_age: Reading[float] = UNSUPPORTED  # seconds since the kubelet renewed its Lease
    advertised_gpus: Reading[int] = UNSUPPORTED  # allocatable nvidia.com/gpu
    dra: bool = False  # none is allocatable, and NVIDIA's DRA driver publishes devices instead


class Operators(Value, frozen=True, kw_only=True):
    """What Kubernetes operators run on this host."""

    rdma_container: bool = False  # the Network Operator's driver container
    dra: bool = False  # NVIDIA's DRA driver


class Capacity(Value, frozen=True, kw_only=True):
    cpus: int  # logical, and online
    memory: int  # bytes


class Folder(Value, frozen=True, kw_only=True):
    mounted: bool  # a filesystem is mounted just here
    free: int | None = None  # bytes; None if there is no such folder


class Place(Value, frozen=True, kw_only=True):
    """A path that the settings expect something of."""

    id: str
    folder: Reading[Folder]


class MemoryErrors(Value, frozen=True, kw_only=True):
    """One memory controller's EDAC totals since boot."""

    id: str  # mc0
    corrected: int = 0
    uncorrected: int = 0
    firmware_first: bool = False  # the firmware reports to EDAC, which counts its mere notes as uncorrected


class DiskSpace(Value, frozen=True, kw_only=True):
    total: int  # bytes
    free: int  # bytes that a process without privileges may still write
    inodes: int = 0
    free_inodes: int = 0
    read_only: bool = False  # unexpectedly: not an immutable image or a read-only bind mount


class Disk(Value, frozen=True, kw_only=True):
    id: str  # the path on the host
    space: Reading[DiskSpace] = UNSUPPORTED


class Sensor(Value, frozen=True, kw_only=True):
    id: str  # unique and stable across reboots: "nct6775 fan2", "ipmi PS1 Status"
    kind: str  # fan or power-supply
    ok: bool
    detail: str = ""


class Npu(Value, frozen=True, kw_only=True):
    """One Ascend chip. The chips of a 310P card share an address."""

    pci: str
    card: int
    chip: int
    index: int
    name: str = ""
    serial: str | None = None
    health: Reading[str] = UNSUPPORTED  # OK, Warning, Alarm or Critical
    temperature: Reading[int] = UNSUPPORTED
    power: Reading[float] = UNSUPPORTED
    utilization: Reading[int] = UNSUPPORTED
    memory_used: Reading[int] = UNSUPPORTED  # bytes; HBM where there is any
    memory_total: Reading[int] = UNSUPPORTED
    uncorrected_errors: Reading[int] = UNSUPPORTED  # double-bit errors since the last reset
    isolated_pages: Reading[int] = UNSUPPORTED  # pages given up for double-bit errors
    hccs_ok: Reading[bool] = UNSUPPORTED
    hccs_lanes: Reading[int] = UNSUPPORTED  # lanes in use, over all links

    @property
    def id(self) -> str:
        return f"{self.pci}/{self.chip}"


class Process(Value, frozen=True, kw_only=True):
    pid: int
    name: str
    memory: int | None = None  # bytes, on this GPU


class Tenant(Value, frozen=True, kw_only=True):
    """On whose behalf a workload runs. What its scheduler does not say is empty."""

    owner: str = ""  # "pytorchjob ml/llama", "user alice"
    queue: str = ""  # Kueue's or Volcano's, or a Slurm partition
    account: str = ""


class Use(Value, frozen=True, kw_only=True):
    """One workload's hold on one GPU. With no processes, it is allocated and nothing more."""

    gpu: str  # the device's id
    holder: str  # "pod ml/train-0", "job 4711", or "user alice" outside any scheduler
    processes: tuple[Process, ...] = ()
    tenant: Tenant = Tenant()


class Sharing(StrEnum):
    """A way in which several workloads share one GPU."""

    MIG = "mig"
    TIME_SLICING = "time-slicing"
    MPS = "mps"
    HAMI = "hami"


class Pressure(Value, frozen=True, kw_only=True):
    """The percent of the last minute in which some task stalled."""

    cpu: float
    io: float


class Snapshot(Value, frozen=True, kw_only=True):
    time: float = 0.0  # seconds since the epoch, for people; decisions use `Now`
    machine: Machine = Machine()
    pci: Reading[tuple[PciDevice, ...]] = UNSUPPORTED
    nvidia: Reading[Nvidia] = UNSUPPORTED
    nics: Reading[tuple[Nic, ...]] = UNSUPPORTED
    modules: Reading[tuple[Module, ...]] = UNSUPPORTED
    numa: Reading[tuple[NumaNode, ...]] = UNSUPPORTED
    services: Reading[tuple[Service, ...]] = UNSUPPORTED
    kubelet: Reading[Kubelet] = UNSUPPORTED
    node: Reading[NodeReport] = UNSUPPORTED
    memory: Reading[tuple[MemoryErrors, ...]] = UNSUPPORTED
    disks: Reading[tuple[Disk, ...]] = UNSUPPORTED
    capacity: Reading[Capacity] = UNSUPPORTED  # read only where the settings expect some
    places: tuple[Place, ...] = ()
    operators: Reading[Operators] = UNSUPPORTED
    sensors: Reading[tuple[Sensor, ...]] = UNSUPPORTED
    npus: Reading[tuple[Npu, ...]] = UNSUPPORTED
    uses: Reading[tuple[Use, ...]] = UNSUPPORTED
    sharing: Reading[tuple[Sharing, ...]] = UNSUPPORTED  # but for MIG, which each GPU tells
    pressure: Reading[Pressure] = UNSUPPORTED
    kernel_log: Reading[bool] = UNSUPPORTED  # True while it is being followed
    excluded: tuple[str, ...] = ()  # ids of the devices that the settings leave out
    probes: dict[str, Judgement] = {}  # from plug-ins and scripts, by check

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The GPUs that answered."""
        return self.nvidia.gpus if isinstance(self.nvidia, Nvidia) else ()

    @property
    def accelerators(self) -> tuple[Gpu | Npu, ...]:
        """The GPUs and NPUs that answered."""
        return (*self.gpus, *value_or(self.npus, ()))

    @property
    def dra(self) -> bool:
        """Whether Kubernetes hands out the GPUs by dynamic resource allocation."""
        return value_or(self.operators, Operators()).dra or value_or(self.node, NodeReport()).dra

    def service(self, name: ServiceName) -> Service:
        return next((service for service in value_or(self.services, ()) if service.name is name), Service(name=name))

    def on_bus(self, *kinds: Kind) -> list[PciDevice]:
        """Physical devices of these kinds."""
        return [device for device in value_or(self.pci, ()) if device.kind in kinds and not device.virtual_function]
