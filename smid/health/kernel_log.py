"""Judges the kernel log's records: each finding becomes a signal, a mere event, or history."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from ..model.baseline import Baseline
from ..model.clock import Now
from ..model.counters import Note
from ..model.event import Event
from ..model.findings import Action, Finding, Recovery, Severity
from ..model.gpu import Nvidia
from ..model.incident import Signal
from ..model.log import LogRecord, Source
from ..model.pci import Kind, pci_address
from ..model.reading import value_or
from ..model.snapshot import Snapshot
from ..model.state import OldFault, State
from . import history, resets
from .catalog import Catalog
from .check import Check, LogRule
from .holders import Holders
from .incidents import Incidents
from .matcher import Matcher

_SAME_XID = 5  # seconds within which NVML's event and the kernel's line may be the same Xid
_FOLD = 60  # seconds for which repeats become one event


@dataclass
class _Fold:
    check: str
    finding: Finding
    since: float
    repeats: int = 0
    workloads: set[str] = field(default_factory=set)  # of the repeats
    untold: str | None = None  # the first one's line, while it waits for a reading to show whose it is


class Counted(NamedTuple):
    finding: Finding  # as the site weighs it
    often: bool  # it has come often enough to be more than an event
    new: bool  # the other source had not told it already


@dataclass
class _Storm:
    """What a line came to that changed nothing but counts. So would the next one of its stem."""

    is_heading: bool
    tallies: list[tuple[Finding, Signal | _Fold]] = field(default_factory=list)
    with_threshold: list[Finding] = field(default_factory=list)  # those that must come several times to count
    often: dict[tuple[str, str], bool] = field(default_factory=dict)  # whether they had, by reason and subject


class LogJudge:
    def __init__(self, catalog: Catalog, state: State, incidents: Incidents, holders: Holders) -> None:
        self._holders = holders
        self.booted_at: float | None = None  # the clock
        self._catalog = catalog
        self._state = state
        self._incidents = incidents
        self._matcher = Matcher(catalog.checks)
        # Both by reason and subject.
        self._sources: dict[tuple[str, str], tuple[float, int]] = {}  # when, and how far the kernel leads NVML
        self._folds: dict[tuple[str, str], _Fold] = {}

    def read(self, records: Iterable[LogRecord], snapshot: Snapshot, now: Now, backlog: bool, suspended: bool) -> bool:
        """Judge records in their order. Returns whether they are worth a new snapshot."""
        baseline, events = self._state.baseline, self._incidents.changes.events
        driver = snapshot.nvidia.driver_version if isinstance(snapshot.nvidia, Nvidia) else None
        storms: dict[Hashable, _Storm] = {}  # by stem, for as long as nothing but counts has changed
        worth_a_look = False
        for record in records:
            age = history.age_of(record, baseline, snapshot.machine.boot_id) if backlog else None
            stem = self._matcher.stem(record, driver) if age is None else None
            often: dict[tuple[str, str], bool] = {}
            if storm := storms.get(stem):
                for finding in storm.with_threshold:
                    often[finding.reason.name, finding.subject] = self._has_come_often_enough(finding, record, now)
                if often == storm.often:
                    self._repeat(storm, record, now.clock)
                    continue
            results = self._matcher.match(record, driver)
            storm, settled = _Storm(self._matcher.heading is record), True
            told, signals = len(events), self._signal_counts() if results else None
            for check, rule, result in results:
                if (subject := _device_meant(result.subject, snapshot, baseline)) != result.subject:
                    result = replace(result, subject=subject)
                if isinstance(result, Recovery):
                    resets.recover(result, self._incidents, self._state, now)
                    worth_a_look, settled = True, False
                    storms.clear()
                elif subject not in snapshot.excluded:
                    if rule.weigh and not self._catalog.has_site_severity(result.reason):
                        result = rule.weigh(result, snapshot)
                    key = result.reason.name, subject
                    counted = self.count(check, result, record, snapshot, now, age, suspended, often.get(key))
                    if age is None and counted.new and (tally := self._tally(check, rule, counted.finding, suspended)):
                        storm.tallies.append((result, tally))
                        if self._catalog.threshold(result.reason)[0] > 1:
                            storm.with_threshold.append(result)
                            storm.often[key] = counted.often
                    else:
                        settled = False
            if results and (len(events) > told or age is not None):
                worth_a_look |= signals != self._signal_counts()
                storms.clear()
            elif settled and age is None:
                storms[stem] = storm
        return worth_a_look or any(fold.untold is not None and fold.since == now.clock for fold in self._folds.values())

    def _signal_counts(self) -> list[int]:
        return [len(incident.signals) for incident in self._incidents.open]

    def _tally(self, check: Check, rule: LogRule, finding: Finding, suspended: bool) -> Signal | _Fold | None:
        """Where the finding was counted, if its next line can add nothing else."""
        if finding.severity is Severity.INFO or (suspended and check.suspendable):
            return self._folds[finding.reason.name, finding.subject]
        signal = self._incidents.settled(check.name, finding)
        # The next line of a rule's own stem may have other words, and so bring the detail that is missing.
        return signal if signal and (signal.detail or not rule.stem) else None

    def _repeat(self, storm: _Storm, record: LogRecord, clock: float) -> None:
        if storm.is_heading:
            self._matcher.heading = record
        for finding, tally in storm.tallies:
            if not self._is_new(finding, record, clock):
                continue
            if isinstance(tally, Signal):
                tally.count += 1
            else:
                tally.repeats += 1
                tally.workloads |= self._holders.behind(finding.subject, _line_of(record))

    def count(
        self,
        check: Check,
        finding: Finding,
        record: LogRecord,
        snapshot: Snapshot,
        now: Now,
        age: float | None = None,
        suspended: bool = False,
        often: bool | None = None,
    ) -> Counted:
        """Count one occurrence, which is history if it has an `age`. `often` is given if it was worked out already."""
        boot, line = self._state.boot(now.boot), _line_of(record)
        boot.counters.note(finding.subject, finding.reason.name, Note(now.clock, history=age is not None))
        new = self._is_new(finding, record, now.clock)
        if often is None:
            often = self._has_come_often_enough(finding, record, now)
        if often:
            finding = self._catalog.overridden(finding, logged=True)
            finding = _capped_severity(finding, snapshot, self._state.baseline)
        else:
            finding = replace(finding, severity=Severity.INFO)
        if finding.severity is not Severity.INFO and age is not None:
            history.keep(boot.history, OldFault(check.name, finding, line, age, now.clock), self._incidents)
        elif finding.severity is not Severity.INFO and not (suspended and check.suspendable):
            logged_at = None if self.booted_at is None or record.seconds is None else self.booted_at + record.seconds
            self._incidents.add(check.name, finding, now, line=line, count=int(new), first_sign=logged_at)
        elif new:
            self._fold(check.name, finding, line, now.clock)
        elif line and (fold := self._folds.get((finding.reason.name, finding.subject))) and fold.untold == "":
            fold.untold = line  # NVML told first, and names no process
        return Counted(finding, often, new)

    def _has_come_often_enough(self, finding: Finding, record: LogRecord, now: Now) -> bool:
        count, window = self._catalog.threshold(finding.reason)
        if count == 1:
            return True
        # The kernel's timestamps decide, or a week of log read at once would look like a storm. NVML's events have
        # none, so each source is counted apart.
        at = now.clock if record.seconds is None else record.seconds
        repeats = self._state.this_boot.repeats.setdefault(finding.subject, {})
        times = repeats.setdefault(f"{finding.reason.name} {record.source}", [])
        times += [at] * min(finding.times, count)
        while times and (len(times) > count or abs(at - times[0]) > window):
            del times[0]
        return len(times) >= count

    def _is_new(self, finding: Finding, record: LogRecord, clock: float) -> bool:
        """False for the second report of something that the other source has told already."""
        key = finding.reason.name, finding.subject
        last, lead = self._sources.get(key) or (clock, 0)
        step = 1 if record.source is Source.KERNEL else -1
        lead = step if clock - last > _SAME_XID else lead + step
        self._sources[key] = clock, lead
        return lead * step > 0

    def _fold(self, check: str, finding: Finding, line: str, clock: float) -> None:
        """The first of a kind is an event as soon as it is known whose it is. Repeats wait for `flush`."""
        if fold := self._folds.get(key := (finding.reason.name, finding.subject)):
            fold.repeats += 1
            fold.workloads |= self._holders.behind(finding.subject, line)
        else:
            self._folds[key] = fold = _Fold(check, finding, clock, untold=line)
            if self._holders.of_pid(finding.subject, line) is not None:
                self._tell(fold)

    def _tell(self, fold: _Fold) -> None:
        if (line := fold.untold) is not None:
            fold.untold, workloads = None, self._holders.behind(fold.finding.subject, line)
            self._incidents.emit(Event.of_finding(fold.check, fold.finding, line=line, workloads=workloads))

    def holders_read(self) -> None:
        for fold in self._folds.values():
            self._tell(fold)

    def flush(self, clock: float, everything: bool = False) -> None:
        """Report the repeats that have been folded for long enough."""
        for key, fold in list(self._folds.items()):
            if everything or clock - fold.since >= _SAME_XID:
                self._tell(fold)
            if everything or clock - fold.since >= _FOLD:
                if fold.repeats:
                    self._incidents.emit(Event.of_finding(fold.check, fold.finding, fold.repeats, "", fold.workloads))
                    fold.since, fold.repeats, fold.workloads = clock, 0, set()
                else:
                    del self._folds[key]
        self._sources = {key: told for key, told in self._sources.items() if clock - told[0] <= _SAME_XID}


def _line_of(record: LogRecord) -> str:
    return record.message if record.source is Source.KERNEL else ""


def _device_meant(subject: str, snapshot: Snapshot, baseline: Baseline) -> str:
    """The device that a line is about. It may leave out the function, or name the bridge above the device."""
    if subject in baseline.parts or not pci_address(subject):
        return subject
    if "." not in subject:
        if subject + ".0" in baseline.parts:
            return subject + ".0"
        return next((id for id in baseline.parts if id.startswith(subject + ".")), subject + ".0")
    below = [device.id for device in snapshot.on_bus(*Kind) if any(hop.address == subject for hop in device.path)]
    return below[0] if len(below) == 1 else subject


def _capped_severity(finding: Finding, snapshot: Snapshot, baseline: Baseline) -> Finding:
    """Keep virtual functions and management NICs from cordoning, since they carry no job's traffic of their own."""
    part = baseline.parts.get(finding.subject)
    if part is None and any(
        device.id == finding.subject and device.virtual_function for device in value_or(snapshot.pci, ())
    ):
        return replace(finding, severity=Severity.INFO)
    if part and part.management and finding.severity is Severity.FAULTY:
        return replace(finding, severity=Severity.DEGRADED, action=Action.INSPECT)
    return finding
