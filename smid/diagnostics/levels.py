"""Which tests run, in what order, and for how long."""

from typing import NamedTuple

from ..model.diagnosis import Level
from .problems import PROBLEMS

START = "start"
PEERS = "peers"
HOST_COPIES = ("host-to-device", "device-to-host")
BURN_IN_SECONDS = 3600.0  # unless told


class Lengths(NamedTuple):
    """Seconds for each test of a kind. With none, a test still does its least."""

    memory: float
    arithmetic: float
    sustained: float
    copy: float

    def loads(self) -> dict[str, float]:
        """What all GPUs do at once."""
        arithmetic = dict.fromkeys(PROBLEMS, self.arithmetic)
        return {"memory": self.memory, **arithmetic, "device-to-device": self.arithmetic, "sustained": self.sustained}

    def scaled(self, seconds: float) -> "Lengths":
        """With loads that take no longer than this."""
        share = max(0, min(1, seconds / sum(self.loads().values())))
        return Lengths(self.memory * share, self.arithmetic * share, self.sustained * share, self.copy)


# Eight GPUs need about 15 s more: to start CUDA twice, and to take turns at the copies.
LENGTHS = {
    Level.QUICK: Lengths(memory=1, arithmetic=0.3, sustained=5, copy=0.02),
    Level.STANDARD: Lengths(memory=45, arithmetic=5, sustained=160, copy=0.1),
    Level.BURN_IN: Lengths(memory=120, arithmetic=20, sustained=640, copy=0.1),  # over and over
}
