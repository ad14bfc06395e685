"""`smid doctor`: what would block a repair here. It asks the daemon's own guards, and each remedy's own preflight."""

import threading
from collections.abc import Mapping

from ..cluster.base import ClusterError
from ..daemon.timekeeping import Clock
from ..daemon.wiring import cluster_of
from ..host.root import Root
from ..model.findings import Action
from ..model.node import NodeView
from ..model.pci import Kind
from ..model.reading import value_or
from ..model.repair import Plan, Step, Target, Undo
from ..model.settings import Mode
from ..model.text import listed
from ..repair.driver import BUG_REPORT, driver_program
from ..repair.guards import Act, Guards
from ..repair.remediation import Job, Refused, Remediation, Stop, Wait
from ..repair.situation import Situation
from ..support.commands import missing_file
from .doctor_case import AS_ROOT, Case, Grade, Item
from .doctor_host import has_gpus

_ACTS = (Act.REPAIR, Act.BEGIN_REPAIR, Act.ATTEMPT)


def _concern(case: Case) -> Grade:
    return Grade.WARNING if case.settings.mode is Mode.REPAIR else Grade.NOTE


def guards(case: Case, node: NodeView, remedies: Mapping[str, Remediation], unreadable: str) -> list[Item]:
    if unreadable:
        return [Item("repairs", Grade.UNKNOWN, unreadable, "" if case.privileged else AS_ROOT)]
    situation = Situation(
        now=Clock(case.state.cursor, case.snapshot.machine.boot_id).now(),
        incidents=[],
        node=node,
        node_asked=True,
        read_at=None,
        fit_for_work=True,
        mended=set(),
        busy_gpus=set(),
        maintenance=case.status.maintenance,
        store_works="store" not in case.status.problems,
    )
    plan = Plan(remedy="reset-gpu", target=Target(), steps=[])
    objections = Guards(case.settings, remedies, case.state.repair).objections(_ACTS, situation, plan)
    items = [Item("repairs", _concern(case), f"none starts, since {it.why}", it.mend) for it in objections]
    return items or [Item("repairs", Grade.OK, "nothing holds them back")]


def targets(case: Case) -> dict[str, list[Target]]:
    """By remedy, what it might be asked to mend. The other remedies can be judged only with a fault at hand."""
    snapshot = case.snapshot
    gpus = [Target("gpu", gpu.pci, gpu.uuid) for gpu in snapshot.gpus]
    nics = [Target("nic", nic.address) for nic in snapshot.on_bus(Kind.NIC) if (nic.driver or "").startswith("mlx")]
    services = [Target("service", it.id) for it in value_or(snapshot.services, ()) if it.unit or it.running]
    found = {"restart-service": services, "reset-gpu": gpus, "reload-nvidia": gpus[:1], "reload-mellanox": nics}
    return {name: its for name, its in (found | {"reboot": [Target()]}).items() if its}


def preflight(case: Case, remedy: Remediation, target: Target) -> Item:
    if not remedy.allowed(case.settings):
        return Item(remedy.name, Grade.NOTE, f"it needs {remedy.setting}")
    if not case.privileged:
        grade = Grade.UNKNOWN if case.settings.mode is Mode.REPAIR else Grade.NOTE
        return Item("remedies", grade, "only root can tell whether they could run", AS_ROOT)
    try:
        if remedy.preflight:
            remedy.preflight(_job(case, Step(remedy.name, target, preflight=True)))
    except Wait:
        pass  # for work that ends by itself
    except Refused as stop:
        return Item(remedy.name, _concern(case), str(stop), "Move that, or the repair stops there and calls a person.")
    except Stop as stop:
        # A container may well own a service or the driver. With no reset and no reboot, little can be mended.
        grade = _concern(case) if remedy.action in (Action.RESET_GPU, Action.REBOOT) else Grade.NOTE
        mend = "Until that is mended, smid goes on to the next remedy." if grade is Grade.WARNING else ""
        return Item(remedy.name, grade, str(stop), mend)
    except ClusterError as error:
        return Item(remedy.name, Grade.UNKNOWN, str(error))
    return Item(remedy.name, Grade.OK, "could run")


def folded(answers: list[tuple[Target, Item]]) -> list[Item]:
    """One item for the targets that have the same answer."""
    alike: dict[Item, list[str]] = {}
    for target, item in answers:
        alike.setdefault(item, []).append(target.subject)
    split = {item.name for item in alike if sum(other.name == item.name for other in alike) > 1}
    return [
        Item(it.name, it.status, f"{listed(subjects, 3)}: {it.detail}", it.mend) if it.name in split else it
        for it, subjects in alike.items()
    ]


def programs(case: Case) -> list[Item]:
    """Those that a repair runs besides its remedy."""
    repair, items = case.settings.repair, []
    for name, argv in (("repair.command", repair.command), ("repair.test", repair.test)):
        if argv and (file := missing_file(argv)):
            items.append(Item(name, _concern(case), f"{file} is missing, or may not be run", f"Correct {name}."))
        elif argv:
            items.append(Item(name, Grade.OK, "its program is there"))
    if has_gpus(case) and driver_program(_job(case, Step("")), BUG_REPORT):
        items.append(Item("bug report", Grade.OK, "one is saved before a reset, a reload or a reboot"))
    elif has_gpus(case):
        missing = f"{BUG_REPORT} is not installed, so a repair destroys that evidence"
        items.append(Item("bug report", Grade.NOTE, missing, "Install the driver's utilities."))
    return items


def _job(case: Case, step: Step) -> Job:
    def remember(undo: Undo) -> None:
        raise Refused(f"its preflight would have to {undo.what} afterwards")

    return Job(
        target=step.target,
        settings=case.settings,
        snapshot=case.snapshot,
        root=Root(case.settings.host.root),
        cluster=cluster_of(case.settings),
        remember=remember,
        close_nvml=lambda: False,
        cancel=threading.Event(),
        step=step,
    )
