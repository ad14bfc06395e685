"""JSON from outside."""

from typing import TypeVar

import msgspec

from ..model.errors import SmidError
from ..model.text import printable
from ..support.json_depth import deeper_than

T = TypeVar("T")

MOST_DEPTH = 64
_TOO_DEEP = f"the JSON is nested more than {MOST_DEPTH} deep"


def check_depth(data: bytes, outer: int = 0) -> None:
    if deeper_than(data, MOST_DEPTH - outer):
        raise SmidError(_TOO_DEEP)


def decode(data: bytes | str | msgspec.Raw, kind: type[T], where: str = "") -> T:
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except RecursionError:
        raise SmidError(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SmidError(f"{where}{': ' if where else ''}{printable(str(error), 300)}") from None
