"""What each step does to a simulated node. A step yields the seconds that it takes, and a crash can come at each."""

from collections.abc import Generator
from typing import TYPE_CHECKING

from smid.cluster.base import ClusterError, OverBudget
from smid.daemon.inputs import SaveUndo, StepFinished, Undone
from smid.model.diagnosis import Diagnosis, GpuDiagnosis, Order, Progress, Result, not_tested
from smid.model.findings import Verdict, rank
from smid.model.repair import CORDON, DRAIN, GPU_TEST, IDLE, RESTORE, SITE_TEST, Outcome, Step, Undo
from smid.repair.remediation import Cancelled, Refused, Skipped, Stop, Wait
from tests.simulation.host import GPU_LOST, OFF_THE_BUS

if TYPE_CHECKING:
    from tests.simulation.world import Node

Running = Generator[float, None, StepFinished]
Work = Generator[float, None, None]

_REQUEST, _JOB_EXIT, _REMEDY, _SHUTDOWN = 0.5, 60, 30, 15
_CLIENTS = Undo("start the GPU's clients", ("systemctl", "start", "nvidia-persistenced"))


class Steps:
    def __init__(self, node: "Node") -> None:
        self.cancelled = False
        self.going_down = False
        self.stopped: set[str] = set()  # what a remedy has stopped and not put back
        self.trouble: dict[str, type[Stop]] = {}  # how a step ends on this host, if not well
        self.impossible: set[str] = set()  # remedies that their preflight skips
        self.deeds: list[str] = []  # every change that smid made
        self.tests: list[Order] = []  # of the GPUs
        self._node = node

    def run(self, step: Step) -> Running:
        self.cancelled &= step.name == CORDON
        return self._run(step)

    def _run(self, step: Step) -> Running:
        node, end = self._node, StepFinished(step, Outcome.DONE, "done")
        try:
            yield from self._do(step)
        except Stop as stop:
            end = StepFinished(step, stop.outcome, str(stop))
        except ClusterError as error:
            end = StepFinished(step, Outcome.QUEUED if isinstance(error, OverBudget) else Outcome.WAIT, str(error))
        for undo in list(node.decider.state.repair.undo) if node.decider and step.name != CORDON else ():
            self.stopped.discard(undo.what)
            node.post(Undone(undo, ""))
        yield _REQUEST
        return end

    def _do(self, step: Step) -> Work:
        node, remedy = self._node, self._node.world.remedies.get(step.name)
        yield _REQUEST
        if step.name == RESTORE:
            return
        if step.name != CORDON:
            yield from self._sleep(0)
        if remedy and remedy.action:
            self._preflight(step)
            if not step.preflight:
                yield from self._remedy(step)
        elif step.name == DRAIN:
            yield from self._drain(step)
        elif step.name == IDLE:
            if node.record.busy:
                raise Wait("the node is in use")
        elif step.name == GPU_TEST:
            yield from self._gpu_test(step.test)
        elif step.name == SITE_TEST:
            if node.record.busy:
                raise Skipped("it would run beside a job")
            self._deed(step)
            yield from self._sleep(_REMEDY)
            self._meet_trouble(step)
        else:
            before = node.record.ours
            node.world.scheduler.request(node, step)
            if node.record.ours != before:
                self.deeds.append(step.name)

    def _gpu_test(self, order: Order) -> Work:
        node = self._node
        if node.record.busy or GPU_TEST in self.impossible:
            node.post(Progress(1, "", not_tested(order.level, "a job" if node.record.busy else "libcuda is missing")))
            return
        self.tests.append(order)
        yield from self._sleep(_REMEDY)
        gpus = tuple(self._diagnose(gpu.pci, gpu.uuid) for gpu in node.decider.health.snapshot.gpus)
        worst = max(gpus, key=lambda gpu: rank(gpu.verdict), default=None)
        found = worst and Diagnosis(
            verdict=worst.verdict, level=order.level, seconds=30, summary=worst.summary, gpus=gpus
        )
        node.post(Progress(1, "", found or not_tested(order.level, "no GPU answers")))

    def _diagnose(self, pci: str, uuid: str) -> GpuDiagnosis:
        verdict, summary, names = Verdict.HEALTHY, "", {fault.name for fault in self._node.host.faults}
        if f"miscounts {pci}" in names:
            verdict, summary = Verdict.FAULTY, "SM 3 gave a wrong sum"
        elif f"slow {pci}" in names:
            verdict, summary = Verdict.DEGRADED, "it copies at half the speed"
        result = Result(name="copy", status=verdict, summary=summary, measured=50.0)
        return GpuDiagnosis(pci=pci, uuid=uuid, verdict=verdict, summary=summary, tests=(result,))

    def _preflight(self, step: Step) -> None:
        name, subject, faults = step.name, step.target.subject, self._node.host.faults
        lost = any(fault.name in (GPU_LOST.name, OFF_THE_BUS.name) for fault in faults)
        if name in self.impossible or (lost and name in ("reset-gpu", "reload-nvidia")):
            raise Skipped("this host cannot do it")
        if (name, subject) == ("load-module", "nvidia") or (name == "reload-mellanox" and subject.startswith("nvidia")):
            raise Skipped("it would not help")

    def _drain(self, step: Step) -> Work:
        node, world = self._node, self._node.world
        end = world.time + world.settings.repair.drain_timeout
        while node.record.busy:
            if world.time >= end:
                raise (Refused if world.settings.kubernetes else Wait)("the node is not drained")
            if node.record.protected:
                yield from self._sleep(_JOB_EXIT)
            else:
                self._deed(step)
                yield _JOB_EXIT
                node.record.busy = False
                world.scheduler.fill(node)
                yield from self._sleep(0)

    def _remedy(self, step: Step) -> Work:
        node = self._node
        if step.name in ("reset-gpu", "reload-nvidia"):
            node.post(SaveUndo(_CLIENTS))
            if not node.store_works:
                raise Wait("the store cannot be written")
            self.stopped.add(_CLIENTS.what)
        if step.name == "reboot" and self.going_down:
            return
        self._deed(step)
        if step.name == "reboot":
            self._meet_trouble(step)
            self.going_down = True
            node.world.after(_SHUTDOWN, node.reboot)
            return
        yield from self._sleep(_REMEDY)
        self._meet_trouble(step)
        node.treat(step.name)

    def _deed(self, step: Step) -> None:
        self.deeds.append(step.name)
        self._node.world.audit.doing(self._node, step)

    def _meet_trouble(self, step: Step) -> None:
        if step.name in self.trouble:
            raise self.trouble[step.name]("the host is in the way")

    def _sleep(self, seconds: float) -> Work:
        if seconds:
            yield seconds
        if self.cancelled:
            raise Cancelled("it was cancelled")
