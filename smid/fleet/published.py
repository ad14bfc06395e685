"""What one node last told Kubernetes, for when it says no more."""

import time
from dataclasses import dataclass

from ..cluster.kubernetes import marks
from ..cluster.kubernetes.api import NODES, Api, Object, ignoring
from ..cluster.kubernetes.leases import heartbeat_name, leases_path, read_beat
from ..inventory.labels import MODEL
from ..model.findings import Action, Verdict
from ..model.incident import IncidentReport
from ..model.pci import pci_of
from ..model.position import position_of
from ..model.settings import Mode
from ..model.status import GpuStatus, RepairStatus, Status
from ..model.text import span
from ..model.vitals import IncidentBrief, Vitals
from .nodes import SILENT_AFTER


@dataclass(frozen=True)
class Published:
    name: str
    node: Object | None  # None for those who may not read Nodes
    age: float | None  # of its heartbeat, in seconds
    vitals: Vitals

    @property
    def silent(self) -> bool:
        return self.age is None or self.age > SILENT_AFTER

    def status(self, why: str) -> Status:
        """A fault still stands. Whether a silent node is still healthy, nobody knows."""
        labels, vitals = marks.labels_of(self.node) if self.node else {}, self.vitals
        said, heard = labels.get("smid.io/health"), time.time() - (self.age or 0)
        if said or self.age is not None:
            ago = "" if self.age is None else f" {span(self.age)} ago"
            why += f". Shown is what it published{ago}" + (f", when it was {said}" if said else "")
        model = labels.get(MODEL, "")
        return Status(
            verdict=Verdict.FAULTY if said == Verdict.FAULTY else Verdict.UNKNOWN,
            source="cluster",
            node=self.name,
            mode=Mode.OBSERVE,
            time=heard,
            gpus=[
                GpuStatus(
                    id=gpu.pci,
                    index=gpu.index,
                    pci=gpu.pci,
                    uuid=gpu.uuid,
                    name=model,
                    verdict=gpu.verdict,
                    temperature=gpu.temperature,
                    holders=list(gpu.holders),
                    busy=gpu.busy,
                )
                for gpu in vitals.gpus
            ],
            incidents=[_report(brief, heard) for brief in vitals.incidents],
            repair=RepairStatus(
                summary=vitals.doing,
                out_of_service=bool(self.node and (marks.closed(self.node) or marks.flagged(self.node))),
                withdrawn=marks.withdrawn(self.node) if self.node else (),
                waiting_for_budget=vitals.waiting_for_budget,
                held=vitals.held,
                paused=vitals.paused,
            ),
            position=position_of(labels),
            vitals=vitals,
            problems={"daemon": why},
        )


def read_published(api: Api, namespace: str, name: str) -> Published | None:
    """None if the cluster has no such node."""
    node = None
    with ignoring(403):
        if not (nodes := api.list(NODES, fieldSelector=f"metadata.name={name}").items):
            return None
        node = nodes[0]
    leases = api.list(leases_path(namespace), fieldSelector=f"metadata.name={heartbeat_name(name)}")
    beat = read_beat(leases.items[0]) if leases.items else None
    age = max(0.0, leases.now - beat.heard) if beat and beat.heard is not None else None
    return Published(name, node, age, (beat and beat.vitals) or Vitals())


def _report(brief: IncidentBrief, heard: float) -> IncidentReport:
    return IncidentReport(
        id=brief.id,
        check="",
        reason=brief.reason,
        subject=brief.subject,
        pci=pci_of(brief.subject),
        uuid=None,
        serial=None,
        severity=brief.severity,
        action=Action.NONE,
        summary=brief.summary,
        advice="",
        opened=heard,
        reasons=[brief.reason],
    )
