"""Rebind one Mellanox adapter, or reload the driver of all, and put back what was set on their interfaces.

A rebind serves where `devlink dev reload` would not: mlx5 refuses that while its ports are bonded.
"""

import os
import re
from dataclasses import dataclass

from smid.host import sysfs
from smid.host.pci import DEVICES
from smid.host.processes.holders import RDMA_FILES
from smid.model.findings import Action
from smid.model.pci import pci_address
from smid.model.reading import value_or
from smid.model.repair import Undo
from smid.model.text import listed
from smid.repair.remediation import Failed, Job, Remediation, Skipped

from .clients import active, need_no_holder, stop
from .commands import ask, change, need
from .modules import need_hosts_own, need_reloadable, need_unused, reload, stack
from .net_links import interfaces_of, restore_links, restore_names
from .net_routes import restore_addresses, restore_routes
from .net_scheduler import lifelines
from .net_scripts import BIND, carry_out, script
from .net_state import read_network

_DRIVERS = "/sys/bus/pci/drivers"
_CAP_NET_ADMIN = 1 << 12
# These use RDMA from within the kernel, where no open file shows it. They would lose their disks, or block the unbind.
_STORAGE = ("ko2iblnd", "beegfs", "nvme_rdma", "ib_iser", "ib_srp")


@dataclass(frozen=True)
class _Scope:
    driver: str
    adapters: list[str]
    rebind: bool  # of the one adapter; otherwise the driver is reloaded


def preflight(job: Job) -> None:
    scope = _scope(job)
    need_hosts_own(job, scope.driver)
    if not scope.rebind:
        need_reloadable(job, stack(job, scope.driver))
    _restoration(job, scope)


def reload_mellanox(job: Job) -> str:
    scope = _scope(job)
    stop(job, active(job, "ibacm.service"))
    need_no_holder(job, _files(job) if scope.rebind else RDMA_FILES)
    modules = [] if scope.rebind else stack(job, scope.driver)
    need_unused(modules)
    restoration = _restoration(job, scope)
    for undo in reversed(restoration):
        job.remember(undo)
    done = _rebind(job, scope.driver) if scope.rebind else reload(job, modules)
    for undo in restoration:
        carry_out(job, undo)
    return done


def _scope(job: Job) -> _Scope:
    name = subject = job.target.subject
    if job.target.kind != "module":
        name = next((each.driver or "" for each in value_or(job.snapshot.pci, ()) if each.address == subject), "")
    if not (family := re.match(r"mlx[45]_", name)):
        raise Skipped(f"{subject} does not belong to a Mellanox driver")
    driver = f"{family[0]}core"
    folder = job.root / _DRIVERS / driver
    if job.target.kind != "module" and os.access(folder / "unbind", os.W_OK):
        return _Scope(driver, [subject], rebind=True)
    return _Scope(driver, [each for each in sysfs.names(str(folder)) if pci_address(each)], rebind=False)


def _files(job: Job) -> str:
    """The device files of the target's card. In a bond, one function's RDMA device serves both ports."""
    card = job.target.subject.rpartition(".")[0]
    names = [re.escape(file.name) for file in (job.root / DEVICES).glob(f"{card}.*/infiniband_*/*")]
    return f"infiniband/(?:{'|'.join(names)})"


def _rebind(job: Job, driver: str) -> str:
    adapter = job.target.subject
    job.remember(bind := script(job, f"bind {adapter} to {driver}", BIND, driver, adapter))
    change(job, "sh", "-c", 'echo "$1" > "$2"', "sh", adapter, f"{_DRIVERS}/{driver}/unbind")
    carry_out(job, bind)
    return f"rebound {adapter}"


def _restoration(job: Job, scope: _Scope) -> list[Undo]:
    """What puts the network back, in order. It skips the repair where that is unsafe, or cannot be done."""
    need(job, "sh")
    need(job, "ip")
    try:
        _need_right(job)
        _need_no_dependants(job, scope.adapters)
        network, interfaces = read_network(job), interfaces_of(job, scope.adapters)
        lost, needed = network.with_children(list(interfaces)), lifelines(job, network)
        if cut := next((name for name in lost if name in needed), None):
            raise Skipped(f"{cut} carries {needed[cut]}")
        return [
            *restore_names(job, network, interfaces),
            *restore_links(job, network, lost),
            *restore_addresses(job, network, lost),
            *restore_routes(job, network, lost),
        ]
    except (Failed, KeyError, OSError, ValueError) as error:
        why = f"it finds no {error}" if isinstance(error, KeyError) else error
        raise Skipped(f"smid cannot tell whether the host's network can spare {job.target.subject}: {why}") from error


def _need_right(job: Job) -> None:
    # Taking an adapter from its driver needs no such right, so smid would find out too late.
    rights = re.search(r"^CapEff:\s*(\w+)", (job.root / "proc/self/status").read_text(), re.MULTILINE)
    if not (rights and int(rights[1], 16) & _CAP_NET_ADMIN):
        raise Skipped("smid lacks CAP_NET_ADMIN to put the network back; `smid install` writes a unit that has it")


def _need_no_dependants(job: Job, adapters: list[str]) -> None:
    if used := [name for name in _STORAGE if int(sysfs.read_or(str(job.root / f"sys/module/{name}/refcnt"), "0"))]:
        raise Skipped(f"storage may run over RDMA: {listed(used)} is in use")
    for adapter in adapters:
        if int(sysfs.read_or(str(job.root / DEVICES / adapter / "sriov_numvfs"), "0")):
            raise Skipped(f"{adapter} has virtual functions")
        switch = ask(job, "devlink", "dev", "eswitch", "show", f"pci/{adapter}") if job.root.find("devlink") else None
        if switch and "mode switchdev" in switch.output:
            raise Skipped(f"{adapter} is in switchdev mode")


REMEDIATION = Remediation(
    "reload-mellanox",
    reload_mellanox,
    deadline=600,
    action=Action.RELOAD_MODULE,
    kinds=("nic", "module"),
    disruptive=True,
    preflight=preflight,
    resets="target",
)
