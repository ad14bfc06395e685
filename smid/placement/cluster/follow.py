"""Keeps a tracker up to date: lists each kind of object, watches it, and lists it again when the watch is lost."""

import logging
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...cluster.base import ClusterError
from ...cluster.kubernetes.api import JSON, NODES, Api, Object, pages
from ...cluster.kubernetes.leases import leases_path, read_beat
from ...cluster.kubernetes.watch import Follower
from ...model.errors import SmidError
from ...model.text import printable
from ..scoring.fleet import Fleet
from .nodes import OWNER, KubeNode, read_node
from .pods import KubePod, read_pod
from .tracker import Tracker

log = logging.getLogger(__name__)

STALE_AFTER = 60.0  # without the API server for longer, no advice is better than old advice
_PAGE = 500


class _Store(NamedTuple):
    """Where a tracker keeps one kind of object."""

    put: Callable[[Object], object]
    drop: Callable[[str], object]
    known: Callable[[], Iterable[str]]
    key: str = "name"  # the field of the metadata that `drop` and `known` go by


class Feed(Follower):
    def __init__(self, api: Api, tracker: Tracker, path: str, store: _Store, **selector: str) -> None:
        super().__init__(api, path, **selector)
        self.kind = path.rpartition("/")[2]
        self.lists = 0
        self._tracker, self._store = tracker, store
        self._failure = "not listed yet"
        self._good_until = 0.0

    def trouble(self) -> str:
        """Why its objects cannot be relied on, or nothing."""
        return f"{self.kind}: {self._failure}" if self._failure and time.monotonic() > self._good_until else ""

    def sync(self) -> str:
        seen = set()
        for page in pages(self._api, self._path, JSON, limit=_PAGE, **self._selector):
            for found in page.items:
                seen.add(found["metadata"][self._store.key])
                self.changed(found, deleted=False)
        with self._tracker.lock:
            for key in set(self._store.known()) - seen:
                self._store.drop(key)
        self.lists += 1
        return page.version

    def changed(self, found: Object, deleted: bool) -> None:
        with self._tracker.lock:
            try:
                if deleted:
                    self._store.drop(found["metadata"][self._store.key])
                else:
                    self._store.put(found)
            except (msgspec.ValidationError, SmidError) as error:
                log.warning("skipping %s", printable(f"{self.kind}/{found['metadata']['name']}: {error}"))

    def connected(self) -> None:
        self._failure = ""

    def failed(self, error: ClusterError) -> float:
        if not self._failure:
            self._good_until = time.monotonic() + STALE_AFTER
        if str(error) != self._failure:
            log.warning("cannot follow %s: %s", self.kind, error)
        self._failure = str(error)
        return 0

    def interrupted(self, error: ClusterError) -> None:
        self.failed(error)


def feeds(tracker: Tracker, api: Api, namespace: str) -> list[Feed]:
    if not re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise SmidError(f"{printable(namespace, 80)!r} is no name of a namespace")

    def put_lease(found: Object) -> None:
        if beat := read_beat(found):
            tracker.put_beat(found["metadata"]["name"], beat)

    def put_node(found: Object) -> None:
        tracker.put_node(read_node(msgspec.convert(found, KubeNode)))

    def put_pod(found: Object) -> None:
        if found["spec"].get("nodeName"):
            tracker.put_pod(read_pod(msgspec.convert(found, KubePod), tracker.policy))

    def put_owner(found: Object) -> None:
        tracker.owners[found["metadata"]["name"]] = found["metadata"]["labels"][OWNER]

    pods = _Store(put_pod, tracker.drop_pod, lambda: tracker.pods.keys() - tracker.picks.keys(), "uid")
    owners = _Store(put_owner, lambda name: tracker.owners.pop(name, None), tracker.owners.keys)
    return [
        Feed(api, tracker, leases_path(namespace), _Store(put_lease, tracker.drop_beat, tracker.leases.keys)),
        Feed(api, tracker, NODES, _Store(put_node, tracker.fleet.drop, tracker.fleet.rows.keys)),
        Feed(api, tracker, "/api/v1/pods", pods, fieldSelector="status.phase!=Succeeded,status.phase!=Failed"),
        Feed(api, tracker, "/api/v1/namespaces", owners, labelSelector=OWNER),
    ]


def read_once(fleet: Fleet, kubeconfig: Path, namespace: str) -> None:
    for feed in feeds(Tracker(fleet), Api(kubeconfig), namespace):
        feed.sync()
    fleet.fresh[:] = 0  # the pods were there before the vitals
