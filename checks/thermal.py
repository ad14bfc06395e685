"""Heat and power: a GPU that slows itself down, nears its limit, or lags its siblings."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.gpu import ClockEvent, Gpu
from smid.model.heat import memory_is_nearest
from smid.model.reading import UNSUPPORTED, Reading, value_or

_NEAR = 2  # °C below the maximum operating temperature, where the driver starts to lower the clocks
_BUSY = 90  # percent
_SLOW = 0.8  # of the siblings' clock
_HOT = 20  # °C above the siblings; the back row of an air-cooled board runs up to about 15 warmer
_COOLING = "Check the fans, the airflow or coolant, and the seating of the heat sink."

SLOWDOWN = Reason(
    "hardware-slowdown",
    Severity.DEGRADED,
    Action.INSPECT,
    "The GPU has cut its clocks by half or more to protect itself.",
    _COOLING,
    after=20,  # the bit also shows for an instant when the clocks change
    steady=300,
)
POWER_BRAKE = Reason(
    "power-brake",
    Severity.DEGRADED,
    Action.INSPECT,
    "The chassis is applying the GPU's power brake.",
    "Check the power supplies and the BMC's event log.",
    after=20,
    steady=300,
)
GPU_HOT = Reason(
    "gpu-hot", Severity.DEGRADED, Action.NONE, "The GPU is at its temperature limit.", _COOLING, after=60, steady=300
)
MEMORY_HOT = Reason(
    "gpu-memory-hot",
    Severity.DEGRADED,
    Action.NONE,
    "The GPU's memory is at its temperature limit.",
    _COOLING,
    after=60,
    steady=300,
)
STRAGGLER = Reason(
    "gpu-straggler",
    Severity.DEGRADED,
    Action.INSPECT,
    "The GPU is much slower or hotter than its equally loaded siblings.",
    "It sets the pace of every job that spans it. Check its power limit and its cooling.",
    after=300,
    steady=300,
)


@rule(POWER_BRAKE, SLOWDOWN)
def slowdown(seen: Seen) -> Iterator[Finding]:
    for gpu, events in seen.each_gpu(lambda gpu: gpu.clock_events):
        if events & ClockEvent.HW_POWER_BRAKE_SLOWDOWN:
            yield POWER_BRAKE.on(gpu)
        elif events & (ClockEvent.HW_SLOWDOWN | ClockEvent.HW_THERMAL_SLOWDOWN):
            yield SLOWDOWN.on(gpu, "for heat" if events & ClockEvent.HW_THERMAL_SLOWDOWN else "")


def _heat(temperature: Reading[int], margin: int) -> str:
    left = f"{margin} °C below the limit" if margin >= 0 else f"{-margin} °C above the limit"
    return f"{temperature} °C, {left}" if isinstance(temperature, int) else left


def _is_the_memorys(gpu: Gpu, margin: int) -> bool:
    """From Ada on, the GPU's margin is that of its nearest limit, which hot memory lowers beside a cool core."""
    core, memory = gpu.temperature, gpu.memory_temperature
    if gpu.memory_temperature_margin != margin or not (isinstance(core, int) and isinstance(memory, int)):
        return False
    return memory_is_nearest(margin, core, memory)


@rule(GPU_HOT)
def core_heat(seen: Seen) -> Iterator[Finding]:
    for gpu, margin in seen.each_gpu(lambda gpu: gpu.temperature_margin):
        if margin <= _NEAR and not _is_the_memorys(gpu, margin):
            yield GPU_HOT.on(gpu, _heat(gpu.temperature, margin))


@rule(MEMORY_HOT)
def memory_heat(seen: Seen) -> Iterator[Finding]:
    for gpu, margin in seen.each_gpu(lambda gpu: gpu.memory_temperature_margin):
        if margin <= _NEAR:
            yield MEMORY_HOT.on(gpu, _heat(gpu.memory_temperature, margin))


class Pace(NamedTuple):
    clock: int
    temperature: int
    power: float


def _pace(gpu: Gpu) -> Reading[Pace]:
    """An idle GPU shows nothing, so it neither is a straggler nor stops being one."""
    if value_or(gpu.utilization, 0) >= _BUSY and isinstance(gpu.sm_clock, int) and isinstance(gpu.temperature, int):
        return Pace(gpu.sm_clock, gpu.temperature, value_or(gpu.power, 0.0))
    return UNSUPPORTED


@rule(STRAGGLER)
def straggler(seen: Seen) -> Iterator[Finding]:
    busy = list(seen.each_gpu(_pace))
    for gpu, pace in busy:
        peers = [theirs for other, theirs in busy if other is not gpu and other.name == gpu.name]
        if len(peers) < 2:
            seen.judgement.judged.discard(gpu.id)
            continue
        clock, temperature, power = (median(values) for values in zip(*peers, strict=True))
        events = value_or(gpu.clock_events, 0)
        # Heavier work meets the power cap at a lower clock, and a user may set clocks: neither is the GPU's fault.
        capped = events & ClockEvent.SW_POWER_CAP and pace.power >= 0.95 * power
        excused = capped or events & ClockEvent.APPLICATIONS_CLOCKS_SETTING
        if pace.clock < _SLOW * clock and not excused:
            yield STRAGGLER.on(gpu, f"{pace.clock} MHz against {clock:.0f}")
        elif pace.temperature >= temperature + _HOT and pace.power <= 1.1 * power:
            yield STRAGGLER.on(gpu, f"{pace.temperature} °C against {temperature:.0f}")


CHECK = Check("thermal", "gpu", rules=(slowdown, core_heat, memory_heat, straggler))
