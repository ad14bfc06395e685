"""Stored events that the disk has damaged. One of them must not hide the others, or hold up an output."""

import socket
import time
import uuid
from datetime import datetime
from typing import Any

import msgspec

from ..model.event import Event
from ..model.event_types import EventType


class _Header(msgspec.Struct):
    id: str
    action: str
    kind: str


class _Host(msgspec.Struct):
    name: str


class _Document(msgspec.Struct):
    """What the readers of an event rely on."""

    time: datetime = msgspec.field(name="@timestamp")
    message: str
    event: _Header
    host: _Host
    smid: dict[str, Any]


_DECODER = msgspec.json.Decoder(_Document)


def _parsed(body: bytes) -> _Document | None:
    try:
        return _DECODER.decode(body)
    except msgspec.DecodeError:
        return None


def salvaged(bodies: list[bytes]) -> list[bytes]:
    """Each as it is, or with a mark for a byte that is no text, or else an event that says it is lost."""
    bodies = [body.decode(errors="replace").encode() for body in bodies]
    documents = list(map(_parsed, bodies))
    neighbour = next(filter(None, documents), None)
    for place, document in enumerate(documents):
        neighbour = document or neighbour
        if document is None:
            bodies[place] = _stand_in(bodies[place], neighbour)
    return bodies


def _stand_in(body: bytes, neighbour: _Document | None) -> bytes:
    node, wall = (neighbour.host.name, neighbour.time.timestamp()) if neighbour else (socket.gethostname(), time.time())
    document = Event(EventType.EVENT_DAMAGED, "An event of about this time is damaged in the store.").document(
        node, wall
    )
    document["event"]["id"] = str(uuid.uuid5(uuid.NAMESPACE_OID, body.hex()))  # sent twice, it is still one
    return msgspec.json.encode(document)
