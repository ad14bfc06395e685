"""Writing effects down. While the store cannot be written they wait in memory, and smid goes on."""

import logging
from typing import Any

from ..model.clock import Now
from ..model.event import Event
from ..model.event_types import BOOKKEEPING, EventType
from ..model.settings import Settings
from ..model.state import State
from ..store.connection import StoreError
from ..store.database import Store
from .decider import Effects

log = logging.getLogger("smid")

_RETRY = 2.0
_CHECKPOINT = 300.0  # how stale the stored clock, cursor and counts may get
_TRIM_AFTER = 1000  # events


class StoreWriter:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.problem = ""
        self.context: dict[str, str | None] = {}  # for every event: the driver, and where the node is cabled
        self._documents: list[dict[str, Any]] = []
        self._due = self._trim_due = 0.0
        self._untrimmed = 0
        self._sequence = 0  # orders the events of one millisecond, which a search engine may keep in any order

    def note(self, event: Event, settings: Settings, now: Now) -> None:
        if event.action not in BOOKKEEPING:
            log.log(logging.WARNING if event.alert else logging.INFO, "%s", event.message)
        self._sequence += 1
        self._documents.append(event.document(settings.node_name, now.wall, self.context, self._sequence))

    def record(self, effects: Effects, state: State, settings: Settings, now: Now) -> bool:
        """Returns whether there are new events for the outputs."""
        connection = self.store.connection
        waiting = " Disruptive repairs wait for `smid resume`." if self.store.forgot else ""
        while connection.set_aside:
            message = f"The store was corrupt, and is set aside as {connection.set_aside.pop()}."
            self.note(Event(EventType.STORE_CORRUPT, message + waiting), settings, now)
        if connection.vanished:
            connection.vanished = False
            message = f"The store {self.store.path} was deleted or emptied."
            self.note(Event(EventType.STORE_LOST, message + waiting), settings, now)
        if connection.made_private:
            connection.made_private = False
            message = f"Someone kept {self.store.path} locked, so now only root can read it."
            self.note(Event(EventType.STORE_LOCKED, message), settings, now)
        for event in effects.events:
            self.note(event, settings, now)
        if not (effects.save or effects.closed or self._documents or now.clock >= self._due):
            return False
        documents, self._documents = self._documents, []
        self._untrimmed += len(documents)
        try:
            overflowed = self.store.save(state, effects.closed, documents)
            if not effects.steps and (now.clock >= self._trim_due or self._untrimmed >= _TRIM_AFTER):
                self._trim(settings, now)
        except StoreError as error:
            if not self.problem:
                log.error("the store cannot be written, so no repair will start: %s", error)
            self.problem, self._due = str(error), now.clock + _RETRY
            return bool(documents)
        if self.problem:
            lost = f" {overflowed:,} events were lost." if overflowed else ""
            self.note(
                Event(EventType.STORE_RECOVERED, f"The store works again after: {self.problem}.{lost}"), settings, now
            )
        self.problem, self._due = "", now.clock + _CHECKPOINT
        return bool(documents)

    def _trim(self, settings: Settings, now: Now) -> None:
        self._untrimmed, self._trim_due = 0, now.clock + 3600
        if lost := self.store.trim(settings.store, now.clock):
            message = f"The store's bounds dropped {lost:,} events before every output had sent them."
            self.note(Event(EventType.EVENTS_DROPPED, message, {"count": lost}), settings, now)
