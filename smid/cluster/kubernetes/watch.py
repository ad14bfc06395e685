"""List and watch: following Kubernetes objects through restarts and outages of the API server."""

import math
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from ...model.text import printable
from ...support.backoff import Backoff, jittered
from ..base import ClusterError
from .api import Api, Object

_STEADY = 5.0  # a stream that ends sooner counts as a failure, or a broken proxy would cause a busy loop


class Follower(ABC):
    seconds = (45, 55)  # for which each watch lasts

    def __init__(self, api: Api, path: str, **selector: str) -> None:
        self._api, self._path, self._selector = api, path, selector

    @abstractmethod
    def sync(self) -> str:
        """List the objects and take them in. Returns the version to watch from."""

    @abstractmethod
    def changed(self, found: Object, deleted: bool) -> None: ...

    @abstractmethod
    def connected(self) -> None: ...

    @abstractmethod
    def failed(self, error: ClusterError) -> float:
        """Take note of an outage. Returns the least time to wait before the next try."""

    def interrupted(self, error: ClusterError) -> None:  # noqa: B027 - optional
        """An open watch broke. By default that is no outage, unless the next list fails too."""

    def follow(self, stop: threading.Event) -> None:
        version, backoff = "", Backoff(0.5, 15)
        while not stop.is_set():
            least, opened = 0.0, math.inf
            try:
                version = version or self.sync()
                events = self._api.watch(
                    self._path, random.randint(*self.seconds), resourceVersion=version, **self._selector
                )
                self.connected()
                opened = time.monotonic()
                version = self._read(events, version, stop)
            except Exception as error:  # a follower that died would leave a frozen view
                version = ""
                least = self.failed(error if isinstance(error, ClusterError) else ClusterError(printable(repr(error))))
            if time.monotonic() - opened > _STEADY:
                backoff.reset()
                if version:
                    continue
            stop.wait(least + jittered(backoff.take()))

    def _read(self, events: Iterator[Object], version: str, stop: threading.Event) -> str:
        """The version to go on from, or none to start afresh."""
        try:
            for event in events:
                if event["type"] == "ERROR" or stop.is_set():  # mostly 410: the version is too old
                    return ""
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self.changed(event["object"], event["type"] == "DELETED")
        except ClusterError as error:
            self.interrupted(error)
            return ""
        return version
