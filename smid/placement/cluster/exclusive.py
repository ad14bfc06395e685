"""Keeps two marks on each exclusive node, with which Kubernetes keeps strangers off it while no scorer is asked.

The admission policy refuses them by the node's labels alone. The taint turns every scheduler elsewhere, so that none
tries such a node again and again. The annotation lets DaemonSets through, since a Binding gives only its pod's name.
"""

import logging
import threading
from typing import NamedTuple

from ...cluster.base import ClusterError
from ...cluster.kubernetes.api import MERGE, NODES, Api, Object, ignoring
from ...cluster.kubernetes.marks import annotations_of, labels_of
from ..scoring.values import Pool
from .nodes import EXCLUSIVE, pool_of

log = logging.getLogger(__name__)

DAEMON_SETS = "smid.io/daemon-sets"  # the namespace of each, and how its pods' names begin
_TAINT = {"key": EXCLUSIVE, "effect": "PreferNoSchedule"}
_LONGEST_PREFIX = 58  # of a generated name
_RETRY = 15.0


class _Marked(NamedTuple):
    version: str
    exclusive: bool
    taints: list[Object]
    daemon_sets: str | None


class ExclusiveMarks:
    """Any number of scorers may do this at once: each writes the same, and only to the version that it has seen."""

    def __init__(self, api: Api) -> None:
        self.daemon_sets: set[str] = set()  # with their namespace
        self._api = api
        self._nodes: dict[str, _Marked] = {}  # that are exclusive, or still marked so
        self._changed = threading.Event()

    def put_node(self, name: str, found: Object | None) -> None:
        if found:
            exclusive, taints = pool_of(labels_of(found)) is Pool.EXCLUSIVE, found.get("spec", {}).get("taints") or []
            note = annotations_of(found).get(DAEMON_SETS)
            if exclusive or note is not None or any(taint["key"] == EXCLUSIVE for taint in taints):
                self._nodes[name] = _Marked(found["metadata"]["resourceVersion"], exclusive, taints, note)
                self._changed.set()
                return
        self._nodes.pop(name, None)

    def put_daemon_set(self, name: str, found: Object | None) -> None:
        (self.daemon_sets.add if found else self.daemon_sets.discard)(name)
        self._changed.set()

    def keep(self, listed: threading.Event) -> None:
        """For ever, once the DaemonSets are `listed`."""
        listed.wait()
        failure = ""
        while True:
            self._changed.wait()
            self._changed.clear()
            if (error := self._mark_all()) and error != failure:
                log.warning("cannot mark the exclusive nodes: %s", error)
            if failure := error:
                threading.Event().wait(_RETRY)
                self._changed.set()

    def _mark_all(self) -> str:
        """Returns the first failure, if any."""
        names, failure = (name.partition("/") for name in sorted(self.daemon_sets.copy())), ""
        wanted = " ".join(f"{namespace}/{f'{name}-'[:_LONGEST_PREFIX]}" for namespace, _, name in names)
        for name, node in self._nodes.copy().items():
            others = [taint for taint in node.taints if taint["key"] != EXCLUSIVE]
            note = wanted if node.exclusive else None
            if (len(others) < len(node.taints), node.daemon_sets) == (node.exclusive, note):
                continue
            patch = {
                "metadata": {"resourceVersion": node.version, "annotations": {DAEMON_SETS: note}},
                "spec": {"taints": others + [_TAINT] * node.exclusive},
            }
            try:
                with ignoring(404, 409):  # its watch brings the newer version
                    self._api.call("PATCH", f"{NODES}/{name}", patch, MERGE)
            except ClusterError as error:
                failure = failure or str(error)
        return failure
