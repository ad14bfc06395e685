"""Which remedy comes next for an incident, and the steps around it."""

from collections.abc import Mapping

from ..model.baseline import Baseline
from ..model.findings import Action, Clears, Severity, rank
from ..model.gpu import DRIVER
from ..model.incident import Incident, Signal
from ..model.pci import Kind
from ..model.repair import (
    CORDON,
    DRAIN,
    IDLE,
    TAKE_SLOT,
    Attempt,
    Isolation,
    Outcome,
    Plan,
    Reach,
    RepairState,
    Step,
    Target,
)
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


def may_end_by_itself(signal: Signal) -> bool:
    """A link may come back, a log fall quiet, and systemd restart a service."""
    clears = signal.reason.clears
    mild = signal.reason.remote or rank(signal.action) <= rank(Action.RESTART_SERVICE)
    return clears is Clears.QUIET or (clears is Clears.READING and mild)


def gpus_of(faults: list[Signal], baseline: Baseline) -> tuple[str, ...]:
    """The UUIDs of the broken GPUs, or none if anything else is broken too."""
    parts = [baseline.parts.get(signal.subject) for signal in faults]
    uuids = [part.uuid for part in parts if part and part.kind is Kind.GPU and part.uuid]
    return tuple(uuids) if len(uuids) == len(faults) else ()


def is_disruptive(plan: Plan, remedies: Mapping[str, Remediation]) -> bool:
    remedy = remedies.get(plan.remedy)
    return plan.remedy == DRAIN or remedy is None or remedy.disruptive


def rungs(action: Action, target: Target, remedies: Mapping[str, Remediation]) -> list[Remediation]:
    """Every remedy that could help, allowed or not, from the mildest that `action` asks for."""
    if action is Action.INSPECT:
        return []
    ranked = [
        ((rank(remedy.action), remedy.disruptive), remedy)
        for remedy in remedies.values()
        if remedy.action and rank(remedy.action) >= rank(action)
        if not remedy.kinds or target.kind in remedy.kinds
    ]
    return [remedy for _, remedy in sorted(ranked, key=lambda pair: pair[0])]


def why_not(
    remedy: Remediation, target: Target, state: RepairState, settings: Settings, began: float, clock: float
) -> str:
    """Why the remedy is not worth a try, if it is not. A relapse is told by when the fault `began`, not by now."""
    if not remedy.allowed(settings):
        return f"{remedy.name} needs {remedy.setting or 'a setting'}"
    if (target.incident, f"{remedy.name} {target.subject}") in state.skipped:
        return f"{remedy.name} is not possible here"
    earlier = [
        attempt for attempt in state.attempts if attempt.remedy == remedy.name and _same_object(attempt, target, remedy)
    ]
    ran = [attempt for attempt in earlier if attempt.outcome not in (Outcome.CANCELLED, Outcome.REFUSED)]
    if remedy.disruptive:
        spent = any(began - attempt.clock < _RELAPSE and attempt.target.subject == target.subject for attempt in ran)
    else:
        recent = sum(clock - attempt.clock < settings.repair.attempt_window for attempt in earlier)
        spent = recent >= settings.repair.attempts
    spent |= any(attempt.target.incident == target.incident for attempt in ran)
    return f"{remedy.name} did not cure it" if spent else ""


def pass_over(remedy: str, target: Target, state: RepairState) -> None:
    state.skipped.append((target.incident, f"{remedy} {target.subject}"))


def _same_object(attempt: Attempt, target: Target, remedy: Remediation) -> bool:
    """Whether the attempt treated the target too, as a reboot for another symptom does."""
    return attempt.target.subject == target.subject or remedy.resets in ("gpus", "host")


def plan_for(remedy: Remediation, target: Target, settings: Settings, *, faulty: bool, by_hand: bool = False) -> Plan:
    """Lay out a remedy's steps. Only a faulty node or a person's order may evict; other repairs wait for idleness."""
    # The site's test is part of the repair, and needs every GPU.
    reach = Reach.GPUS if remedy.reach is Reach.PARTS and settings.repair.test else remedy.reach
    alone = (target.uuid,) if target.uuid and (reach is Reach.PARTS or not remedy.disruptive) else ()
    cordon, slot = Step(CORDON, target, isolation=Isolation(gpus=alone)), Step(TAKE_SLOT, target)
    drain = Step(DRAIN, target, reach=reach, parts=(target.subject,), past_stuck=remedy.resets == "host")
    if not remedy.disruptive:
        steps = [cordon] if faulty else []
    elif not (faulty or by_hand):
        steps = [Step(IDLE, target), cordon, slot, Step(IDLE, target)]
    elif settings.kubernetes:
        steps = [cordon, slot, drain]
    else:  # smid only waits for the jobs, perhaps for days, while another node could use the slot
        steps = [cordon, drain, slot]
    preflight = [Step(remedy.name, target, preflight=True)] if remedy.preflight else []
    return Plan(
        remedy=remedy.name,
        target=target,
        steps=[*preflight, *steps, Step(remedy.name, target)],
        by_hand=by_hand,
        reboots=remedy.resets == "host",
    )


def evacuation(incident: Incident, target: Target, baseline: Baseline, settings: Settings) -> Plan:
    """The plan that only moves work off the broken parts, for when no remedy is left."""
    parts = tuple(dict.fromkeys(signal.subject for signal in incident.faults))
    kinds = {"gpus" if part.startswith(DRIVER) else kind_of(part, baseline, settings) for part in parts}
    reach = Reach.NODE
    if kinds <= {Kind.GPU, Kind.NPU, Kind.NIC}:
        reach = Reach.PARTS
    elif kinds <= {Kind.GPU, Kind.NVSWITCH, "gpus"}:
        reach = Reach.GPUS
    steps = [
        Step(CORDON, target, isolation=Isolation(gpus=gpus_of(incident.faults, baseline))),
        Step(TAKE_SLOT, target),
        Step(DRAIN, target, reach=reach, parts=parts, past_stuck=True),
    ]
    return Plan(remedy=DRAIN, target=target, steps=steps)


def has(plan: Plan, name: str) -> bool:
    """Whether such a step is still to do."""
    return any(step.name == name for step in plan.steps)


def is_rest_of(plan: Plan, whole: Plan) -> bool:
    """Whether `plan` is what is left of `whole`. One that evicts is never the rest of one that waits."""
    ours, theirs = ((either.remedy, either.target.incident, either.target.subject) for either in (plan, whole))
    return ours == theirs and all(has(whole, step.name) for step in plan.steps)


def step_names(plan: Plan) -> list[str]:
    """The steps as JSON has them. `Wording` has them for people."""
    return [
        f"{step.name} {step.target.subject}".strip() if step.name == plan.remedy != DRAIN else step.name
        for step in plan.steps
        if not step.preflight
    ]
