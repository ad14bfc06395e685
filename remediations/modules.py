"""Kernel modules: who owns them, and reloading a stack of them."""

from graphlib import TopologicalSorter

from smid.host.modules import read_modules
from smid.model.repair import Undo
from smid.model.snapshot import Module
from smid.model.text import listed
from smid.repair.driver import gpu_operator_owns_driver
from smid.repair.remediation import Job, Refused, Skipped

from .commands import ask, change, need

NVIDIA = ("nvidia", "nv_peer_mem", "gdrdrv")  # how the names start
RDMA = ("mlx", "ib_", "rdma_")
_NETWORK_DRIVER_ROOT = "/run/mellanox/drivers"


def need_hosts_own(job: Job, module: str) -> None:
    if module.startswith(NVIDIA) and gpu_operator_owns_driver(job):
        raise Skipped(f"the GPU Operator's driver container owns {module}")
    if module.startswith(RDMA) and any((job.root / _NETWORK_DRIVER_ROOT).glob("*")):
        raise Skipped(f"the Network Operator's driver container owns {module}")


def loaded(job: Job) -> dict[str, Module]:
    """Read afresh: reference counts change as holders let go."""
    modules = read_modules(job.root)
    if not isinstance(modules, tuple):
        raise Skipped("the list of modules cannot be read")
    return {module.name: module for module in modules}


def stack(job: Job, base: str, riders: tuple[str, ...] = ()) -> list[Module]:
    """`base` and all that is loaded on it, in the order of unloading. `riders` use it without the kernel saying so."""
    modules = loaded(job)
    if base not in modules:
        raise Skipped(f"{base} is not loaded")
    users: dict[str, list[str]] = {}
    todo = [base]
    while todo:
        name = todo.pop()
        users[name] = [user for user in modules[name].used_by + (riders if name == base else ()) if user in modules]
        todo += [user for user in users[name] if user not in users]
    return [modules[name] for name in TopologicalSorter(users).static_order()]


def need_reloadable(job: Job, modules: list[Module]) -> None:
    need(job, "modprobe")
    for module in modules:
        # A kernel upgrade may have removed the file, or it was loaded by hand from elsewhere.
        if ask(job, "modprobe", "--show-depends", module.name).status != 0:
            raise Skipped(f"{module.name} could not be loaded again: modprobe does not find it")


def need_unused(modules: list[Module]) -> None:
    if busy := [f"{each.name} ({each.references})" for each in modules if each.references > len(each.used_by)]:
        raise Refused(f"no process that smid can see explains the references to {listed(busy)}")


def reload(job: Job, modules: list[Module]) -> str:
    names = [module.name for module in modules]
    # All are remembered first, since `modprobe -r` also takes out what a module leaves unused.
    for name in names:
        job.remember(Undo(f"load {name}", ("modprobe", name)))
    for name in names:
        change(job, "modprobe", "-r", name)
    for name in reversed(names):
        change(job, "modprobe", name)
    return f"reloaded {listed(reversed(names))}"
