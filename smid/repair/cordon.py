"""Keeps work off a broken node: what calls for that, what people do about it, and how long the node has been fit."""

from ..model.clock import Now
from ..model.event_types import EventType
from ..model.findings import Clears
from ..model.incident import Incident
from ..model.pci import Kind
from ..model.repair import CORDON, RELEASE, UNCORDON, Isolation, Outcome, Step, Target
from ..model.settings import Mode, Settings
from ..model.state import State
from ..model.text import listed
from . import ladder
from .events import RepairEvents
from .guards import Act, Guards
from .situation import Situation
from .wording import Wording

_FLAP_WINDOW = 3600  # each release within it doubles the wait before the next


class Cordon:
    def __init__(self, settings: Settings, state: State, guards: Guards, events: RepairEvents) -> None:
        self.fit_since: float | None = None  # with no fault and no remedy since
        self._settings = settings
        self._state = state
        self._guards = guards
        self._events = events
        self._said = Wording(settings).marks
        self._had_withdrawn: tuple[str, ...] = ()  # when the cordon under way began
        self._was_ours = False  # when the release under way began

    def causes(self, situation: Situation) -> list[Incident]:
        """The incidents that call for a cordon."""
        return [
            incident
            for incident in situation.incidents
            if incident.faulty and not self._guards.against(Act.ANSWER_INCIDENT, situation, incident=incident.id)
        ]

    def needs_person(self, situation: Situation) -> bool:
        """Whether the node will not get well unless someone sees to it."""
        repair, causes = self._state.repair, self.causes(situation)
        if repair.held or any(incident.id in repair.stuck for incident in causes):
            return True
        faults = [signal for incident in causes for signal in incident.faults if signal.key not in situation.mended]
        if self._settings.mode is Mode.CORDON:
            return not all(map(ladder.may_end_by_itself, faults))
        return any(signal.reason.clears is Clears.PERSON and not ladder.is_repairable(signal) for signal in faults)

    # What to ask of the scheduler

    def due(self, situation: Situation, for_test: Target | None) -> Step | None:
        """The cordon that would bring the node's marks to what they should be now, if they are not."""
        repair, node, step = self._state.repair, situation.node, self._wanted(situation)
        if step is None and for_test and not (node.out_of_service or node.flagged or repair.held_by_hand):
            step = Step(CORDON, for_test, isolation=Isolation(suspected=True))
        if step is None or (node.theirs and not node.stacks):
            return None
        wanted = step.isolation
        if not (
            not node.keeps_off(wanted.gpus)
            or (wanted.for_person and not (node.only or node.flagged or node.theirs))
            or (wanted.held and not node.slotless)
            or (node.slotless and not (wanted.held or node.theirs))
        ):
            return None
        act = Act.HOLD if repair.held_by_hand and node.ours else Act.CORDON
        return None if self._guards.against(act, situation) else step

    def _wanted(self, situation: Situation) -> Step | None:
        repair, node, plan = self._state.repair, situation.node, self._state.repair.plan
        # What is left from before a reboot may be over, and the first snapshot will tell.
        causes = [
            incident
            for incident in self.causes(situation)
            if situation.read_at is not None or any(signal.boot == situation.now.boot for signal in incident.faults)
        ]
        planned = plan.steps[0] if plan and plan.steps and plan.steps[0].name == CORDON else None
        kept = bool(repair.held) and repair.claimed
        if not (kept or (node.theirs if repair.held_by_hand else causes or planned)):
            return None
        faults = [signal for incident in causes for signal in incident.faults]
        gpus = ladder.gpus_of(faults, self._state.baseline)
        if planned:
            gpus = () if not planned.isolation.gpus or (faults and not gpus) else (*gpus, *planned.isolation.gpus)
        has_flag = self._settings.kubernetes is not None and not self._settings.kubernetes.taint
        isolation = Isolation(
            gpus=() if repair.held_by_hand else tuple(sorted(set(gpus))) or (() if faults or planned else node.only),
            suspected=all(signal.reason.remote for signal in faults) and not (kept or (plan and plan.by_hand)),
            for_person=has_flag and repair.flagged_as != node.uid and self.needs_person(situation),
            held=repair.held_by_hand,
            amends=node.ours,
        )
        if causes:
            target = self._target(next((cause for cause in causes if not cause.lead.reason.remote), causes[0]))
        else:
            target = planned.target if planned else repair.out_for or Target(summary=repair.held)
        return Step(CORDON, target, isolation=isolation)

    def may_lift(self, situation: Situation) -> bool:
        """Whether a person has told smid to lift its cordon flag, and a reading since then finds no need for it."""
        asked = self._state.repair.lift_asked
        return asked is not None and situation.read_at is not None and situation.read_at >= asked

    def has_leftovers(self, situation: Situation) -> bool:
        """Whether smid keeps no work off, and has marks or slots that no coming cordon needs."""
        repair, node = self._state.repair, situation.node
        if node.ours or node.flagged or not (repair.claimed or node.leftovers) or situation.read_at is None:
            return False
        needless = not (self.causes(situation) or repair.held)
        return needless or self._settings.mode is Mode.OBSERVE or (node.theirs and not node.stacks)

    def settle_time(self, clock: float) -> float:
        """For how long the node must be fit before its release."""
        recent = sum(clock - released < _FLAP_WINDOW for released in self._state.repair.releases)
        settle = self._settings.repair.settle
        return min(settle * 2.0**recent, max(settle, _FLAP_WINDOW))

    # What people and other tools do

    def follow(self, situation: Situation) -> bool:
        """Keep up with the node. Returns True if it went back into service behind smid's back."""
        repair, node, causes = self._state.repair, situation.node, self.causes(situation)
        repair.overruled = [incident.id for incident in situation.incidents if incident.id in repair.overruled]
        if not situation.fit_for_work or (repair.plan and repair.plan.acted is None) or causes:
            self.fit_since = None
        elif self.fit_since is None:
            self.fit_since = situation.now.clock
        if node.problem or (repair.running and repair.running.name in (RELEASE, UNCORDON)):
            return False
        self._follow_flag(situation)
        if repair.cordoning:
            return False
        # Any tool may lift Kubernetes' flag, so there only the loss of smid's own mark is a person's word.
        if node.ours or (node.theirs and not node.stacks and (repair.held or repair.plan or causes)):
            repair.out_as = node.uid
            repair.claimed |= node.ours
            if node.ours and causes:
                self._note_cause(causes[0], situation)
            return False
        was, repair.out_as = repair.out_as, None
        if was is None or (node.theirs and not (node.stacks and repair.claimed)):
            return False
        if was == node.uid:
            self._overrule(situation)
        return True

    def _note_cause(self, cause: Incident, situation: Situation) -> None:
        repair = self._state.repair
        if repair.out_for is None and repair.cordon_put_off:  # Slurm's own drain has done what smid was waiting to do
            self._cordoned(self._target(cause), situation)
        elif repair.out_for and not repair.out_for.incident:
            repair.out_for = self._target(cause)
            self._tell_of_cordon(repair.out_for, situation)  # it was out for a test, and now is for a fault

    @property
    def is_out_for_nothing(self) -> bool:
        """Whether smid took the node out with no fault, as for a test, and has found and done nothing since."""
        repair = self._state.repair
        return repair.out_for is not None and not (repair.out_for.incident or repair.disrupted)

    def _follow_flag(self, situation: Situation) -> None:
        repair, node = self._state.repair, situation.node
        needed = node.flagged and self.needs_person(situation)
        if needed:
            repair.flagged_as = node.uid
        if not (node.flagged or repair.cordoning) or (needed and self.may_lift(situation)):
            repair.lift_asked = None
        seen, repair.flag_seen = repair.flag_seen, node.ours and not node.only and (node.flagged or node.theirs)
        if seen and node.ours and not repair.flag_seen:
            command = "resume" if repair.held_by_hand else "clear"
            message = (
                "Someone uncordoned the node, but smid's taint still keeps work off. "
                f"To overrule smid, remove the taint smid.io/faulty, or run `smid {command}`."
            )
            self._events.add(EventType.NODE_UNCORDONED, message, repair.out_for)

    def _overrule(self, situation: Situation) -> None:
        repair, causes = self._state.repair, self.causes(situation)
        repair.overruled = [incident.id for incident in situation.incidents]
        repair.held, repair.held_by_hand = "", False
        still = " It is still faulty; smid will not take it out again for the same incident." if causes else ""
        message, target = f"Someone put the node back into service.{still}", self._target(causes[0]) if causes else None
        self._events.add(EventType.NODE_OVERRULED, message, target, calm=not causes)
        if causes:
            repair.out_for = None  # that is no recovery

    def describe(self, situation: Situation) -> str:
        """Who has the node out of service, as a sentence."""
        repair, node = self._state.repair, situation.node
        overruled = any(incident.faulty and incident.id in repair.overruled for incident in situation.incidents)
        if overruled and not node.ours:
            where = f"{self._said.still_out}, and" if node.flagged or node.theirs else "In service, though"
            return f"{where} faulty: a person put it back."
        sentences = []
        if node.only:
            sentences.append(f"smid has withdrawn {listed(node.only)}.")
        elif node.ours:
            alone = "" if self._settings.kubernetes or self._settings.slurm else ", but has no scheduler to tell"
            sentences.append(f"smid {self._said.has_taken_out}{alone}.")
        if node.theirs:
            sentences.append(f"Someone else {'has cordoned it' if node.ours else self._said.has_taken_out}.")
        if repair.stuck:
            sentences.append(f"Left to a person: {next(iter(repair.stuck.values()))}.")
        return " ".join(sentences)

    def _target(self, incident: Incident) -> Target:
        return ladder.target_of(incident, incident.lead, self._state.baseline, self._settings)

    # Steps

    def starting(self, step: Step, situation: Situation) -> None:
        repair = self._state.repair
        if step.name == CORDON:
            repair.claimed, self._had_withdrawn = True, situation.node.only
        elif step.name == RELEASE:
            repair.out_as, self._was_ours = None, situation.node.ours
        elif step.name == UNCORDON:
            repair.flagged_as, repair.flag_seen = None, False

    def finished(self, step: Step, outcome: Outcome, situation: Situation) -> None:
        repair, node = self._state.repair, situation.node
        if step.name == CORDON and outcome is Outcome.QUEUED and not node.ours:
            repair.out_as = None  # if a taint went, it was smid that gave it up
        elif step.name == CORDON and node.ours:
            repair.out_as = node.uid
            if outcome is Outcome.DONE and not step.isolation.amends:
                self._cordoned(step.target, situation)
            elif outcome is Outcome.DONE and self._had_withdrawn and node.only != self._had_withdrawn:
                self._tell_of_cordon(step.target, situation)  # it has widened
        elif step.name == RELEASE and outcome is Outcome.DONE:
            self._released(situation)
            repair.claimed = node.flagged
            repair.repair_slot = repair.flag_seen = repair.disrupted = False

    def _cordoned(self, target: Target, situation: Situation) -> None:
        state, clock = self._state, situation.now.clock
        isolated = [incident for incident in situation.incidents if incident.faulty and incident.isolated_in is None]
        for incident in isolated:
            incident.isolated_in = clock - incident.clock
        state.repair.out_for, state.out_since = target, min((incident.clock for incident in isolated), default=clock)
        state.out_since_wall = min((incident.opened for incident in isolated), default=situation.now.wall)
        self._tell_of_cordon(target, situation, round(clock - state.out_since, 3) if isolated else None)

    def _tell_of_cordon(self, target: Target, situation: Situation, isolated_in: float | None = None) -> None:
        only = situation.node.only
        self._events.add(
            EventType.NODE_CORDONED,
            f"{f'Took {listed(only)} out of service' if only else self._said.took_out} for {target.summary}",
            target,
            calm=not self.causes(situation),
            isolate_seconds=isolated_in,
            gpus=len(only or self._state.baseline.of_kind(Kind.GPU, Kind.NPU)),
        )

    def _released(self, situation: Situation) -> None:
        state, repair, node, clock = self._state, self._state.repair, situation.node, situation.now.clock
        proof, repair.proof = repair.proof and f"; {repair.proof}", ""
        if self._was_ours and not self.is_out_for_nothing:
            repair.releases = [*(released for released in repair.releases if clock - released < _FLAP_WINDOW), clock]
        if self._was_ours and (node.flagged or node.theirs):
            message = READY if node.flagged else f"The node is ready. Someone else's {self._said.mark} stays."
            message = message.replace(".", f"{proof}.", 1)
            self._events.add(EventType.NODE_READY, message, repair.out_for, calm=not node.flagged)
        elif self._was_ours or (repair.out_for and not node.theirs):
            message = f"{self._said.put_back}{proof}." if self._was_ours else "The node is back in service."
            self._events.add(
                EventType.NODE_RELEASED, message, repair.out_for, recover_seconds=self._time_out(situation.now)
            )
        if not node.flagged:
            repair.out_for = repair.flagged_as = state.out_since = state.out_since_wall = None

    def _time_out(self, now: Now) -> float | None:
        """As `Incident.age`: the time for which the node was off counts."""
        since, wall = self._state.out_since, self._state.out_since_wall
        return None if since is None else round(max(now.clock - since, now.wall - (wall or now.wall)), 3)


READY = "The node is ready, and smid's taint is gone. To put it back, uncordon it or run `smid resume`."
