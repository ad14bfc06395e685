"""Writing effects down. While the store cannot be written they wait in memory, and smid goes on."""

import logging
from collections import deque
from typing import Any

from ..model.clock import Now
from ..model.event import Event
from ..model.event_types import EventType
from ..model.incident import Incident
from ..model.settings import Settings
from ..model.state import State
from ..store.database import Store, StoreError
from .decider import Effects

log = logging.getLogger("smid")

_MOST_WAITING = 10_000
_RETRY = 2.0
_CHECKPOINT = 300.0  # how stale the stored clock, cursor and counts may get
_TRIM_AFTER = 1000  # events


class StoreWriter:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.problem = ""
        self.context: dict[str, str | None] = {}  # for every event: the driver, and where the node is cabled
        self._documents: deque[dict[str, Any]] = deque(maxlen=_MOST_WAITING)
        self._closed: deque[Incident] = deque(maxlen=_MOST_WAITING)
        self._overflowed = 0
        self._due = self._trim_due = 0.0
        self._untrimmed = 0

    def note(self, event: Event, settings: Settings, now: Now) -> None:
        log.log(logging.WARNING if event.alert else logging.INFO, "%s", event.message)
        self._overflowed += len(self._documents) == _MOST_WAITING
        self._documents.append(event.document(settings.node_name, now.wall, self.context))

    def record(self, effects: Effects, state: State, settings: Settings, now: Now) -> bool:
        """Returns whether events reached the store."""
        waiting = " Disruptive repairs wait for `smid resume`." if self.store.forgot else ""
        while self.store.set_aside:
            message = f"The store was corrupt, and is set aside as {self.store.set_aside.pop()}."
            self.note(Event(EventType.STORE_CORRUPT, message + waiting), settings, now)
        if self.store.vanished:
            self.store.vanished = False
            message = f"The store {self.store.path} was deleted or emptied."
            self.note(Event(EventType.STORE_LOST, message + waiting), settings, now)
        if self.store.made_private:
            self.store.made_private = False
            message = f"Someone kept {self.store.path} locked, so now only root can read it."
            self.note(Event(EventType.STORE_LOCKED, message), settings, now)
        for event in effects.events:
            self.note(event, settings, now)
        self._closed += effects.closed
        if not (effects.save or now.clock >= self._due or (self._documents and not self.problem)):
            return False
        stored = len(self._documents)
        try:
            self.store.save(state, self._closed, self._documents)
            self._documents.clear()
            self._closed.clear()
            self._untrimmed += stored
            if not effects.steps and (now.clock >= self._trim_due or self._untrimmed >= _TRIM_AFTER):
                self._trim(settings, now)
        except StoreError as error:
            if not self.problem:
                log.error("the store cannot be written, so no repair will start: %s", error)
            self.problem, self._due = str(error), now.clock + _RETRY
            return False
        if self.problem:
            lost = f" {self._overflowed:,} events were lost." if self._overflowed else ""
            self.note(
                Event(EventType.STORE_RECOVERED, f"The store works again after: {self.problem}.{lost}"), settings, now
            )
        self.problem, self._overflowed, self._due = "", 0, now.clock + _CHECKPOINT
        return stored > 0

    def _trim(self, settings: Settings, now: Now) -> None:
        self._untrimmed, self._trim_due = 0, now.clock + 3600
        if lost := self.store.trim(settings.store, now.clock):
            message = f"The store's bounds dropped {lost:,} events before every output had sent them."
            self.note(Event(EventType.EVENTS_DROPPED, message, {"count": lost}), settings, now)
