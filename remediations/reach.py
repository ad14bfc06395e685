"""Which of the node's work a drain must move: no more than uses what is to be repaired."""

from collections.abc import Callable, Collection

from smid.cluster.base import Workload
from smid.host.processes.holders import ACCELERATOR_FILES, NVIDIA_FILES, RDMA_FILES, SHARED_DAEMONS, holders
from smid.host.processes.pods import Pods
from smid.model.pci import Kind
from smid.model.reading import value_or
from smid.model.repair import Reach
from smid.model.snapshot import Sharing
from smid.repair.remediation import Job


def in_reach(job: Job) -> Callable[[Workload], bool]:
    """By the host as it is now. Only Kubernetes says enough of who has what; elsewhere, all work counts."""
    if job.step.reach is Reach.NODE or not job.settings.kubernetes:
        return lambda work: True
    if reach_of(job) is Reach.GPUS:
        holding = _pods_holding(job, f"{NVIDIA_FILES}|{ACCELERATOR_FILES}")
        return lambda work: work.uses_gpu or work.uid in holding
    tests = [_uses_nic(job) if _is_nic(job, part) else uses_accelerator(job, part) for part in job.step.parts]
    return lambda work: any(uses(work) for uses in tests)


def reach_of(job: Job) -> Reach:
    """The step's, or a wider one if the remedy that follows must stop what all GPU work depends on."""
    step = job.step
    # Only the drains after which no device has to be free go past stuck pods.
    frees_gpu = step.reach is Reach.PARTS and job.target.kind == Kind.GPU and not step.past_stuck
    return Reach.GPUS if frees_gpu and job.settings.kubernetes and stops_all_gpu_work(job, step.parts) else step.reach


def stops_all_gpu_work(job: Job, parts: Collection[str]) -> bool:
    """Whether these GPUs cannot be freed alone: MPS or IMEX holds one, or its holders cannot be told from others'."""
    minors = {gpu.id: gpu.minor for gpu in job.snapshot.gpus}
    # MPS starts its server with the first client, and the GPU Operator pauses it with the device plugin.
    if Sharing.MPS in value_or(job.snapshot.sharing, ()) or any(minors.get(part) is None for part in parts):
        return True
    return any(each.name in SHARED_DAEMONS for part in parts for each in holders(job.root, f"nvidia{minors[part]}"))


def _is_nic(job: Job, part: str) -> bool:
    named = job.target.kind == Kind.NIC and job.target.subject == part
    return named or any(device.id == part for device in job.snapshot.on_bus(Kind.NIC))


def _uses_nic(job: Job) -> Callable[[Workload], bool]:
    """Pods are given RDMA adapters from a pool, so any that has one may have this."""
    holding = _pods_holding(job, RDMA_FILES)
    return lambda work: work.uses_rdma or work.uid in holding


def uses_accelerator(job: Job, part: str) -> Callable[[Workload], bool]:
    """A pod that asks for a GPU is spared only if it is known to have others, and not this one."""
    gpu = next((gpu for gpu in job.snapshot.gpus if gpu.id == part), None)
    uses = value_or(job.snapshot.uses, ())
    here = {use.holder for use in uses if use.gpu == part}
    placed = {use.holder for use in uses}
    if gpu and gpu.minor is not None:
        here |= _pods_holding(job, f"nvidia{gpu.minor}")
    # A GPU that was lost before smid started is in no reading, but the kubelet remembers who was given it.
    uuid = gpu.uuid if gpu else job.target.uuid if job.target.subject == part else None
    others = {name for other in job.snapshot.gpus if other.id != part for name in (other.uuid, *other.mig_uuids)}
    for uid, devices in Pods(job.root).allocations():
        if uuid in devices:
            here.add(uid)
        elif devices and devices <= others:
            placed.add(uid)

    def uses_it(work: Workload) -> bool:
        if {work.name, work.uid} & here or uuid in work.gpus:
            return True
        return work.uses_gpu and not ({work.name, work.uid} & placed or (work.gpus and work.gpus <= others))

    return uses_it


def _pods_holding(job: Job, files: str) -> set[str]:
    """Their UIDs. A privileged pod can open a device that it never asked for."""
    owners = (holder.owner for holder in holders(job.root, files))
    return {owner.removeprefix("pod ") for owner in owners if owner.startswith("pod ")}
