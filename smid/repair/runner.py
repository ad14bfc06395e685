"""Runs one step beside the decision loop, to a final state, and puts back whatever it stopped."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..cluster.base import Cluster, ClusterError, OverBudget
from ..host.base import AnyHost
from ..model.baseline import Baseline
from ..model.repair import CORDON, DRAIN, RESTORE, SITE_TEST, Outcome, Step, Undo
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from ..model.text import printable, span
from ..support.commands import CommandError
from .remediation import Job, Remediation, Stop, Wait

log = logging.getLogger(__name__)

_OVERTIME = 600  # seconds after its deadline in which a step must notice, and undo its work
_UNDO_TIMEOUT = 120
_COUNTED = {Outcome.WAIT: Outcome.CANCELLED, Outcome.QUEUED: Outcome.CANCELLED, Outcome.SKIPPED: Outcome.FAILED}


@dataclass(frozen=True)
class Reports:
    """How the runner talks to the decision loop."""

    remember: Callable[[Undo], bool]  # returns once it is stored; False if it could not be
    undone: Callable[[Undo, str], None]  # with what went wrong, if anything
    evicted: Callable[[list[str]], None]
    finished: Callable[[Step, Outcome, str], None]


class Runner:
    def __init__(
        self, settings: Settings, remedies: Mapping[str, Remediation], host: AnyHost, cluster: Cluster, reports: Reports
    ) -> None:
        self._settings = settings
        self._remedies = remedies
        self._host = host
        self._cluster = cluster
        self._reports = reports
        self._cancel = threading.Event()
        self._mig: dict[str, tuple[str, ...]] = {}

    def start(self, step: Step, snapshot: Snapshot, undo: list[Undo], baseline: Baseline | None = None) -> None:
        cancel = threading.Event()
        # Copied here, since the decision loop goes on changing it.
        self._mig = {part.id: part.mig for part in baseline.parts.values() if part.mig} if baseline else {}
        if step.name != CORDON:  # which runs beside the others, and is never called back
            self._cancel = cancel
        arguments = (step, snapshot, list(undo), cancel)
        threading.Thread(target=self._supervise, args=arguments, name=step.name, daemon=True).start()

    def cancel(self) -> None:
        self._cancel.set()

    def _deadline(self, step: Step) -> float:
        repair = self._settings.repair
        extra = {DRAIN: repair.job_grace + repair.drain_timeout, SITE_TEST: repair.test_timeout}.get(step.name, 0)
        return extra + (self._remedies[step.name].deadline if step.name in self._remedies else _OVERTIME)

    def _supervise(self, step: Step, snapshot: Snapshot, undo: list[Undo], cancel: threading.Event) -> None:
        results: list[tuple[Outcome, str]] = []
        worker = threading.Thread(target=lambda: results.append(self._run(step, snapshot, undo, cancel)), daemon=True)
        worker.start()
        worker.join(deadline := self._deadline(step))
        if worker.is_alive():
            cancel.set()
            worker.join(_OVERTIME)
            if worker.is_alive():  # nothing more may be done to a host on which a step is stuck
                results.append((Outcome.REFUSED, f"it is stuck, long after its deadline of {span(deadline)}"))
            elif results and results[0][0] is Outcome.CANCELLED:
                results[0] = Outcome.FAILED, f"it did not end within {span(deadline)}"
        outcome, said = results[0] if results else (Outcome.FAILED, "it ended in an internal error")
        self._reports.finished(step, outcome, printable(said).rstrip("."))

    def _run(self, step: Step, snapshot: Snapshot, undo: list[Undo], cancel: threading.Event) -> tuple[Outcome, str]:
        def remember(entry: Undo) -> None:
            if not self._reports.remember(entry):
                raise Wait("the store cannot be written")
            undo.append(entry)

        host = self._host
        job = Job(
            target=step.target,
            settings=self._settings,
            snapshot=snapshot,
            root=host.root,
            cluster=self._cluster,
            remember=remember,
            close_nvml=host.close_nvml,
            cancel=cancel,
            step=step,
            evicted=self._reports.evicted,
            mig=self._mig,
        )
        result = (Outcome.DONE, "") if step.name == RESTORE else self._attempt(step, job)
        if undo:  # it has stopped something, so it counts as an attempt, or it could do that for ever
            result = _COUNTED.get(result[0], result[0]), result[1]
        try:
            for entry in reversed(undo):
                self._reports.undone(entry, self._put_back(entry))
        except ClusterError as error:  # what is left stays stored, and comes back as a step of its own
            return (Outcome.WAIT, str(error)) if step.name == RESTORE else result
        return result

    def _attempt(self, step: Step, job: Job) -> tuple[Outcome, str]:
        try:
            remedy = self._remedies[step.name]
            if step.preflight and not remedy.disruptive:
                # No cordon need follow, which is what would show that a person has taken the node.
                self._cluster.refresh()
            if remedy.preflight:
                remedy.preflight(job)
            job.sleep()
            return Outcome.DONE, "" if step.preflight else remedy.run(job)
        except Stop as stop:
            return stop.outcome, str(stop)
        except ClusterError as error:
            return Outcome.QUEUED if isinstance(error, OverBudget) else Outcome.WAIT, str(error)
        except Exception as error:
            log.exception("%s raised", step.name)
            return Outcome.FAILED, repr(error)

    def _put_back(self, entry: Undo) -> str:
        if entry.labels:
            self._cluster.set_labels(entry.labels)
        try:
            finished = self._host.root.run(entry.command, _UNDO_TIMEOUT) if entry.command else None
        except (CommandError, OSError) as error:
            return str(error)
        return printable(finished.output.strip() or "it failed", 200) if finished and finished.status else ""
