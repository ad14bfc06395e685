"""One `<gpu>` of `nvidia-smi -q -x`, in the spellings of every driver generation."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from xml.etree.ElementTree import Element

from ...model.gpu import ClockEvent, Ecc, Fabric, FabricState, Gpu, GpuError, Remap, Retired
from ...model.heat import memory_margin
from ...model.pci import SPEEDS, Link
from ...model.reading import UNSUPPORTED, Reading, Unknown, Unsupported, value_or
from ...model.text import printable

T = TypeVar("T")

_ABSENT = re.compile(r"|n/a|not supported|.*deprecated.*|function not found", re.IGNORECASE)
_YES_NO = dict.fromkeys(("yes", "true", "enabled", "active"), True)
_YES_NO |= dict.fromkeys(("no", "false", "disabled", "not active"), False)
# NVML's text for an error, which nvidia-smi prints in place of the value that it asked for.
_ERRORS = {
    "gpu requires reset": GpuError.RESET_REQUIRED,
    "gpu requires restart": GpuError.RESET_REQUIRED,
    "corrupted inforom": GpuError.CORRUPTED_INFOROM,
    "insufficient external power": GpuError.INSUFFICIENT_POWER,
    "interrupt request issue": GpuError.IRQ_ISSUE,
}
_UNREAD = {"unknown error", "insufficient permissions", *_ERRORS}
_RECOVERY_ACTIONS = {
    "none": 0,
    "reset": 1,
    "gpu reset": 1,
    "reboot": 2,
    "node reboot": 2,
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
    "bus reset": 6,
    "system reboot": 7,
}
_FABRIC_FAULTS = {("summary", "unhealthy"): "unhealthy", ("route_unhealthy", "true"): "unhealthy route"}
_FABRIC_LIMITS = {
    ("summary", "limited capacity"): "limited capacity",
    ("bandwidth", "degraded"): "degraded bandwidth",
    ("route_recovery_in_progress", "true"): "route recovery",
    ("access_timeout_recovery", "true"): "access timeout recovery",
}


def parse_gpu(gpu: Element, pci: str, index: int) -> Gpu:
    said = _everything_said(gpu)
    errors = tuple(dict.fromkeys(error for words, error in _ERRORS.items() if words in said))
    return Gpu(
        pci=pci,
        uuid=text_at(gpu, "uuid") or "",
        index=index,
        name=text_at(gpu, "product_name") or "",
        serial=text_at(gpu, "serial"),
        vbios=text_at(gpu, "vbios_version"),
        minor=value_or(_whole(gpu, "minor_number"), None),
        errors=errors,
        recovery_action=_recovery_action(gpu, errors),
        mig=_flag(gpu, "mig_mode/current_mig"),
        persistence=_flag(gpu, "persistence_mode"),
        pstate=_word(gpu, "performance_state", {f"p{state}": state for state in range(16)}),
        utilization=_whole(gpu, "utilization/gpu_util", "%"),
        memory_utilization=_whole(gpu, "utilization/memory_util", "%"),
        memory_used=_memory(gpu, "used"),
        memory_free=_memory(gpu, "free"),
        memory_total=_memory(gpu, "total"),
        power=_watts(gpu, "power_draw", "average_power_draw", "instant_power_draw"),
        power_limit=_watts(gpu, "current_power_limit", "enforced_power_limit", "power_limit"),
        fan=_whole(gpu, "fan_speed", "%"),
        sm_clock=_whole(gpu, "clocks/sm_clock", "MHz"),
        sm_clock_max=_whole(gpu, "max_clocks/sm_clock", "MHz"),
        memory_clock=_whole(gpu, "clocks/mem_clock", "MHz"),
        clock_events=_clock_events(gpu),
        temperature=_degrees(gpu, "gpu_temp"),
        temperature_margin=_gpu_margin(gpu),
        memory_temperature=_degrees(gpu, "memory_temp"),
        memory_temperature_margin=_memory_margin(gpu),
        ecc=_ecc(gpu),
        remap=_together(
            Remap,
            correctable=_whole(gpu, "remapped_rows/remapped_row_corr"),
            uncorrectable=_whole(gpu, "remapped_rows/remapped_row_unc"),
            pending=_flag(gpu, "remapped_rows/remapped_row_pending"),
            failed=_flag(gpu, "remapped_rows/remapped_row_failure"),
        ),
        retired=_together(
            Retired,
            single_bit=_whole(gpu, "retired_pages/multiple_single_bit_retirement/retired_count"),
            double_bit=_whole(gpu, "retired_pages/double_bit_retirement/retired_count"),
            pending=_any(gpu, "retired_pages/pending_retirement", "retired_pages/pending_blacklist"),
        ),
        sram_threshold_exceeded=_flag(gpu, "ecc_errors/aggregate/sram_threshold_exceeded"),
        unrepairable_memory=_flag(gpu, "ecc_errors/unrepairable_memory"),
        repair_pending=_any(gpu, "ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"),
        fabric=_fabric(gpu),
        pcie=_link(gpu),
        pcie_replays=_whole(gpu, "pci/replay_counter"),
    )


def is_lost(gpu: Element) -> bool:
    return any(words.startswith("gpu is lost") for words in _everything_said(gpu))


def text_at(parent: Element, path: str) -> str | None:
    return value_or(_text(parent, path), None)


def _tidy(text: str | None) -> str:
    return " ".join((text or "").split()).strip("[]")


def _everything_said(gpu: Element) -> set[str]:
    return {_tidy(element.text).lower() for element in gpu.iter()}


def _text(parent: Element, path: str) -> Reading[str]:
    name, _, rest = path.partition("/")
    element = parent.find(name)
    if element is None:
        return UNSUPPORTED
    if rest and len(element):
        return _text(element, rest)
    text = printable(_tidy(element.text))  # of the field, or of a whole section that failed
    if _ABSENT.fullmatch(text):
        return UNSUPPORTED
    return _unread(name, text) if rest or text.lower() in _UNREAD else text


def _unread(path: str, text: str) -> Unknown:
    return Unknown(f'nvidia-smi gave "{text}" for {path.rpartition("/")[2]}')


def _word(parent: Element, path: str, meanings: Mapping[str, T]) -> Reading[T]:
    text = _text(parent, path)
    return meanings.get(text.lower(), _unread(path, text)) if isinstance(text, str) else text


def _flag(parent: Element, path: str) -> Reading[bool]:
    return _word(parent, path, _YES_NO)


def _number(parent: Element, path: str, pattern: str, convert: Callable[[str], T]) -> Reading[T]:
    text = _text(parent, path)
    if not isinstance(text, str):
        return text
    match = re.fullmatch(pattern, text)
    return convert(match[1]) if match else _unread(path, text)


def _whole(parent: Element, path: str, unit: str = "") -> Reading[int]:
    return _number(parent, path, rf"(\d{{1,19}}) ?(?:{unit})?", int)


def _degrees(gpu: Element, name: str) -> Reading[int]:
    return _number(gpu, f"temperature/{name}", r"(-?\d{1,3}) ?C?", int)


def _memory(gpu: Element, name: str) -> Reading[int]:
    paths = (f"{section}/{name}" for section in ("fb_memory_usage", "memory_usage"))
    return _first(_number(gpu, path, r"(\d{1,9}) ?Mi?B", lambda size: int(size) << 20) for path in paths)


def _watts(gpu: Element, *names: str) -> Reading[float]:
    paths = (f"{section}/{name}" for section in ("gpu_power_readings", "power_readings") for name in names)
    return _first(_number(gpu, path, r"(\d{1,6}(?:\.\d+)?) ?W?", float) for path in paths)


def _first(readings: Iterable[Reading[T]]) -> Reading[T]:
    return next((reading for reading in readings if not isinstance(reading, Unsupported)), UNSUPPORTED)


def _together(build: Callable[..., T], **parts: Any) -> Reading[T]:
    """One value from several fields: unknown if any of them is, unsupported if all are."""
    values = {name: part for name, part in parts.items() if not isinstance(part, Unsupported)}
    if not values:
        return UNSUPPORTED
    return next((part for part in values.values() if isinstance(part, Unknown)), None) or build(**values)


def _sum(readings: Iterable[Reading[int]]) -> Reading[int]:
    parts = {str(place): reading for place, reading in enumerate(readings)}
    return _together(lambda **values: sum(values.values()), **parts)


def _any(gpu: Element, *paths: str) -> Reading[bool]:
    flags = [_flag(gpu, path) for path in paths]
    return True in flags or next((flag for flag in flags if isinstance(flag, Unknown)), _first(flags))


def _recovery_action(gpu: Element, errors: tuple[GpuError, ...]) -> Reading[int]:
    action = _word(gpu, "gpu_recovery_action", _RECOVERY_ACTIONS)
    # Before the recovery action there were two flags.
    reset = _word(gpu, "gpu_reset_status/reset_required", {"no": 0, "yes": 1})
    drain = _word(gpu, "gpu_reset_status/drain_and_reset_recommended", {"no": 0, "yes": 4})
    # A GPU that needs a reset may say so in place of every value, these included.
    refusal = 1 if GpuError.RESET_REQUIRED in errors else UNSUPPORTED
    readings = (action, reset, drain, refusal)
    return next((reading for reading in readings if value_or(reading, 0)), _first(readings))


def _clock_events(gpu: Element) -> Reading[int]:
    return _sum(
        _word(gpu, f"clocks_{word}_reasons/clocks_{word}_reason_{name.lower()}", {"active": bit.value, "not active": 0})
        for word in ("event", "throttle")
        for name, bit in ClockEvent.__members__.items()
    )


def _margin(gpu: Element, sensor: str, threshold: str) -> Reading[int]:
    temperature, limit = _degrees(gpu, sensor), _degrees(gpu, threshold)
    if not isinstance(limit, int):
        return limit
    if limit <= 0:  # a T.Limit offset under the absolute threshold's name
        return UNSUPPORTED
    return limit - temperature if isinstance(temperature, int) else temperature


def _gpu_margin(gpu: Element) -> Reading[int]:
    """Degrees left for the core. From Ada and Hopper on, the reading is a distance, with thresholds on its scale."""
    distance = _degrees(gpu, "gpu_temp_tlimit")
    if isinstance(distance, int):
        return distance - value_or(_degrees(gpu, "gpu_temp_max_gpu_tlimit_threshold"), 0)
    return _first((_margin(gpu, "gpu_temp", "gpu_temp_max_gpu_threshold"), distance))


def _memory_margin(gpu: Element) -> Reading[int]:
    """Degrees left for the memory. From Ada and Hopper on, its limit is a point on the whole GPU's scale."""
    names = ("gpu_temp_tlimit", "gpu_temp_max_mem_tlimit_threshold", "gpu_temp", "memory_temp")
    readings = [_degrees(gpu, name) for name in names]
    match readings:
        case [int(distance), int(point), int(core), int(memory)]:
            relative = memory_margin(distance - point, core, memory)
        case _:
            relative = next((reading for reading in readings if isinstance(reading, Unknown)), UNSUPPORTED)
    return _first((_margin(gpu, "memory_temp", "gpu_temp_max_mem_threshold"), relative))


