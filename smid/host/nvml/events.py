"""Xid events from NVML, which arrive even where the kernel log cannot be read."""

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import pynvml as nv

from .calls import ABSENT, optional
from .messages import Xid

_XID = nv.nvmlEventTypeXidCriticalError
INTERRUPT = signal.SIGUSR1  # ends NVML's wait early; the worker handles it, and blocks it on every other thread
_WAIT = 60.0
_STOP_WITHIN = 2.0
_AFTER_NOTHING = 0.5  # the least time between two waits that give no event
_BETWEEN_EVENTS = 0.001  # a storm must not take a whole core


class XidWatch:
    def __init__(self, on_xid: Callable[[Xid], None]) -> None:
        self._on_xid = on_xid
        self._set: object = None
        self._addresses: dict[int | None, str] = {}  # by handle: a GPU that reports Xid 79 can no longer be asked
        self._stopping = threading.Event()
        self._thread = threading.Thread()
        self._registered = False

    def follow(self, gpus: Iterable[tuple[object, str]]) -> None:
        """Watch each GPU, given by handle and address, that allows it. One that does not is no less healthy."""
        if new := [(handle, pci) for handle, pci in gpus if self._addresses.get(_key(handle)) != pci]:
            self._end_wait()  # one that is under way might hold up a new GPU's registration, or not cover it
            for handle, pci in new:
                self._register(handle, pci)
            self._stopping.clear()
        if self._registered and not self._thread.is_alive():
            self._thread = threading.Thread(target=self._watch, daemon=True)
            self._thread.start()

    def stop(self) -> bool:
        """False if the driver sleeps through the signal, and so is still in its call."""
        self._end_wait()
        if self._thread.is_alive():
            return False
        if self._set is not None:
            optional(nv.nvmlEventSetFree, self._set)
        return True

    def _register(self, handle: object, pci: str) -> None:
        if self._set is None:
            self._set = optional(nv.nvmlEventSetCreate)
            if self._set is None:
                return
        try:
            nv.nvmlDeviceRegisterEvents(handle, _XID, self._set)  # one bit, so no unsupported one can spoil it
            self._registered = True
        except nv.NVMLError as error:
            if error.value not in ABSENT:
                return  # the next read tries again
        self._addresses[_key(handle)] = pci

    def _end_wait(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + _STOP_WITHIN
        while self._thread.is_alive() and time.monotonic() < deadline:
            os.kill(os.getpid(), INTERRUPT)  # again and again, since one may come just before the wait begins
            self._thread.join(0.05)

    def _watch(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [INTERRUPT])
        pause = 0.0
        while not self._stopping.wait(pause):
            began = time.monotonic()
            event = optional(nv.nvmlEventSetWait_v2, self._set, int(_WAIT * 1000))
            if event is not None and event.eventType & _XID and (pci := self._addresses.get(_key(event.device))):
                self._on_xid(Xid(pci, event.eventData))
                pause = _BETWEEN_EVENTS
            else:  # the call may fail, or time out, at once
                pause = max(began + _AFTER_NOTHING - time.monotonic(), 0)


def _key(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
