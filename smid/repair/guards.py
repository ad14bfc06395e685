"""Every reason not to act, in one ordered table. Each gives the clause that smid tells a person, or nothing."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ..model.repair import DRAIN, Plan, RepairState
from ..model.settings import Mode, Settings
from ..model.text import span
from .ladder import is_disruptive
from .remediation import Remediation
from .situation import Situation


class Act(Enum):
    """What a guard can stop."""

    ANYTHING = auto()
    ANSWER_INCIDENT = auto()  # cordon or repair for one incident
    CORDON = auto()
    HOLD = auto()  # bring the marks of a node that is out in line with a person's hold
    PREFLIGHT = auto()  # in a dry run
    REPAIR = auto()  # asked before a plan is made, before each of its steps, and while each runs
    BEGIN_REPAIR = auto()  # by smid's own decision
    ATTEMPT = auto()  # ever again, until a person says so
    ATTEMPT_NOW = auto()
    TEST = auto()  # before a release
    TEST_ON_ORDER = auto()
    TEST_ON_SCHEDULE = auto()
    RELEASE = auto()


@dataclass
class _Case:
    settings: Settings
    repair: RepairState
    situation: Situation
    plan: Plan | None
    disruptive: bool
    incident: str

    @property
    def by_hand(self) -> bool:
        return self.plan is not None and self.plan.by_hand

    @property
    def evacuates(self) -> bool:
        """Whether the plan only moves work off, if even that, and leaves the node to a person."""
        return self.plan is not None and self.plan.remedy in ("", DRAIN)


def _held_by_hand(case: _Case) -> str:
    return case.repair.held if case.repair.held_by_hand else ""


def _paused(case: _Case) -> str:
    until = case.repair.paused_until
    return "" if until is None else f"smid is paused for another {span(until - case.situation.now.clock)}"


def _switched_off(case: _Case) -> str:
    return "the cluster-wide switch smid-pause is set" if case.situation.node.switched_off else ""


def _overruled(case: _Case) -> str:
    return "a person put the node back" if case.incident in case.repair.overruled else ""


def _mode(case: _Case) -> str:
    mode = case.settings.mode
    forbidden = mode is Mode.OBSERVE or (mode is Mode.CORDON and case.plan is not None and not case.by_hand)
    return f"the mode is {mode}" if forbidden else ""


def _takes_no_slot(case: _Case) -> str:
    settings = case.settings
    shares = settings.kubernetes or settings.slurm
    return "the mode is observe, which takes no repair slot" if shares and settings.mode is Mode.OBSERVE else ""


def _maintenance(case: _Case) -> str:
    why = case.situation.maintenance
    return f"maintenance is under way: {why}" if why else ""


def _store_fails(case: _Case) -> str:
    return "" if case.situation.store_works else "the store cannot be written"


def _scheduler_away(case: _Case) -> str:
    situation = case.situation
    if not situation.node.problem:
        return ""
    # A kubelet that fails its own health check is dead whatever the control plane does.
    local = case.plan is not None and any(
        signal.reason.local and signal.subject == case.plan.target.subject and situation.is_live(signal)
        for incident in situation.incidents
        for signal in incident.signals
    )
    return "" if local and situation.node_asked and not case.disruptive else "the scheduler is out of reach"


def _cordoned_by_others(case: _Case) -> str:
    return "someone else has taken the node out of service" if case.situation.node.theirs and not case.by_hand else ""


def _handed_to_person(case: _Case) -> str:
    """Under smid's own cordon flag, that of whoever works on the node cannot be seen."""
    handed = case.situation.node.flagged and case.repair.flagged_as is not None
    return "the node is cordoned for a person, until `smid resume`" if handed and not case.evacuates else ""


def _not_taken_out(case: _Case) -> str:
    why = case.repair.cordon_put_off
    return f"the node cannot be taken out: {why}" if why and case.disruptive and not case.by_hand else ""


def _no_shared_budget(case: _Case) -> str:
    settings = case.settings
    if case.disruptive and not (settings.kubernetes or settings.slurm or settings.repair.standalone):
        return "there is no scheduler to share a budget with, and repair.standalone is not set"
    return ""


def _held(case: _Case) -> str:
    return "" if case.evacuates else case.repair.held


