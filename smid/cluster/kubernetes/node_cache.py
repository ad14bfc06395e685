"""The latest that smid knows of its Node and of the cluster-wide switch, posted as views in order."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...model.node import NodeView
from ...model.position import position_of
from ..base import ClusterError
from . import marks
from .api import NODES, Api, ApiRefusal, Object
from .budget import Slots
from .watch import Follower

SWITCH = "smid-pause"
_FORBIDDEN_RETRY = 60.0


class NodeCache:
    def __init__(self, name: str, slots: Slots, startup_taint: str) -> None:
        self.name = name
        self._startup_taint = startup_taint
        self.node: Object | None = None  # kept after its deletion, as what the server last said
        self.missing = False
        self.switched_off = False
        self.problems: dict[str, str | None] = {"node": None, "switch": None}  # None: not yet asked
        self.listeners: list[Callable[[], None]] = []
        self._slots = slots
        self._lock = threading.Lock()
        self._post: Callable[[NodeView], None] | None = None
        self._posted: NodeView | None = None

    @property
    def absence(self) -> str:
        return f"the cluster has no node named {self.name}; set node_name if it has another name there"

    @property
    def outage(self) -> str:
        return self.problems["node"] or self.problems["switch"] or ""

    @property
    def watched(self) -> bool:
        return self._post is not None and self.problems["node"] is not None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Held across each write and its answer, so that nobody is shown half a change or an older state."""
        with self._lock:
            before, problem = self.node, self.problems["node"]
            try:
                yield
            finally:
                if self._post and (view := self._view()) and view != self._posted:
                    self._posted = view
                    self._post(view)
                if self.node is not before or self.problems["node"] != problem:
                    for listener in self.listeners:
                        listener()

    def post_to(self, post: Callable[[NodeView], None] | None) -> None:
        with self._lock:
            self._post, self._posted = post, None
            self.problems = dict.fromkeys(self.problems)

    def keep(self, node: Object | None) -> None:
        self.node, self.missing = node or self.node, node is None

    def _view(self) -> NodeView | None:
        problem = self.outage or (self.absence if self.missing else "")
        if not problem and None in self.problems.values():
            return None
        if (node := self.node) is None:
            return NodeView(problem=problem, switched_off=self.switched_off)
        return NodeView(
            problem=problem,
            uid=node["metadata"]["uid"],
            ours=marks.ours(node),
            only=marks.withdrawn(node),
            slotless=bool(marks.no_slot(node)),
            flagged=marks.flagged(node),
            theirs=marks.theirs(node),
            stacks=not marks.tainted_by_hand(node),
            leftovers=marks.has_leftovers(node) or bool(self._slots.held(node)),
            starting=marks.lift_startup_taints(node, self._startup_taint) is not None,
            switched_off=self.switched_off,
            maintenance=marks.maintenance(node),
            position=position_of(marks.labels_of(node)),
        )


class NodeFollower(Follower):
    def __init__(self, api: Api, cache: NodeCache, slots: Slots, prepare: Callable[[Object, bool], None]) -> None:
        super().__init__(api, NODES, fieldSelector=f"metadata.name={cache.name}")
        self._cache = cache
        self._slots = slots
        self._prepare = prepare

    def sync(self) -> str:
        with self._cache.changing():
            # Unlike a GET, a list by name gives a version to watch from even when the Node is absent.
            listing = self._api.list(self._path, **self._selector)
            if node := next(iter(listing.items), None):
                self._slots.reconcile(node)
                self._prepare(node, True)  # a server that has restarted may serve more
            self._cache.keep(node)
        return listing.version

    def changed(self, found: Object, deleted: bool) -> None:
        with self._cache.changing():
            # The stream runs behind the answers to smid's own writes.
            if self._cache.node is None or _version(found) > _version(self._cache.node):
                self._cache.node, self._cache.missing = found, deleted
                self._prepare(found, False)

    def connected(self) -> None:
        with self._cache.changing():
            self._cache.problems["node"] = ""

    def failed(self, error: ClusterError) -> float:
        with self._cache.changing():
            self._cache.problems["node"] = str(error)
        return 0


class SwitchFollower(Follower):
    def __init__(self, api: Api, cache: NodeCache, namespace: str) -> None:
        super().__init__(api, f"/api/v1/namespaces/{namespace}/configmaps", fieldSelector=f"metadata.name={SWITCH}")
        self._cache = cache

    def sync(self) -> str:
        listing = self._api.list(self._path, **self._selector)
        self.changed({}, deleted=not listing.items)
        return listing.version

    def changed(self, found: Object, deleted: bool) -> None:
        with self._cache.changing():
            self._cache.switched_off = not deleted

    def connected(self) -> None:
        with self._cache.changing():
            self._cache.problems["switch"] = ""

    def failed(self, error: ClusterError) -> float:
        forbidden = isinstance(error, ApiRefusal) and error.status == 403
        with self._cache.changing():
            self._cache.problems["switch"] = "" if forbidden else str(error)
            if forbidden:
                self._cache.switched_off = False
        return _FORBIDDEN_RETRY if forbidden else 0


def _version(found: Object) -> int:
    return int(found["metadata"]["resourceVersion"])