def _ecc(gpu: Element) -> Reading[Ecc]:
    if _flag(gpu, "ecc_mode/current_ecc") is False:
        return UNSUPPORTED
    return _together(
        Ecc,
        volatile_corrected=_ecc_total(gpu, "volatile", "single_bit", "correctable"),
        volatile_uncorrected=_ecc_total(gpu, "volatile", "double_bit", "uncorrectable"),
        aggregate_corrected=_ecc_total(gpu, "aggregate", "single_bit", "correctable"),
        aggregate_uncorrected=_ecc_total(gpu, "aggregate", "double_bit", "uncorrectable"),
    )


def _ecc_total(gpu: Element, period: str, old: str, new: str) -> Reading[int]:
    """Sum one kind of error. Up to Volta there are units and a total; later DRAM and SRAM, which was then split."""
    section = f"ecc_errors/{period}"
    if units := gpu.findall(f"{section}/{old}/*"):
        total = _whole(gpu, f"{section}/{old}/total")
        by_unit = _sum(_whole(gpu, f"{section}/{old}/{tag}") for tag in {unit.tag for unit in units} - {"total"})
        return max(total, value_or(by_unit, 0)) if isinstance(total, int) else _first((total, by_unit))
    names = (f"dram_{new}", f"sram_{new}", f"sram_{new}_parity", f"sram_{new}_secded")
    return _sum(_whole(gpu, f"{section}/{name}") for name in names)


