"""The fields of `--query-gpu` and `--query-compute-apps`, under nvidia-smi's names."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from ..model.gpu import ClockEvent, Gpu
from ..model.pci import SPEEDS, Kind, pci_address
from ..model.reading import Unknown, Unsupported
from ..model.snapshot import Process, Snapshot


class Row(NamedTuple):
    snapshot: Snapshot
    gpu: Gpu
    health: str
    devices: int
    process: Process | None = None
    holder: str = ""


Read = Callable[[Row], object]


class Field:
    """A column. `names` is its name, then its aliases."""

    def __init__(self, names: str, help: str, read: Read, unit: str = "", absent: str = "[N/A]") -> None:
        self.name, *self.aliases = names.split()
        self.help, self.read, self.unit, self.absent = help, read, unit, absent

    @property
    def heading(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name


_GENERATIONS = {speed: generation for generation, speed in SPEEDS.items()}
_RECOVERY_ACTIONS = dict(enumerate(("None", "Reset", "Reboot", "Drain P2P", "Drain and Reset")))
_RECOVERY_ACTIONS |= {5: "Recover IMEX Domain", 6: "Bus Reset", 7: "System Reboot"}
_CLOCK_EVENTS = {
    ClockEvent.GPU_IDLE: "having nothing to do",
    ClockEvent.APPLICATIONS_CLOCKS_SETTING: "the application clocks setting",
    ClockEvent.SW_POWER_CAP: "the power limit",
    ClockEvent.HW_SLOWDOWN: "the hardware, for heat or power",
    ClockEvent.HW_THERMAL_SLOWDOWN: "the hardware, for heat",
    ClockEvent.HW_POWER_BRAKE_SLOWDOWN: "the system's power brake",
    ClockEvent.SW_THERMAL_SLOWDOWN: "the driver, for heat",
    ClockEvent.SYNC_BOOST: "another GPU of its sync boost group",
}


def _at(path: str, show: Callable[[Any], object] = lambda value: value) -> Read:
    """Follow attributes from the row, as far as there are values."""

    def read(row: Row) -> object:
        value: object = row
        for name in path.split("."):
            value = getattr(value, name)
            if value is None or isinstance(value, Unknown | Unsupported):
                return value
        return show(value)

    return read


def _yes(value: bool) -> str:
    return "Yes" if value else "No"


def _enabled(value: object) -> str:
    return "Enabled" if value else "Disabled"


def _mib(size: int) -> int:
    return -(-size >> 20)  # nvidia-smi rounds up


def _timestamp(seconds: float) -> str | None:
    if not 0 < seconds < 1e11:
        return None
    return datetime.fromtimestamp(seconds).strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]


def _bus_id(pci: str) -> str:
    domain, _, rest = pci.upper().partition(":")
    return f"{domain:0>8}:{rest}"


def _address_part(place: int) -> Read:
    def show(pci: str) -> str | None:
        address = pci_address(pci)
        return address and "0x" + address.upper().partition(".")[0].split(":")[place]

    return _at("gpu.pci", show)


def _device_id(row: Row) -> str | None:
    models = {device.address: device.model for device in row.snapshot.on_bus(Kind.GPU, Kind.NPU)}
    vendor, _, device = models.get(row.gpu.pci, "").upper().partition(":")
    return f"0x{device}{vendor}" if device else None


def _reserved(gpu: Gpu) -> int | None:
    total, used, free = gpu.memory_total, gpu.memory_used, gpu.memory_free
    if isinstance(total, int) and isinstance(used, int) and isinstance(free, int):
        return _mib(max(total - used - free, 0))
    return None


def _clock_event(bit: ClockEvent, cause: str) -> Field:
    name = str(bit.name).lower()
    return Field(
        f"clocks_event_reasons.{name} clocks_throttle_reasons.{name}",
        f"Whether the clocks are held down by {cause}.",
        _at("gpu.clock_events", lambda mask: "Active" if mask & bit else "Not Active"),
    )


# A table reads best with a field on a line or two.
# fmt: off
FIELDS: tuple[Field, ...] = (
    Field("health", "smid's verdict: healthy, degraded, faulty, unknown or unsupported.", _at("health")),
    Field("timestamp", "When the reading was taken, in local time.", _at("snapshot.time", _timestamp)),
    Field("driver_version", "The NVIDIA driver's version.", _at("snapshot.nvidia.driver_version")),
    Field("kmd_version", "The kernel module's version.", _at("snapshot.nvidia.driver_version")),
    Field("count", "The number of devices, with those that do not answer.", _at("devices")),
    Field("index", "The device's number. It can change at a reboot.",
          _at("gpu.index", lambda index: index if index >= 0 else None)),
    Field("name gpu_name", "The product's name.", _at("gpu.name")),
    Field("serial gpu_serial", "The serial number on the board.", _at("gpu.serial")),
    Field("uuid gpu_uuid", "The GPU's unique id.", _at("gpu.uuid")),
    Field("vbios_version", "The version of the board's firmware.", _at("gpu.vbios")),
    Field("pci.bus_id gpu_bus_id", "The PCI address.", _at("gpu.pci", _bus_id)),
    Field("pci.domain", "The PCI domain, in hex.", _address_part(0)),
    Field("pci.bus", "The PCI bus, in hex.", _address_part(1)),
    Field("pci.device", "The PCI device, in hex.", _address_part(2)),
    Field("pci.device_id", "The PCI device and vendor ids, in hex.", _device_id),
    Field("pcie.link.gen.current", "The link's generation. It drops when idle.",
          _at("gpu.pcie.speed", _GENERATIONS.get)),
    Field("pcie.link.gen.gpucurrent", "The same, by its newer name.", _at("gpu.pcie.speed", _GENERATIONS.get)),
    Field("pcie.link.gen.max", "The best generation in this slot.", _at("gpu.pcie.max_speed", _GENERATIONS.get)),
    Field("pcie.link.width.current", "The link's lanes.", _at("gpu.pcie.width")),
    Field("pcie.link.width.max", "The most lanes in this slot.", _at("gpu.pcie.max_width")),
    Field("persistence_mode", "Whether the driver keeps an unused GPU set up.", _at("gpu.persistence", _enabled)),
    Field("mig.mode.current", "Whether the GPU is split by MIG.", _at("gpu.mig", _enabled)),
    Field("gpu_recovery_action", "What the driver says must be done to recover the GPU.",
          _at("gpu.recovery_action", lambda action: _RECOVERY_ACTIONS.get(action, action))),
    Field("fan.speed", "The fan's speed.", _at("gpu.fan"), "%"),
    Field("pstate", "The performance state, from P0, the fastest.", _at("gpu.pstate", "P{}".format)),
    Field("clocks_event_reasons.active clocks_throttle_reasons.active", "The mask of what holds the clocks down.",
          _at("gpu.clock_events", "0x{:016X}".format)),
    *(_clock_event(bit, cause) for bit, cause in _CLOCK_EVENTS.items()),
    Field("memory.total", "All of the memory.", _at("gpu.memory_total", _mib), "MiB"),
    Field("memory.reserved", "Memory that the driver keeps.", _at("gpu", _reserved), "MiB"),
    Field("memory.used", "Memory in use.", _at("gpu.memory_used", _mib), "MiB"),
    Field("memory.free", "Memory that is left.", _at("gpu.memory_free", _mib), "MiB"),
    Field("utilization.gpu", "The share of time spent computing.", _at("gpu.utilization"), "%"),
    Field("utilization.memory", "The share of time that memory was busy.", _at("gpu.memory_utilization"), "%"),
    Field("ecc.mode.current", "Enabled, or N/A where ECC is off or absent.", _at("gpu.ecc", _enabled)),
    *(
        Field(f"ecc.errors.{kind}.{period}.total", f"All {kind} errors {since}.", _at(f"gpu.ecc.{period}_{kind}"))
        for kind in ("corrected", "uncorrected")
        for period, since in (("volatile", "since the driver loaded"), ("aggregate", "in the GPU's life"))
    ),
    Field("ecc.errors.uncorrected.aggregate.sram.thresholdExceeded", "Whether SRAM errors call for a replacement.",
          _at("gpu.sram_threshold_exceeded", _yes)),
    Field("retired_pages.single_bit_ecc.count retired_pages.sbe", "Pages given up for single-bit errors.",
          _at("gpu.retired.single_bit")),
    Field("retired_pages.double_bit.count retired_pages.dbe", "Pages given up for double-bit errors.",
          _at("gpu.retired.double_bit")),
    Field("retired_pages.pending", "Whether a page waits to be retired.", _at("gpu.retired.pending", _yes)),
    Field("remapped_rows.correctable remapped_rows.sbe", "Rows replaced for correctable errors.",
          _at("gpu.remap.correctable")),
    Field("remapped_rows.uncorrectable remapped_rows.dbe", "Rows replaced for uncorrectable errors.",
          _at("gpu.remap.uncorrectable")),
    Field("remapped_rows.pending", "Whether a row waits for a reset.", _at("gpu.remap.pending", _yes)),
    Field("remapped_rows.failure", "Whether a row could not be replaced.", _at("gpu.remap.failed", _yes)),
    Field("temperature.gpu", "The core's temperature, in °C.", _at("gpu.temperature")),
    Field("temperature.gpu.tlimit", "°C left below the maximum operating temperature.", _at("gpu.temperature_margin")),
    Field("temperature.memory", "The memory's temperature, in °C.", _at("gpu.memory_temperature"), absent="N/A"),
    Field("power.draw", "The board's power draw.", _at("gpu.power"), "W"),
    Field("power.limit gpu.power.requested_limit", "The power limit in force.", _at("gpu.power_limit"), "W"),
    Field("enforced.power.limit gpu.power.current_limit", "The power limit in force.", _at("gpu.power_limit"), "W"),
    Field("clocks.current.sm clocks.sm", "The SM clock.", _at("gpu.sm_clock"), "MHz"),
    Field("clocks.current.memory clocks.mem", "The memory clock.", _at("gpu.memory_clock"), "MHz"),
    Field("clocks.max.sm", "The fastest SM clock.", _at("gpu.sm_clock_max"), "MHz"),
    Field("fabric.state", "How far the GPU is in joining the NVSwitch fabric.",
          _at("gpu.fabric.state", str.title), absent="N/A"),
    Field("fabric.status", "Success, or why the GPU could not join.",
          _at("gpu.fabric", lambda fabric: fabric.error or ("Success" if fabric.state == "completed" else None)),
          absent="N/A"),
    Field("fabric.cliqueId", "The GPU's NVLink partition.", _at("gpu.fabric.clique"), absent="N/A"),
    Field("fabric.clusterUuid", "The GPU's NVLink cluster; all zeros outside a multi-node one.",
          _at("gpu.fabric", lambda fabric: fabric.cluster_uuid or "00000000-0000-0000-0000-000000000000"),
          absent="N/A"),
)
# fmt: on

APP_FIELDS: tuple[Field, ...] = (
    Field("timestamp", "When the reading was taken, in local time.", _at("snapshot.time", _timestamp)),
    Field("gpu_name", "The GPU's product name.", _at("gpu.name")),
    Field("gpu_bus_id", "The GPU's PCI address.", _at("gpu.pci", _bus_id)),
    Field("gpu_serial", "The serial number on the GPU's board.", _at("gpu.serial")),
    Field("gpu_uuid", "The GPU's unique id.", _at("gpu.uuid")),
    Field("pid", "The process's id on the host.", _at("process.pid")),
    Field("process_name name", "The program's name as the kernel has it, with no path.", _at("process.name")),
    Field("used_gpu_memory used_memory", "What the process uses on this GPU.", _at("process.memory", _mib), "MiB"),
    Field("holder", "smid's own: the pod, job or user that the process belongs to.", _at("holder")),
)
