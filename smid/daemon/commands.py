"""Carries out what an operator tells the daemon to do, inside the decision loop."""

import secrets
from collections.abc import Callable, Mapping

from ..health import own_reasons
from ..health.catalog import no_such
from ..health.engine import Health
from ..model.control import (
    AcceptBaseline,
    AnyRequest,
    Clear,
    Drill,
    Hold,
    Pause,
    Proposal,
    Repair,
    Resume,
    RunTest,
    SetMaintenance,
    StopTest,
)
from ..model.errors import SmidError
from ..model.event import Event
from ..model.event_types import EventType
from ..model.findings import Action
from ..model.gpu import DriverState, Nvidia
from ..model.pci import pci_address
from ..model.reading import Unknown
from ..model.repair import Outcome, Plan, Target
from ..model.text import listed, printable, span
from ..repair import ladder
from ..repair.lifecycle import Lifecycle
from ..repair.remediation import Remediation
from ..repair.situation import Situation


class CommandHandler:
    def __init__(
        self, health: Health, lifecycle: Lifecycle, remedies: Mapping[str, Remediation], emit: Callable[[Event], None]
    ) -> None:
        self._health = health
        self._controls = lifecycle.controls
        self._tests = lifecycle.ordered
        self._in_words = lifecycle.in_words
        self._remedies = remedies
        self._emit = emit

    def handle(self, request: AnyRequest, who: str, situation: Situation) -> str | Proposal:
        """Returns the answer. Raises `SmidError` to refuse."""
        health, controls, now = self._health, self._controls, situation.now
        match request:
            case Clear(incident=id):
                incident = next((incident for incident in health.incidents.open if incident.id == id), None)
                if incident:
                    health.clear(incident, f"{who} cleared it", now)
                elif not (id and controls.is_out_for(id)):  # it is over, and the node still waits for this word
                    raise SmidError(f"there is no open incident {id!r}; `smid` lists them")
                controls.cleared(health.incidents.open, now.clock)
                return f"Cleared {id}. If the cause is still there, it opens again at the next reading."
            case Pause(seconds=seconds):
                controls.pause(seconds, who, now.clock)
                self._tests.call_off(f"{who} paused smid", situation)
                return f"Paused for {span(seconds)}: smid keeps reporting, and changes nothing. `smid resume` ends it."
            case Hold(why=why):
                controls.hold(why, who)
                return "The node is yours. If it is out of service, it stays out until `smid resume`."
            case Resume():
                health.withdraw(own_reasons.ENDED_BY_RESUME, f"{who} resumed smid's work", now)
                controls.resume(who, now.clock)
                return "Resumed: no pause or hold is left, and the count of repairs starts again."
            case SetMaintenance(seconds=seconds, why=why):
                maintenance = health.state.maintenance
                maintenance.why = printable(f"{why or 'asked for'} by {who}", 200) if seconds else ""
                maintenance.until = now.clock + seconds
                on = f"Maintenance is on for {span(seconds)}, and NVML is closed."
                return on if seconds else "Maintenance is off."
            case AcceptBaseline():
                _need_whole_reading(health, situation)
                parts = health.accept(now).parts
                self._emit(Event(EventType.BASELINE_ACCEPTED, f"{who} accepted the hardware as it is.", {"user": who}))
                return f"Accepted the hardware as it is now: {len(parts)} devices."
            case RunTest(order):
                self._tests.by_hand(order, who, situation)
                return "Testing."
            case StopTest():
                self._tests.call_off(f"{who} stopped it", situation)
                return "Stopped."
            case Drill():
                return self._drill(who)
            case Repair():
                return self._repair(request, who, situation)
        raise SmidError("the daemon does not know this request")

    def _drill(self, who: str) -> str:
        """Send two events and open no incident, so that nothing can act on it."""
        id = secrets.token_hex(5)
        facts = {
            "incident": id,
            "reason": "drill",
            "check": "xid",
            "severity": "faulty",
            "action": "none",
            "drill": True,
        }
        self._emit(Event(EventType.INCIDENT_OPENED, f"DRILL: a test fault, sent by {who}. Nothing is wrong.", facts))
        self._emit(Event(EventType.INCIDENT_CLOSED, "DRILL: the test fault is over.", facts))
        return f"Sent the drill {id} to the events and to every alert receiver. The node is untouched."

    def _repair(self, request: Repair, who: str, situation: Situation) -> Proposal:
        obstacles = [] if request.remedy else self._controls.obstacles(situation)
        if request.remedy:
            plan = _plan_by_hand(request, who, self._health, self._remedies)
            objection = self._controls.against_by_hand(plan, situation)
        elif request.dry_run and (found := self._controls.next_plan(situation)):
            plan, objection = found
        else:
            return Proposal(obstacles=obstacles)
        proposal = Proposal(
            plan.remedy, plan.target, ladder.step_names(plan), objection, obstacles, self._in_words(plan)
        )
        if not request.dry_run:
            self._controls.begin_by_hand(plan, situation)
        return proposal


