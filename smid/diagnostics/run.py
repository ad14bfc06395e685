"""Tests GPUs, all at once."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from ..host.root import Root
from ..model.diagnosis import Diagnosis, GpuDiagnosis, Level, Past
from ..model.findings import Verdict
from ..model.gpu import Gpu
from ..model.text import printable
from .child import CancelledError
from .levels import BURN_IN_SECONDS, LENGTHS
from .session import Session
from .verdicts import conclude

_log = logging.getLogger(__name__)
_SHOW_SECONDS = 0.2


def diagnose(
    root: Root,
    gpus: Sequence[Gpu],
    level: Level,
    *,
    seconds: float | None = None,
    past: Past,
    cancel: threading.Event,
    progress: Callable[[float, str], None],
) -> Diagnosis:
    """Never raises and never hangs. `seconds` is a burn-in's length; `progress` gets the share done and the stage."""
    began = time.monotonic()
    session = Session(root, gpus, past, cancel, _Progress(progress).show)
    burn_in = (BURN_IN_SECONDS if seconds is None else seconds) if level is Level.BURN_IN else None
    try:
        try:
            session.run(LENGTHS[level], burn_in)
        finally:
            session.close()
        if cancel.is_set():
            raise CancelledError
        verdict, summary, found = conclude(gpus, session.outcomes, past)
        progress(1.0, "done")
    except CancelledError:
        verdict, summary, found = _untested(gpus, "the test was cancelled")
    except Exception as error:
        _log.exception("the GPU test could not run")
        verdict, summary, found = _untested(gpus, printable(f"the test could not run: {error!r}"))
    return Diagnosis(
        verdict=verdict, level=level, seconds=round(time.monotonic() - began, 1), summary=summary, gpus=found
    )


def _untested(gpus: Sequence[Gpu], why: str) -> tuple[Verdict, str, tuple[GpuDiagnosis, ...]]:
    found = tuple(GpuDiagnosis(pci=gpu.pci, uuid=gpu.uuid, verdict=Verdict.UNKNOWN, summary=why) for gpu in gpus)
    return Verdict.UNKNOWN, why, found


class _Progress:
    """Passes on each new stage, and within one a few shares a second. They never fall, and stay under 1."""

    def __init__(self, progress: Callable[[float, str], None]) -> None:
        self._progress = progress
        self._share, self._stage, self._shown_at = 0.0, "", 0.0

    def show(self, share: float, stage: str) -> None:
        now = time.monotonic()
        if stage != self._stage or now >= self._shown_at + _SHOW_SECONDS:
            self._share, self._stage, self._shown_at = max(self._share, min(share, 0.99)), stage, now
            self._progress(self._share, stage)
