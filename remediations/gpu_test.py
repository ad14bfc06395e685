"""Runs smid's own tests on the GPUs that no job holds, and gets out of the way of any job that comes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from smid.cluster.base import ClusterError, Workload
from smid.host.processes.holders import gpu_users
from smid.host.processes.jobs import Jobs
from smid.model.diagnosis import Diagnosis, GpuDiagnosis, Occasion, Order, Progress, not_tested
from smid.model.findings import Verdict
from smid.model.gpu import Gpu, Nvidia
from smid.model.reading import value_or
from smid.model.text import listed
from smid.repair.remediation import Cancelled, Job, Remediation

from .reach import uses_accelerator

_LOOK_EVERY = 0.2  # seconds, for new work
_TELL_EVERY = 0.5


def gpu_test(job: Job) -> str:
    order = job.step.test or Order()
    chosen = [gpu for gpu in job.snapshot.gpus if gpu.id in order.gpus or not order.gpus]
    work = _workloads(job)
    busy = {gpu.id: users for gpu in chosen if (users := _users(job, gpu, work))}
    free = [gpu for gpu in chosen if gpu.id not in busy]
    if order.occasion is Occasion.SCHEDULE and (busy or any(map(_may_need_gpu(job), work))):
        diagnosis = not_tested(order.level, "the node has work")
    elif free:
        diagnosis = _run(job, order, free, work)
    else:
        diagnosis = not_tested(order.level, "" if busy else _why_no_gpu(job))
    # Before a release, a job on a healthy neighbour is no shortfall. The repaired GPU must not go unmentioned.
    asked = busy if order.occasion is not Occasion.RELEASE or not free else busy.keys() & {job.target.subject}
    refused = [_refused(gpu, busy[gpu.id]) for gpu in chosen if gpu.id in asked]
    job.report_test(Progress(1, "", _with_refusals(diagnosis, refused)))
    return "tested the GPUs"


def _run(job: Job, order: Order, gpus: list[Gpu], work: list[Workload]) -> Diagnosis:
    from smid.diagnostics.run import diagnose  # an idle daemon need not carry it

    told = 0.0

    def progress(share: float, stage: str) -> None:
        nonlocal told
        if time.monotonic() - told >= _TELL_EVERY:
            told = time.monotonic()
            job.report_test(Progress(share, stage))

    with _watching(job, gpus, work, for_work=order.yields) as (stop, newcomers):
        diagnosis = diagnose(
            job.root, gpus, order.level, seconds=order.seconds, past=order.past, cancel=stop, progress=progress
        )
    if job.cancel.is_set():
        raise Cancelled("it was cancelled")
    return not_tested(order.level, f"it gave way to {newcomers[0]}") if newcomers else diagnosis


@contextmanager
def _watching(
    job: Job, gpus: list[Gpu], work: list[Workload], *, for_work: bool
) -> Iterator[tuple[threading.Event, list[str]]]:
    """Gives the event that stops the test, and whom it was stopped for. Each way of looking has its own thread."""
    stop, newcomers = threading.Event(), list[str]()
    known, jobs = {each.name for each in work}, Jobs(job.root)
    known_here = set(jobs.allocations())

    def on_host() -> list[str]:
        started = [f"job {jobs.number(name)}" for name in jobs.allocations().keys() - known_here]
        return started or _holders(job, gpus)

    def in_scheduler() -> list[str]:
        try:
            return [each.name for each in filter(_may_need_gpu(job), _workloads(job)) if each.name not in known]
        except ClusterError:
            return ["work that the scheduler, being out of reach, may have sent"]

    def watch(look: Callable[[], list[str]]) -> None:
        took = 0.0
        while not stop.wait(max(_LOOK_EVERY, 2 * took)):
            began = time.monotonic()
            found = look()
            took = time.monotonic() - began
            if found and not stop.is_set():
                newcomers.extend(found)
                stop.set()

    looks = [on_host, in_scheduler] if for_work else []
    for look in [*looks, lambda: ["a cancellation"] * job.cancel.is_set()]:
        threading.Thread(target=watch, args=[look], name="gpu-test-watch", daemon=True).start()
    try:
        yield stop, newcomers
    finally:
        stop.set()


def _workloads(job: Job) -> list[Workload]:
    return job.cluster.workloads() if job.settings.kubernetes or job.settings.slurm else []


def _may_need_gpu(job: Job) -> Callable[[Workload], bool]:
    """Where Slurm does not hand out GPUs, any job may use them."""
    return lambda work: work.uses_gpu or not job.settings.kubernetes


def _users(job: Job, gpu: Gpu, work: list[Workload]) -> list[str]:
    uses = [use for use in value_or(job.snapshot.uses, ()) if use.gpu == gpu.id]
    # The kubelet's file may still show a pod that has gone. The API server has the last word on those.
    seen = [use.holder for use in uses if use.processes or not job.settings.kubernetes]
    given = [each.name for each in filter(uses_accelerator(job, gpu.id), work)] if work else []
    return list(dict.fromkeys(seen + given)) or _holders(job, [gpu])


def _holders(job: Job, gpus: list[Gpu]) -> list[str]:
    files, unsure = {f"nvidia{gpu.minor}" for gpu in gpus}, any(gpu.minor is None for gpu in gpus)
    return [str(user) for user in gpu_users(job.root) if user.files & files or (unsure and user.files)]


def _why_no_gpu(job: Job) -> str:
    nvidia = job.snapshot.nvidia
    return (nvidia.detail if isinstance(nvidia, Nvidia) else "") or "no GPU answers"


def _refused(gpu: Gpu, users: list[str]) -> GpuDiagnosis:
    return GpuDiagnosis(pci=gpu.pci, uuid=gpu.uuid, verdict=Verdict.UNKNOWN, summary=f"it is in use by {listed(users)}")


def _with_refusals(diagnosis: Diagnosis, refused: list[GpuDiagnosis]) -> Diagnosis:
    if not refused:
        return diagnosis
    gpus = tuple(sorted([*diagnosis.gpus, *refused], key=lambda gpu: gpu.pci))
    if diagnosis.verdict is Verdict.HEALTHY or not diagnosis.summary:
        summary = f"{listed(gpu.pci for gpu in refused)}: {refused[0].summary}"
        return replace(diagnosis, gpus=gpus, verdict=Verdict.UNKNOWN, summary=summary)
    return replace(diagnosis, gpus=gpus)


REMEDIATION = Remediation("gpu-test", gpu_test, deadline=1800)
