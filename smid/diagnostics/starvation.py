"""How much of what was timed was the worker's own wait for a CPU. That is no GPU's slowness."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..host.sysfs import peek


def _queued() -> float:
    """The seconds for which this thread has been ready to run, with no CPU to run on."""
    fields = peek("/proc/thread-self/schedstat").split()
    return int(fields[1]) / 1e9 if fields else 0.0


class Starvation:
    def __init__(self) -> None:
        self._timed = self._lost = self._took = self._waited = 0.0

    @contextmanager
    def submitting(self) -> Iterator[None]:
        waited, began = _queued(), time.monotonic()
        yield
        self._took, self._waited = time.monotonic() - began, _queued() - waited

    def count(self, seconds: float) -> None:
        """Add what the GPU's clock made of the work last submitted. The host only set the pace if the clocks agree."""
        self._timed += seconds
        if abs(seconds - self._took) < 0.1 * seconds:
            self._lost += min(self._waited, seconds)

    def take_share(self) -> float:
        """Since the last call."""
        share = self._lost / self._timed if self._timed else 0.0
        self._timed = self._lost = 0.0
        return share
