"""A question to a fleet's events that both Elasticsearch and a pass over files can answer: group, and measure."""

from dataclasses import dataclass
from typing import Any, Literal

from .event_filter import JobName

Row = tuple[Any, ...]  # the values of `by`, then of `measures`, and then the dictionary of `latest`

# Every other name is that of a field under `smid`. A time is in whole milliseconds since the epoch.
PATHS = {
    "time": "@timestamp",
    "node": "host.name",
    "event": "event.action",
    "event_id": "event.id",
    "kind": "event.kind",
    "backing_index": "_index",  # Elasticsearch alone has one
}


@dataclass(frozen=True)
class Tally:
    """Drills never count. A field with several values puts its event in a group for each, and one with none is None."""

    events: tuple[str, ...]  # without any, all
    by: tuple[str, ...]
    measures: tuple[tuple[Literal["min", "max", "sum"], str], ...] = ()  # of whole numbers; a sum of none is 0
    latest: tuple[str, ...] = ()  # the fields to take from each group's newest event
    having: str = ""  # only events with this field
    outcome: str = ""  # only those with this one
    phrase: str = ""  # only those whose message has these words
    job: JobName | None = None
    whole_past: bool = False  # whatever the period's start


def path_of(name: str) -> str:
    return PATHS.get(name) or f"smid.{name}"
