"""Slurm's nodes, jobs and reservations, through scontrol."""

import os
import re
import time
from dataclasses import dataclass
from typing import Literal

from ...model.text import printable
from ...support.commands import CommandError, run_command
from ..base import ClusterError, Workload
from .note import PATTERN as _NOTE
from .note import Note

PREFIX = "smid:"
PAUSE = "smid-pause"
_TIMEOUT = 30  # scontrol itself gives up on a dead controller after about 9 s
_MAX_OUTPUT = 128 << 20  # a node or a job takes about 1 KiB
_EPILOG_GRACE = 120  # a job that has been completing for longer is stuck
_ACTIVE = {"RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "COMPLETING", "SIGNALING", "RESIZING", "STAGE_OUT"}
_MARKS = re.compile(r" ?\[smid ([^\]]*)\]")
_COMMENT = re.compile(r"^ +Comment=(.*?)(?=\n {3}[A-Z]\w+=|\Z)", re.MULTILINE | re.DOTALL)  # it may have many lines
# What Slurm may write over smid's reason, as a result of the same fault or of its repair.
_SLURMS_OWN = re.compile(
    r"Not responding|Node unexpectedly rebooted|(Prolog|Epilog) error|Kill task failed|batch job complete failure"
    r"|gres/gpu(:\S+)? (count (reported lower|too low)|(count|type) changed)"
)


@dataclass(frozen=True)
class Marks:
    """smid's part of a node's comment. Unlike the reason, it outlives a resume and Slurm's own drains."""

    drained: bool = False
    held: bool = False  # by a person, so the drain takes no slot
    waiting: bool = False  # faulty, and over the budget for cordons
    repairing: bool = False
    wants: str = ""  # the slot that the node is about to take: cordon or repair
    since: int = 0  # when it said so
    repairs: tuple[int, ...] = ()  # when each recent one began

    @classmethod
    def parse(cls, comment: str) -> "Marks":
        text = " ".join(_MARKS.findall(comment))
        claim = re.search(r"wants-(cordon|repair)@(\d{1,12})", text)
        wants, since = (claim[1], int(claim[2])) if claim else ("", 0)
        repairs = tuple(map(int, re.findall(r"repaired@(\d{1,12})", text)))
        return cls("drained" in text, "held" in text, "waiting" in text, "repairing" in text, wants, since, repairs)

    @property
    def last_hour(self) -> tuple[int, ...]:
        return tuple(began for began in self.repairs if began > time.time() - 3600)

    def within(self, comment: str) -> str:
        """The comment with these marks in it, and the rest as it was."""
        words = [flag for flag in ("drained", "held", "waiting", "repairing") if getattr(self, flag)]
        words += [f"wants-{self.wants}@{self.since}"] if self.wants else []
        words += [f"repaired@{began}" for began in self.last_hour]
        return (_MARKS.sub("", comment) + (f" [smid {' '.join(words)}]" if words else "")).strip()


@dataclass(frozen=True)
class Node:
    name: str
    state: frozenset[str]
    reason: str
    comment: str
    marks: Marks
    note: Note | None

    @property
    def marked(self) -> bool:
        """Whether smid has a drain, a slot or a claim on it."""
        return self.ours or self.marks != Marks(repairs=self.marks.repairs)

    @property
    def ours(self) -> bool:
        # A failing prolog may drain a faulty node before smid has a slot to do so.
        meant = self.marks.drained or self.marks.waiting or self.marks.wants == "cordon"
        overwritten = meant and _SLURMS_OWN.match(self.reason) is not None
        return "DRAIN" in self.state and (self.reason.startswith(PREFIX) or overwritten)

    @property
    def why(self) -> str:
        """The reason, without smid's prefix and padding."""
        return re.sub(r" {2,}", ": ", self.reason.removeprefix(PREFIX).strip()) if self.ours else self.reason

    @property
    def waiting(self) -> bool:
        """Whether it is faulty, and takes jobs since the budget has no room for its drain."""
        return self.marks.waiting and not (self.ours or self.theirs)

    @property
    def theirs(self) -> bool:
        # Slurm lifts this one by itself, so it would not keep a faulty node out.
        silent = "DRAIN" not in self.state and self.reason == "Not responding"
        return bool(self.state & {"DRAIN", "DOWN", "FAIL"}) and not self.ours and not silent


class Control:
    def __init__(self, program: str, name: str) -> None:
        self._program = program
        self._name = name

    def node(self) -> Node:
        return self.among(self._nodes(self._name))

    def nodes(self) -> list[Node]:
        return self._nodes()

    def among(self, nodes: list[Node]) -> Node:
        """This node."""
        for node in nodes:
            if node.name == self._name:
                return node
        raise ClusterError(f"Slurm lists no node {self._name}; set node_name to its NodeName")

    def update(self, node: Node, marks: Marks, *changes: str, note: Note | Literal[""] | None = None) -> None:
        """Write the marks and the changes in one request. With them goes the note, if any: an empty one removes it."""
        comment = node.comment if note is None else f"{_NOTE.sub('', node.comment)} {note}".strip()
        comment = marks.within(comment)
        if comment != node.comment:
            changes += (f"Comment={comment}",)
        if changes:
            self._run("update", f"NodeName={self._name}", *changes)

    def why_no_updates(self) -> str:
        """Changes nothing: Slurm asks who may update before it finds that no node has such a name."""
        try:
            self._run("update", "NodeName=smid-doctor-no-such-node", "Comment=none")
        except ClusterError as error:
            return "" if "Invalid node name" in str(error) else str(error)
        return ""

    def paused(self) -> bool:
        return re.search(rf"^ReservationName={PAUSE}\s", self._run("show", "reservations"), re.MULTILINE) is not None

    def jobs(self) -> list[Workload]:
        jobs = []
        for number, record in _records(self._run("--all", "show", "jobs"), "JobId"):
            state = _field(record, "JobState").partition(" ")[0]
            if state in _ACTIVE and in_hostlist(self._name, _field(record, "NodeList").partition(" ")[0]):
                end = re.search(r" EndTime=(\d{1,12})\b", record)
                stuck = state == "COMPLETING" and end is not None and int(end[1]) < time.time() - _EPILOG_GRACE
                uses_gpu = re.search(r"gres[/:]gpu", record) is not None
                obstacle = "" if stuck else "smid cancels no job"
                jobs.append(Workload(f"job {printable(number, 40)}", uses_gpu, stuck, obstacle))
        if not jobs and self.node().state & {"ALLOCATED", "MIXED", "COMPLETING"}:
            return [Workload("a job that Slurm does not show", obstacle="smid cancels no job")]
        return jobs

    def _nodes(self, *name: str) -> list[Node]:
        nodes = []
        for each, record in _records(self._run("--all", "show", "nodes", *name), "NodeName"):
            state = frozenset(re.findall(r"[A-Z_]+", _field(record, "State").partition(" ")[0]))
            reason = re.sub(r" \[[^\[]*@[^\[]*\]$", "", _field(record, "Reason"))
            found = _COMMENT.search(record)
            comment = found[1].strip().removeprefix("(null)") if found else ""
            nodes.append(Node(each, state, reason, comment, Marks.parse(comment), Note.parse(comment)))
        return nodes

    def _run(self, *argv: str) -> str:
        env = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
        try:
            done = run_command([self._program, *argv], _TIMEOUT, env=env, limit=_MAX_OUTPUT)
        except CommandError as error:
            raise ClusterError(str(error)) from error
        if done.status != 0:
            said = done.output.strip().rpartition("\n")[2] or f"exit status {done.status}"
            raise ClusterError(f"scontrol failed: {printable(said, 200)}")
        return done.output


def _records(output: str, key: str) -> list[tuple[str, str]]:
    parts = re.split(rf"^{key}=(\S+)", output, flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def _field(record: str, key: str) -> str:
    """The rest of the line that starts with this key."""
    match = re.search(rf"^ +{key}=(.*)", record, re.MULTILINE)
    return match[1].strip() if match else ""


def in_hostlist(name: str, hostlist: str) -> bool:
    """Whether a list such as `gpu[01-04,07],rack[1-2]n[1-8]` holds the name."""
    return any(_fits(name, host) for host in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist))


def _fits(name: str, host: str) -> bool:
    head, bracket, tail = host.partition("[")
    if not bracket or not name.startswith(head):
        return name == host
    ranges, _, tail = tail.partition("]")
    name = name.removeprefix(head)
    for size in range(1, len(name) - len(name.lstrip("0123456789")) + 1):
        number = int(name[:size])
        for low, high in re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", ranges):
            inside = int(low) <= number <= int(high or low) and name[:size] == str(number).zfill(len(low))
            if inside and _fits(name[size:], tail):
                return True
    return False
