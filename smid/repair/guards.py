"""Every reason for smid to hold back, each as the clause that it tells a person. An empty one means go ahead."""

from dataclasses import dataclass

from ..model.clock import Now
from ..model.findings import Clears
from ..model.incident import Incident, Signal
from ..model.node import NodeView
from ..model.repair import Plan, RepairState
from ..model.settings import Mode, Settings
from ..model.text import span


@dataclass
class Situation:
    """All that a decision about the node rests on, besides its own state."""

    now: Now
    incidents: list[Incident]
    node: NodeView | None  # None until the scheduler has answered or failed to
    looked: float | None  # the clock when the last complete reading began; None before the first
    sound: bool  # that reading found the node fit for work, and nothing faulty is waiting out a window
    maintenance: str
    store_works: bool

    def is_live(self, signal: Signal) -> bool:
        """Whether it is known to hold now. What merely has not been disproved never starts a repair."""
        if self.looked is None or signal.boot != self.now.boot or signal.recovered:
            return False
        return signal.reason.clears is not Clears.READING or signal.last >= self.looked


def against_any_action(state: RepairState, situation: Situation) -> str:
    if state.held_by_hand:
        return state.held
    if state.paused_until is not None:
        return f"smid is paused for another {span(state.paused_until - situation.now.clock)}"
    if situation.node and situation.node.switched_off:
        return "the cluster-wide switch smid-pause is set"
    return ""


def against_plan(plan: Plan, disruptive: bool, state: RepairState, situation: Situation, settings: Settings) -> str:
    """Asked before a plan is made, before each of its steps, and while each runs."""
    node = situation.node
    if stopped := against_any_action(state, situation):
        return stopped
    if settings.mode is Mode.OBSERVE or (settings.mode is Mode.CORDON and not plan.by_hand):
        return f"the mode is {settings.mode}"
    if situation.maintenance:
        return f"maintenance is under way: {situation.maintenance}"
    if not situation.store_works:
        return "the store cannot be written"
    if node is None or (node.problem and (disruptive or not is_local(plan, situation))):
        return "the scheduler is out of reach"
    if node.theirs and not plan.by_hand:
        return "someone else has taken the node out of service"
    if disruptive and not (settings.kubernetes or settings.slurm or settings.repair.standalone):
        return "there is no scheduler to share a budget with, and repair.standalone is not set"
    return ""


def is_local(plan: Plan, situation: Situation) -> bool:
    """A kubelet that fails its own health check is dead whatever the control plane does."""
    return any(
        signal.reason.local and signal.subject == plan.target.subject and situation.is_live(signal)
        for incident in situation.incidents
        for signal in incident.signals
    )


def against_another_attempt(state: RepairState, situation: Situation, settings: Settings) -> str:
    """The limit that makes a loop of disruptive repairs impossible."""
    repair, clock = settings.repair, situation.now.clock
    if state.forgetful_until is not None and clock < state.forgetful_until:
        return "the record of earlier repairs was lost"
    recent = sum(it.disruptive and clock - it.clock < repair.attempt_window for it in state.attempts)
    return f"it has had {recent} repairs in {span(repair.attempt_window)}" if recent >= repair.attempts else ""


def against_haste(state: RepairState, situation: Situation, settings: Settings) -> str:
    left = state.attempts[-1].clock + settings.repair.cooldown - situation.now.clock if state.attempts else 0
    return f"the last repair has {span(left)} left to cool down" if left > 0 else ""
