"""The scorer's paths, its readiness and its metrics."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import cache
from http import HTTPStatus

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...cluster.base import ClusterError
from ...model.errors import SmidError
from ..cluster.follow import Feed
from ..scoring.explain import fragmentation
from ..scoring.values import Standing
from . import verbs
from .advisor import Advisor
from .server import HttpReply, failure

log = logging.getLogger(__name__)

VERBS = {
    "/choose": verbs.choose,
    "/filter": verbs.filter_nodes,
    "/prioritize": verbs.prioritize,
    "/preempt": verbs.preempt,
    "/volcano/predicate": verbs.volcano_predicate,
    "/volcano/prioritize": verbs.volcano_prioritize,
}
_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class ScorerService(Collector):
    def __init__(self, advisor: Advisor, feeds: Sequence[Feed] = ()) -> None:
        self._advisor = advisor
        self._feeds = feeds
        self._registry = registry = CollectorRegistry()
        requests = Counter("smid_scorer_requests", "Requests answered.", ["path", "code"], registry=registry)
        seconds = Histogram(
            "smid_scorer_request_seconds", "Time to answer.", ["path"], buckets=_BUCKETS, registry=registry
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        registry.register(self)
        ProcessCollector(registry=registry)

    def answer(self, method: str, path: str, body: bytes) -> HttpReply:
        allowed = "POST" if path in VERBS else "GET" if path in ("/healthz", "/readyz", "/metrics") else None
        if allowed is None:
            return failure(HTTPStatus.NOT_FOUND, f"no such path; the verbs are {', '.join(VERBS)}")
        if method != allowed:
            return failure(HTTPStatus.METHOD_NOT_ALLOWED, f"{path} takes {allowed}")
        if path == "/metrics":
            return HttpReply(HTTPStatus.OK, generate_latest(self._registry), _TEXT)
        if allowed == "GET":
            with self._advisor.turn():  # a scorer that is stuck must fail its probes
                return (path == "/readyz" and self._unready()) or HttpReply(HTTPStatus.OK, b"ok\n", _TEXT)
        started = time.perf_counter()
        reply = self._unready() or self._advise(path, body)
        self._seconds(path).observe(time.perf_counter() - started)
        self._requests(path, int(reply.status)).inc()
        return reply

    def _unready(self) -> HttpReply | None:
        troubles = [trouble for feed in self._feeds if (trouble := feed.trouble())]
        return failure(HTTPStatus.SERVICE_UNAVAILABLE, f"not ready: {'; '.join(troubles)}") if troubles else None

    def _advise(self, path: str, body: bytes) -> HttpReply:
        try:
            return HttpReply(HTTPStatus.OK, VERBS[path](self._advisor, body), afterwards=self._advisor.settle)
        except ClusterError as error:
            return failure(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except SmidError as error:
            return failure(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:  # the scheduler goes on without this answer, and so does the scorer
            log.exception("%s failed", path)
            return failure(HTTPStatus.INTERNAL_SERVER_ERROR, f"internal error: {error!r}")

    def collect(self) -> Iterator[Metric]:
        tracker, fleet = self._advisor.tracker, self._advisor.tracker.fleet
        with self._advisor.turn():
            free = fragmentation(fleet)
            standings = np.bincount(fleet.standing(fleet.all_rows()), minlength=len(Standing))
            planned = sum(bool(plan.places) for plan in self._advisor.plans.open.values())
            gauges = [
                ("ready", "1 while it follows the cluster.", not self._unready()),
                ("verdicts_in_doubt", "1 while over a third of the fleet reads faulty.", fleet.in_doubt),
                ("picks", "Pods that it has chosen a node for and not yet seen bound.", len(tracker.picks)),
                ("gang_plans", "Gangs with places kept.", planned),
                ("free_gpus", "On nodes that take work.", free.free),
                ("fragmentation_ratio", "The share of the free GPUs that is on nodes in use.", free.share),
            ]
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"smid_scorer_{name}", meaning, float(value))
        nodes = GaugeMetricFamily("smid_scorer_nodes", "Nodes by standing.", labels=["standing"])
        for standing in Standing:
            nodes.add_metric([standing.name.lower()], standings[standing])
        lists = CounterMetricFamily(
            "smid_scorer_lists", "Full lists: one, and one for each lost watch.", labels=["kind"]
        )
        for feed in self._feeds:
            lists.add_metric([feed.kind], feed.lists)
        yield from (nodes, lists)
