"""What the kernel log says, weighed: which device a line means, and whether it makes an incident or an event."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from ..model.baseline import Baseline
from ..model.clock import Now
from ..model.event import Event
from ..model.findings import Action, Finding, Severity
from ..model.log import LogRecord, Source
from ..model.pci import Kind, pci_address
from ..model.reading import value_or
from ..model.snapshot import Snapshot
from ..model.state import ThisBoot
from .catalog import Catalog
from .incidents import Incidents
from .matcher import Matcher

_SAME_XID = 5  # seconds within which NVML's event and the kernel's line may be the same Xid
_FOLD = 60  # seconds for which repeats become one event

Key = tuple[str, str]  # reason, subject


def device_meant(subject: str, snapshot: Snapshot, baseline: Baseline) -> str:
    """A line may leave out the function, or name the bridge above the device."""
    if not pci_address(subject) or subject in baseline.parts:
        return subject
    if "." not in subject:
        if subject + ".0" in baseline.parts:
            return subject + ".0"
        return next((id for id in baseline.parts if id.startswith(subject + ".")), subject + ".0")
    below = [device.id for device in snapshot.on_bus(*Kind) if any(hop.address == subject for hop in device.path)]
    return below[0] if len(below) == 1 else subject


def capped_severity(finding: Finding, snapshot: Snapshot, baseline: Baseline) -> Finding:
    """Virtual functions and management NICs carry no job's traffic of their own, so they never cordon."""
    part = baseline.parts.get(finding.subject)
    if part is None and any(
        device.id == finding.subject and device.virtual_function for device in value_or(snapshot.pci, ())
    ):
        return replace(finding, severity=Severity.INFO)
    if part and part.management and finding.severity is Severity.FAULTY:
        return replace(finding, severity=Severity.DEGRADED, action=Action.INSPECT)
    return finding


def _reaches(count: int, window: float, times: list[float], new: int, at: float) -> bool:
    """Add `new` occurrences to `times`, and say whether they make the count within the window."""
    times += [at] * min(new, count)
    while times and (len(times) > count or abs(at - times[0]) > window):
        del times[0]
    return len(times) >= count


@dataclass
class _Fold:
    check: str
    finding: Finding
    since: float
    repeats: int = 0


class _Occurrences:
    def __init__(self) -> None:
        self._sources: dict[Key, tuple[float, Counter[Source]]] = {}
        self._folds: dict[Key, _Fold] = {}

    def is_new(self, finding: Finding, record: LogRecord, clock: float) -> bool:
        """False for the second report of something that the other source has told already."""
        key = finding.reason.name, finding.subject
        last, told = self._sources.get(key) or (clock, Counter())
        if clock - last > _SAME_XID:
            told.clear()
        self._sources[key] = clock, told
        most = max(told.values(), default=0)
        told[record.source] += 1
        return told[record.source] > most

    def fold(self, check: str, finding: Finding, line: str, clock: float) -> Event | None:
        """The first of a kind is an event at once. Repeats wait for `flush`."""
        key = finding.reason.name, finding.subject
        if fold := self._folds.get(key):
            fold.repeats += 1
            return None
        self._folds[key] = _Fold(check, finding, clock)
        return Event.of_finding(check, finding, line=line)

    def flush(self, clock: float, everything: bool = False) -> Iterator[Event]:
        for key, fold in list(self._folds.items()):
            if everything or clock - fold.since >= _FOLD:
                if fold.repeats:
                    yield Event.of_finding(fold.check, fold.finding, fold.repeats)
                    fold.since, fold.repeats = clock, 0
                else:
                    del self._folds[key]
        self._sources = {key: told for key, told in self._sources.items() if clock - told[0] <= _SAME_XID}


class LogFindings:
    """Counts the log's findings by the site's overrides, and records each as a signal or as an event."""

    def __init__(self, catalog: Catalog, matcher: Matcher, incidents: Incidents) -> None:
        self._catalog = catalog
        self._matcher = matcher
        self._incidents = incidents
        self._occurrences = _Occurrences()
        self._storms: dict[str, tuple[str, Finding]] = {}  # by stem: the mere events since the last flush

    def weigh(self, finding: Finding, record: LogRecord, boot: ThisBoot, now: Now) -> tuple[Finding, bool]:
        """The finding as the site sees it, and whether it is a new occurrence."""
        new = self._occurrences.is_new(finding, record, now.clock)
        count, window = self._catalog.threshold(finding.reason)
        if count > 1:
            # The kernel's timestamps decide, or a week of log read at once would look like a storm. NVML's events
            # have none, so each source is counted apart.
            at = now.clock if record.seconds is None else record.seconds
            repeats = boot.repeats.setdefault(finding.subject, {})
            times = repeats.setdefault(f"{finding.reason.name} {record.source}", [])
            if not _reaches(count, window, times, finding.times, at):
                return replace(finding, severity=Severity.INFO), new
        return self._catalog.overridden(finding, logged=True), new

    def keep(
        self,
        check: str,
        finding: Finding,
        record: LogRecord,
        now: Now,
        *,
        new: bool,
        resting: bool,
        logged_at: float | None,
    ) -> None:
        line = record.message if record.source is Source.KERNEL else ""
        if finding.severity is not Severity.INFO and not resting:
            self._incidents.add(check, finding, now, line=line, count=int(new), first_sign=logged_at)
        elif new:
            if event := self._occurrences.fold(check, finding, line, now.clock):
                self._incidents.emit(event)
            if self._catalog.threshold(finding.reason)[0] == 1 and (stem := self._matcher.stem(line)):
                self._storms[stem] = check, finding

    def count_repeat(self, record: LogRecord, now: Now) -> bool:
        """Count a line without judging it, if one like it has just been found to be a mere event."""
        if not (self._storms and (storm := self._storms.get(self._matcher.stem(record.message) or ""))):
            return False
        check, finding = storm
        if self._occurrences.is_new(finding, record, now.clock):
            self._occurrences.fold(check, finding, "", now.clock)
        return True

    def flush(self, now: Now, everything: bool) -> None:
        self._storms.clear()
        for event in self._occurrences.flush(now.clock, everything):
            self._incidents.emit(event)
