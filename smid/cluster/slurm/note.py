"""What a daemon says of its node in the node's comment: `[smid-health faulty gpus=7/8 faulty:xid-79:ID heard@TIME]`."""

import re
from dataclasses import dataclass, field

from ...model.findings import Severity, Verdict
from ...model.status import Status
from ...model.vitals import IncidentBrief

PATTERN = re.compile(rf" ?\[smid-health ({'|'.join(Verdict)}) ([^\]]*)\]")
_FLAGS = ("paused", "held")


@dataclass(frozen=True)
class Note:
    """Each change is a write to the controller, so it holds nothing that follows the load."""

    verdict: Verdict
    gpus: int = 0
    healthy_gpus: int = 0
    faults: int = 0  # in 30 days
    paused: bool = False
    held: bool = False
    incidents: tuple[IncidentBrief, ...] = ()
    heard: int = field(default=0, compare=False)  # when it was written

    @classmethod
    def of(cls, status: Status) -> "Note":
        vitals = status.vitals
        incidents = (_brief(each.severity, re.sub(r"[^\w.-]", "-", each.reason), each.id) for each in vitals.incidents)
        healthy = sum(gpu.verdict is Verdict.HEALTHY for gpu in status.gpus)
        return cls(status.verdict, len(status.gpus), healthy, vitals.faults, vitals.paused, vitals.held, (*incidents,))

    @classmethod
    def parse(cls, comment: str) -> "Note | None":
        if not (found := PATTERN.search(comment)):
            return None
        text = found[2]

        def number(pattern: str) -> int:
            match = re.search(pattern + r"(\d{1,12})", text)
            return int(match[1]) if match else 0

        incidents = re.findall(rf"\b({'|'.join(Severity)}):([\w.-]+):(\w+)", text)
        return cls(
            verdict=Verdict(found[1]),
            gpus=number(r"gpus=\d+/"),
            healthy_gpus=number("gpus="),
            faults=number("faults="),
            paused="paused" in text.split(),
            held="held" in text.split(),
            incidents=tuple(_brief(Severity(severity), reason, id) for severity, reason, id in incidents),
            heard=number("heard@"),
        )

    def __str__(self) -> str:
        words = [self.verdict, f"gpus={self.healthy_gpus}/{self.gpus}"]
        words += [f"faults={self.faults}"] if self.faults else []
        words += [flag for flag in _FLAGS if getattr(self, flag)]
        words += [f"{each.severity}:{each.reason}:{each.id}" for each in self.incidents]
        return f"[smid-health {' '.join(words)} heard@{self.heard}]"


def _brief(severity: Severity, reason: str, id: str) -> IncidentBrief:
    return IncidentBrief(id=id, reason=reason, severity=severity, summary="")
