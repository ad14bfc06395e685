"""The rule that a wrong result is repeated once before it counts."""

from collections.abc import Callable
from typing import TypeVar

from .messages import TroubleError

T = TypeVar("T")


class Strikes:
    """A test fails at its second wrong result, whether the repeat brings it or later work does."""

    def __init__(self) -> None:
        self.note = ""

    def attempt(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except TroubleError as error:
            if self.note:
                raise
            self.note = f"once, and not when repeated: {error}"
        return work()
