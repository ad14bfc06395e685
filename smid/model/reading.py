"""A reading is a value, unsupported, or unknown with a cause. Only a value can be judged."""

from typing import Final, TypeAlias, TypeVar

import msgspec


class Value(msgspec.Struct, frozen=True, kw_only=True, tag=True, omit_defaults=True):
    """Base of what readers return. The tag lets a saved reading be told from `Unknown` and `Unsupported`."""


class Unsupported(Value, frozen=True):
    """This host, driver or capture has no such thing."""


class Unknown(Value, frozen=True):
    """smid could not look."""

    cause: str


UNSUPPORTED = Unsupported()
GAPS: Final = (Unsupported, Unknown)  # for `isinstance` on hot paths, where `|` would build a union at every call

T = TypeVar("T")
D = TypeVar("D")
Reading: TypeAlias = T | Unsupported | Unknown


def value_or(reading: Reading[T], default: D) -> T | D:
    """For display and context. A check reads through `Seen`, which accounts for what is missing."""
    return default if isinstance(reading, GAPS) else reading
