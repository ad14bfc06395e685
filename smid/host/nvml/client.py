"""Reads NVML through a worker process, by a deadline, whatever the driver does."""

import signal
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from ...model.gpu import DriverState, Nvidia
from ...model.log import LogRecord
from ...model.text import span
from ...support.backoff import Backoff
from ..root import Root
from . import driver
from .child import Child
from .messages import NvmlAnswer

PATIENCE = 60.0  # nvmlInit alone can take 20 s on eight GPUs without persistence mode
_GRACE = 5.0  # from SIGTERM to SIGKILL
_LEEWAY = 5.0  # by which a read may come later than its interval


class NvmlReader:
    """`on_event` gets each Xid on the reader's own thread, and must not block. `interval` lies between two reads."""

    def __init__(
        self,
        root: Root,
        on_event: Callable[[LogRecord], None] = lambda record: None,
        *,
        patience: float = PATIENCE,
        interval: float = 0,
    ) -> None:
        self._root = root
        self._on_event = on_event
        self._patience = patience
        self._fresh = interval + _LEEWAY  # an answer that missed its read is good for the next one
        self._changed = threading.Condition()
        self._child: Child | None = None
        self._fingerprint: tuple[object, ...] = ()  # of the driver, when the last worker started
        self._failure: Nvidia | None = None  # the answer until `_retry_at`
        self._retry_at = 0.0
        self._stale = False
        self._after_refusal = Backoff(1, 30)
        self._after_death = Backoff(1, 60)
        self._after_stale = Backoff(5, 300)
        self._closes_begun = self._closes_done = 0

    @property
    def pid(self) -> int | None:
        """The worker's process id, for as long as it exists."""
        child = self._child
        return child.pid if child else None

    def read(self, deadline: float) -> Nvidia:
        """The driver and its GPUs, within `deadline` seconds from now."""
        try:
            nvidia = self._wait(time.monotonic() + deadline)
        except (OSError, RuntimeError) as error:  # out of threads or descriptors
            nvidia = Nvidia(state=DriverState.FAILED, detail=f"the NVML worker could not be run: {error}")
        return replace(
            nvidia,
            driver_version=nvidia.driver_version or driver.module_version(self._root),
            containerized=bool(driver.operator_libraries(self._root)),
            confined=nvidia.confined or driver.is_confined(self._root),
        )

    def close(self, timeout: float) -> bool:
        """Let go of the GPUs; True once the worker is gone. A read under way gives CLOSED, a later one starts anew."""
        with self._changed:
            self._closes_begun += 1
            self._changed.notify_all()
            try:
                return self._child is None or self._stop(self._child, timeout)
            finally:
                self._closes_done += 1
                self._failure = None  # whoever closes is about to change the driver
                for backoff in (self._after_refusal, self._after_death, self._after_stale):
                    backoff.reset()

    def _stop(self, child: Child, timeout: float) -> bool:
        child.end(timeout)
        if not self._changed.wait_for(lambda: child.fate, timeout * 0.75):
            child.signal(signal.SIGKILL)
            self._changed.wait_for(lambda: child.fate, timeout * 0.25)
        return child.fate is not None

    def _wait(self, until: float) -> Nvidia:
        fingerprint = driver.fingerprint(self._root)
        with self._changed:
            closes = self._closes_done
            while self._closes_begun == closes:
                if nvidia := self._advance(fingerprint):
                    return nvidia
                left = until - time.monotonic()
                if left <= 0:
                    return self._silence()
                self._changed.wait(min(left, 1))
        return Nvidia(state=DriverState.CLOSED, detail="smid has let go of NVML")

    def _advance(self, fingerprint: tuple[object, ...]) -> Nvidia | None:
        """Take the next step toward an answer. None means wait."""
        now, child = time.monotonic(), self._child
        changed = fingerprint != self._fingerprint
        if self._failure and now < self._retry_at and not changed:
            return self._failure
        if child and child.ending_at is not None:
            if child.fate is None:
                return self._lingering(child.ending_at, now)
            child = None
        if child is None:
            self._child = Child(self._root, self._changed, self._on_event)
            self._fingerprint, self._failure, self._stale = fingerprint, None, False
            return None

        answer, child.answer = child.answer, None
        if answer and (answer.nvidia.state is not DriverState.OK or now - child.answered_at < self._fresh):
            return self._accept(child, answer)
        if child.fate is not None:
            crash = Nvidia(state=DriverState.CRASHED, detail=f"the NVML worker {child.fate}")
            return self._give_up(child, crash, self._after_death)
        if child.asked_at is not None:
            hung = now - child.asked_at >= self._patience
            return self._give_up(child, self._silence(), self._after_death) if hung else None
        if changed:  # the library in memory would hide an upgrade that breaks every new job
            child.end(_GRACE)
        elif self._stale and now - child.started_at >= self._after_stale.delay:
            self._after_stale.take()
            child.end(_GRACE)
        else:
            child.ask()
        return None

    def _accept(self, child: Child, answer: NvmlAnswer) -> Nvidia:
        if answer.nvidia.state is not DriverState.OK:
            return self._give_up(child, answer.nvidia, self._after_refusal)
        self._stale = answer.stale
        self._after_refusal.reset()
        if not answer.stale:
            self._after_stale.reset()
        if child.answers > 1:  # one answer from each worker is still a crash loop
            self._after_death.reset()
        return answer.nvidia

    def _give_up(self, child: Child, failure: Nvidia, backoff: Backoff) -> Nvidia:
        child.end(_GRACE)
        self._failure, self._retry_at = failure, time.monotonic() + backoff.take()
        return failure

    def _lingering(self, since: float, now: float) -> Nvidia | None:
        """The answer while the old worker will not end. No second one starts, since it would stick there too."""
        if now - since > _GRACE + 1:
            return Nvidia(
                state=DriverState.TIMEOUT, detail="the NVML worker is stuck in the driver and cannot be ended"
            )
        return self._failure if self._failure and self._failure.state is DriverState.TIMEOUT else None

    def _silence(self) -> Nvidia:
        child = self._child
        if child is None or child.asked_at is None:
            return Nvidia(state=DriverState.TIMEOUT, detail="NVML has not finished shutting down")
        what = "answered" if child.answers else "finished starting"
        waited = span(time.monotonic() - child.asked_at)
        return Nvidia(state=DriverState.TIMEOUT, detail=f"NVML has not {what} in {waited}", starting=not child.answers)
