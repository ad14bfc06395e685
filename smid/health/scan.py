"""Judging a saved kernel log: what it shows to have happened."""

from typing import BinaryIO

import msgspec

from ..host.logfile import SavedLog
from ..model.clock import Now
from ..model.findings import Action, Recovery, Severity, Verdict
from ..model.gpu import DRIVER
from ..model.incident import IncidentReport
from ..model.pci import pci_of
from ..model.state import State
from ..model.text import printable
from .catalog import Catalog
from .engine import Health
from .matcher import Matcher
from .verdicts import worst

_MOST_MATCHES = 10_000  # distinct ones, which is what keeps memory flat
_GROUP = 64  # devices; more than a host has


class Match(msgspec.Struct, kw_only=True):
    line: int
    kind: str
    code: int | None
    pci: str | None
    severity: Severity
    action: Action
    count: int = 1
    reason: str
    summary: str


class Scan(msgspec.Struct, kw_only=True):
    file: str
    verdict: Verdict
    incidents: list[IncidentReport] = []
    matches: list[Match] = []
    problem: str | None = None  # why the file was not judged, or not to its end


class _Groups:
    """Splits a fleet's devices into groups of a host's size, since each fault is compared with all of its group."""

    def __init__(self, catalog: Catalog) -> None:
        self.all: list[Health] = []
        self._catalog = catalog
        self._of: dict[str, Health] = {}

    def of(self, subject: str) -> Health:
        if subject not in self._of:
            if len(self._of) % _GROUP == 0:
                self.all.append(Health(self._catalog, State(), lambda event: None, patient=False))
            self._of[subject] = self.all[-1]
        return self._of[subject]


def scan_log(name: str, stream: BinaryIO, catalog: Catalog) -> Scan:
    """A later reboot or reset takes nothing back, since only a reading could prove that it helped."""
    groups = _Groups(catalog)
    log, matcher = SavedLog(stream, catalog.keywords), Matcher(catalog.checks)
    matches: dict[tuple[str, str, Severity, Action], Match] = {}
    problem, clock = None, 0.0
    for record in log:
        clock = clock if record.seconds is None else record.seconds
        now = Now(name, clock, 0)
        for check, rule, result in matcher.match(record, log.driver_version):
            health = groups.of(result.subject or DRIVER)
            if isinstance(result, Recovery):
                health.recover(result, now)
                health.ledger.closed.clear()
                continue
            found = health.count(check, result, record, now)
            if match := matches.get(key := (found.reason.name, found.subject, found.severity, found.action)):
                match.count += 1
                continue
            matches[key] = Match(
                line=record.sequence or 0,
                kind=rule.kind,
                code=found.code,
                pci=pci_of(found.subject),
                severity=found.severity,
                action=found.action,
                reason=found.reason.name,
                summary=printable(found.headline.removeprefix(f"{found.subject}: ")),
            )
        if len(matches) >= _MOST_MATCHES:
            problem = f"stopped at line {record.sequence}, after {_MOST_MATCHES:,} different findings"
            break
    problem = problem or log.problem or (None if log.is_log else "it does not look like a kernel or system log")
    incidents = [incident.report() for health in groups.all for incident in health.ledger.incidents]
    verdict = worst([Verdict.UNKNOWN if problem else Verdict.HEALTHY, *(it.severity.verdict for it in incidents)])
    return Scan(file=name, verdict=verdict, incidents=incidents, matches=list(matches.values()), problem=problem)
