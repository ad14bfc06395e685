"""How the steps and phases of a repair are told to a person, in the words of the node's scheduler."""

from typing import NamedTuple

from ..model.repair import (
    CORDON,
    DRAIN,
    GIVE_SLOT,
    GPU_TEST,
    IDLE,
    RELEASE,
    RESTORE,
    SITE_TEST,
    TAKE_SLOT,
    UNCORDON,
    Outcome,
    Phase,
    Plan,
    Step,
)
from ..model.settings import Settings
from .ladder import has

_WAIT = "wait for "
# Each as an order. {} is the step's subject.
_STEPS = {
    CORDON: "take the node out of service",
    DRAIN: "wait for the work in the way to end",
    RELEASE: "put the node back into service",
    UNCORDON: "lift smid's cordon",
    IDLE: "wait for the node to be idle",
    TAKE_SLOT: "wait for a repair slot",
    GIVE_SLOT: "give back the repair slot",
    RESTORE: "put back what the repair stopped",
    GPU_TEST: "test the GPUs",
    SITE_TEST: "run the site's test",
    "restart-service": "restart {}",
    "load-module": "load the module {}",
    "restore-mig": "restore the MIG layout",
    "reset-gpu": "reset the GPU {}",
    "reload-nvidia": "reload NVIDIA's driver",
    "reload-mellanox": "reload the driver of {}",
    "reboot": "reboot the host",
    "site-command": "run the site's repair command",
}
_KUBERNETES = {CORDON: "cordon the node", DRAIN: "evict the pods in the way"}
_SLURM = {CORDON: "drain the node", DRAIN: "wait for its jobs to end", RELEASE: "resume the node"}

_PHASES = {Phase.AWAITING_SLOT: "waiting for a repair slot"}
_STANDALONE_PHASES = {Phase.CORDONING: "going out of service", Phase.CORDONED: "out of service"}
_SLURM_PHASES = {Phase.CORDONING: "about to drain", Phase.CORDONED: "drained", Phase.RELEASING: "resuming"}


class Marks(NamedTuple):
    """What is said of the node's being out of service."""

    took_out: str = "Took the node out of service"
    put_back: str = "Put the node back into service"
    has_taken_out: str = "has taken the node out of service"
    still_out: str = "Still cordoned"
    mark: str = "cordon"


_SLURM_MARKS = Marks("Drained the node", "Resumed the node", "has drained the node", "Still drained", "drain")


class Wording:
    def __init__(self, settings: Settings) -> None:
        self.marks = _SLURM_MARKS if settings.slurm else Marks()
        self._steps, self._phases = _STEPS | _KUBERNETES, _PHASES
        self._shares_budget = bool(settings.kubernetes or settings.slurm)
        if settings.slurm:
            self._steps, self._phases = _STEPS | _SLURM, _PHASES | _SLURM_PHASES
        elif not settings.kubernetes:
            self._steps, self._phases = _STEPS, _PHASES | _STANDALONE_PHASES

    def phase(self, phase: Phase) -> str:
        return self._phases.get(phase, phase.value)

    def order(self, step: Step) -> str:
        """`reset the GPU 0000:18:00.0`. A plug-in's remedy goes by its name."""
        subject = step.target.subject
        words = self._steps.get(step.name, "").format(subject).strip()
        return words or f"run {step.name}{subject and f' on {subject}'}"

    def orders(self, plan: Plan) -> list[str]:
        """Those that are still to do. With no scheduler, a slot is nothing to wait for."""
        steps = (step for step in plan.steps if not step.preflight and (self._shares_budget or step.name != TAKE_SLOT))
        return list(dict.fromkeys(map(self.order, steps)))

    def ending(self, plan: Plan, *, is_out: bool) -> list[str]:
        if plan.remedy in ("", DRAIN):
            return ["leave it to a person"]
        return ["check that it worked", *([self._steps[RELEASE]] if is_out or has(plan, CORDON) else [])]

    def running(self, step: Step) -> str:
        if step.preflight:
            return f"Finding out whether smid can {self.order(step)}."
        return f"{_capital(_ongoing(self.order(step)))}."

    def waiting(self, step: Step, why: str) -> str:
        order = self.order(step)
        return f"{_capital(_ongoing(order)) if order.startswith(_WAIT) else f'Waiting to {order}'}: {why}."

    def ended(self, step: Step, outcome: Outcome, said: str) -> str:
        order = self.order(step)
        if outcome is Outcome.DONE:
            return f"{_capital(said)}." if step.name in self._steps else f"{step.name}: {said}."
        if outcome is Outcome.CANCELLED or order.startswith(_WAIT):
            return f"Stopped {_ongoing(order)}: {said}."
        return f"{'Failed to' if outcome is Outcome.FAILED else 'Cannot'} {order}: {said}."


def _capital(clause: str) -> str:
    return clause[:1].upper() + clause[1:]


def _ongoing(order: str) -> str:
    verb, _, rest = order.partition(" ")
    stem = verb + verb[-1] if verb in ("put", "reset", "run") else verb.removesuffix("e")
    return f"{stem}ing {rest}".strip()
