"""Keeps a tracker up to date: lists each kind of object, watches it, and lists it again when the watch is lost."""

import logging
import re
import time
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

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


class Feed(Follower):
    identity = "name"

    def __init__(self, api: Api, tracker: Tracker, path: str, **selector: str) -> None:
        super().__init__(api, path, **selector)
        self.kind = path.rpartition("/")[2]
        self.lists = 0
        self._tracker = tracker
        self._failure = "not listed yet"
        self._good_until = 0.0

    @abstractmethod
    def put(self, found: Object) -> None: ...

    @abstractmethod
    def drop(self, key: str) -> None: ...

    @abstractmethod
    def known(self) -> Iterable[str]: ...

    def trouble(self) -> str:
        """Why its objects cannot be relied on, or nothing."""
        return f"{self.kind}: {self._failure}" if self._failure and time.monotonic() > self._good_until else ""

    def sync(self) -> str:
        seen = set()
        for page in pages(self._api, self._path, JSON, limit=_PAGE, **self._selector):
            for found in page.items:
                seen.add(found["metadata"][self.identity])
                self.changed(found, deleted=False)
        with self._tracker.lock:
            for key in set(self.known()) - seen:
                self.drop(key)
        self.lists += 1
        return page.version

    def changed(self, found: Object, deleted: bool) -> None:
        with self._tracker.lock:
            try:
                if deleted:
                    self.drop(found["metadata"][self.identity])
                else:
                    self.put(found)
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


class NodeFeed(Feed):
    def put(self, found: Object) -> None:
        self._tracker.put_node(read_node(msgspec.convert(found, KubeNode)))

    def drop(self, key: str) -> None:
        self._tracker.fleet.drop(key)

    def known(self) -> Iterable[str]:
        return self._tracker.fleet.rows


class PodFeed(Feed):
    identity = "uid"

    def put(self, found: Object) -> None:
        if found["spec"].get("nodeName"):
            self._tracker.put_pod(read_pod(msgspec.convert(found, KubePod), self._tracker.policy))

    def drop(self, key: str) -> None:
        self._tracker.drop_pod(key)

    def known(self) -> Iterable[str]:
        return self._tracker.pods.keys() - self._tracker.picks.keys()


class LeaseFeed(Feed):
    def put(self, found: Object) -> None:
        if beat := read_beat(found):
            self._tracker.put_beat(found["metadata"]["name"], beat)

    def drop(self, key: str) -> None:
        self._tracker.drop_beat(key)

    def known(self) -> Iterable[str]:
        return self._tracker.leases


class NamespaceFeed(Feed):
    def put(self, found: Object) -> None:
        self._tracker.owners[found["metadata"]["name"]] = found["metadata"]["labels"][OWNER]

    def drop(self, key: str) -> None:
        self._tracker.owners.pop(key, None)

    def known(self) -> Iterable[str]:
        return self._tracker.owners


def feeds(tracker: Tracker, kubeconfig: Path | None, namespace: str) -> list[Feed]:
    if not re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise SmidError(f"{printable(namespace, 80)!r} is no name of a namespace")
    api = Api(kubeconfig)
    return [
        LeaseFeed(api, tracker, leases_path(namespace)),
        NodeFeed(api, tracker, NODES),
        PodFeed(api, tracker, "/api/v1/pods", fieldSelector="status.phase!=Succeeded,status.phase!=Failed"),
        NamespaceFeed(api, tracker, "/api/v1/namespaces", labelSelector=OWNER),
    ]


def read_once(fleet: Fleet, kubeconfig: Path, namespace: str) -> None:
    for feed in feeds(Tracker(fleet), kubeconfig, namespace):
        feed.sync()
    fleet.fresh[:] = 0  # the pods were there before the vitals
