"""Unload the Mellanox modules, and load the same ones again, unless the host's own network may need them.

One driver serves every port, and a reload drops what was set on each. smid cannot tell which address the host can
spare, nor whether it would come back, so any address, route, bond, VLAN or virtual function rules the reload out.
"""

import re
from pathlib import Path

from smid.host.processes.holders import RDMA_FILES
from smid.model.findings import Action
from smid.model.reading import value_or
from smid.model.text import printable
from smid.repair.remediation import Job, Remediation, Skipped

from .clients import active, need_no_holder, stop
from .commands import ask
from .modules import need_hosts_own, need_reloadable, need_unused, reload, stack

_IFF_UP = 1


def preflight(job: Job) -> None:
    driver = _driver(job)
    need_hosts_own(job, driver)
    modules = stack(job, driver)
    _need_spare_network(job, driver)
    need_reloadable(job, modules)


def reload_mellanox(job: Job) -> str:
    driver = _driver(job)
    stop(job, active(job, "ibacm.service"))
    need_no_holder(job, RDMA_FILES)
    modules = stack(job, driver)
    need_unused(modules)
    return reload(job, modules)


def _driver(job: Job) -> str:
    name = job.target.subject
    if job.target.kind != "module":
        name = next((each.driver or "" for each in value_or(job.snapshot.pci, ()) if each.address == name), "")
    if not (family := re.match(r"mlx[45]_", name)):
        raise Skipped(f"{job.target.subject} does not belong to a Mellanox driver")
    return f"{family[0]}core"


def _need_spare_network(job: Job, driver: str) -> None:
    try:
        for interface in sorted((job.root / "sys/class/net").iterdir()):
            if (interface / "device/driver").resolve().name.startswith(driver) and (use := _use(job, interface)):
                raise Skipped(f"a reload could cut the host's network: {printable(interface.name)} {use}")
    except (OSError, ValueError) as error:
        raise Skipped(f"smid cannot tell whether the host's network needs {driver}: {error}") from error


def _use(job: Job, interface: Path) -> str:
    """Why the host may need this interface, as a clause."""
    name, functions = interface.name, interface / "device/sriov_numvfs"
    if any(nic.management and name in nic.netdevs for nic in value_or(job.snapshot.nics, ())):
        return "carries the default route"
    if (interface / "master").is_symlink() or any(interface.glob("upper_*")):
        return "carries a bond, a bridge or a VLAN"
    if functions.exists() and int(functions.read_text()):
        return "has virtual functions"
    if name in _routed(job):
        return "carries a route"
    if not int((interface / "flags").read_text(), 16) & _IFF_UP:
        return ""
    # Only `ip` shows an address whose routes are in another table.
    shown = ask(job, "ip", "-oneline", "address", "show", "dev", name) if job.root.find("ip") else None
    if shown is None or shown.status != 0:
        return "is up, and its addresses cannot be read"
    return "has an address" if re.search(r"\binet |\binet6 (?!fe80:)", shown.output) else ""


def _routed(job: Job) -> set[str]:
    # proc/net is the reader's own network, which in a container need not be the host's.
    net = job.root / ("proc/1/net" if (job.root / "proc/1/net").exists() else "proc/net")
    names = re.findall(r"^\S+", (net / "route").read_text(), re.MULTILINE)
    if (net / "ipv6_route").exists():
        # Every interface that is up has link-local and multicast routes.
        names += re.findall(r"^(?!fe80|ff)\S+ .* (\S+)$", (net / "ipv6_route").read_text(), re.MULTILINE)
    return set(names)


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
