"""Runs the daemon's scripts and plug-ins, each at its own interval."""

import threading
from collections.abc import Callable
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from ..model.baseline import Baseline
from ..model.counters import Counters
from ..model.findings import Judgement
from ..model.snapshot import Snapshot
from ..model.state import State
from .probes import Probe, failure

_OVERDUE = 5  # seconds past its timeout, at which a probe is stuck where it cannot be ended


class ProbeTimers:
    """Each probe has one timer: to its next run while it rests, and to giving up on it while it runs.

    One that is due starts with the next snapshot, so it judges fresh readings, and waits while checks are suspended.
    """

    def __init__(
        self,
        probes: dict[str, Probe],
        clock: Callable[[], float],
        on_counters: Callable[[str, Counters], None],
        on_change: Callable[[], None],
    ) -> None:
        self.results = {name: Judgement(unknown={"": "it has not run yet"}, first_look={name}) for name in probes}
        self._probes, self._clock = probes, clock
        self._on_counters, self._on_change = on_counters, on_change
        self._due = set(probes)
        self._lengths: dict[str, timedelta] = {}  # of each timer, when it was set

    @cached_property
    def _scheduler(self) -> Any:
        """The scheduler, imported at first use since it costs 3 MiB. Timers only set a value, so need no pool."""
        from apscheduler.executors.debug import DebugExecutor
        from apscheduler.schedulers.background import BackgroundScheduler

        return BackgroundScheduler(executors={"default": DebugExecutor()}, timezone=UTC)

    def start(self) -> None:
        if self._probes:
            self._scheduler.start()

    def stop(self) -> None:
        if self._probes and self._scheduler.running:
            self._scheduler.remove_all_jobs()  # waits for a timer that is going off
            self._scheduler.shutdown()

    def run_due(self, snapshot: Snapshot, state: State) -> None:
        """Start the probes that are due, on threads that the daemon's exit does not wait for."""
        if not (self._probes and self._scheduler.running):
            return
        for job in self._scheduler.get_jobs():
            if job.next_run_time > (latest := datetime.now(UTC) + self._lengths[job.id]):  # the clock stepped back
                job.modify(next_run_time=latest)
        for name in self._due.copy():
            self._due.remove(name)
            self._set_timer(name, self._probes[name].timeout + _OVERDUE, self._give_up)
            own = deepcopy((state.baseline, state.this_boot.plugins.get(name, Counters())))
            threading.Thread(target=self._run, args=(name, snapshot, *own), name=name, daemon=True).start()

    def _set_timer(self, name: str, seconds: float, then: Callable[[str], None]) -> None:
        self._lengths[name] = timedelta(seconds=seconds)
        at = datetime.now(UTC) + self._lengths[name]
        self._scheduler.add_job(
            then, "date", [name], id=name, run_date=at, replace_existing=True, misfire_grace_time=None
        )

    def _give_up(self, name: str) -> None:
        self.results[name] = failure("it hangs, and cannot be ended")  # a program on a stale mount does not even start

    def _run(self, name: str, snapshot: Snapshot, baseline: Baseline, counters: Counters) -> None:
        probe = self._probes[name]
        try:
            result = probe.run(snapshot, baseline, counters, self._clock())
        except Exception as error:  # no room for its output, say
            result = failure(str(error))
        if counters.subjects:
            self._on_counters(name, counters)
        self._set_timer(name, probe.interval, self._due.add)
        if result != self.results[name]:
            self.results[name] = result
            self._on_change()