def _history_lost(case: _Case) -> str:
    until = case.repair.history_lost_until
    lost = case.disruptive and not case.evacuates and until is not None and case.situation.now.clock < until
    return "the record of earlier repairs was lost" if lost else ""


def _attempts_exhausted(case: _Case) -> str:
    """The limit that makes a loop of disruptive repairs impossible."""
    window, clock = case.settings.repair.attempt_window, case.situation.now.clock
    recent = sum(attempt.disruptive and clock - attempt.clock < window for attempt in case.repair.attempts)
    exhausted = case.disruptive and not case.evacuates and recent >= case.settings.repair.attempts
    return f"it has had {recent} repairs in {span(window)}" if exhausted else ""


def _cooldown(case: _Case) -> str:
    attempts = case.repair.attempts
    left = attempts[-1].clock + case.settings.repair.cooldown - case.situation.now.clock if attempts else 0
    return f"the last repair has {span(left)} left to cool down" if left > 0 else ""


_ALL_STEPS = {Act.ANYTHING, Act.CORDON, Act.PREFLIGHT, Act.REPAIR, Act.TEST, Act.TEST_ON_SCHEDULE, Act.RELEASE}

_RESUME = "`smid resume` ends that."

# With what each stops, and what a person can do about it. The first that objects is the one that a person is told.
_GUARDS: tuple[tuple[Callable[[_Case], str], set[Act], str], ...] = (
    (_held_by_hand, _ALL_STEPS - {Act.CORDON}, _RESUME),
    (_paused, _ALL_STEPS, _RESUME),
    (_switched_off, _ALL_STEPS, "Delete the ConfigMap, or Slurm's reservation, of that name."),
    (_overruled, {Act.ANSWER_INCIDENT}, _RESUME),
    (_mode, {Act.CORDON, Act.REPAIR}, 'Set mode = "repair" when you want them.'),
    (_takes_no_slot, {Act.TEST_ON_SCHEDULE}, ""),
    (
        _maintenance,
        {Act.PREFLIGHT, Act.REPAIR, Act.TEST, Act.TEST_ON_ORDER, Act.TEST_ON_SCHEDULE},
        "`smid maintenance off` ends yours.",
    ),
    (_store_fails, {Act.REPAIR}, ""),
    (_scheduler_away, {Act.CORDON, Act.HOLD, Act.REPAIR, Act.TEST_ON_SCHEDULE, Act.RELEASE}, ""),
    (_cordoned_by_others, {Act.REPAIR}, "Put the node back when that work is done, or use `smid repair`."),
    (_not_taken_out, {Act.REPAIR}, ""),
    (_no_shared_budget, {Act.REPAIR}, "Set a scheduler, or repair.standalone = true."),
    (_held, {Act.BEGIN_REPAIR}, _RESUME),
    (_handed_to_person, {Act.BEGIN_REPAIR}, ""),
    (_history_lost, {Act.ATTEMPT}, _RESUME),
    (_attempts_exhausted, {Act.ATTEMPT}, "`smid resume` allows more."),
    (_cooldown, {Act.ATTEMPT_NOW}, ""),
)
_OF_ACT = {act: [guard for guard, stops, _ in _GUARDS if act in stops] for act in Act}


class Objection(NamedTuple):
    why: str
    mend: str


class Guards:
    def __init__(self, settings: Settings, remedies: Mapping[str, Remediation], repair: RepairState) -> None:
        self._settings = settings
        self._remedies = remedies
        self._repair = repair

    def against(self, act: Act, situation: Situation, plan: Plan | None = None, incident: str = "") -> str:
        """Why smid must not do this now. Empty means go ahead."""
        case = self._case(situation, plan, incident)
        return next(filter(None, (guard(case) for guard in _OF_ACT[act])), "")

    def objections(self, acts: Collection[Act], situation: Situation, plan: Plan) -> list[Objection]:
        """All that stands against any of the acts."""
        case = self._case(situation, plan, "")
        found = (Objection(guard(case), mend) for guard, stops, mend in _GUARDS if not stops.isdisjoint(acts))
        return [objection for objection in dict.fromkeys(found) if objection.why]

    def _case(self, situation: Situation, plan: Plan | None, incident: str) -> _Case:
        disruptive = plan is not None and is_disruptive(plan, self._remedies)
        return _Case(self._settings, self._repair, situation, plan, disruptive, incident)
