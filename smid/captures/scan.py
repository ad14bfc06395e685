"""Judging a saved kernel log: what it shows to have happened."""

from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from ..health.catalog import Catalog
from ..health.engine import Health
from ..health.matcher import Matcher
from ..health.user_text import masked, starts_with_a_name
from ..health.verdicts import status_of, worst
from ..model.clock import Now
from ..model.errors import SmidError
from ..model.findings import Action, Finding, Recovery, Severity, Verdict
from ..model.gpu import DRIVER
from ..model.incident import IncidentReport
from ..model.pci import pci_of
from ..model.state import State
from ..model.text import counted, printable
from .fault_shapes import CUT, KEYWORDS, TABLE, WITHOUT_A_RULE, hides_an_xid, is_a_users, why_skipped
from .logs.reader import Message, SavedLog
from .smi.text import Dump

_MOST_MATCHES = 10_000  # distinct ones, which is what keeps memory flat
_MOST_LINES = 20  # that are listed for each thing skipped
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


class SkippedLines(msgspec.Struct, kw_only=True):
    """Lines that may show a fault, and were not judged."""

    what: str
    lines: list[int]  # the first few
    count: int = 0
    text: str  # of the first


class Scan(msgspec.Struct, kw_only=True):
    file: str
    verdict: Verdict
    incidents: list[IncidentReport] = []
    matches: list[Match] = []
    skipped: list[SkippedLines] = []
    gpus: list[str] = []  # whose readings from nvidia-smi were judged
    problem: str | None = None  # why the file was not judged, or not all of it


class _Judge:
    """Gathers what one file shows."""

    def __init__(self, name: str, catalog: Catalog) -> None:
        self.matches: dict[tuple[str, str, Severity, Action], Match] = {}
        self.skipped: dict[str, SkippedLines] = {}
        self.gpus: set[str] = set()
        self._name, self._catalog = name, catalog
        self._matcher = Matcher(catalog.checks)
        self._built_in = Matcher([check for check in catalog.checks if not check.advisory])
        self._groups: list[Health] = []
        self._group_of: dict[str, Health] = {}
        self._of_readings: dict[tuple[str, str], IncidentReport] = {}
        self._clock = 0.0

    @property
    def incidents(self) -> list[IncidentReport]:
        logged = [incident.report() for health in self._groups for incident in health.incidents.open]
        return [*logged, *self._of_readings.values()]

    def read(self, record: Message, driver: str | None) -> None:
        if is_a_users(record):
            return
        line = record.sequence or 0
        self._clock = self._clock if record.seconds is None else record.seconds
        now = Now(self._name, self._clock, 0)
        results = [] if record.doubt else self._matcher.match(record, driver)
        if not (results or record.doubt) and record.after and not starts_with_a_name(record.after):
            results = self._matcher.match(replace(record, message=f"{record.message} {masked(record.after)}"), driver)
        faulty = False
        for check, rule, result in results:
            health = self._group(result.subject or DRIVER)
            if isinstance(result, Recovery):
                health.recover(result, now)
            else:
                found = health.log.count(check, result, record, health.snapshot, now).finding
                faulty |= found.severity is Severity.FAULTY
                self._note(line, rule.kind, found)
            health.take_changes()  # or they would pile up
        if not results and (why := why_skipped(record, driver, self._built_in)):
            self._skip(line, why, record.message)
        elif results and not faulty and (record.cut or hides_an_xid(record.message)):
            self._skip(line, CUT, record.message)

    def read_dump(self, line: int, dump: Dump) -> None:
        """Judge nvidia-smi's readings as `smid check --from` does."""
        try:
            snapshot = dump.snapshot()
        except SmidError as error:
            self._skip(line, "nvidia-smi's text, which could not be read", str(error))
            return
        health = Health(self._catalog, State(), wait_out_windows=False)
        health.observe(snapshot, Now(f"{self._name}:{line}", 0, snapshot.time))
        status = status_of(health, "file")
        self.gpus.update(gpu.pci for gpu in status.gpus)
        for report in status.incidents:
            self._of_readings.setdefault((report.reason, report.subject), report)
        for _, signal in health.incidents.signals():
            self._note(
                line,
                "nvidia-smi",
                Finding(signal.reason, signal.subject, signal.detail, signal.severity, signal.action, signal.code),
            )
        for check in status.checks:
            if check.status is Verdict.UNKNOWN and not check.advisory:
                self._skip(line, "a reading that nvidia-smi could not take", check.detail)
        if dump.is_cut or dump.left_out:
            missing = f"it leaves out {counted(dump.left_out, 'GPU')}" if dump.left_out else "it stops within a GPU"
            self._skip(line, "the rest of nvidia-smi's text, which is missing", missing)

    def _group(self, subject: str) -> Health:
        """The engine of a device's group. A fleet is split up, since each fault is compared with all of its group."""
        if subject not in self._group_of:
            if len(self._group_of) % _GROUP == 0:
                self._groups.append(Health(self._catalog, State(), wait_out_windows=False))
            self._group_of[subject] = self._groups[-1]
        return self._group_of[subject]

    def _note(self, line: int, kind: str, found: Finding) -> None:
        if match := self.matches.get(key := (found.reason.name, found.subject, found.severity, found.action)):
            match.count += 1
            return
        self.matches[key] = Match(
            line=line,
            kind=kind,
            code=found.code,
            pci=pci_of(found.subject),
            severity=found.severity,
            action=found.action,
            reason=found.reason.name,
            summary=printable(found.headline.removeprefix(f"{found.subject}: ")),
        )

    def _skip(self, line: int, what: str, text: str) -> None:
        if (skipped := self.skipped.get(what)) is None:
            skipped = self.skipped[what] = SkippedLines(what=what, lines=[], text=printable(text, 300))
        if skipped.lines[-1:] != [line]:
            skipped.count += 1
            skipped.lines = [*skipped.lines, line][:_MOST_LINES]


def scan_log(name: str, stream: BinaryIO, catalog: Catalog) -> Scan:
    """Judge one log. A later reboot or reset takes nothing back, since only a reading could prove that it helped."""
    judge, problem = _Judge(name, catalog), None
    log = SavedLog(stream, (*catalog.keywords, *KEYWORDS), judge.read_dump)
    for record in log:
        judge.read(record, log.driver_version)
        if len(judge.matches) >= _MOST_MATCHES:
            problem = f"stopped at line {record.sequence}, after {_MOST_MATCHES:,} different findings"
            break
    problem = problem or log.problem
    # The table holds nothing that the text of `nvidia-smi -q` lacks.
    skipped = [skip for skip in judge.skipped.values() if not (skip.what == TABLE and judge.gpus)]
    incidents = judge.incidents
    if not (problem or skipped or log.is_log or judge.gpus):
        problem = "it does not look like a kernel or system log"
    verdict = worst([Verdict.HEALTHY, *(incident.severity.verdict for incident in incidents)])
    # What was not read may be graver than what was found. What has no rule is mostly that finding's echo.
    if problem or any(verdict is Verdict.HEALTHY or skip.what not in WITHOUT_A_RULE for skip in skipped):
        verdict = worst([verdict, Verdict.UNKNOWN])
    if skipped and not problem:
        problem = f"{counted(sum(skip.count for skip in skipped), 'line')} not judged"
    return Scan(
        file=name,
        verdict=verdict,
        incidents=incidents,
        matches=list(judge.matches.values()),
        skipped=skipped,
        gpus=sorted(judge.gpus),
        problem=problem,
    )
