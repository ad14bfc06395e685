"""What smid asks of a scheduler."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ..model.errors import SmidError
from ..model.node import NodeView
from ..model.reading import Reading
from ..model.repair import Isolation
from ..model.snapshot import NodeReport

PAUSED_BY_SMID = "paused-for-smid"  # the value of a GPU client's label while a repair needs it gone

Advance = Callable[[int, int], None]  # takes how many more are done, and of how many
Progress = Callable[[str], AbstractContextManager[Advance]]  # takes what is being worked through


class ClusterError(SmidError):
    """The scheduler is out of reach, or refused. Trying again later is safe."""


class OverBudget(ClusterError):
    """Every slot is taken."""


@dataclass(frozen=True)
class Workload:
    name: str  # "pod ml/train-0", "job 4711"
    uses_gpu: bool = False
    leaving: bool = False  # evicted, and past its grace period
    obstacle: str = ""  # why it was not evicted: "a disruption budget", "a do-not-evict annotation"
    stopping: bool = False  # it has been asked to leave
    uses_rdma: bool = False
    uid: str = ""  # a pod's
    gpus: frozenset[str] = frozenset()  # the UUIDs of all its GPUs, where the scheduler knows them


@dataclass(frozen=True)
class Client:
    """A DaemonSet's pod, which no drain moves."""

    pod: Workload
    labels: frozenset[str] = frozenset()  # the GPU Operator's node labels, by any of which it can be paused
    fixed: str = ""  # why evicting it is no use, as a clause


class Clients(Protocol):
    """The pods that may hold GPUs without being the node's work."""

    def labels(self) -> dict[str, str]:
        """The node labels that keep the GPU Operator's NVML clients running, with their present values."""

    def pods(self) -> list[Client]:
        """Those that are still on the node."""


class Cluster(Protocol):
    """Every call has a deadline, may raise `ClusterError`, and may be repeated after a crash.

    A call that changes the node passes the new view to `watch`'s callback before it returns, and no
    older view follows. So the decision loop never takes smid's own change for a person's.
    """

    @property
    def clients(self) -> Clients | None:
        """None where there are no pods."""

    def watch(self, post: Callable[[NodeView], None], stop: threading.Event) -> None:
        """Post the node's view at first and at each change, outages included, until `stop`."""

    def refresh(self) -> None:
        """Post the node's present view before returning, if `watch` may be far behind. Never raises."""

    def report(self) -> Reading[NodeReport]:
        """For the kubelet check. Never raises."""

    def cordon(self, why: str, isolation: Isolation) -> None:
        """Take a slot, then keep work off. A hold needs no slot, nor does a node under someone else's cordon."""

    def uncordon(self) -> None:
        """Lift smid's own cordon flag. Its taint stays."""

    def release(self) -> None:
        """Remove smid's marks and give back its slots. A cordon flag stays; if it is smid's, so does its slot."""

    def take_repair_slot(self, counted: bool = True) -> None:
        """Take a slot for a disruptive repair and, if it is `counted` as a test is not, one of this hour's repairs."""

    def give_repair_slot(self) -> None:
        """The hour's count stays spent."""

    def workloads(self) -> list[Workload]:
        """What a drain of the whole node must see gone."""

    def evict(self, work: list[Workload], why: str) -> list[Workload]:
        """Ask each to leave and tell it why, if the scheduler can. Returns them as stopping, or with an obstacle."""

    def set_labels(self, labels: dict[str, str]) -> None: ...
