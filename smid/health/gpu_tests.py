"""What health makes of smid's own GPU tests: what the readings showed meanwhile, findings, events and history."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ..model.clock import Now
from ..model.diagnosis import Diagnosis, GpuDiagnosis, Occasion, Past, Result, Tested
from ..model.event import Event
from ..model.event_types import EventType
from ..model.findings import Action, Severity, Verdict, rank
from ..model.gpu import ClockEvent, Ecc, Gpu, Remap
from ..model.reading import value_or
from ..model.snapshot import Snapshot
from ..model.state import State
from ..model.text import headline
from .incidents import Incidents
from .own_reasons import CHECK, GPU_TEST_DEGRADED, GPU_TEST_FAILED

_KEPT = 10  # tests of each GPU
_MOST_GPUS = 32  # those that have been swapped out are kept for their tickets
_FEW_CORRECTED = 5  # a stray particle flips one bit, and a stuck one is corrected at every pass
_BRAKES = ClockEvent.HW_SLOWDOWN | ClockEvent.HW_THERMAL_SLOWDOWN | ClockEvent.HW_POWER_BRAKE_SLOWDOWN


class UnderLoad:
    """Watches the readings while a test runs. ECC mends errors before a pattern sees them, and Xids go to the log."""

    def __init__(self, before: Snapshot) -> None:
        self._before = {gpu.id: gpu for gpu in before.gpus}
        self._readings: dict[str, Gpu] = {}
        self._watts: dict[str, float] = {}
        self._braked: set[str] = set()

    def observe(self, snapshot: Snapshot) -> None:
        for gpu in snapshot.gpus:
            self._readings[gpu.id] = gpu
            self._watts[gpu.id] = max(self._watts.get(gpu.id, 0), value_or(gpu.power, 0))
            if value_or(gpu.clock_events, 0) & _BRAKES:
                self._braked.add(gpu.id)

    def judge(self, diagnosis: Diagnosis, faults: Iterable[tuple[str, str]]) -> Diagnosis:
        """Add what the readings showed. `faults` are those that began meanwhile, each as a subject and a sentence."""
        logged = dict(faults)
        gpus = tuple(self._amended(gpu, logged.get(gpu.pci)) for gpu in diagnosis.gpus)
        worse = [new for old, new in zip(diagnosis.gpus, gpus, strict=True) if new.verdict is not old.verdict]
        worst = max(worse, key=lambda gpu: _gravity(gpu.verdict), default=None)
        if worst and _gravity(worst.verdict) > _gravity(diagnosis.verdict):
            return replace(diagnosis, gpus=gpus, verdict=worst.verdict, summary=headline(worst.pci, worst.summary))
        return replace(diagnosis, gpus=gpus)

    def _amended(self, gpu: GpuDiagnosis, fault: str | None) -> GpuDiagnosis:
        if not gpu.tests:
            return gpu
        results = list(self._results(gpu.pci))
        if fault:
            results.append(Result(name="faults", status=Verdict.FAULTY, summary=f"under load: {fault}"))
        gpu = replace(gpu, tests=(*gpu.tests, *results))
        worst = max(results, key=lambda result: _gravity(result.status), default=None)
        if worst and _gravity(worst.status) > _gravity(gpu.verdict):
            return replace(gpu, verdict=worst.status, summary=worst.summary)
        return gpu

    def _results(self, id: str) -> Iterator[Result]:
        before, after = self._before.get(id), self._readings.get(id)
        if before and after and isinstance(before.ecc, Ecc) and isinstance(after.ecc, Ecc):
            corrected = after.ecc.volatile_corrected - before.ecc.volatile_corrected
            uncorrected = after.ecc.volatile_uncorrected - before.ecc.volatile_uncorrected
            if uncorrected > 0 or _remapped(after) > _remapped(before):
                yield Result(
                    name="ecc", status=Verdict.FAULTY, summary="its memory had uncorrectable errors under load"
                )
            elif corrected >= _FEW_CORRECTED:
                yield Result(
                    name="ecc", status=Verdict.DEGRADED, summary=f"ECC corrected {corrected:,} errors under load"
                )
            else:
                yield Result(name="ecc", status=Verdict.HEALTHY)
        if after and self._watts[id]:
            braked, limit = id in self._braked, value_or(after.power_limit, 0)
            reached = f"reached {self._watts[id]:.0f}{f' of {limit:.0f}' if limit else ''} W"
            summary = f"the hardware slowed it down for heat or power; it {reached}" if braked else reached
            yield Result(name="power", status=Verdict.DEGRADED if braked else Verdict.HEALTHY, summary=summary)


def _remapped(gpu: Gpu) -> int:
    return gpu.remap.uncorrectable if isinstance(gpu.remap, Remap) else 0


def _gravity(verdict: Verdict) -> int:
    """In a test, a slow GPU weighs more than one that could not be tested."""
    return {Verdict.UNKNOWN: 1, Verdict.DEGRADED: 2, Verdict.FAULTY: 3}.get(verdict, 0)


def past_of(state: State) -> Past:
    """Only good results count, or a GPU that stays slow would come to be expected so."""
    past: Past = {}
    for uuid, history in state.gpu_tests.items():
        for result in (result for tested in history for result in tested.gpu.tests):
            if result.status is Verdict.HEALTHY and result.measured is not None:
                past.setdefault(uuid, {}).setdefault(result.name, []).append(result.measured)
    return past


def record(
    diagnosis: Diagnosis, occasion: Occasion, rungs: dict[str, Action], incidents: Incidents, state: State, now: Now
) -> None:
    """`rungs` has the action that a GPU has just been repaired by, so that its ladder does not go back down."""
    for gpu in (gpu for gpu in diagnosis.gpus if gpu.tests):
        history = [*state.gpu_tests.pop(gpu.uuid, []), Tested(now.wall, diagnosis.level, occasion, gpu)]
        state.gpu_tests = dict([*state.gpu_tests.items(), (gpu.uuid, history[-_KEPT:])][-_MOST_GPUS:])
        if gpu.verdict is Verdict.FAULTY:
            action = max(rungs.get(gpu.pci, Action.NONE), GPU_TEST_FAILED.action, key=rank)
            incidents.add(CHECK, GPU_TEST_FAILED.on(gpu.pci, gpu.summary, action=action), now)
        elif gpu.verdict is Verdict.DEGRADED:
            incidents.add(CHECK, GPU_TEST_DEGRADED.on(gpu.pci, gpu.summary), now)
        incidents.emit(_event(gpu, diagnosis, occasion, incidents, state))
        if gpu.verdict is Verdict.HEALTHY and (slow := incidents.find(CHECK, GPU_TEST_DEGRADED.on(gpu.pci))):
            incidents.remove(*slow, "it has passed the test", now)


def _event(gpu: GpuDiagnosis, diagnosis: Diagnosis, occasion: Occasion, incidents: Incidents, state: State) -> Event:
    own = (incident for incident, signal in incidents.signals() if signal.subject == gpu.pci)
    incident, part = next(own, None), state.baseline.parts.get(gpu.pci)
    did = {Verdict.HEALTHY: "passed", Verdict.FAULTY: "failed", Verdict.DEGRADED: "is degraded in"}
    message = f"{gpu.pci} {did.get(gpu.verdict, 'did not finish')} the {diagnosis.level} test"
    fields = {
        "incident": incident and incident.id,
        "subject": gpu.pci,
        "pci": gpu.pci,
        "uuid": gpu.uuid,
        "serial": part and part.serial,
        "verdict": gpu.verdict,
        "level": diagnosis.level,
        "occasion": occasion,
        "measured": {result.name: float(result.measured) for result in gpu.tests if result.measured is not None},
    }
    detail = "" if gpu.verdict is Verdict.HEALTHY else f": {gpu.summary.rstrip('.')}"
    return Event(EventType.GPU_TESTED, f"{message}{detail}.", fields)


def new_faults(incidents: Incidents, since: float) -> Iterator[tuple[str, str]]:
    """The faults that were logged since that clock, or first read since."""
    for _, signal in incidents.signals():
        began = signal.last if signal.lines else signal.first
        if signal.severity is Severity.FAULTY and began > since and signal.check != CHECK:
            yield signal.subject, f"{signal.reason.name}: {signal.summary}"
