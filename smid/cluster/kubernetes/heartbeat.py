"""When the heartbeat Lease is renewed: once a minute, and sooner when the scorer would choose otherwise."""

import math
import random

import msgspec

from ...model.vitals import Vitals
from .api import Object
from .leases import Leases

_BEAT = 60.0
_EARLY_EVERY = 20.0  # on average, however fast things change
_EARLY_BURST = 3


class Heartbeat:
    def __init__(self, leases: Leases) -> None:
        self.vitals: Vitals | None = None  # set from another thread
        self._leases = leases
        self._sent: object = None
        self._due = self._early_from = -math.inf

    def restart(self) -> None:
        self._due = -math.inf

    @property
    def has_news(self) -> bool:
        return _gist(self.vitals) != self._sent

    @property
    def next_beat(self) -> float:
        return min(self._due, self._early_from) if self.has_news else self._due

    def tend(self, node: Object, now: float) -> bool:
        """Beats if that is due, and says whether it was."""
        if now < self.next_beat:
            return False
        vitals = self.vitals
        gist, early = _gist(vitals), now < self._due
        self._leases.beat(node, msgspec.json.encode(vitals).decode() if vitals else None)
        self._sent, self._due = gist, now + _BEAT * random.uniform(0.8, 1.2)
        if early:
            self._early_from = max(self._early_from, now - (_EARLY_BURST - 1) * _EARLY_EVERY) + _EARLY_EVERY
        return True


def _gist(vitals: Vitals | None) -> object:
    """What cannot wait for the next beat. Loads can."""
    if vitals is None:
        return None
    gpus = [(gpu.pci, gpu.verdict, gpu.holders) for gpu in vitals.gpus]
    return gpus, [incident.id for incident in vitals.incidents], vitals.waiting_for_budget, vitals.paused, vitals.held
