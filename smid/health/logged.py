"""What the kernel log says, weighed: which device a line means, and whether it makes an incident or an event."""

from collections.abc import Callable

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
from .ledger import Ledger
from .matcher import Matcher
from .occurrences import Occurrences, reaches


def device_meant(subject: str, snapshot: Snapshot, baseline: Baseline) -> str:
    """A line may leave out the function, or name the bridge above the device."""
    if not pci_address(subject) or subject in baseline.parts:
        return subject
    if "." not in subject:
        if subject + ".0" in baseline.parts:
            return subject + ".0"
        return next((id for id in baseline.parts if id.startswith(subject + ".")), subject + ".0")
    below = [it.id for it in snapshot.on_bus(*Kind) if any(hop.address == subject for hop in it.path)]
    return below[0] if len(below) == 1 else subject


def tempered(finding: Finding, snapshot: Snapshot, baseline: Baseline) -> Finding:
    """Virtual functions and management NICs carry no job's traffic of their own, so they never cordon."""
    part = baseline.parts.get(finding.subject)
    if part is None and any(it.id == finding.subject and it.virtual_function for it in value_or(snapshot.pci, ())):
        return replace(finding, severity=Severity.INFO)
    if part and part.management and finding.severity is Severity.FAULTY:
        return replace(finding, severity=Severity.DEGRADED, action=Action.INSPECT)
    return finding


class Logged:
    """Counts the log's findings by the site's overrides, and records each as a signal or as an event."""

    def __init__(self, catalog: Catalog, matcher: Matcher, ledger: Ledger, emit: Callable[[Event], None]) -> None:
        self._catalog = catalog
        self._matcher = matcher
        self._ledger = ledger
        self._emit = emit
        self._occurrences = Occurrences()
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
            if not reaches(count, window, times, finding.times, at):
                return replace(finding, severity=Severity.INFO), new
        return self._catalog.overridden(finding, logged=True), new

    def keep(self, check: str, finding: Finding, record: LogRecord, now: Now, *, new: bool, resting: bool) -> None:
        line = record.message if record.source is Source.KERNEL else ""
        if finding.severity is not Severity.INFO and not resting:
            self._ledger.add(check, finding, now, line=line, count=int(new))
        elif new:
            if event := self._occurrences.fold(check, finding, line, now.clock):
                self._emit(event)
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
            self._emit(event)