def _fabric(gpu: Element) -> Reading[Fabric]:
    state = _word(gpu, "fabric/state", {state.value: state for state in FabricState})
    if not isinstance(state, FabricState):
        return state
    if state is not FabricState.COMPLETED:
        return Fabric(state=state)
    # The status is itself one of NVML's errors, so here an error's text is the value.
    status = printable(_tidy(gpu.findtext("fabric/status")))
    if status.lower() == "insufficient permissions":
        return _unread("status", status)
    if status.lower() == "not supported":
        return UNSUPPORTED
    health = {(field.tag, _tidy(field.text).lower()) for field in gpu.iterfind("fabric/health/*")}
    faults = [fault for sign, fault in _FABRIC_FAULTS.items() if sign in health]
    wrong = text_at(gpu, "fabric/health/incorrect_configuration") or "none"
    if wrong.lower() not in ("none", "false", "no"):
        faults.append(f"misconfiguration: {wrong}")
    cluster = text_at(gpu, "fabric/clusterUuid") or ""
    return Fabric(
        state=state,
        error=None if status.lower() in ("", "n/a", "success", "nvml_success") else status,
        cluster_uuid=cluster.lower() if cluster.strip("0-") else None,
        clique=value_or(_whole(gpu, "fabric/cliqueId"), None),
        faults=tuple(faults),
        limits=tuple(limit for sign, limit in _FABRIC_LIMITS.items() if sign in health),
    )


def _link(gpu: Element) -> Reading[Link]:
    generations, widths = "pci/pci_gpu_link_info/pcie_gen", "pci/pci_gpu_link_info/link_widths"
    speeds = {str(generation): speed for generation, speed in SPEEDS.items()}
    speed = _word(gpu, f"{generations}/current_link_gen", speeds)
    width = _whole(gpu, f"{widths}/current_link_width", "x")
    if not isinstance(speed, float):
        return speed
    if not isinstance(width, int):
        return width
    return Link(
        speed=speed,
        width=width,
        max_speed=value_or(_word(gpu, f"{generations}/max_link_gen", speeds), None),
        max_width=value_or(_whole(gpu, f"{widths}/max_link_width", "x"), None),
    )
