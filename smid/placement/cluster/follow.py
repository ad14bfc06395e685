"""Keeps a tracker up to date: lists each kind of object, watches it, and lists it again when the watch is lost."""

import logging
import random
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ...cluster.base import ClusterError
from ...cluster.kubernetes.api import Api, Object
from ...model.errors import SmidError
from ...model.text import printable
from ..scoring.fleet import Fleet
from .nodes import OWNER, KubeLease, KubeNode, read_beat, read_node
from .pods import KubePod, read_pod
from .tracker import Tracker

log = logging.getLogger(__name__)

STALE_AFTER = 60.0  # without the API server for longer, no advice is better than old advice
_PAGE = 500
_FIRST_RETRY, _SLOWEST_RETRY, _STEADY = 0.5, 15.0, 5.0


class Feed(ABC):
    identity = "name"

    def __init__(self, api: Api, tracker: Tracker, path: str, **selector: str) -> None:
        self.kind = path.rpartition("/")[2]
        self.lists = 0
        self._api, self._tracker, self._path, self._selector = api, tracker, path, selector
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
        """Returns the version to watch from."""
        seen, following = set(), ""
        while True:
            query: dict[str, object] = {**self._selector, "limit": _PAGE, "continue": following}
            page = self._api.list(self._path, "application/json", **query)
            for found in page.items:
                seen.add(found["metadata"][self.identity])
                self._apply(found)
            if not (following := page.metadata.get("continue", "")):
                break
        with self._tracker.lock:
            for key in set(self.known()) - seen:
                self.drop(key)
        self.lists += 1
        return str(page.metadata["resourceVersion"])

    def follow(self, stop: threading.Event) -> None:
        version, retry = "", _FIRST_RETRY
        while not stop.is_set():
            started = time.monotonic()
            try:
                version = self._watch(version or self.sync(), stop)
            except Exception as error:  # a feed that died would leave the scorer advising from a frozen view
                version = ""
                self._fail(str(error) if isinstance(error, ClusterError) else printable(repr(error)))
            if time.monotonic() - started > _STEADY:
                retry = _FIRST_RETRY
                if version:
                    continue
            stop.wait(retry * random.uniform(0.5, 1))
            retry = min(retry * 2, _SLOWEST_RETRY)

    def _watch(self, version: str, stop: threading.Event) -> str:
        events = self._api.watch(self._path, resourceVersion=version, **self._selector)
        self._failure = ""
        for event in events:
            if event["type"] == "ERROR" or stop.is_set():  # mostly 410: the version is too old
                return ""
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._apply(event["object"], event["type"] == "DELETED")
        return version

    def _apply(self, found: Object, deleted: bool = False) -> None:
        with self._tracker.lock:
            try:
                if deleted:
                    self.drop(found["metadata"][self.identity])
                else:
                    self.put(found)
            except (msgspec.ValidationError, SmidError) as error:
                log.warning("skipping %s", printable(f"{self.kind}/{found['metadata']['name']}: {error}"))

    def _fail(self, failure: str) -> None:
        if not self._failure:
            self._good_until = time.monotonic() + STALE_AFTER
        if failure != self._failure:
            log.warning("cannot follow %s: %s", self.kind, failure)
        self._failure = failure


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
        if beat := read_beat(msgspec.convert(found, KubeLease)):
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
        LeaseFeed(api, tracker, f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
        NodeFeed(api, tracker, "/api/v1/nodes"),
        PodFeed(api, tracker, "/api/v1/pods", fieldSelector="status.phase!=Succeeded,status.phase!=Failed"),
        NamespaceFeed(api, tracker, "/api/v1/namespaces", labelSelector=OWNER),
    ]


def read_once(fleet: Fleet, kubeconfig: Path, namespace: str) -> None:
    try:
        for feed in feeds(Tracker(fleet), kubeconfig, namespace):
            feed.sync()
    except ClusterError as error:
        raise SmidError(str(error)) from None
    fleet.fresh[:] = 0  # the pods were there before the vitals
