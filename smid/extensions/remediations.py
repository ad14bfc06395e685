"""The remediations that are installed. Those of other packages are only ever loaded in a child process."""

import logging
import threading
from importlib.metadata import EntryPoint

import msgspec

from ..cluster.standalone import Standalone
from ..host.root import Root
from ..model.findings import Action
from ..model.repair import Outcome, Target, Undo
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from ..repair.remediation import Failed, Job, Refused, Remediation, Skipped, Stop, Wait
from ..support.child import ChildError, call_in_child
from .loading import registered

log = logging.getLogger(__name__)

_DESCRIBE_TIMEOUT = 10
_STOPS = {stop.outcome: stop for stop in (Failed, Skipped, Refused, Wait)}


class RemedyQuestion(msgspec.Struct):
    entry_point: str
    settings: Settings
    call: str = ""  # "preflight" or "run"; neither asks only what it is
    target: Target = Target()
    snapshot: Snapshot = Snapshot()


class RemedyAnswer(msgspec.Struct):
    outcome: Outcome = Outcome.DONE
    said: str = ""
    action: Action | None = None
    kinds: tuple[str, ...] = ()
    disruptive: bool = True
    resets: str = ""
    deadline: float = 60
    allowed: bool = False


def load_remediations(settings: Settings) -> dict[str, Remediation]:
    own, others = registered("smid.remediations")
    remedies: dict[str, Remediation] = {point.name: point.load() for point in own}
    for point in others:
        try:
            remedies[point.name] = _stand_in(point, settings)
        except ChildError as error:
            log.warning("the remediation %s is left out: %s", point.name, error)
    return remedies


def _stand_in(point: EntryPoint, settings: Settings) -> Remediation:
    about = call_in_child(answer, RemedyQuestion(point.value, settings), RemedyAnswer, _DESCRIBE_TIMEOUT)

    def call(name: str, job: Job) -> str:
        if name == "run" and about.disruptive and not job.close_nvml():
            raise Failed("smid's own NVML process will not end")
        try:
            question = RemedyQuestion(point.value, settings, name, job.target, job.snapshot)
            reply = call_in_child(answer, question, RemedyAnswer, about.deadline)
        except ChildError as error:
            raise Failed(str(error)) from error
        if reply.outcome is not Outcome.DONE:
            raise _STOPS.get(reply.outcome, Failed)(reply.said)
        return reply.said

    def preflight(job: Job) -> None:
        call("preflight", job)

    return Remediation(
        point.name,
        lambda job: call("run", job),
        deadline=2 * about.deadline + _DESCRIBE_TIMEOUT,
        action=about.action,
        kinds=about.kinds,
        disruptive=about.disruptive,
        preflight=preflight,
        resets=about.resets,
        allowed=lambda settings: about.allowed,
    )


def answer(question: RemedyQuestion) -> RemedyAnswer:
    """Describe or run the remedy. This alone runs in the child, which has no scheduler credentials and no journal."""
    remedy: Remediation = EntryPoint("", question.entry_point, "").load()
    settings, root = question.settings, Root(question.settings.host.root)

    def remember(undo: Undo) -> None:
        raise Failed("a plug-in cannot use job.remember; it must put back what it stops by itself")

    job = Job(
        question.target, settings, question.snapshot, root, Standalone(root), remember, lambda: True, threading.Event()
    )
    try:
        if question.call == "run":
            return RemedyAnswer(said=str(remedy.run(job)))
        if question.call == "preflight" and remedy.preflight:
            remedy.preflight(job)
    except Stop as stop:
        return RemedyAnswer(stop.outcome, str(stop))
    return RemedyAnswer(
        action=remedy.action,
        kinds=remedy.kinds,
        disruptive=remedy.disruptive,
        resets=remedy.resets,
        deadline=remedy.deadline,
        allowed=remedy.allowed(settings),
    )
