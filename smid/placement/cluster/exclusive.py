"""Keeps the marks with which Kubernetes keeps strangers off exclusive nodes while no scorer is asked.

One admission policy refuses them by a node's labels alone, but the API server runs it for each such node and each pod.
So the scorer lists the nodes in one object, for a second policy that runs once, and labels those for the first to skip.
Both are told the DaemonSets, since a Binding gives only its pod's name. The taint turns every scheduler elsewhere, so
that none tries such a node again and again.
"""

import logging
import threading
import time
from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from ...cluster.base import ClusterError
from ...cluster.kubernetes.api import MERGE, METADATA_LIST, NODES, Api, Object, ignoring, pages
from ...cluster.kubernetes.marks import annotations_of, labels_of
from ..scoring.values import Pool
from .nodes import EXCLUSIVE, OWNER, POOL, pool_of

log = logging.getLogger(__name__)

LIST = "smid-exclusive-nodes"  # a ServiceAccount; scorer-rbac.yaml says why
_ENTRIES = "smid.io/nodes"  # NODE=OWNER, each between spaces
_DAEMON_SETS = "smid.io/daemon-sets"  # the namespace of each, and how its pods' names begin
_TAINT = {"key": EXCLUSIVE, "effect": "PreferNoSchedule"}
_LONGEST_PREFIX = 58  # of a generated name
_MOST_TEXT = 250_000  # an object's annotations hold 256 KiB
_PAUSE, _RETRY = 0.2, 15.0


class _Marked(NamedTuple):
    version: str
    owner: str | None  # None unless it is exclusive
    taints: list[Object]
    label: str | None
    daemon_sets: str | None


class ExclusiveMarks:
    """Any number of scorers may do this at once: each writes the same, and only to the version that it has seen."""

    def __init__(self, api: Api, namespace: str) -> None:
        self.daemon_sets: set[str] = set()  # with their namespace
        self.accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self._api = api
        self._nodes: dict[str, _Marked] = {}  # that are exclusive, or still marked so
        self._list: Object | None = None
        self._changed = threading.Event()

    def put_node(self, name: str, found: Object | None) -> None:
        if found:
            owner, taints = _owner(found), found.get("spec", {}).get("taints") or []
            marks = labels_of(found).get(EXCLUSIVE), annotations_of(found).get(_DAEMON_SETS)
            if owner is not None or marks != (None, None) or any(taint["key"] == EXCLUSIVE for taint in taints):
                self._nodes[name] = _Marked(found["metadata"]["resourceVersion"], owner, taints, *marks)
                self._changed.set()
                return
        if self._nodes.pop(name, None):
            self._changed.set()

    def put_daemon_set(self, name: str, found: Object | None) -> None:
        (self.daemon_sets.add if found else self.daemon_sets.discard)(name)
        self._changed.set()

    def put_list(self, name: str, found: Object | None) -> None:
        self._list = found
        self._changed.set()

    def keep(self, listed: Iterable[threading.Event]) -> None:
        """For ever, once all that it is told of has been `listed`."""
        for event in listed:
            event.wait()
        failure = ""
        while True:
            self._changed.wait()
            self._changed.clear()
            if (error := self.mark_all()) and error != failure:
                log.warning("cannot mark the exclusive nodes: %s", error)
            if failure := error:
                self._changed.set()
            time.sleep(_RETRY if failure else _PAUSE)

    def mark_all(self) -> str:
        """Returns the first failure, if any. A node has the label only while it is on the list."""
        names = (name.partition("/") for name in sorted(self.daemon_sets.copy()))
        daemon_sets = " ".join(f"{namespace}/{f'{name}-'[:_LONGEST_PREFIX]}" for namespace, _, name in names)
        nodes, account, failure = self._nodes.copy(), self._list, ""
        notes = annotations_of(account) if account else {}
        wanted = _notes({name: node.owner for name, node in nodes.items()}, daemon_sets)
        listed = _names(notes) & _names(wanted)
        for name, node in nodes.items():
            try:
                self._mark(name, node, name in listed, daemon_sets)
            except ClusterError as error:
                failure = failure or str(error)
        if account and not wanted.items() <= notes.items():
            try:
                self._write_list(account, daemon_sets)
            except ClusterError as error:
                failure = failure or str(error)
        return failure

    def _mark(self, name: str, node: _Marked, listed: bool, daemon_sets: str) -> None:
        exclusive, others = node.owner is not None, [taint for taint in node.taints if taint["key"] != EXCLUSIVE]
        label, note = "listed" if listed else None, daemon_sets if exclusive and not listed else None
        if (len(others) < len(node.taints), node.label, node.daemon_sets) != (exclusive, label, note):
            marks = {"labels": {EXCLUSIVE: label}, "annotations": {_DAEMON_SETS: note}}
            self._patch(f"{NODES}/{name}", node.version, marks, spec={"taints": others + [_TAINT] * exclusive})

    def _write_list(self, account: Object, daemon_sets: str) -> None:
        """From a fresh reading, or a replica whose watch lags would take off a node that another has just put on."""
        nodes = (node for page in pages(self._api, NODES, METADATA_LIST, labelSelector=POOL) for node in page.items)
        notes = _notes({node["metadata"]["name"]: _owner(node) for node in nodes}, daemon_sets)
        self._patch(f"{self.accounts}/{LIST}", account["metadata"]["resourceVersion"], {"annotations": notes})

    def _patch(self, path: str, version: str, metadata: Object, **rest: Object) -> None:
        with ignoring(404, 409):  # its watch brings the newer version
            self._api.call("PATCH", path, {"metadata": metadata | {"resourceVersion": version}} | rest, MERGE)


def _owner(node: Object) -> str | None:
    labels = labels_of(node)
    return labels.get(OWNER, "") if pool_of(labels) is Pool.EXCLUSIVE else None


def _notes(owners: dict[str, str | None], daemon_sets: str) -> dict[str, str]:
    """The list. Nodes that do not fit in it stay with the first policy."""
    entries = sorted(f"{name}={owner} " for name, owner in owners.items() if owner is not None)
    fitting = bisect(list(accumulate(map(len, entries))), _MOST_TEXT - len(daemon_sets))
    return {_ENTRIES: " " + "".join(entries[:fitting]), _DAEMON_SETS: daemon_sets}


def _names(notes: dict[str, str]) -> set[str]:
    return {entry.partition("=")[0] for entry in notes.get(_ENTRIES, "").split()}
