"""Following one object by name, through restarts and outages of the API server."""

import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from ..base import ClusterError
from .api import Api, Object

_FIRST_RETRY = 0.5
_SLOWEST_RETRY = 15.0
_STEADY = 5.0  # a stream that ends sooner counts as a failure, or a broken proxy would cause a busy loop


class Follower(ABC):
    def __init__(self, api: Api, collection: str, name: str) -> None:
        self._api = api
        self._collection = collection
        self._selector = f"metadata.name={name}"

    @abstractmethod
    def sync(self) -> str:
        """Take in `fetch`'s object, and return its version."""

    @abstractmethod
    def changed(self, found: Object, deleted: bool) -> None: ...

    @abstractmethod
    def connected(self) -> None: ...

    @abstractmethod
    def failed(self, error: ClusterError) -> float:
        """Returns the least time to wait before the next try."""

    def fetch(self) -> tuple[Object | None, str]:
        """Unlike a GET, a list by name gives a version to watch from even when the object is absent."""
        listing = self._api.list(self._collection, fieldSelector=self._selector)
        return next(iter(listing.items), None), listing.metadata["resourceVersion"]

    def follow(self, stop: threading.Event) -> None:
        version, retry = "", _FIRST_RETRY
        while not stop.is_set():
            least = 0.0
            try:
                version = version or self.sync()
                events = self._api.watch(self._collection, fieldSelector=self._selector, resourceVersion=version)
            except ClusterError as error:
                version, least = "", self.failed(error)
            else:
                self.connected()
                opened = time.monotonic()
                version = self._read(events, version, stop)
                if time.monotonic() - opened > _STEADY:
                    retry = _FIRST_RETRY
                    if version:
                        continue
            stop.wait(least + retry * random.uniform(0.5, 1))
            retry = min(retry * 2, _SLOWEST_RETRY)

    def _read(self, events: Iterator[Object], version: str, stop: threading.Event) -> str:
        """The version to go on from, or none to start afresh. A break is no outage unless that fails too."""
        try:
            for event in events:
                if event["type"] == "ERROR" or stop.is_set():  # mostly 410: the version is too old
                    return ""
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self.changed(event["object"], event["type"] == "DELETED")
        except ClusterError:
            return ""
        return version
