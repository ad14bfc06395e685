"""A host with no scheduler: nothing keeps work away from it, and no budget is shared."""

import threading
from collections.abc import Callable

from ..host.processes.holders import gpu_users
from ..host.root import Root
from ..model.node import NodeView
from ..model.reading import UNSUPPORTED, Reading
from ..model.repair import Isolation
from ..model.snapshot import NodeReport
from .base import Workload


class Standalone:
    clients = None

    def __init__(self, root: Root, cordoned: bool = False) -> None:
        self._root = root
        self._view = NodeView(uid="standalone", ours=cordoned)
        self._lock = threading.Lock()
        self._post: Callable[[NodeView], None] = lambda view: None

    def watch(self, post: Callable[[NodeView], None], stop: threading.Event) -> None:
        with self._lock:
            self._post = post
            post(self._view)
        stop.wait()

    def refresh(self) -> None:
        """Only smid changes the view."""

    def report(self) -> Reading[NodeReport]:
        return UNSUPPORTED

    def cordon(self, why: str, isolation: Isolation) -> None:
        self._show(NodeView(uid="standalone", ours=True, slotless=isolation.held))

    def uncordon(self) -> None:
        """There is no flag."""

    def release(self) -> None:
        self._show(NodeView(uid="standalone"))

    def take_repair_slot(self, counted: bool = True) -> None:
        """There is no budget."""

    def give_repair_slot(self) -> None:
        """There is no budget."""

    def workloads(self) -> list[Workload]:
        users = gpu_users(self._root)
        return [Workload(f"process {user}", uses_gpu=True, obstacle="smid ends no process") for user in users]

    def evict(self, work: list[Workload], why: str) -> list[Workload]:
        return work

    def set_labels(self, labels: dict[str, str]) -> None:
        """There are no labels."""

    def _show(self, view: NodeView) -> None:
        with self._lock:
            self._view = view
            self._post(view)
