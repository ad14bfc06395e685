"""The requests and replies of kube-scheduler's extender and of Volcano's. Each function takes a body and gives one."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw

from ..model.errors import SmidError
from .advisor import Advisor
from .decoding import check_depth, decode
from .files import MOST_NODES
from .kube_pods import KubePod, Pod, read_pod
from .preemption import review

T = TypeVar("T")

_VOLCANO_SCALE = 100.0  # it has no weights, and each of its own plug-ins gives up to 100
_UNSCHEDULABLE, _UNRESOLVABLE = 2, 3
_Names: Any = Annotated[list[str], Meta(max_length=MOST_NODES)]
_Raws: Any = Annotated[list[Raw], Meta(max_length=MOST_NODES)]
_encode = msgspec.json.encode


class _Name(msgspec.Struct):
    name: str


class _Named(msgspec.Struct):
    metadata: _Name


class _Fields:
    """A Go struct without JSON tags: the case of its keys does not matter, and a null is an absent value."""

    def __init__(self, data: bytes | Raw, where: str = "") -> None:
        self._where = where
        self._raw = {
            key.lower(): raw for key, raw in decode(data, dict[str, Raw], where).items() if raw != Raw(b"null")
        }

        for key, raw in self._raw.items():
            if not where and key != "nodenames":  # which can hold nothing but strings
                check_depth(bytes(raw), outer=1)

    def has(self, key: str) -> bool:
        return key.lower() in self._raw

    def get(self, key: str, kind: type[T]) -> T:
        if not self.has(key):
            raise SmidError(f"the request has no {self._path(key)}")
        return decode(self._raw[key.lower()], kind, self._path(key))

    def inner(self, key: str) -> "_Fields":
        return _Fields(self.get(key, Raw), self._path(key))

    def each(self, key: str) -> list[Raw]:
        return self.get(key, _Raws) if self.has(key) else []

    def pod(self, advisor: Advisor) -> Pod:
        return read_pod(self.get("Pod", KubePod), advisor.tracker.policy)

    def _path(self, key: str) -> str:
        return f"{self._where}.{key}".lstrip(".")


def _candidates(request: _Fields) -> tuple[list[str], list[Raw] | None]:
    """The names, and the Node objects if the scheduler sent those instead."""
    if request.has("NodeNames"):
        return request.get("NodeNames", _Names), None
    if not request.has("Nodes"):
        raise SmidError("the request has neither NodeNames nor Nodes")
    items = request.inner("Nodes").each("items")
    return [decode(item, _Named, "Nodes.items").metadata.name for item in items], items


def filter_nodes(advisor: Advisor, body: bytes) -> bytes:
    request = _Fields(body)
    pod, (names, items) = request.pod(advisor), _candidates(request)
    with advisor.tracker.lock:
        advisor.expire()
        sifted = advisor.sift(pod, names)
    by_name = dict(zip(names, items, strict=True)) if items else {}
    return _encode(
        {
            "Nodes": None if items is None else {"items": [by_name[name] for name in sifted.passed]},
            "NodeNames": sifted.passed if items is None else None,
            "FailedNodes": sifted.for_now,
            "FailedAndUnresolvableNodes": sifted.for_good,
            "Error": "",
        }
    )


def prioritize(advisor: Advisor, body: bytes) -> bytes:
    request = _Fields(body)
    pod, (names, _) = request.pod(advisor), _candidates(request)
    with advisor.tracker.lock:
        advisor.expire()
        return advisor.sheet.reply(names, advisor.find(names), advisor.rank(pod, names))


def preempt(advisor: Advisor, body: bytes) -> bytes:
    request = _Fields(body)
    pod, whole = request.pod(advisor), request.has("NodeNameToVictims")
    key = "NodeNameToVictims" if whole else "NodeNameToMetaVictims"
    proposed, violations = {}, {}
    told: dict[str, Pod] = {}
    for name, raw in (request.get(key, dict[str, Raw]) if request.has(key) else {}).items():
        entry = _Fields(raw, key)
        violations[name] = entry.get("NumPDBViolations", int) if entry.has("NumPDBViolations") else 0
        if whole:
            victims = [read_pod(decode(it, KubePod, key), advisor.tracker.policy) for it in entry.each("Pods")]
            told |= {victim.key: victim for victim in victims}
            proposed[name] = [victim.key for victim in victims]
        else:
            proposed[name] = [_Fields(it, f"{key}.Pods").get("UID", str) for it in entry.each("Pods")]
    with advisor.tracker.lock:
        advisor.expire()
        kept = review(advisor, pod, proposed, told)
    reply = {
        name: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations[name]}
        for name, uids in kept.items()
    }
    return _encode({"NodeNameToMetaVictims": reply})


def volcano_predicate(advisor: Advisor, body: bytes) -> bytes:
    """Volcano places gangs itself, so here and below none is planned."""
    request = _Fields(body)
    pod, name = request.inner("task").pod(advisor), request.inner("node").get("Name", str)
    with advisor.tracker.lock:
        advisor.expire()
        sifted = advisor.sift(pod, [name], steer=False)
    if sifted.for_good:
        return _encode({"status": sifted.for_good[name], "code": _UNRESOLVABLE})
    return _encode({"status": sifted.for_now.get(name, ""), "code": _UNSCHEDULABLE if sifted.for_now else 0})


def volcano_prioritize(advisor: Advisor, body: bytes) -> bytes:
    request = _Fields(body)
    pod = request.inner("task").pod(advisor)
    names = [_Fields(node, "nodes").get("Name", str) for node in request.each("nodes")]
    with advisor.tracker.lock:
        advisor.expire()
        scores = advisor.rank(pod, names, steer=False) * _VOLCANO_SCALE
    return _encode({"nodeScore": dict(zip(names, scores.tolist(), strict=True)), "errorMessage": ""})


VERBS = {
    "/filter": filter_nodes,
    "/prioritize": prioritize,
    "/preempt": preempt,
    "/volcano/predicate": volcano_predicate,
    "/volcano/prioritize": volcano_prioritize,
}
