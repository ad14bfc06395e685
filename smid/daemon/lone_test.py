"""A test by hand where no daemon runs. It takes the daemon's steps, and stores nothing."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from ..cluster.base import Cluster, ClusterError
from ..extensions.remediations import load_remediations
from ..health.flight_recorder import sample_of
from ..health.gpu_tests import UnderLoad
from ..host.local import LocalHost
from ..model.diagnosis import Diagnosis, Order, Progress, not_tested
from ..model.findings import Verdict
from ..model.incident import Sample
from ..model.node import NodeView
from ..model.reading import value_or
from ..model.repair import GPU_TEST, SITE_TEST, Isolation, Outcome, Step, Target
from ..model.settings import Mode, Settings
from ..model.snapshot import Snapshot
from ..repair.ordered_tests import site_diagnosis
from ..repair.runner import Reports, Runner
from .wiring import cluster_of

_READ_EVERY = 2.0
_TARGET = Target(summary="a test, asked for with `smid test`")


@dataclass
class _Marks:
    kept_off: bool = False
    failed: bool = False
    stranded: str = ""


class LoneTest:
    """`faults` gives those that the host's checks have found since the snapshot, each as a subject and a sentence."""

    def __init__(self, settings: Settings, snapshot: Snapshot, faults: Callable[[], list[tuple[str, str]]]) -> None:
        self.samples: list[Sample] = []
        self._progress = Progress()
        self._settings = settings
        self._snapshot = snapshot
        self._faults = faults
        self._cluster: Cluster = cluster_of(settings)

    def run(self, order: Order, show: Callable[[Progress], None]) -> Diagnosis:
        busy = {use.gpu for use in value_or(self._snapshot.uses, ())}
        try:
            with self._keeping_work_off(order.is_refused(busy, {gpu.id for gpu in self._snapshot.gpus})) as marks:
                diagnosis = self._run(replace(order, yields=not marks.kept_off), show)
                marks.failed = diagnosis.verdict is Verdict.FAULTY and not order.site
        except ClusterError as error:
            return not_tested(order.level, f"smid could not keep new work off: {error}")
        return replace(diagnosis, summary="; ".join(filter(None, [diagnosis.summary, marks.stranded])))

    @contextmanager
    def _keeping_work_off(self, needless: bool) -> Iterator[_Marks]:
        """A node whose GPU fails stays out."""
        marks, settings, stop = _Marks(), self._settings, threading.Event()
        if needless or settings.mode is Mode.OBSERVE or not (settings.kubernetes or settings.slurm):
            yield marks
            return
        views = queue.SimpleQueue[NodeView]()
        threading.Thread(target=self._cluster.watch, args=(views.put, stop), daemon=True).start()
        node = views.get()
        if node.problem:
            raise ClusterError(node.problem)
        marks.kept_off = node.flagged or (node.out_of_service and not node.only)
        if marks.kept_off or node.ours or node.switched_off:
            yield marks
            return
        try:
            self._cluster.cordon(_TARGET.summary, Isolation(suspected=True))
            marks.kept_off = True
            yield marks
        finally:
            if not marks.failed:
                self._release(marks)
            stop.set()

    def _release(self, marks: _Marks) -> None:
        try:
            self._cluster.release()
        except ClusterError as error:
            marks.stranded = f"the node may still be out of service ({error}); start the daemon and run `smid resume`"

    def _run(self, order: Order, show: Callable[[Progress], None]) -> Diagnosis:
        host, under_load = LocalHost(self._settings.host), UnderLoad(self._snapshot)
        ended = queue.SimpleQueue[tuple[Outcome, str]]()

        def report_test(progress: Progress) -> None:
            self._progress = progress
            show(progress)

        reports = Reports(
            remember=lambda undo: False,
            undone=lambda undo, problem: None,
            evicted=lambda names: None,
            report_test=report_test,
            finished=lambda step, outcome, said: ended.put((outcome, said)),
        )
        runner = Runner(self._settings, load_remediations(self._settings), host, self._cluster, reports)
        runner.start(Step(SITE_TEST if order.site else GPU_TEST, _TARGET, test=order), self._snapshot, [])
        try:
            outcome, said = self._watch(host, under_load, ended)
        except BaseException:
            runner.cancel()
            with suppress(queue.Empty):
                ended.get(timeout=5)  # the workers should be gone before the node takes work
            raise
        finally:
            host.close_nvml()
        if order.site:
            return site_diagnosis(order.level, outcome, said)
        diagnosis = self._progress.diagnosis
        return under_load.judge(diagnosis, self._faults()) if diagnosis else not_tested(order.level, said)

    def _watch(
        self, host: LocalHost, under_load: UnderLoad, ended: queue.SimpleQueue[tuple[Outcome, str]]
    ) -> tuple[Outcome, str]:
        end = None
        while end is None:
            with suppress(queue.Empty):
                end = ended.get(timeout=_READ_EVERY)
            under_load.observe(snapshot := host.snapshot())
            self.samples += [sample_of(snapshot.time, gpu) for gpu in snapshot.gpus]
        return end
