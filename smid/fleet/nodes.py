"""What the scheduler knows of each node, in one shape for Kubernetes and Slurm."""

import time

import msgspec

from ..cluster.base import Progress
from ..cluster.slurm.pace import silent_after
from ..cluster.slurm.scontrol import Control, Node
from ..model.findings import Verdict
from ..model.position import position_of
from ..model.settings import KubernetesSettings, SlurmSettings
from ..model.vitals import IncidentBrief, Vitals

SILENT_AFTER = 300  # seconds: several heartbeats
REPEAT_FROM = 2  # faulty incidents in 30 days

_VERDICTS = {verdict.value: verdict for verdict in Verdict}


class FleetNode(msgspec.Struct, kw_only=True):
    name: str
    verdict: Verdict | None = None  # None where smid has published none
    gpus: int | None = None
    healthy_gpus: int | None = None
    leaf: str | None = None
    out_of_service: str | None = None  # by `smid` or by `others`
    withdrawn: list[str] = []  # the UUIDs of GPUs that smid has taken out, while the rest take work
    repairing: bool = False
    waiting_for_budget: bool = False
    paused: bool = False
    held: bool = False  # for a person, or by one
    silent: bool = False
    heard: float | None = None  # seconds ago
    faults: int = 0  # in 30 days
    repeat_offender: bool = False
    idle_gpus: int = 0
    idle_seconds: int = 0  # of the one that has been idle longest
    idle_holders: list[str] = []
    incidents: list[IncidentBrief] = []  # the gravest few; of a silent node, as it last said
    why: str = ""  # what is wrong
    doing: str = ""  # what smid is doing about it


def read_slurm(settings: SlurmSettings, progress: Progress) -> list[FleetNode]:
    control = Control(settings.scontrol, "")
    with progress("Asking Slurm"):
        nodes, switched_off = control.nodes(), control.paused()
    return [_of_slurm(node, switched_off, silent_after(len(nodes))) for node in nodes]


def _of_slurm(node: Node, switched_off: bool, patience: float) -> FleetNode:
    by_hand = node.ours and node.marks.held
    found = FleetNode(
        name=node.name,
        verdict=Verdict.FAULTY if node.ours or node.waiting else None,  # if it has no note
        out_of_service="smid" if node.ours else "others" if node.theirs else None,
        repairing=node.marks.repairing,
        waiting_for_budget=node.waiting,
        held=by_hand,
        silent="NOT_RESPONDING" in node.state,
        why=node.why,
        doing="held by a person" if by_hand else "",
    )
    if note := node.note:
        found.verdict = note.verdict
        found.gpus, found.healthy_gpus, found.incidents = note.gpus, note.healthy_gpus, list(note.incidents)
        found.faults, found.repeat_offender = note.faults, note.faults >= REPEAT_FROM
        found.heard = round(max(time.time() - note.heard, 0))
        found.silent |= found.heard > patience
        found.held |= note.held
        found.paused = (note.paused or switched_off) and not found.silent
    return found


def read_kubernetes(settings: KubernetesSettings, progress: Progress) -> list[FleetNode]:
    from ..cluster.kubernetes import marks
    from ..cluster.kubernetes.api import NODES, Api, each
    from ..cluster.kubernetes.leases import is_heartbeat, leases_path, read_beat

    api, nodes = Api(settings.kubeconfig), {}
    with progress("Nodes") as advance:
        for found, _ in each(api, NODES, advance):
            labels, conditions = marks.labels_of(found), marks.own_conditions(found)
            verdict = _VERDICTS.get(labels.get("smid.io/health", ""))
            by_smid = marks.closed(found) or marks.flagged(found)
            nodes[found["metadata"]["name"]] = FleetNode(
                name=found["metadata"]["name"],
                verdict=verdict,
                gpus=_count(labels.get("smid.io/gpu.count", "")),
                healthy_gpus=_count(labels.get("smid.io/gpu.healthy", "")),
                leaf=position_of(labels).leaf,
                out_of_service="smid" if by_smid else "others" if marks.theirs(found) else None,
                withdrawn=list(marks.withdrawn(found)),
                silent=verdict is not None,  # until its heartbeat is found
                why="; ".join(
                    condition.get("message", "") for condition in conditions if condition["status"] != "True"
                ),
            )
    with progress("Leases") as advance:
        for lease, now in each(api, leases_path(settings.namespace), advance):
            if node := nodes.get(lease["spec"].get("holderIdentity")):
                node.repairing |= lease["metadata"]["name"].startswith("repair-")
                if is_heartbeat(lease) and (beat := read_beat(lease)) and beat.heard is not None:
                    _take_beat(node, round(max(now - beat.heard, 0)), beat.vitals)
    return list(nodes.values())


def _count(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _take_beat(node: FleetNode, age: int, vitals: Vitals | None) -> None:
    node.heard, node.silent = age, age > SILENT_AFTER
    if vitals:
        node.faults, node.repeat_offender = vitals.faults, vitals.faults >= REPEAT_FROM
        node.incidents, node.held = list(vitals.incidents), vitals.held
    if vitals and not node.silent:  # of a silent node, the rest was true only then
        idle = [gpu for gpu in vitals.gpus if gpu.idle_seconds]
        node.idle_gpus, node.idle_seconds = len(idle), max((gpu.idle_seconds or 0 for gpu in idle), default=0)
        node.idle_holders = sorted({holder for gpu in idle for holder in gpu.holders})
        node.doing, node.waiting_for_budget, node.paused = vitals.doing, vitals.waiting_for_budget, vitals.paused
