"""A capture with only what is known to be harmless. All other text gets a stand-in, in whichever field it is."""

import hmac
import secrets
import uuid
from collections.abc import Callable
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from ...model.capture import Capture
from ...model.gpu import Nvidia
from .fields import HARMLESS, HARMLESS_PART
from .log import Judge, scrub_log


def scrub(capture: Capture, judge: Judge) -> Capture:
    """Replace private text. Equal texts stay equal and different ones different, so the result is judged the same."""
    rest, key = replace(capture, log=[]), secrets.token_bytes(32)  # never saved, so trying every serial finds nothing
    kept: set[str] = set()

    def collect(field: str, text: str) -> str:
        if field in HARMLESS and HARMLESS[field].fullmatch(text):
            kept.add(text)
        return text

    def change(field: str, text: str) -> str:
        if not text or (field in HARMLESS and text in kept):
            return text
        part = HARMLESS_PART[field].search(text) if field in HARMLESS_PART else None
        return f"{part[0]} {_stand_in(key, text)}" if part else _stand_in(key, text)

    _map_text(rest, collect)
    nvidia = capture.snapshot.nvidia
    log = scrub_log(capture.log, judge, nvidia.driver_version if isinstance(nvidia, Nvidia) else None)
    scrubbed: Capture = _map_text(rest, change)
    return replace(scrubbed, log=log)


def _stand_in(key: bytes, text: str) -> str:
    """A digest in place of the text. A GPU's UUID still looks like one, and a path like a path."""
    digest = hmac.digest(key, text.encode(errors="backslashreplace"), "sha256").hex()
    if text.startswith(("GPU-", "MIG-")):
        return f"{text[:4]}{uuid.UUID(digest[:32])}"
    return f"/{digest[:16]}" if text.startswith("/") else digest[:16]


def _map_text(node: Any, change: Callable[[str, str], str], field: str = "") -> Any:
    """Apply `change("Class.field", text)` to every string. A value of a type that is not known here is dropped."""
    if isinstance(node, Enum | int | float):
        return node
    if isinstance(node, str):
        return change(field, node)
    if isinstance(node, Struct):
        kind = type(node)
        return kind(
            **{name: _map_text(value, change, f"{kind.__name__}.{name}") for name, value in asdict(node).items()}
        )
    if isinstance(node, dict):
        return {_map_text(key, change, f"{field}.key"): _map_text(value, change, field) for key, value in node.items()}
    if type(node) in (list, tuple, set, frozenset):
        return type(node)(_map_text(value, change, field) for value in node)
    return None
