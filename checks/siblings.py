"""Comparing a device with the others of its model."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def usual(values: Iterable[T]) -> T | None:
    """What more than half have. Of two devices that differ, neither is the odd one."""
    counts = Counter(values)
    return next((value for value, count in counts.items() if 2 * count > counts.total()), None)
