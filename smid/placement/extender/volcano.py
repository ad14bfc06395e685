"""The verbs of Volcano's extender plug-in. Volcano places gangs itself, so none is planned here."""

from collections.abc import Container

import msgspec
from msgspec import Raw

from ..cluster.tracker import Tracker
from .advisor import Advisor
from .request import Fields

_SCALE = 100.0  # it has no weights, and each of its own plug-ins gives up to 100
_UNSCHEDULABLE, _UNRESOLVABLE = 2, 3


def predicate(advisor: Advisor, body: bytes) -> bytes:
    request, tracker = Fields(body), advisor.tracker
    pod, node = request.inner("task").pod(tracker.policy), request.inner("node")
    name, tasks = node.get("Name", str), node.get("Tasks", dict[str, Raw]) if node.has("Tasks") else {}
    with advisor.turn():
        tracker.unpick(pod.key)  # first, or `without` would bring its own pick back
        with tracker.without(_taken_back(tracker, name, tasks)):
            sifted = advisor.sift(pod, [name], steer=False)
    code = _UNRESOLVABLE if sifted.for_good else _UNSCHEDULABLE if sifted.for_now else 0
    return msgspec.json.encode({"status": (sifted.for_good | sifted.for_now).get(name, ""), "code": code})


def prioritize(advisor: Advisor, body: bytes) -> bytes:
    request = Fields(body)
    pod = request.inner("task").pod(advisor.tracker.policy)
    names = [Fields(node, "nodes").get("Name", str) for node in request.each("nodes")]
    with advisor.turn():
        scores = advisor.rank(pod, names, steer=False) * _SCALE
    return msgspec.json.encode({"nodeScore": dict(zip(names, scores.tolist(), strict=True)), "errorMessage": ""})


def _taken_back(tracker: Tracker, node: str, tasks: Container[str]) -> list[str]:
    """The picks on the node that Volcano does not have there.

    It tries a gang that does not fit in every session, so those picks never lapse, and must keep no other task out.
    """
    picked = (tracker.pods[key] for key in tracker.fleet.held_on(node) if isinstance(key, str) and key in tracker.picks)
    return [pod.key for pod in picked if f"{pod.namespace}/{pod.name}" not in tasks]
