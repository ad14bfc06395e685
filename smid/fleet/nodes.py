"""What the scheduler knows of each node, in one shape for Kubernetes and Slurm."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

import msgspec

from ..cluster.slurm.scontrol import PREFIX, Control
from ..model.findings import Verdict
from ..model.position import position_of
from ..model.settings import KubernetesSettings, SlurmSettings
from ..model.vitals import ANNOTATION, VERSION, Vitals

SILENT_AFTER = 300  # seconds: several heartbeats
REPEAT_FROM = 2  # faulty incidents in 30 days

_VERDICTS = {verdict.value: verdict for verdict in Verdict}

# Given what is being read, it offers a function that takes how many more are done, and of how many.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]


class FleetNode(msgspec.Struct, kw_only=True):
    name: str
    verdict: Verdict | None = None  # None where smid has published none
    gpus: int | None = None
    healthy_gpus: int | None = None
    leaf: str | None = None
    out_of_service: str | None = None  # by `smid` or by `others`
    repairing: bool = False
    waiting_for_budget: bool = False
    silent: bool = False
    heard: float | None = None  # seconds ago
    faults: int = 0  # in 30 days
    repeat_offender: bool = False
    idle_gpus: int = 0
    idle_seconds: int = 0  # of the one that has been idle longest
    idle_holders: list[str] = []
    why: str = ""  # what is wrong
    doing: str = ""  # what smid is doing about it


def read_slurm(settings: SlurmSettings, progress: Progress) -> list[FleetNode]:
    """Slurm keeps no verdict, so only a node that smid has drained has one."""
    with progress("Asking Slurm"):
        nodes = Control(settings.scontrol, "").nodes()
    return [
        FleetNode(
            name=node.name,
            verdict=Verdict.FAULTY if node.ours else None,
            out_of_service="smid" if node.ours else "others" if node.theirs else None,
            repairing=node.marks.repairing,
            silent="NOT_RESPONDING" in node.state,
            why=node.reason.removeprefix(PREFIX).strip(),
        )
        for node in nodes
    ]


def read_kubernetes(settings: KubernetesSettings, progress: Progress) -> list[FleetNode]:
    from ..cluster.kubernetes import marks
    from ..cluster.kubernetes.api import Api, pages
    from ..cluster.kubernetes.leases import leases_path

    api = Api(settings.kubeconfig)

    def each(what: str, path: str) -> Iterator[tuple[dict[str, Any], float]]:
        with progress(what) as advance:
            seen = 0
            for page in pages(api, path):
                seen += len(page.items)
                yield from ((found, page.now) for found in page.items)
                advance(len(page.items), seen + page.metadata.get("remainingItemCount", 0))

    nodes = {}
    for found, _ in each("Nodes", "/api/v1/nodes"):
        labels, conditions = marks.labels_of(found), found.get("status", {}).get("conditions", ())
        wrong = [
            condition.get("message", "")
            for condition in conditions
            if condition["type"].startswith("Smid") and condition["status"] != "True"
        ]
        verdict = _VERDICTS.get(labels.get("smid.io/health", ""))
        nodes[found["metadata"]["name"]] = FleetNode(
            name=found["metadata"]["name"],
            verdict=verdict,
            gpus=_count(labels.get("smid.io/gpu.count", "")),
            healthy_gpus=_count(labels.get("smid.io/gpu.healthy", "")),
            leaf=position_of(labels).leaf,
            out_of_service="smid" if marks.ours(found) else "others" if marks.theirs(found) else None,
            silent=verdict is not None,  # until its heartbeat is found
            why="; ".join(wrong),
        )
    for lease, now in each("Leases", leases_path(settings.namespace)):
        if node := nodes.get(lease["spec"].get("holderIdentity")):
            node.repairing |= lease["metadata"]["name"].startswith("repair-")
            if marks.labels_of(lease).get("smid.io/lease") == "heartbeat" and lease["spec"].get("renewTime"):
                node.heard = round(max(now - datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp(), 0))
                node.silent = node.heard > SILENT_AFTER
                _take_vitals(node, marks.annotations_of(lease).get(ANNOTATION, ""))
    return list(nodes.values())


def _count(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _take_vitals(node: FleetNode, text: str) -> None:
    """One node's unreadable vitals must not hide the fleet."""
    with suppress(msgspec.DecodeError, RecursionError):
        vitals = msgspec.json.decode(text, type=Vitals)
        if vitals.version > VERSION:
            return
        node.faults, node.repeat_offender = vitals.faults, vitals.faults >= REPEAT_FROM
        if node.silent:  # the rest was true only then
            return
        idle = [gpu for gpu in vitals.gpus if gpu.idle_seconds]
        node.idle_gpus, node.idle_seconds = len(idle), max((gpu.idle_seconds or 0 for gpu in idle), default=0)
        node.idle_holders = sorted({holder for gpu in idle for holder in gpu.holders})
        node.doing, node.waiting_for_budget = vitals.doing, vitals.waiting_for_budget
