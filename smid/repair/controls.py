"""The changes to the repair state that others ask for: operators, a running step, health and the store."""

from ..model.errors import SmidError
from ..model.event_types import EventType
from ..model.incident import Incident
from ..model.repair import DRAIN, GPU_TEST, SITE_TEST, Plan, RepairState, Undo
from ..model.text import headline, listed, printable, span
from .attempts import Attempts
from .events import RepairEvents
from .guards import Act, Guards
from .planner import Planner
from .situation import Situation


def history_was_lost(repair: RepairState, attempt_window: float) -> None:
    """Allow no disruptive repair for one window. The clock of a new state starts at 0."""
    repair.history_lost_until = float(attempt_window)


class Controls:
    def __init__(
        self, repair: RepairState, guards: Guards, attempts: Attempts, planner: Planner, events: RepairEvents
    ) -> None:
        self._repair = repair
        self._guards = guards
        self._attempts = attempts
        self._planner = planner
        self._events = events

    # Operators

    def pause(self, seconds: float, who: str, clock: float) -> None:
        self._repair.paused_until = clock + seconds
        self._events.add(EventType.PAUSED, f"{who} paused all action for {span(seconds)}.", user=who)

    def expire_pause(self, clock: float) -> None:
        if self._repair.paused_until is not None and clock >= self._repair.paused_until:
            self._repair.paused_until = None
            self._events.add(EventType.PAUSE_EXPIRED, "The pause has run out; smid acts again.")

    def hold(self, why: str, who: str) -> None:
        repair = self._repair
        repair.held, repair.held_by_hand = printable(f"{who} holds the node{': ' if why else ''}{why}", 200), True
        self._events.add(EventType.NODE_HELD, f"{repair.held}.", repair.out_for, calm=True, user=who)

    def resume(self, who: str, clock: float) -> None:
        repair = self._repair
        repair.lift_asked, repair.beyond_repair = clock, {}
        repair.paused_until = repair.history_lost_until = None
        repair.held, repair.held_by_hand, repair.stuck, repair.skipped, repair.overruled = "", False, {}, [], []
        repair.attempts = [attempt for attempt in repair.attempts if attempt.outcome is None]
        self._events.add(EventType.RESUMED, f"{who} resumed smid's work, with its count of repairs at zero.", user=who)

    def cleared(self, left: list[Incident], clock: float) -> None:
        """A person has closed an incident. With the last faulty one goes smid's own hold."""
        self._repair.lift_asked = clock
        if not self._repair.held_by_hand and not any(incident.faulty for incident in left):
            self._repair.held = ""

    def is_out_for(self, incident: str) -> bool:
        return self._repair.out_for is not None and self._repair.out_for.incident == incident

    def next_plan(self, situation: Situation) -> tuple[Plan, str] | None:
        """What smid is doing, or would do next if nothing held it back; and what does."""
        repair, against = self._repair, self._guards.against
        plan = repair.plan or next((plan for plan, _ in self._planner.wanted(situation) if plan.remedy), None)
        if plan is None:
            return None
        acts = (Act.REPAIR,) if repair.plan else (Act.REPAIR, Act.BEGIN_REPAIR, Act.ATTEMPT, Act.ATTEMPT_NOW)
        return plan, next(filter(None, (against(act, situation, plan) for act in acts)), "")

    def obstacles(self, situation: Situation) -> list[str]:
        """For each faulty incident that has no remedy coming, why."""
        repair = self._repair
        plans = [repair.plan, *(plan for plan, _ in self._planner.wanted(situation))]
        coming = {plan.target.incident for plan in plans if plan and plan.remedy not in ("", DRAIN)}
        lines = []
        for incident in situation.incidents:
            if incident.faulty and incident.id not in coming:
                why = self._guards.against(Act.ANSWER_INCIDENT, situation, incident=incident.id)
                why = why or repair.stuck.get(incident.id) or self._planner.obstacles(incident, situation)
                lines.append(f"{headline(incident.lead.subject, incident.lead.reason.name)}: {why}")
        return lines

    def against_by_hand(self, plan: Plan, situation: Situation) -> str:
        if self._repair.testing:
            return "a test is under way"
        if under_way := self._repair.plan:
            return f"{under_way.remedy} is under way"
        if objection := self._guards.against(Act.REPAIR, situation, plan):
            return objection
        exhausted = self._guards.against(Act.ATTEMPT, situation, plan)
        return f"{exhausted}; `smid resume` allows more" if exhausted else ""

    def begin_by_hand(self, plan: Plan, situation: Situation) -> None:
        if objection := self.against_by_hand(plan, situation):
            raise SmidError(f"smid will not run {plan.remedy}: {objection}")
        self._attempts.begin(plan)

    # A running step

    def evicted(self, names: list[str]) -> None:
        target = self._repair.running.target if self._repair.running else None
        self._events.add(EventType.REPAIR_EVICTED, f"Evicted {listed(names)}.", target, evicted=names)

    def save_undo(self, undo: Undo) -> None:
        self._repair.undo.append(undo)

    def undone(self, undo: Undo, problem: str) -> None:
        self._repair.undo = [other for other in self._repair.undo if other != undo]
        if problem:
            self._events.add(EventType.RESTORE_FAILED, f"Could not {undo.what}: {problem}")

    # Health

    def part_replaced(self, subject: str) -> None:
        """That is what smid's own hold waits for. The node is still tested before its release."""
        self._repair.owed |= {GPU_TEST, SITE_TEST}
        if not self._repair.held_by_hand and self._repair.held_for in ("", subject):
            self._repair.held = ""

    def turned_faulty(self, incident: str) -> None:
        """Whoever put the node back did so while this incident only degraded it."""
        self._repair.overruled = [id for id in self._repair.overruled if id != incident]
