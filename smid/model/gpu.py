"""What NVML says of the driver and of each GPU."""

import re
from enum import IntFlag, StrEnum

from .pci import Link
from .reading import UNSUPPORTED, Reading, Value

DRIVER = "nvidia"  # the subject of what is wrong with the driver as a whole, or with a GPU that it does not name
SWITCH = "switch"
BUS_RESET = 6  # the driver's recovery action for what a function-level reset does not mend
RESET_ACTIONS = frozenset({1, 4, BUS_RESET})  # those that ask for a reset, and end with one


class ClockEvent(IntFlag):
    """NVML's bits for what holds a GPU's clocks down, by nvidia-smi's names."""

    GPU_IDLE = 0x1
    APPLICATIONS_CLOCKS_SETTING = 0x2
    SW_POWER_CAP = 0x4
    HW_SLOWDOWN = 0x8
    SYNC_BOOST = 0x10
    SW_THERMAL_SLOWDOWN = 0x20
    HW_THERMAL_SLOWDOWN = 0x40
    HW_POWER_BRAKE_SLOWDOWN = 0x80
    DISPLAY_CLOCKS_SETTING = 0x100


class Ecc(Value, frozen=True, kw_only=True):
    """Error totals. Volatile ones start again at a reset or a driver load; aggregate ones never do."""

    volatile_corrected: int = 0
    volatile_uncorrected: int = 0
    aggregate_corrected: int = 0
    aggregate_uncorrected: int = 0


class Remap(Value, frozen=True, kw_only=True):
    correctable: int = 0
    uncorrectable: int = 0
    pending: bool = False
    failed: bool = False


class Retired(Value, frozen=True, kw_only=True):
    single_bit: int = 0
    double_bit: int = 0
    pending: bool = False


class NvLink(Value, frozen=True, kw_only=True):
    index: int
    up: bool  # a link that sleeps to save power is up
    remote: str | None = None  # the address of the GPU at its other end, or SWITCH


class NvLinkErrors(Value, frozen=True, kw_only=True):
    """Totals over all of a GPU's links. Each generation has only some; the others stay 0."""

    crc: int = 0  # up to Hopper
    replay: int = 0  # up to Hopper
    recovery: int = 0  # the link retrained, and came back
    recovery_failed: int = 0  # Blackwell
    packet: int = 0  # Blackwell: malformed, overrun and receive errors
    symbol: int = 0  # Blackwell: what error correction could not mend
    integrity: int = 0  # Blackwell


class FabricState(StrEnum):
    NOT_STARTED = "not started"
    IN_PROGRESS = "in progress"
    COMPLETED = "completed"


class Fabric(Value, frozen=True, kw_only=True):
    """A GPU's place in an NVSwitch fabric. All but `state` holds only once that is completed."""

    state: FabricState
    error: str | None = None  # why registration failed
    cluster_uuid: str | None = None  # None where NVML gives all zeros: no multi-node domain
    clique: int | None = None
    faults: tuple[str, ...] = ()  # unhealthy summary, unhealthy route, misconfiguration
    limits: tuple[str, ...] = ()  # limited capacity, degraded bandwidth, a recovery under way


class GpuError(StrEnum):
    """NVML errors that blame the GPU, whichever call returned them."""

    RESET_REQUIRED = "reset required"
    CORRUPTED_INFOROM = "corrupted infoROM"
    INSUFFICIENT_POWER = "insufficient power"
    IRQ_ISSUE = "interrupt problem"


# In smid's words, in NVML's, and in those of nvidia-smi.
_HANDLE_ERRORS = {
    GpuError.INSUFFICIENT_POWER: re.compile(r"insufficient(?:ly| external)? power", re.IGNORECASE),
    GpuError.IRQ_ISSUE: re.compile(r"interrupt (?:problem|request issue)|GPU interrupts", re.IGNORECASE),
}


