"""Every decision, as one function of an input and the time. It does no I/O, so a test can replay a year of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from ..health import forgotten
from ..health.catalog import Catalog
from ..health.engine import Health
from ..health.flight import FlightRecorder
from ..health.usage import Usages
from ..health.verdicts import status_of, verdict_of
from ..health.vitals import with_vitals
from ..model.clock import Now
from ..model.errors import SmidError
from ..model.event import Event
from ..model.findings import Severity, Verdict
from ..model.incident import Incident
from ..model.node import NodeView
from ..model.position import Position
from ..model.reading import Reading, Unknown
from ..model.repair import Step
from ..model.state import State
from ..model.status import Status
from ..repair.guards import Situation
from ..repair.planner import Planner
from ..repair.remediation import Remediation
from .chronicle import count_faults, timed
from .inputs import Asked, Counted, Finished, Input, LogGap, Logged, LogState, Looked, Remember, StoreState, Undone
from .maintenance import follow_maintenance
from .orders import obey

_STARTING = Unknown("the kernel log has not been read yet")
_GAP_EVENTS = 60  # seconds between two events about lost log records


@dataclass
class Effects:
    """What the caller must do, in this order."""

    events: list[Event] = field(default_factory=list)  # store, with the state and `closed`
    closed: list[Incident] = field(default_factory=list)
    save: bool = False  # store the state even with no events
    step: Step | None = None  # run, once that is done
    cancel: bool = False  # the running step
    look: bool = False  # read the host now
    answer: object = None  # to a request; an exception refuses it


class Decider:
    def __init__(self, catalog: Catalog, remedies: Mapping[str, Remediation], state: State, now: Now) -> None:
        self.state = state
        self.counters: Counter[str] = Counter(kernel_records_lost=0, events=0)
        self.stopping = False  # no further step starts
        self._effects = Effects()
        self._settings = catalog.settings
        self.health = Health(catalog, state, self._emit)
        self.health.ledger.annotate = self._annotate
        self.flight = FlightRecorder()
        self._usages = Usages(catalog.settings.host.idle_after, self._emit)
        self._now = now
        self._first_signs: dict[tuple[str, str], float] = {}  # the clock, by reason and subject
        self._logged_at: float | None = None  # the clock of the record being judged
        self._booted_at: float | None = None
        self.planner = Planner(catalog.settings, remedies, state, self._emit)
        self._node: NodeView | None = None
        self._met_node = False
        self._log: Reading[bool] = _STARTING
        self._looked: float | None = None
        self._stale_before = now.clock  # readings that began earlier may show a host that has since been repaired
        self._store_problem = ""
        self._verdict: Verdict | None = None
        self._lost, self._lost_told = 0, now.clock - _GAP_EVENTS
        if state.cursor.boot != now.boot:
            if state.cursor.boot:
                self._emit(Event("host-booted", "The host has booted anew.", {"boot": now.boot}))
            state.cursor.boot, state.cursor.sequence = now.boot, None
        self.health.suspended = state.maintenance.active
        self.planner.resume(self._situation(now))

    def _emit(self, event: Event) -> None:
        self.counters["events"] += 1
        self._effects.events.append(timed(event, self.state, self._now))

    def _annotate(self, incident: Incident) -> None:
        self.flight.annotate(incident)
        first = self._first_signs.get((incident.lead.reason.name, incident.lead.subject), self._logged_at)
        incident.detected_in = 0.0 if first is None else round(max(0.0, incident.clock - first), 3)

    def step(self, input: Input, now: Now) -> Effects:
        self._now, self.state.cursor.clock = now, now.clock
        self._take(input, now)
        limit = self._settings.host.maintenance_limit
        follow_maintenance(self.state.maintenance, self._node, limit, now.clock, self._emit)
        self._suspend(now)
        self.health.flush(now)
        self._tell_gaps(now)
        situation = self._situation(now)
        effects = self._effects
        effects.step = None if self.stopping else self.planner.decide(situation)
        effects.cancel = self.planner.must_cancel(situation)
        effects.save |= effects.step is not None
        self._suspend(now)
        return self._hand_over()

    def stop(self, now: Now) -> Effects:
        """What is left to store."""
        self.state.cursor.clock = now.clock
        self.health.flush(now, everything=True)
        self._effects.save = True
        return self._hand_over()

    def _hand_over(self) -> Effects:
        effects, self._effects = self._effects, Effects()
        effects.closed, self.health.ledger.closed = self.health.ledger.closed, []
        count_faults(effects.closed, self.state, self._now)
        return effects

    def _take(self, input: Input, now: Now) -> None:
        effects, repair = self._effects, self.state.repair
        match input:
            case Logged(records):
                for record in records:
                    booted, seconds = self._booted_at, record.seconds
                    self._logged_at = None if booted is None or seconds is None else booted + seconds
                    effects.look |= self.health.read(record, now, backlog=self._log is not True)
                    if record.sequence is not None:
                        self.state.cursor.sequence = record.sequence
            case Looked() if input.started >= self._stale_before:
                self._observe(input, now)
            case LogState(reading):
                self._log, effects.look = reading, True
                self.health.snapshot = replace(self.health.snapshot, kernel_log=reading)
            case LogGap(lost):
                self.counters["kernel_records_lost"] += lost
                self._lost += lost
            case NodeView():
                effects.save |= self._node is None or input.out_of_service != self._node.out_of_service
                self._node = input
                if not input.problem:
                    self._account_for(input, now)
            case Counted(name, counters):
                self.state.this_boot.plugins[name] = counters
            case StoreState(problem):
                self._store_problem = problem
            case Finished(outcome, said):
                effects.save = True
                if recovery := self.planner.finished(outcome, said, self._situation(now)):
                    self.health.recover(recovery, now)
                effects.look = repair.plan is not None
            case Remember(undo):
                repair.undo.append(undo)
                effects.save = True
            case Undone(undo, problem):
                repair.undo, effects.save = [it for it in repair.undo if it != undo], True
                if problem:
                    self._emit(Event("restore-failed", f"Could not {undo.what}: {problem}", alert=True))
            case Asked(request, who):
                effects.save = effects.look = True
                try:
                    effects.answer = obey(request, who, self.health, self.planner, self._situation(now))
                except SmidError as refusal:
                    effects.answer = refusal

    def _account_for(self, node: NodeView, now: Now) -> None:
        """smid stores that it will cordon before it does. Having forgotten why is no reason to put a node back."""
        if node.ours and not self.state.repair.claimed and not self._met_node:
            self.health.ledger.add(forgotten.CHECK, forgotten.FORGOTTEN.on(""), now)
        elif not node.ours:
            forgotten.end(self.health.ledger, "smid's cordon is gone", now)
        self._met_node = True

    def _observe(self, looked: Looked, now: Now) -> None:
        snapshot, remembered = looked.snapshot, msgspec.json.encode(self.state.baseline)
        self._booted_at = None if snapshot.machine.uptime is None else now.clock - snapshot.machine.uptime
        if looked.sequence is not None:  # or a restart would count the ordinary lines since as lost
            self.state.cursor.sequence = max(looked.sequence, self.state.cursor.sequence or 0)
        self._first_signs, self._logged_at = {key[1:]: it.since for key, it in self.health.waiting.items()}, None
        self.flight.record(snapshot, self.state.incidents, now.clock)
        self._usages.update(snapshot, now.clock)
        self.health.observe(replace(snapshot, kernel_log=self._log), now)
        self._effects.save |= remembered != msgspec.json.encode(self.state.baseline)
        if looked.complete and self._log is not _STARTING:
            self._looked = looked.started
            before, self._verdict = self._verdict, verdict_of(self.health)
            if self._verdict is not before:
                self._emit(Event("verdict", f"The node is {self._verdict}.", {"verdict": self._verdict}))

    def _suspend(self, now: Now) -> None:
        """Checks rest during others' maintenance, and while smid itself has the driver in pieces."""
        for part in self.state.baseline.parts.values() if self.state.maintenance.active else ():
            part.mig = ()  # whoever works on the host may lay MIG out anew
        why = self.state.maintenance.active or self.state.repair.upsetting(now.boot)
        if why != self.health.suspended:
            self.health.suspended, self._stale_before, self._effects.look = why, now.clock, True
            self._verdict = Verdict.UNKNOWN if self._verdict is not Verdict.FAULTY else self._verdict

    def _tell_gaps(self, now: Now) -> None:
        if self._lost and now.clock - self._lost_told >= _GAP_EVENTS:
            message = f"{self._lost:,} kernel log records were overwritten before smid could read them."
            self._emit(Event("log-gap", message, {"count": self._lost}))
            self._lost, self._lost_told = 0, now.clock

    def _situation(self, now: Now) -> Situation:
        doubtful = any(it.finding.severity is Severity.FAULTY for it in self.health.waiting.values())
        return Situation(
            now=now,
            incidents=self.state.incidents,
            node=self._node,
            looked=self._looked,
            sound=self._verdict in (Verdict.HEALTHY, Verdict.DEGRADED) and not doubtful,
            maintenance=self.state.maintenance.active,
            store_works=not self._store_problem,
        )

    @property
    def ready(self) -> bool:
        """Whether there is a verdict worth publishing. A restart must not flip the node's label to unknown."""
        return self._looked is not None or any(incident.faulty for incident in self.state.incidents)

    @property
    def eager(self) -> bool:
        """Whether the next reading may decide something soon, so it is worth taking early."""
        repair, clock = self.state.repair, self.state.cursor.clock
        waiting = any(clock - it.since < 30 and not it.excuse for it in self.health.waiting.values())
        returning = repair.claimed and not repair.held and self._verdict in (Verdict.HEALTHY, Verdict.DEGRADED)
        return waiting or returning or bool(repair.plan and repair.plan.acted is not None)

    def status(self, now: Now) -> Status:
        problems = {"store": self._store_problem, "scheduler": self._node.problem if self._node else ""}
        status = replace(
            status_of(self.health, "daemon"),
            repair=self.planner.status(self._situation(now)),
            maintenance=self.state.maintenance.active,
            problems={part: problem for part, problem in problems.items() if problem},
        )
        position = self._node.position if self._node else Position()
        return with_vitals(status, self.health.snapshot, self._usages, self.state, position)