def record_of(request: AnyRequest, who: str, answer: object) -> Event | None:
    """The event for a command that came from elsewhere, whether it was carried out or refused."""
    if isinstance(request, Repair) and request.dry_run:
        return None
    words = {SetMaintenance: "maintenance", RunTest: "test", StopTest: "stop-test", AcceptBaseline: "baseline accept"}
    command = words.get(type(request), type(request).__name__.lower())
    refused = isinstance(answer, SmidError)
    message = printable(f"{who} sent `{command}`" + (f", which was refused: {answer}." if refused else "."))
    fields = {"user": who, "command": command, "outcome": Outcome.REFUSED if refused else Outcome.DONE}
    return Event(EventType.REMOTE_COMMAND, message, fields)


def _need_whole_reading(health: Health, situation: Situation) -> None:
    """Refuse a snapshot with gaps, since accepting it would forget what could not be read."""
    snapshot = health.snapshot
    if situation.read_at is None or health.suspended:
        raise SmidError("smid has no fresh reading to accept; end any maintenance, and try again")
    readings = (snapshot.pci, snapshot.nics, snapshot.modules, snapshot.numa, snapshot.npus, snapshot.nvidia)
    causes = [reading.cause for reading in readings if isinstance(reading, Unknown)]
    if isinstance(snapshot.nvidia, Nvidia) and snapshot.nvidia.state in (DriverState.TIMEOUT, DriverState.CRASHED):
        causes.append(snapshot.nvidia.detail)
    if causes:
        raise SmidError(f"smid will not accept a partial reading: {causes[0]}")


def _plan_by_hand(request: Repair, who: str, health: Health, installed: Mapping[str, Remediation]) -> Plan:
    remedies = {name: remedy for name, remedy in installed.items() if remedy.action}
    named = [remedy for name, remedy in remedies.items() if name == request.remedy]
    # `reload-module` is an action with several remedies, and the target tells which.
    named = named or [
        remedy
        for remedy in remedies.values()
        if remedy.action == request.remedy != Action.INSPECT and remedy.disruptive
    ]
    if not named:
        raise no_such("repair", request.remedy, [*remedies, Action.RELOAD_MODULE.value])
    kinds = [kind for remedy in named for kind in remedy.kinds]
    target = _target(request, kinds, who, health)
    fitting = [remedy for remedy in named if not remedy.kinds or target.kind in remedy.kinds]
    if not fitting:
        raise SmidError(f"{request.remedy} needs a {' or '.join(dict.fromkeys(kinds))}; name one after it")
    remedy = next(
        (remedy for remedy in fitting if ("nic" in remedy.kinds) == target.subject.startswith(("mlx", "ib_"))),
        fitting[0],
    )
    if not remedy.allowed(health.catalog.settings):
        raise SmidError(f"the settings do not allow {remedy.name}; see the table [repair]")
    return ladder.plan_for(remedy, target, health.catalog.settings, faulty=False, by_hand=True)


def _target(request: Repair, kinds: list[str], who: str, health: Health) -> Target:
    baseline, settings, name = health.state.baseline, health.catalog.settings, request.subject
    by_index = {str(gpu.index): gpu.id for gpu in health.snapshot.gpus}
    by_name = {alias: part.id for part in baseline.parts.values() for alias in (part.uuid, part.name) if alias}
    subject = by_index.get(name) or by_name.get(name) or pci_address(name) or name
    if name and ladder.kind_of(subject, baseline, settings) == "host":
        raise SmidError(f"this host has no GPU, NIC, service or module {name!r}")
    targets = [ladder.target_of(incident, incident.lead, baseline, settings) for incident in health.incidents.open]
    targets = [
        target for target in targets if target.subject == subject or (not name and (not kinds or target.kind in kinds))
    ]
    if len({target.subject for target in targets}) > 1 and kinds:
        raise SmidError(f"say which: {listed(target.subject for target in targets)}")
    if targets:
        return targets[0]
    part = baseline.parts.get(subject)
    kind = ladder.kind_of(subject, baseline, settings)
    return Target(kind, subject, part.uuid if part else None, summary=f"{request.remedy}, asked for by {who}")