class Gpu(Value, frozen=True, kw_only=True):
    pci: str
    uuid: str
    index: int
    name: str = ""
    serial: str | None = None
    vbios: str | None = None
    minor: int | None = None
    errors: tuple[GpuError, ...] = ()
    inforom_pending: bool = False  # its validation has not ended, so `errors` may lack a corrupted infoROM
    recovery_action: Reading[int] = UNSUPPORTED  # NVML's numbering, which Xid 154 shares
    mig: Reading[bool] = UNSUPPORTED
    mig_profiles: tuple[str, ...] = ()  # one for each instance, such as 3g.40gb
    mig_uuids: tuple[str, ...] = ()  # likewise; schedulers allocate instances by these
    persistence: Reading[bool] = UNSUPPORTED
    pids: Reading[tuple[int, ...]] = UNSUPPORTED  # NVML's word, which has been garbage in some drivers; see `Use`
    process_memory: tuple[int, ...] = ()  # the bytes that each of them uses; 0 where the driver does not tell

    pstate: Reading[int] = UNSUPPORTED
    utilization: Reading[int] = UNSUPPORTED  # percent
    memory_utilization: Reading[int] = UNSUPPORTED  # percent
    sm_occupancy: Reading[int] = UNSUPPORTED  # percent, since the last reading; Hopper and later
    memory_bandwidth: Reading[int] = UNSUPPORTED  # percent of the peak, likewise
    pcie_load: Reading[int] = UNSUPPORTED  # percent of the link's capacity, in its busier direction
    memory_used: Reading[int] = UNSUPPORTED  # bytes, without what the driver reserves
    memory_free: Reading[int] = UNSUPPORTED
    memory_total: Reading[int] = UNSUPPORTED
    power: Reading[float] = UNSUPPORTED  # watts
    power_limit: Reading[float] = UNSUPPORTED
    fan: Reading[int] = UNSUPPORTED  # percent
    sm_clock: Reading[int] = UNSUPPORTED  # MHz
    sm_clock_max: Reading[int] = UNSUPPORTED
    memory_clock: Reading[int] = UNSUPPORTED
    clock_events: Reading[int] = UNSUPPORTED  # a mask of `ClockEvent`
    temperature: Reading[int] = UNSUPPORTED  # °C
    temperature_margin: Reading[int] = UNSUPPORTED  # °C left below the maximum operating temperature
    memory_temperature: Reading[int] = UNSUPPORTED
    memory_temperature_margin: Reading[int] = UNSUPPORTED  # from Ada on, the least that is left; see `heat`

    ecc: Reading[Ecc] = UNSUPPORTED  # unsupported while ECC is off
    remap: Reading[Remap] = UNSUPPORTED
    retired: Reading[Retired] = UNSUPPORTED
    sram_threshold_exceeded: Reading[bool] = UNSUPPORTED
    unrepairable_memory: Reading[bool] = UNSUPPORTED
    repair_pending: Reading[bool] = UNSUPPORTED  # a spare channel or TPC waits for a reset

    nvlinks: Reading[tuple[NvLink, ...]] = UNSUPPORTED  # unsupported under MIG, where NVML calls them all down
    nvlink_errors: Reading[NvLinkErrors] = UNSUPPORTED
    fabric: Reading[Fabric] = UNSUPPORTED
    pcie: Reading[Link] = UNSUPPORTED
    pcie_replays: Reading[int] = UNSUPPORTED

    @property
    def id(self) -> str:
        return self.pci


class UnreadGpu(Value, frozen=True, kw_only=True):
    """A GPU that NVML counts and cannot talk to."""

    index: int
    error: str
    lost: bool  # NVML said lost, or gave its unknown error
    pci: str | None = None

    @property
    def fault(self) -> GpuError | None:
        """What NVML blames for refusing the handle. With none, and the GPU not lost, smid may just not look."""
        return next((fault for fault, words in _HANDLE_ERRORS.items() if words.search(self.error)), None)


class DriverState(StrEnum):
    OK = "ok"
    NO_LIBRARY = "no library"
    NOT_LOADED = "not loaded"
    MISMATCH = "mismatch"
    DENIED = "denied"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    FAILED = "failed"
    CLOSED = "closed"  # smid let go of NVML, for a repair or for someone's maintenance


class Nvidia(Value, frozen=True, kw_only=True):
    state: DriverState
    detail: str = ""  # what went wrong, as a clause: "libnvidia-ml.so.1 was not found"
    starting: bool = False  # the time-out is of NVML's start, which is slow without persistence mode
    driver_version: str | None = None  # the kernel module's
    library_version: str | None = None
    cuda_version: str | None = None
    containerized: bool = False  # the GPU Operator's driver container owns the driver
    confined: bool = False  # this process may open only some of the host's GPUs
    excludes: bool = False  # the driver has a GPU that the settings leave out
    gpus: tuple[Gpu, ...] = ()
    unread: tuple[UnreadGpu, ...] = ()
