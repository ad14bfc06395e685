"""What a worker is asked, and what it answers."""

from enum import StrEnum

import msgspec


class Trouble(StrEnum):
    WRONG = "wrong"
    IDLE = "idle"  # launches did nothing
    ERROR = "error"  # one that the driver blames on the GPU
    HUNG = "hung"
    CRASHED = "crashed"
    UNTESTED = "untested"  # for a reason that is not the GPU's fault
    UNSUPPORTED = "unsupported"

    @property
    def is_fault(self) -> bool:
        return self not in (Trouble.UNTESTED, Trouble.UNSUPPORTED)


class Task(msgspec.Struct, frozen=True):
    test: str
    seconds: float
    seed: int  # the same for every GPU, so that siblings can be compared
    pair: tuple[str, str] | None = None  # for a peer copy: from and to, by UUID


class Outcome(msgspec.Struct, frozen=True):
    trouble: Trouble | None = None
    summary: str = ""
    rates: tuple[float, ...] = ()
    unit: str = ""
    starved: float = 0.0  # the share of the timed work for which the worker waited for a CPU
    signature: tuple[int, str] | None = None  # a seed, and a hash of what GPUs of one model must make of it
    link: int = 0  # peer copies are only compared over links of one kind
    last: bool = False  # the worker can do no more


class TroubleError(Exception):
    """Ends a test."""

    def __init__(self, trouble: Trouble, summary: str) -> None:
        super().__init__(summary)
        self.outcome = Outcome(trouble, summary)
