"""Calls a function by a cron expression, in the host's time zone. apscheduler is imported only when one is set."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")
_LONGEST_JITTER = 600  # seconds


def trigger_of(expression: str) -> Any:
    """Raises `ValueError`. It fires up to a tenth of its period late, so that a fleet does not start at once."""
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    if len(fields := expression.lower().split()) != 5:
        raise ValueError("it needs five fields: minute, hour, day, month and day of the week")
    minute, hour, day, month, weekday = fields
    # As in cron, and unlike in apscheduler, 0 is Sunday, and either of two restricted day fields is enough.
    either = not (day.startswith("*") or weekday.startswith("*"))
    days = [(day, "*"), ("*", _named(weekday))] if either else [(day, _named(weekday))]
    parts = [CronTrigger(minute=minute, hour=hour, day=one, month=month, day_of_week=other) for one, other in days]
    trigger = OrTrigger(parts)
    if (first := trigger.get_next_fire_time(None, datetime.now(parts[0].timezone))) is None:
        raise ValueError("it names a day that never comes")
    second = trigger.get_next_fire_time(None, first + timedelta(seconds=1))
    return OrTrigger(parts, jitter=int(min(_LONGEST_JITTER, (second - first).total_seconds() / 10)))


def _named(weekdays: str) -> str:
    names: list[str] = []
    for part in weekdays.split(","):
        numbers = re.sub("[a-z]+", lambda name: str(_DAYS.index(name[0])) if name[0] in _DAYS else "?", part)
        if not (match := re.fullmatch(r"([0-7])(?:-([0-7]))?(?:/([1-7]))?", numbers.replace("*", "0-6"))):
            raise ValueError(f"{part!r} is no day of the week")
        first, last = int(match[1]), int(match[2] or match[1])
        names += _DAYS[first : (7 if last == 0 < first else last) + 1 : int(match[3] or 1)]
    if not names:
        raise ValueError(f"{weekdays!r} names no day of the week")
    return ",".join(dict.fromkeys(names))


class Cron:
    def __init__(self, expression: str, call: Callable[[], None]) -> None:
        from apscheduler.executors.debug import DebugExecutor
        from apscheduler.schedulers.background import BackgroundScheduler

        self._scheduler = BackgroundScheduler(executors={"default": DebugExecutor()})
        self._scheduler.add_job(call, trigger_of(expression), misfire_grace_time=_LONGEST_JITTER, coalesce=True)

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)
