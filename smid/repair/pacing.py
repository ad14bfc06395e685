"""When a step may be asked for again, and the calm after an outage. None of it is stored."""

import math
import random
from dataclasses import dataclass, field

from ..model.repair import IDLE, Plan
from ..model.settings import Settings
from ..support.backoff import Backoff, jittered
from .situation import Situation

_FIRST_RETRY, _SLOWEST_RETRY, _IDLE_RETRY = 1.0, 20.0, 60.0
_YIELDED_RETRY = 1800.0  # for a repair that can wait, and found the budget spent


@dataclass(frozen=True)
class Retry:
    not_before: float = -math.inf
    why: str = ""
    backoff: Backoff = field(default_factory=lambda: Backoff(_FIRST_RETRY, _SLOWEST_RETRY))


class Pacing:
    def __init__(self, settings: Settings, clock: float) -> None:
        self._settings = settings
        self._uniform = random.Random(f"{settings.node_name} {clock}").uniform
        self._retries: dict[str, Retry] = {}  # by step
        self._outage = self._maintenance = False
        self._calm_until = -math.inf

    def follow(self, situation: Situation) -> None:
        clock, node = situation.now.clock, situation.node
        outage = (situation.node_asked and bool(node.problem)) or not situation.store_works
        if self._outage and not outage:
            self._calm_until = clock + jittered(self._settings.repair.outage_wait, self._uniform)
            self._retries.clear()
        if self._maintenance or situation.maintenance:  # whoever works on the host may mend it
            self._calm_until = max(self._calm_until, clock)
        self._outage, self._maintenance = outage, bool(situation.maintenance)

    def read_afresh(self, situation: Situation) -> bool:
        """Whether the host has been read since the last maintenance, and since the calm after the last outage."""
        return situation.read_at is not None and situation.read_at >= self._calm_until and not situation.maintenance

    def calming(self, situation: Situation) -> bool:
        return situation.now.clock < self._calm_until

    def retry(self, name: str) -> Retry:
        return self._retries.get(name, Retry())

    def retry_of(self, plan: Plan) -> Retry:
        """What keeps a plan from being made again."""
        retries = [self.retry(step.name) for step in plan.steps if step.name in (IDLE, plan.remedy)]
        return max(retries, key=lambda retry: retry.not_before, default=Retry())

    def back_off(self, name: str, why: str, clock: float) -> None:
        backoff = self.retry(name).backoff
        pause = _IDLE_RETRY if name == IDLE else backoff.take()
        self._retries[name] = Retry(clock + jittered(pause, self._uniform), why, backoff)

    def yield_budget(self, why: str, clock: float) -> None:
        self._retries[IDLE] = Retry(clock + jittered(_YIELDED_RETRY, self._uniform), why)

    def forget(self, name: str) -> None:
        self._retries.pop(name, None)
