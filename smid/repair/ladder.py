"""Which remedy comes next for an incident, and the steps around it."""

from collections.abc import Mapping

from msgspec.structs import replace

from ..model.baseline import Baseline
from ..model.findings import Action, Severity, rank
from ..model.incident import Incident, Signal
from ..model.repair import CORDON, DRAIN, IDLE, TAKE_SLOT, Attempt, Outcome, Plan, RepairState, Step, Target
from ..model.settings import Settings
from ..model.snapshot import ServiceName
from ..model.text import headline
from .remediation import Remediation

_RELAPSE = 3600  # a fault that is back within this many seconds shows that its repair failed


def kind_of(subject: str, baseline: Baseline, settings: Settings) -> str:
    if part := baseline.parts.get(subject):
        return part.kind.value
    if subject in tuple(ServiceName):
        return "service"
    modules = {"nvidia", *baseline.modules, *(name.replace("-", "_") for name in settings.expect.modules)}
    return "module" if subject in modules else "host"


def target_of(incident: Incident, signal: Signal, baseline: Baseline, settings: Settings) -> Target:
    part = baseline.parts.get(signal.subject)
    return Target(
        kind=kind_of(signal.subject, baseline, settings),
        subject=signal.subject,
        uuid=part.uuid if part else None,
        reason=signal.reason.name,
        incident=incident.id,
        summary=f"{signal.reason.name}: {headline(signal.subject, signal.summary)}",
    )


def is_repairable(signal: Signal) -> bool:
    """Whether smid would do more about it than cordon."""
    if signal.reason.remote or rank(signal.action) < rank(Action.RESTART_SERVICE):
        return False
    return signal.severity is Severity.FAULTY or signal.action is not Action.INSPECT


def is_disruptive(plan: Plan, remedies: Mapping[str, Remediation]) -> bool:
    remedy = remedies.get(plan.remedy)
    return plan.remedy == DRAIN or remedy is None or remedy.disruptive


def rungs(action: Action, target: Target, remedies: Mapping[str, Remediation], settings: Settings) -> list[Remediation]:
    """Every remedy that could help, from the mildest that `action` asks for."""
    if action is Action.INSPECT:
        return []
    ranked = [
        ((rank(remedy.action), remedy.disruptive), remedy)
        for remedy in remedies.values()
        if remedy.action and rank(remedy.action) >= rank(action)
        if (not remedy.kinds or target.kind in remedy.kinds) and remedy.allowed(settings)
    ]
    return [remedy for _, remedy in sorted(ranked, key=lambda pair: pair[0])]


def is_spent(
    remedy: Remediation, target: Target, state: RepairState, settings: Settings, began: float, clock: float
) -> bool:
    """Whether the remedy is not worth another try. A relapse is told by when the fault `began`, not by now."""
    if (target.incident, f"{remedy.name} {target.subject}") in state.skipped:
        return True
    earlier = [
        attempt for attempt in state.attempts if attempt.remedy == remedy.name and _same_object(attempt, target, remedy)
    ]
    ran = [attempt for attempt in earlier if attempt.outcome not in (Outcome.CANCELLED, Outcome.REFUSED)]
    if any(attempt.target.incident == target.incident for attempt in ran):
        return True
    if remedy.disruptive:
        return any(began - attempt.clock < _RELAPSE and attempt.target.subject == target.subject for attempt in ran)
    return (
        sum(clock - attempt.clock < settings.repair.attempt_window for attempt in earlier) >= settings.repair.attempts
    )


def pass_over(remedy: str, target: Target, state: RepairState) -> None:
    state.skipped.append((target.incident, f"{remedy} {target.subject}"))


def _same_object(attempt: Attempt, target: Target, remedy: Remediation) -> bool:
    """Whether the attempt treated the target too, as a reboot for another symptom does."""
    return attempt.target.subject == target.subject or remedy.resets in ("gpus", "host")


def plan_for(remedy: Remediation, target: Target, *, faulty: bool, by_hand: bool = False) -> Plan:
    """Lay out a remedy's steps. Only a faulty node or a person's order may evict; other repairs wait for idleness."""
    if not remedy.disruptive:
        names = [CORDON] if faulty else []
    elif faulty or by_hand:
        names = [CORDON, TAKE_SLOT, DRAIN]
    else:
        names = [IDLE, CORDON, TAKE_SLOT, IDLE]
    # Pods that are stuck on a dead GPU block a drain, unless the whole host is about to go.
    drained = replace(target, kind="host" if remedy.resets == "host" else target.kind.replace("host", "node"))
    steps = [Step(name, drained if name == DRAIN else target) for name in names]
    preflight = [Step(remedy.name, target, preflight=True)] if remedy.preflight else []
    return Plan(
        remedy=remedy.name,
        target=target,
        steps=[*preflight, *steps, Step(remedy.name, target)],
        by_hand=by_hand,
        reboots=remedy.resets == "host",
    )


def evacuation(target: Target) -> Plan:
    """The plan that only moves a broken node's work off it, for when no remedy is left."""
    steps = [Step(CORDON, target), Step(TAKE_SLOT, target), Step(DRAIN, replace(target, kind="host"))]
    return Plan(remedy=DRAIN, target=target, steps=steps)


def has(plan: Plan, name: str) -> bool:
    """Whether such a step is still to do."""
    return any(step.name == name for step in plan.steps)


def is_rest_of(plan: Plan, whole: Plan) -> bool:
    """Whether `plan` is what is left of `whole`. One that evicts is never the rest of one that waits."""
    ours, theirs = ((either.remedy, either.target.incident, either.target.subject) for either in (plan, whole))
    return ours == theirs and all(has(whole, step.name) for step in plan.steps)


def spelled_out(plan: Plan) -> list[str]:
    """The steps as a person reads them."""
    return [
        f"{step.name} {step.target.subject}".strip() if step.name == plan.remedy != DRAIN else step.name
        for step in plan.steps
        if not step.preflight
    ]
