"""The verbs of Volcano's extender plug-in. Volcano places gangs itself, so none is planned here."""

import msgspec

from .advisor import Advisor
from .wire_fields import Fields

_SCALE = 100.0  # it has no weights, and each of its own plug-ins gives up to 100
_UNSCHEDULABLE, _UNRESOLVABLE = 2, 3


def predicate(advisor: Advisor, body: bytes) -> bytes:
    request = Fields(body)
    pod, name = request.inner("task").pod(advisor.tracker.policy), request.inner("node").get("Name", str)
    with advisor.turn():
        sifted = advisor.sift(pod, [name], steer=False)
    if sifted.for_good:
        return msgspec.json.encode({"status": sifted.for_good[name], "code": _UNRESOLVABLE})
    return msgspec.json.encode(
        {"status": sifted.for_now.get(name, ""), "code": _UNSCHEDULABLE if sifted.for_now else 0}
    )


def prioritize(advisor: Advisor, body: bytes) -> bytes:
    request = Fields(body)
    pod = request.inner("task").pod(advisor.tracker.policy)
    names = [Fields(node, "nodes").get("Name", str) for node in request.each("nodes")]
    with advisor.turn():
        scores = advisor.rank(pod, names, steer=False) * _SCALE
    return msgspec.json.encode({"nodeScore": dict(zip(names, scores.tolist(), strict=True)), "errorMessage": ""})
