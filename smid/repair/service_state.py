"""Whether the node should be in service: the cordon, its release, and what people do to either."""

from ..model.findings import Severity
from ..model.incident import Incident
from ..model.node import NodeView
from ..model.repair import CORDON, HAND_OVER, RELEASE, SITE_TEST, Outcome, Step, Target
from ..model.settings import Mode, Settings
from ..model.state import State
from ..model.text import span
from .guards import Situation
from .journal import Journal
from .ladder import target_of

_FLAP_WINDOW = 3600  # each release within it doubles the wait before the next


class ServiceState:
    def __init__(self, settings: Settings, state: State, journal: Journal) -> None:
        self._settings = settings
        self._state = state
        self._journal = journal
        self._sound_since: float | None = None
        self._tested = False
        self._was_out = False  # the release under way lifts a cordon, and not mere marks

    def faulty(self, situation: Situation) -> list[Incident]:
        """The incidents that call for a cordon."""
        overruled = self._state.repair.overruled
        return [it for it in situation.incidents if it.faulty and it.id not in overruled]

    def follow(self, situation: Situation) -> bool:
        """Keep up with the node. Returns True if it went back into service behind smid's back."""
        repair, node = self._state.repair, situation.node
        repair.overruled = [it.id for it in situation.incidents if it.id in repair.overruled]
        if not situation.sound or repair.plan or self.faulty(situation):
            self._sound_since, self._tested = None, False
        elif self._sound_since is None:
            self._sound_since = situation.now.clock
        if node is None or node.problem or (repair.running and repair.running.name in (RELEASE, HAND_OVER)):
            return False
        if node.out_of_service:
            matters = node.ours or repair.held or repair.plan or self.faulty(situation)
            repair.out_as = node.uid if matters else None
            repair.claimed |= node.ours
            return False
        was, repair.out_as = repair.out_as, None
        if was == node.uid:
            self._overrule(situation)
        return was is not None

    def _overrule(self, situation: Situation) -> None:
        repair, faulty = self._state.repair, self.faulty(situation)
        repair.overruled = [incident.id for incident in situation.incidents]
        repair.held, repair.held_by_hand = "", False
        still = " It is still faulty; smid will not take it out again for the same incident." if faulty else ""
        target = self._target(faulty[0]) if faulty else None
        self._journal.tell(
            "node-overruled", f"Someone put the node back into service.{still}", target, alert=bool(faulty)
        )

    def standing(self, situation: Situation, node: NodeView) -> str:
        repair = self._state.repair
        if any(incident.faulty and incident.id in repair.overruled for incident in situation.incidents):
            return "In service, though faulty: a person put it back."
        who = "smid has" if node.ours else "Someone else has" if node.theirs else ""
        alone = "" if self._settings.kubernetes or self._settings.slurm else ", but has no scheduler to tell"
        stuck = [f" Left to a person: {why}." for why in repair.stuck.values()]
        return ((who and f"{who} taken the node out of service{alone}.") + "".join(stuck[:1])).strip()

    def _target(self, incident: Incident) -> Target:
        return target_of(incident, incident.lead, self._state.baseline, self._settings)

    def cordon(self, situation: Situation, node: NodeView) -> Step | None:
        if self._settings.mode is Mode.OBSERVE or node.out_of_service:
            return None
        for incident in self.faulty(situation):
            # What is left from before a reboot may be over, and the first reading will tell.
            fresh = any(it.boot == situation.now.boot and it.severity is Severity.FAULTY for it in incident.signals)
            if fresh or situation.looked is not None:
                return Step(CORDON, self._target(incident))
        return None

    def release(self, situation: Situation, node: NodeView) -> tuple[Step | None, str]:
        """The next step back into service, or why there is none yet."""
        repair, clock = self._state.repair, situation.now.clock
        if not (repair.claimed or node.leftovers) or situation.looked is None:
            return None, ""
        if not node.ours:  # nothing to lift; only marks and slots to clear
            needed = self._settings.mode is not Mode.OBSERVE and self.faulty(situation) and not node.theirs
            return None if needed else Step(RELEASE), ""
        if repair.held or self.faulty(situation):
            return None, ""
        if self._sound_since is None:
            return None, "Out of service until every check can be read and is good."
        repair.releases = [at for at in repair.releases if clock - at < _FLAP_WINDOW]
        settle = self._settings.repair.settle
        wait = min(settle * 2 ** len(repair.releases), max(settle, _FLAP_WINDOW))
        if situation.looked < self._sound_since + wait:
            return None, f"Going back into service once the checks have passed for {span(wait)}."
        return Step(SITE_TEST if self._settings.repair.test and not self._tested else RELEASE), ""

    def starting(self, step: Step, node: NodeView) -> None:
        repair = self._state.repair
        if step.name == CORDON:
            repair.claimed = True
        elif step.name in (RELEASE, HAND_OVER):
            repair.out_as, self._was_out = None, node.ours

    def finished(self, step: Step, outcome: Outcome, said: str, situation: Situation) -> None:
        repair, done = self._state.repair, outcome is Outcome.DONE
        if step.name == CORDON and done and situation.node and situation.node.ours:
            message = f"Took the node out of service for {step.target.summary}"
            self._journal.tell("node-cordoned", message, step.target, alert=bool(self.faulty(situation)))
            repair.out_for = step.target
        elif step.name in (RELEASE, HAND_OVER) and done:
            repair.claimed = repair.repair_slot = False
            if step.name == RELEASE and self._was_out:
                repair.releases.append(situation.now.clock)
                self._journal.tell("node-released", "Put the node back into service.", repair.out_for)
            repair.out_for = None
        elif step.name == SITE_TEST and outcome is not Outcome.CANCELLED:
            self._tested = done
            self._journal.tell("repair-step", f"site-test: {said}", repair.out_for, step=SITE_TEST, outcome=outcome)
            if not done:
                self.hold(f"the site's test failed: {said}", repair.out_for)

    def hold(self, why: str, target: Target | None) -> None:
        self._state.repair.held = why
        self._journal.tell("node-held", f"Held for a person: {why}.", target, alert=True)
