"""Which events someone asks for, from a store or from Elasticsearch."""

import fnmatch
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .clock import wall_of
from .errors import SmidError
from .event_types import BOOKKEEPING

JOB_FIELDS = ("workloads", "owners", "evicted")


@dataclass(frozen=True)
class JobName:
    """A Slurm job, a pod or a pod's owner, as patterns for the names that events give them."""

    text: str
    patterns: tuple[str, ...]  # `*` stands for any text

    @classmethod
    def parse(cls, typed: str) -> "JobName":
        """Takes 4711, 4711.batch, train-0, ml/train-0, pod/train-0, jobset/llama, or a name as smid prints it."""
        text = " ".join(typed.split())
        if job := re.fullmatch(r"(?:job[ /])?(\d{1,10})(?:\.\w+)?", text, re.IGNORECASE):
            return cls(text, (f"job {int(job[1])}",))
        if re.fullmatch(r"\d+[_+ ]\d+", text):
            raise SmidError(f"give one job's own id, not {text}; `sacct -j JOB -o JobID,JobIDRaw` shows it")
        found = re.fullmatch(r"(?:(\w+) )?(?:([\w.-]+)/)?([\w.-]{1,253})", text, re.ASCII)
        if found is None:
            raise SmidError(f"{typed!r} is no Slurm job id, pod or owner; write 4711, ml/train-0 or ml/llama")
        kind, first, name = (found[1] or "").lower(), (found[2] or "").lower(), found[3]
        if not first:  # it may be a user, or a job that is known only by its SLUID
            return cls(text, (f"{kind or '*'} */{name.lower()}", f"{kind or 'job'} {name}"))
        as_kubectl = () if kind else (f"{first.partition('.')[0]} */{name.lower()}",)
        return cls(text, (f"{kind or '*'} {first}/{name.lower()}", *as_kubectl))

    def names(self, name: str) -> bool:
        return self._expression.match(name) is not None

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.patterns)))


@dataclass(frozen=True)
class EventFilter:
    since: float | None = None
    until: float | None = None
    nodes: frozenset[str] = frozenset()
    gpu: str | None = None
    reason: str | None = None
    incident: str | None = None
    job: JobName | None = None
    actions: tuple[str, ...] = ()
    bookkeeping: bool = True

    def __call__(self, document: dict[str, Any]) -> bool:
        own, action = document["smid"], document["event"]["action"]
        return (
            (self.since is None or wall_of(document["@timestamp"]) >= self.since)
            and (self.until is None or wall_of(document["@timestamp"]) <= self.until)
            and (not self.nodes or document["host"]["name"] in self.nodes)
            and (self.gpu is None or self.gpu in (own.get("pci"), own.get("uuid"), own.get("serial")))
            and (self.reason is None or self.reason in (own.get("reason"), own.get("signal")))
            and self.incident in (None, own.get("incident"))
            and (self.job is None or any(self.job.names(name) for field in JOB_FIELDS for name in own.get(field, ())))
            and (not self.actions or action in self.actions)
            and (self.bookkeeping or action not in BOOKKEEPING)
        )
