"""Times a copy."""

from collections.abc import Callable

from .device import Device, Pace

SAMPLES = 5  # at least
_BATCH_SECONDS = 0.005
_MOST_REPEATS = 64
_MOST_SAMPLES = 200


def sample(device: Device, copy: Callable[[], object], seconds: float) -> list[float]:
    """The time of one copy, from each of several batches."""
    device.time(copy)  # the first wakes the link and maps the pages
    pace, until = Pace(device, 1, _MOST_REPEATS, _BATCH_SECONDS), device.spent + seconds
    times: list[float] = []
    while len(times) < SAMPLES or (device.spent < until and len(times) < _MOST_SAMPLES):
        took = device.time(copy, pace.amount)
        pace.adjust()
        if pace.settled:
            times.append(took)
    return times
