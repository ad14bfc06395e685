"""Keeps a tracker up to date: lists each kind of object, watches it, and lists it again when the watch is lost."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from ...cluster.base import ClusterError
from ...cluster.kubernetes.api import JSON, NODES, Api, ApiRefusal, Object, ignoring, pages
from ...cluster.kubernetes.dra import DRIVER, GROUP
from ...cluster.kubernetes.leases import leases_path, read_beat
from ...cluster.kubernetes.marks import labels_of
from ...cluster.kubernetes.watch import Follower
from ...model.errors import SmidError
from ...model.text import printable
from ..scoring.fleet import Fleet
from .exclusive import LIST, ExclusiveMarks
from .nodes import OWNER, KubeNode, read_node
from .pods import KubePod, Pod, read_pod
from .tracker import Tracker

log = logging.getLogger(__name__)

STALE_AFTER = 60.0  # without the API server for longer, no advice is better than old advice
_ASK_AGAIN = 60.0  # for a kind that the cluster does not serve
_LAG = 0.03  # of a watch behind the scheduler's, at most, on a machine with time to spare
_PAGE = 250
_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
_RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")


class _Store(NamedTuple):
    """Where a tracker keeps one kind of object."""

    put: Callable[[str, Object | None], object]  # None drops it
    known: Callable[[], Iterable[str]]
    key: Callable[[Object], str] = lambda metadata: metadata["name"]


class _Absent(ClusterError):
    """The cluster does not serve an optional kind, or not to the scorer."""


class Feed(Follower):
    """With `optional`, the first of the paths that is served; with none, there are no such objects."""

    def __init__(
        self, api: Api, tracker: Tracker, paths: Sequence[str], store: _Store, optional: bool = False, **selector: str
    ) -> None:
        super().__init__(api, paths[0], **selector)
        self.kind = paths[0].rpartition("/")[2]
        self.lists = 0
        self.listed = threading.Event()
        self.server_time: float | None = None  # while it lists
        self._tracker, self._paths, self._store, self._optional = tracker, paths, store, optional
        self._failure = "not listed yet"
        self._forbidden = False
        self._good_until = 0.0

    def trouble(self) -> str:
        """Why its objects cannot be relied on, or nothing."""
        return f"{self.kind}: {self._failure}" if self._failure and time.monotonic() > self._good_until else ""

    def sync(self) -> str:
        for path in self._paths:
            self._path = path
            try:
                return self._list()
            except ApiRefusal as error:
                if not self._optional or error.status not in (403, 404):
                    raise
                if error.status == 403 and not self._forbidden:
                    self._forbidden = True
                    log.warning("going on without %s; apply scorer-rbac.yaml: %s", self.kind, error)
        self._keep_only(set())
        raise _Absent(self.kind)

    def fetch(self, namespace: str, name: str) -> None:
        """Take in an object that the watch has not brought yet."""
        root = self._path.rpartition("/")[0]
        with ignoring(403, 404):
            found = self._api.call("GET", f"{root}/namespaces/{quote(namespace, '')}/{self.kind}/{quote(name, '')}")
            with self._tracker.lock:
                if (key := self._store.key(found["metadata"])) not in self._store.known():
                    self._store.put(key, found)

    def changed(self, found: Object, deleted: bool) -> None:
        with self._tracker.lock:
            try:
                self._store.put(self._store.key(found["metadata"]), None if deleted else found)
            except (msgspec.ValidationError, SmidError) as error:
                log.warning("skipping %s", printable(f"{self.kind}/{found['metadata']['name']}: {error}"))

    def connected(self) -> None:
        self._failure = ""

    def failed(self, error: ClusterError) -> float:
        if isinstance(error, _Absent):
            self._failure = ""
            return _ASK_AGAIN
        if not self._failure:
            self._good_until = time.monotonic() + STALE_AFTER
        if str(error) != self._failure:
            log.warning("cannot follow %s: %s", self.kind, error)
        self._failure = str(error)
        return 0

    def interrupted(self, error: ClusterError) -> None:
        self.failed(error)

    def _list(self) -> str:
        seen = set()
        for page in pages(self._api, self._path, JSON, limit=_PAGE, **self._selector):
            self.server_time = page.now
            for found in page.items:
                seen.add(self._store.key(found["metadata"]))
                self.changed(found, deleted=False)
        self.server_time = None
        self._keep_only(seen)
        self.lists += 1
        self.listed.set()
        return page.version

    def _keep_only(self, keys: set[str]) -> None:
        with self._tracker.lock:
            for key in set(self._store.known()) - keys:
                self._store.put(key, None)


class LiveCluster:
    def __init__(self, tracker: Tracker, api: Api, namespace: str) -> None:
        if not re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
            raise SmidError(f"{printable(namespace, 80)!r} is no name of a namespace")
        self._tracker, self._marks, dra = tracker, ExclusiveMarks(api, namespace), tracker.dra
        self._home = namespace
        self._lingered = 0.0

        def feed(path: str, store: _Store, **selector: str) -> Feed:
            return Feed(api, tracker, [path], store, False, **selector)

        def dra_feed(kind: str, store: _Store, versions: Sequence[str] = _DRA_VERSIONS, **selector: str) -> Feed:
            return Feed(api, tracker, [f"{GROUP}/{version}/{kind}" for version in versions], store, True, **selector)

        pods = _Store(self._put_pod, lambda: tracker.pods.keys() - tracker.picks.keys(), lambda it: it["uid"])
        slices = _Store(lambda name, found: tracker.refresh(dra.put_slice(name, found)), dra.slices.keys)
        rules = _Store(lambda name, found: tracker.refresh(dra.put_rule(name, found)), dra.rules.keys)
        daemon_sets = _Store(self._marks.put_daemon_set, self._marks.daemon_sets.copy, _full_name)
        self._leases = feed(leases_path(namespace), _Store(self._put_lease, tracker.leases.keys))
        self._claims = dra_feed("resourceclaims", _Store(self._put_claim, dra.claims.keys, _full_name))
        self._nodes = feed(NODES, _Store(self._put_node, tracker.fleet.rows.keys))
        the_list = _Store(self._marks.put_list, lambda: [LIST])
        self._for_marks = [
            Feed(api, tracker, ["/apis/apps/v1/daemonsets"], daemon_sets, True),
            Feed(api, tracker, [self._marks.accounts], the_list, True, fieldSelector=f"metadata.name={LIST}"),
        ]
        self.feeds = [
            self._leases,
            dra_feed("resourceslices", slices, fieldSelector=f"spec.driver={DRIVER}"),
            dra_feed("devicetaintrules", rules, _RULE_VERSIONS),
            dra_feed("deviceclasses", _Store(self._put_class, dra.classes.keys)),
            self._claims,
            self._nodes,
            feed("/api/v1/pods", pods, fieldSelector="status.phase!=Succeeded,status.phase!=Failed"),
            feed("/api/v1/namespaces", _Store(self._put_namespace, tracker.owners.keys)),
        ]

    def start(self) -> None:
        """Follow the cluster and mark its exclusive nodes, for as long as the process lives."""
        for feed in (*self.feeds, *self._for_marks):
            threading.Thread(target=feed.follow, args=[threading.Event()], name=feed.kind, daemon=True).start()
        listed = [feed.listed for feed in (self._nodes, *self._for_marks)]
        threading.Thread(target=self._marks.keep, args=[listed], name="marks", daemon=True).start()

    def catch_up(self, pod: Pod) -> None:
        """A claim is made only moments before its pod is scheduled, so the scheduler may know it first."""
        for claim in pod.claims:
            if claim not in self._tracker.dra.claims:
                self._claims.fetch(pod.namespace, claim.partition("/")[2])

    def linger(self) -> bool:
        """Give the watches a moment, unless that has taken a tenth of the last seconds: the scheduler waits too."""
        now = time.monotonic()
        if self._lingered > now:
            return False
        self._lingered = max(self._lingered, now - 100 * _LAG) + 10 * _LAG
        time.sleep(_LAG)
        return True

    def _put_lease(self, name: str, found: Object | None) -> None:
        if found is None:
            self._tracker.drop_beat(name)
        elif beat := read_beat(found):
            now = self._leases.server_time
            self._tracker.put_beat(name, beat, 0 if now is None else _age(found, now))

    def _put_node(self, name: str, found: Object | None) -> None:
        self._marks.put_node(name, found)
        if found is None:
            self._tracker.drop_node(name)
        else:
            self._tracker.put_node(read_node(msgspec.convert(found, KubeNode)))

    def _put_pod(self, uid: str, found: Object | None) -> None:
        if found is None:
            self._tracker.drop_pod(uid)
        elif found["spec"].get("nodeName"):
            self._tracker.put_pod(read_pod(msgspec.convert(found, KubePod), self._tracker.policy))

    def _put_namespace(self, name: str, found: Object | None) -> None:
        self._tracker.any_pool.discard(name)
        if found is None:
            self._tracker.owners.pop(name, None)
            return
        self._tracker.owners[name] = labels_of(found).get(OWNER, "")
        if name in ("kube-system", self._home) or labels_of(found).get("smid.io/any-pool") == "true":
            self._tracker.any_pool.add(name)

    def _put_class(self, name: str, found: Object | None) -> None:
        before = self._tracker.dra.classes.get(name)
        self._tracker.dra.put_class(name, found)
        if before != self._tracker.dra.classes.get(name):
            self._tracker.recount()

    def _put_claim(self, name: str, found: Object | None) -> None:
        self._tracker.dra.put_claim(name, found)
        self._tracker.recount(name)


def _age(lease: Object, now: float) -> float:
    """Since its renewal, by the API server's clock, with which it stamps each write and each list."""
    writes = (it for it in lease["metadata"].get("managedFields") or () if "time" in it)
    renewals = (it["time"] for it in writes if "f:renewTime" in it.get("fieldsV1", {}).get("f:spec", ()))
    return max(now - datetime.fromisoformat(last).timestamp(), 0) if (last := max(renewals, default="")) else 0


def _full_name(metadata: Object) -> str:
    return f"{metadata['namespace']}/{metadata['name']}"


def read_once(fleet: Fleet, kubeconfig: Path | None, namespace: str) -> None:
    for feed in LiveCluster(Tracker(fleet), Api(kubeconfig), namespace).feeds:
        with suppress(_Absent):
            feed.sync()
    fleet.fresh[:] = 0  # the pods were there before the vitals
