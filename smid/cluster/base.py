"""What smid asks of a scheduler."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ..model.errors import SmidError
from ..model.node import NodeView
from ..model.reading import Reading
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


class Cluster(Protocol):
    """Every call has a deadline, may raise `ClusterError`, and may be repeated after a crash.

    A call that changes the node passes the new view to `watch`'s callback before it returns, and no
    older view follows. So the decision loop never takes smid's own change for a person's.
    """

    def watch(self, post: Callable[[NodeView], None], stop: threading.Event) -> None:
        """Post the node's view at first and at each change, outages included, until `stop`."""

    def refresh(self) -> None:
        """Post the node's present view before returning, if `watch` may be far behind. Never raises."""

    def report(self) -> Reading[NodeReport]:
        """For the kubelet check. Never raises."""

    def cordon(self, why: str) -> None:
        """Take a slot, then take the node out of service. Under someone else's cordon, do neither."""

    def release(self) -> None:
        """Undo smid's own cordon and marks, then give back every slot. Others' cordons and taints stay."""

    def hand_over(self) -> None:
        """Leave smid's cordon in force as a person's own, and give back every slot."""

    def take_repair_slot(self) -> None:
        """Take a slot for a disruptive repair, and one of this hour's repairs."""

    def give_repair_slot(self) -> None:
        """The hour's count stays spent."""

    def workloads(self, evict: bool = False) -> list[Workload]:
        """What a drain must see gone. With `evict`, first ask each once to leave, where the scheduler can."""

    def gpu_client_labels(self) -> dict[str, str]:
        """The node labels that keep the GPU Operator's NVML clients running, with their present values."""

    def gpu_client_pods(self) -> list[str]:
        """The pods of those clients that are still on the node."""

    def set_labels(self, labels: dict[str, str]) -> None: ...
