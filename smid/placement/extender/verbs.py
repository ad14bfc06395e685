"""The verbs of kube-scheduler's extender and of Volcano's. Each takes a request's body and gives the reply's."""

from collections.abc import Callable, Container
from itertools import compress

import msgspec
from msgspec import Raw

from ...model.errors import SmidError
from ..cluster.pods import KubePod, Pod, read_pod
from ..cluster.tracker import Tracker
from ..decoding import decode
from .advisor import Advisor, Sifted
from .names import Names
from .preemption import review
from .wire import Fields

_VOLCANO_SCALE = 100.0  # it has no weights, and each of its own plug-ins gives up to 100
_UNSCHEDULABLE, _UNRESOLVABLE = 2, 3


class _Name(msgspec.Struct):
    name: str


class _Named(msgspec.Struct):
    metadata: _Name


def _candidates(request: Fields) -> tuple[bytes, list[Raw] | None]:
    """The names as JSON, and the Node objects if the scheduler sent those instead."""
    if request.has("NodeNames"):
        return request.text("NodeNames"), None
    if not request.has("Nodes"):
        raise SmidError("the request has neither NodeNames nor Nodes")
    items = request.inner("Nodes").each("items")
    return msgspec.json.encode([decode(item, _Named, "Nodes.items").metadata.name for item in items]), items


def filter_nodes(advisor: Advisor, body: bytes) -> bytes:
    return _filtered(advisor, body, advisor.sift)


def choose(advisor: Advisor, body: bytes) -> bytes:
    """A filter that ranks too, so that a scheduler asks once for a pod, and waits only once for a scorer that hangs."""
    return _filtered(advisor, body, advisor.choose)


def _filtered(advisor: Advisor, body: bytes, sift: Callable[[Pod, Names], Sifted]) -> bytes:
    request = Fields.with_names(body)
    pod, (text, items) = request.pod(advisor.tracker.policy), _candidates(request)
    with advisor.turn(pod):
        sifted = sift(pod, names := Names.read(text))
    # The scheduler retries a pod on seeing a change, perhaps before the scorer sees it, and then not for minutes.
    if not sifted.passed.any() and advisor.linger():
        with advisor.turn(pod):
            sifted = sift(pod, names)
    return msgspec.json.encode(
        {
            "Nodes": None if items is None else {"items": list(compress(items, sifted.passed))},
            "NodeNames": Raw(sifted.text) if items is None else None,
            "FailedNodes": sifted.for_now,
            "FailedAndUnresolvableNodes": sifted.for_good,
            "Error": "",
        }
    )


def prioritize(advisor: Advisor, body: bytes) -> bytes:
    request = Fields.with_names(body)
    pod, names = request.pod(advisor.tracker.policy), _candidates(request)[0]
    with advisor.turn(pod):
        return advisor.roster.score_list(names, *advisor.rank(pod, names))


def preempt(advisor: Advisor, body: bytes) -> bytes:
    request = Fields(body)
    pod, whole = request.pod(advisor.tracker.policy), request.has("NodeNameToVictims")
    key = "NodeNameToVictims" if whole else "NodeNameToMetaVictims"
    proposed, violations = {}, {}
    told: dict[str, Pod] = {}
    for name, raw in (request.get(key, dict[str, Raw]) if request.has(key) else {}).items():
        entry = Fields(raw, key)
        violations[name] = entry.get("NumPDBViolations", int) if entry.has("NumPDBViolations") else 0
        if whole:
            victims = [read_pod(decode(raw, KubePod, key), advisor.tracker.policy) for raw in entry.each("Pods")]
            told |= {victim.key: victim for victim in victims}
            proposed[name] = [victim.key for victim in victims]
        else:
            proposed[name] = [Fields(raw, f"{key}.Pods").get("UID", str) for raw in entry.each("Pods")]
    with advisor.turn(pod):
        kept = review(advisor, pod, proposed, told)
    reply = {
        name: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations[name]}
        for name, uids in kept.items()
    }
    return msgspec.json.encode({"NodeNameToMetaVictims": reply})


def volcano_predicate(advisor: Advisor, body: bytes) -> bytes:
    """Volcano places gangs itself, so none is planned for it."""
    request, tracker = Fields(body), advisor.tracker
    pod, node = request.inner("task").pod(tracker.policy), request.inner("node")
    name, tasks = node.get("Name", str), node.get("Tasks", dict[str, Raw]) if node.has("Tasks") else {}
    with advisor.turn(pod):
        tracker.unpick(pod.key)  # first, or `without` would bring its own pick back
        with tracker.without(_taken_back(tracker, name, tasks)):
            sifted = advisor.sift(pod, Names.of([name]), steer=False)
    code = _UNRESOLVABLE if sifted.for_good else _UNSCHEDULABLE if sifted.for_now else 0
    why = (sifted.for_good | sifted.for_now).get(name)
    # Up to 1.7 Volcano reads `errorMessage`, and from 1.10 `status`. In between `status` is a list, as null may be.
    return msgspec.json.encode({"status": why, "errorMessage": why or "", "code": code})


def volcano_prioritize(advisor: Advisor, body: bytes) -> bytes:
    request = Fields(body)
    pod = request.inner("task").pod(advisor.tracker.policy)
    names = [Fields(node, "nodes").get("Name", str) for node in request.each("nodes")]
    with advisor.turn(pod):
        scores = advisor.rank(pod, msgspec.json.encode(names), steer=False)[1] * _VOLCANO_SCALE
    return msgspec.json.encode({"nodeScore": dict(zip(names, scores.tolist(), strict=True)), "errorMessage": ""})


def _taken_back(tracker: Tracker, node: str, tasks: Container[str]) -> list[str]:
    """The picks on the node that Volcano does not have there.

    It tries a gang that does not fit in every session, so those picks never lapse, and must keep no other task out.
    """
    picked = (tracker.pods[key] for key in tracker.fleet.held_on(node) if isinstance(key, str) and key in tracker.picks)
    return [pod.key for pod in picked if f"{pod.namespace}/{pod.name}" not in tasks]
