"""Has the driver validate each GPU's infoROM. That reads flash memory, so it is done rarely and beside the readings."""

import threading
import time
from collections.abc import Callable, Mapping

import pynvml as nv

from .calls import ABSENT

EVERY = 3600.0
_FIRST_WAIT = 1.0  # lets a single look, such as `smid check`, see the result


class Inforoms:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.corrupted: dict[str, bool] = {}  # by UUID; a GPU is absent until the driver has given its word
        self._clock = clock
        self._due: dict[str, float] = {}
        self._thread: threading.Thread | None = None
        self._stopping = False

    def refresh(self, handles: Mapping[str, object]) -> None:
        """Start to validate those of these GPUs, by UUID, that are due."""
        now, first = self._clock(), self._thread is None
        due = {uuid: handle for uuid, handle in handles.items() if self._due.get(uuid, now) <= now}
        if not due or (self._thread and self._thread.is_alive()):
            return
        self._due |= dict.fromkeys(due, now + EVERY)
        self._thread = threading.Thread(target=self._validate, args=(due,), daemon=True)
        self._thread.start()
        if first:
            self._thread.join(_FIRST_WAIT)

    def stop(self) -> None:
        """Wait for a call that is under way, since NVML must not be shut down beneath it."""
        self._stopping = True
        if self._thread:
            self._thread.join()

    def _validate(self, handles: Mapping[str, object]) -> None:
        for uuid, handle in handles.items():
            if not self._stopping and (corrupted := _is_corrupted(handle)) is not None:
                self.corrupted[uuid] = corrupted


def _is_corrupted(handle: object) -> bool | None:
    """Whether the driver finds the infoROM corrupted. None if a call failed for another cause."""
    answer: bool | None = False
    for call in (nv.nvmlDeviceValidateInforom, nv.nvmlDeviceGetInforomConfigurationChecksum):
        try:
            call(handle)
        except nv.NVMLError as error:
            if error.value == nv.NVML_ERROR_CORRUPTED_INFOROM:
                return True
            answer = answer if error.value in ABSENT else None
    return answer
