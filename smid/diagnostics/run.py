"""Tests GPUs, all at once."""

import threading
from collections.abc import Callable, Sequence

from ..host.root import Root
from ..model.diagnosis import Diagnosis, GpuDiagnosis, Level, Past
from ..model.findings import Verdict
from ..model.gpu import Gpu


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
    untested = tuple(GpuDiagnosis(pci=gpu.pci, uuid=gpu.uuid, verdict=Verdict.UNKNOWN) for gpu in gpus)
    return Diagnosis(verdict=Verdict.UNKNOWN, level=level, seconds=0, summary="not tested", gpus=untested)
