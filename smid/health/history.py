"""Faults that the log held before smid first started. They are shown, and count only if a reading confirms them."""

from msgspec.structs import replace

from ..model.baseline import Baseline
from ..model.clock import Now
from ..model.event import Event
from ..model.findings import Action, Finding, Severity
from ..model.log import LogRecord
from ..model.state import OldFault
from ..model.text import printable, span
from .incidents import Incidents

_FRESH = 3600  # seconds before the first start, within which a line counts as any other
_CONFIRMED_WITHIN = 600  # seconds for which the first readings may wait out their windows
_MOST = 100


def age_of(record: LogRecord, baseline: Baseline, boot: str) -> float | None:
    """How long before smid's first start the line was logged, if that makes it history."""
    start = baseline.since
    if start is None or start.boot != boot or record.seconds is None:
        return None
    age = start.uptime - record.seconds
    return age if age > _FRESH else None


def shown(fault: OldFault) -> Finding:
    when = f"history: logged {span(fault.age)} before smid's first start"
    detail = "; ".join(filter(None, [fault.finding.detail, when]))
    return replace(fault.finding, detail=detail, severity=Severity.INFO, action=Action.NONE)


def keep(history: list[OldFault], fault: OldFault, incidents: Incidents) -> None:
    """The first of each reason on each subject."""
    alike = {(fault.finding.reason.name, fault.finding.subject) for fault in history}
    if len(history) < _MOST and (fault.finding.reason.name, fault.finding.subject) not in alike:
        fault.line = printable(fault.line)
        history.append(fault)
        incidents.emit(Event.of_finding(fault.check, shown(fault), line=fault.line))


def confirm(history: list[OldFault], found: list[Finding], incidents: Incidents, now: Now) -> None:
    """A device that reads faulty as soon as smid looks has not got over what was logged of it."""
    broken = {finding.subject for finding in found if finding.severity is Severity.FAULTY and finding.subject}
    for fault in list(history):
        if fault.finding.subject in broken and now.clock - fault.clock <= _CONFIRMED_WITHIN:
            history.remove(fault)
            incidents.add(fault.check, fault.finding, now, line=fault.line)
