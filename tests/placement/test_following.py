import threading
from types import SimpleNamespace

import pytest

from smid.cluster.base import ClusterError
from smid.cluster.kubernetes.api import ApiRefusal, Listing
from smid.placement.cluster.follow import LiveCluster
from smid.placement.cluster.tracker import Tracker
from smid.placement.scoring.fleet import Fleet
from smid.placement.scoring.values import Pool
from tests.placement.support import Extender, node, pod


def found(name, **status):
    return {"metadata": {"name": name, "resourceVersion": "7"}, "status": status}


class ScriptedApi:
    """A real server lets a watch expire only after minutes."""

    def __init__(self, pages, watches):
        self.pages, self.watches, self.stop = pages, watches, threading.Event()

    def list(self, path, accept, **query):
        items, following = self.pages.pop(0)
        return Listing(items, {"resourceVersion": "7", "continue": following}, 0)

    def watch(self, path, seconds, **query):
        if not self.watches:
            self.stop.set()
            raise ClusterError("gone")
        return iter(self.watches.pop(0))


def test_an_expired_watch_is_followed_by_a_new_list_in_pages_and_an_odd_object_is_skipped():
    pages = [([found("a"), found("b")], ""), ([found("b")], "more"), ([found("d"), found("odd", capacity=3)], "")]
    expired = [{"type": "ADDED", "object": found("c")}, {"type": "ERROR", "object": {"code": 410}}]
    api, tracker = ScriptedApi(pages, [expired]), Tracker(Fleet())
    [feed] = [feed for feed in LiveCluster(tracker, api, "smid").feeds if feed.kind == "nodes"]
    assert feed.trouble() == "nodes: not listed yet"
    feed.follow(api.stop)
    assert sorted(tracker.fleet.rows) == ["b", "d"]
    assert (feed.lists, feed.trouble()) == (2, "")


def test_before_it_refuses_every_node_it_waits_for_the_change_that_the_scheduler_saw_but_not_for_every_pod(monkeypatch):
    extender, waits = Extender(node("a", pool=Pool.EXCLUSIVE), node("b", pool=Pool.EXCLUSIVE)), []
    extender.advisor.linger = LiveCluster(extender.tracker, None, "smid").linger

    def sleep(seconds):
        waits.append(seconds)
        extender.tracker.put_node(node("a"))

    monkeypatch.setattr("smid.placement.cluster.follow.time", SimpleNamespace(monotonic=lambda: 1000, sleep=sleep))
    assert [extender.choice(pod("p")), extender.choice(pod("q")), len(waits)] == ["a", "a", 1]
    assert not any(extender.choice(pod("r"), ["b"]) for _ in range(100))
    assert sum(waits) < 0.5


@pytest.mark.parametrize(("status", "ready"), [(404, True), (403, True), (500, False)])
def test_a_cluster_without_dra_or_the_right_to_read_it_is_followed_all_the_same(status, ready):
    stop = threading.Event()

    class Refusing:
        def list(self, path, accept, **query):
            stop.set()
            raise ApiRefusal(status, "no")

    feeds = {feed.kind: feed for feed in LiveCluster(Tracker(Fleet()), Refusing(), "smid").feeds}
    for kind in ("resourceslices", "pods"):
        stop.clear()
        feeds[kind].follow(stop)
    assert bool(feeds["resourceslices"].trouble()) != ready and feeds["pods"].trouble()
