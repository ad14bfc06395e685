"""Writing effects down. While the store cannot be written they wait in memory, and smid goes on."""

import logging
import time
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
_TIDY_AFTER = 1000  # events
_TIDY_EVERY = 3600.0
TIDY_PAUSE = 0.01  # between the steps of tidying, so that a flood of inputs keeps most of the time


class StoreWriter:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.problem = ""
        self.tidying = False  # more steps are due, so `record` should be called again soon
        self.context: dict[str, str | None] = {}  # for every event: the driver, and where the node is cabled
        self._documents: list[dict[str, Any]] = []
        self._due = self._tidy_due = 0.0
        self._untidy = 0
        self._dropped = 0  # unsent events, of which nobody has been told yet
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
        if self._dropped and (effects.save or not self.tidying):
            message = f"The store's bounds dropped {self._dropped:,} events before every output had sent them."
            self.note(Event(EventType.EVENTS_DROPPED, message, {"count": self._dropped}), settings, now)
            self._dropped = 0
        changed = effects.save or effects.closed or self._documents or now.clock >= self._due
        if not (changed or self.tidying):
            return False
        documents, self._documents = self._documents, []
        self._untidy += len(documents)
        try:
            overflowed = self.store.save(state, effects.closed, documents) if changed else 0
            if not (effects.steps or state.repair.cordoning):
                self._tidy(settings, now)
        except StoreError as error:
            if not self.problem:
                log.error("the store cannot be written, so no repair will start: %s", error)
            self.problem, self._due, self.tidying = str(error), now.clock + _RETRY, False
            return bool(documents)
        if self.problem:
            lost = f" {overflowed:,} events were lost." if overflowed else ""
            self.note(
                Event(EventType.STORE_RECOVERED, f"The store works again after: {self.problem}.{lost}"), settings, now
            )
        if changed:
            self.problem, self._due = "", now.clock + _CHECKPOINT
        return bool(documents)

    def _tidy(self, settings: Settings, now: Now) -> None:
        if now.clock < self._tidy_due and self._untidy < _TIDY_AFTER:
            return
        started, self._untidy, self._tidy_due = time.monotonic(), 0, now.clock + _TIDY_EVERY
        lost, self.tidying = self.store.tidy(settings.store, now.clock)
        self._dropped += lost
        if self.tidying:
            self._tidy_due = now.clock + time.monotonic() - started + TIDY_PAUSE
