"""Which stored events a person should hear of, and which have been said too often."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from ...model.event_types import EventType, Urgency, urgency_of
from ...model.status import Status
from ...store.outbox import Outbox

_BATCH = 10_000
_STALE = 86400
_BEFORE_ENABLING = 60
_OFTEN, _WINDOW = 3, 3600


@dataclass(frozen=True)
class News:
    action: str
    message: str
    time: float
    fields: dict[str, Any]
    urgency: Urgency = Urgency.NOTICE

    @property
    def incident(self) -> str:
        return str(self.fields.get("incident", ""))

    @property
    def drill(self) -> bool:
        return bool(self.fields.get("drill"))


class NewsFeed:
    """The news in an outbox. What is old is no news, unless its incident is still open."""

    def __init__(self, outbox: Outbox, now: float) -> None:
        self._outbox = outbox
        self._created = now
        self._since = 0.0
        self._read: int | None = None  # the position of the last event that was read

    def read(self, status: Status, now: float) -> list[News]:
        """The same news comes again until `done` is called."""
        self._read, still_open = None, {incident.id for incident in status.incidents}
        while batch := self._outbox.unsent(_BATCH):
            if batch[0][0] == 1:  # this output has never run, and the store's past is not its business
                self._since = self._created - _BEFORE_ENABLING
            oldest = max(self._since, now - _STALE)
            self._read = batch[-1][0]
            found = filter(None, (_news_of(msgspec.json.decode(body)) for _, body in batch))
            if news := [item for item in found if item.time >= oldest or item.incident in still_open]:
                return news
            self.done()
        return []

    def done(self) -> None:
        if self._read is not None:
            self._outbox.acknowledge(self._read)
            self._read = None


def _news_of(document: dict[str, Any]) -> News | None:
    action, fields = document["event"]["action"], document["smid"]
    urgency = urgency_of(action, document["event"]["kind"])
    if urgency in (Urgency.RECORD, Urgency.ROUTINE) and action != EventType.INCIDENT_CLOSED:
        return None
    return News(
        action, document["message"], datetime.fromisoformat(document["@timestamp"]).timestamp(), fields, urgency
    )


class Repeats:
    """Tells what has happened three times within an hour."""

    def __init__(self) -> None:
        self._times: dict[Hashable, list[float]] = {}

    def add(self, key: Hashable, now: float) -> None:
        self._times = {other: times for other, times in self._times.items() if now - times[-1] < _WINDOW}
        self._times[key] = [*self._times.get(key, []), now][-_OFTEN:]

    def often(self, key: Hashable, now: float) -> bool:
        times = self._times.get(key, [])
        return len(times) == _OFTEN and now - times[0] < _WINDOW
