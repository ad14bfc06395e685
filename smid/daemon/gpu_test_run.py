"""A GPU test under way, as the decider follows it: its diagnosis is whole only after one more reading of the host."""

from ..health.engine import Health
from ..health.gpu_tests import UnderLoad, new_faults
from ..model.diagnosis import Diagnosis
from .inputs import SnapshotRead, StepFinished


class GpuTestRun:
    def __init__(self, health: Health, clock: float) -> None:
        self.diagnosis: Diagnosis | None = None  # the kernels' own
        self.end: StepFinished | None = None
        self._health = health
        self._under_load = UnderLoad(health.snapshot)
        self._began = self._ended = clock

    def await_reading(self, end: StepFinished, clock: float) -> None:
        self.end, self._ended = end, clock

    def observe(self, read: SnapshotRead) -> bool:
        """Returns whether that was the reading that it awaited."""
        self._under_load.observe(read.snapshot)
        return self.end is not None and read.complete and read.started >= self._ended

    def judged(self) -> Diagnosis | None:
        faults = new_faults(self._health.incidents, self._began)
        return self.diagnosis and self._under_load.judge(self.diagnosis, faults)
