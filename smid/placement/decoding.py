"""JSON from outside."""

from typing import TypeVar

import msgspec
import numpy as np

from ..model.errors import SmidError
from ..model.text import printable

T = TypeVar("T")

MOST_DEPTH = 64
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_CHUNK = 1 << 20
_TOO_DEEP = f"the JSON is nested more than {MOST_DEPTH} deep"


def check_depth(data: bytes, outer: int = 0) -> None:
    folded = np.frombuffer(data, np.uint8) | 0x20  # makes [ a {
    if np.count_nonzero(folded == ord("{")) <= MOST_DEPTH - outer:
        return
    marks = np.frombuffer(data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
    quotes, depth = 0, outer
    for start in range(0, len(marks), _CHUNK):
        chunk = marks[start : start + _CHUNK]
        quoted = quotes + np.cumsum(chunk == ord('"'))
        steps = ((chunk == ord("[")) | (chunk == ord("{"))).astype(np.int8) - (
            (chunk == ord("]")) | (chunk == ord("}"))
        )
        depths = depth + np.cumsum(steps * (quoted % 2 == 0))
        if depths.max() > MOST_DEPTH:
            raise SmidError(_TOO_DEEP)
        quotes, depth = int(quoted[-1]), int(depths[-1])


def decode(data: bytes | str | msgspec.Raw, kind: type[T], where: str = "") -> T:
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except RecursionError:
        raise SmidError(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SmidError(f"{where}{': ' if where else ''}{printable(str(error), 300)}") from None
