"""A watching `KubernetesCluster` on a node of its own, and a relay that records and tampers with its requests."""

import json
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from smid.cluster.kubernetes.cluster import KubernetesCluster
from smid.model.repair import Isolation
from smid.model.settings import Budget, CordonLimit, KubernetesSettings, Limit, Settings
from tests.lab.wait import until

WHOLE, FOR_PERSON = Isolation(), Isolation(for_person=True)
FAULTY = "smid.io/faulty"


def cordoned(kube, name):
    return kube.node(name)["spec"].get("unschedulable", False)


def taint_keys(kube, name):
    """But for the one that mirrors a cordon."""
    return {taint["key"] for taint in kube.node(name)["spec"].get("taints", ())} - {"node.kubernetes.io/unschedulable"}


def notes(kube, name):
    return kube.node(name)["metadata"].get("annotations", {})


class Agent:
    def __init__(self, settings):
        self.name = settings.node_name.lower()
        self.cluster = KubernetesCluster(settings)
        self.views = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self.cluster.watch, args=[self.views.append, self._stop], daemon=True)
        self._thread.start()

    @property
    def view(self):
        return until(lambda: self.views, what="a first view")[-1]

    def stop(self):
        self._stop.set()
        self._thread.join()

    def drain(self):
        return self.cluster.evict(self.cluster.workloads(), "Xid 79")


class Fleet:
    """Nodes that share a namespace, and so a budget."""

    def __init__(self, kube, cleanup):
        self.kube = kube
        self.namespace = kube.create_namespace()
        self._cleanup = cleanup

    def settings(self, node, *, kubeconfig=None, namespace=None, taint=False, group_label=None, cordoned=5, **limits):
        limits = {"repairing": 5, "repairs_per_hour": 5} | limits
        limits = {name: Limit.parse(limit) for name, limit in limits.items()}
        return Settings(
            node_name=node,
            budget=Budget(group_label=group_label, cordoned=CordonLimit.parse(cordoned), **limits),
            kubernetes=KubernetesSettings(
                kubeconfig=kubeconfig or self.kube.kubeconfig, namespace=namespace or self.namespace, taint=taint
            ),
        )

    def start(self, node=None, *, labels=None, **settings):
        agent = Agent(self.settings(node or self.kube.create_node(labels=labels), **settings))
        self._cleanup.callback(agent.stop)
        until(lambda: agent.views, what="a first view")
        return agent

    @property
    def leases_path(self):
        return f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases"

    def holders(self, kind):
        leases = self.kube.get(self.leases_path)["items"]
        return sorted(lease["spec"]["holderIdentity"] for lease in leases if lease["metadata"]["name"].startswith(kind))

    def tap(self):
        tap = self._cleanup.enter_context(Tap(self.kube))
        threading.Thread(target=tap.serve_forever, args=[0.05], daemon=True).start()
        self._cleanup.callback(tap.shutdown)
        return tap


class Tap(ThreadingHTTPServer):
    """`meddle(method, path)` may return a status to answer with, "gone" to expire a watch, or "lose" the answer."""

    def __init__(self, kube):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.kube = kube
        self.requests = []
        self.meddle = lambda method, path: None
        self.kubeconfig = kube.kubeconfig_for(kube.token, f"http://127.0.0.1:{self.server_port}")

    def once(self, method, part, outcome):
        left = [outcome]
        self.meddle = lambda verb, path: left.pop() if left and verb == method and part in path else None

    def writes(self, part=""):
        return [(method, path) for method, path in self.requests if method != "GET" and part in path]


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body, kube = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.kube
        self.server.requests.append((self.command, self.path))
        outcome = self.server.meddle(self.command, self.path)
        if isinstance(outcome, int):
            return self.answer(outcome, {"Retry-After": "1"}, [b'{"message": "not now"}'])
        if outcome == "gone":
            return self.answer(200, {}, [json.dumps({"type": "ERROR", "object": {"code": 410}}).encode() + b"\n"])
        tls = ssl.create_default_context(cafile=kube.ca)
        with closing(HTTPSConnection("127.0.0.1", kube.port, context=tls)) as server:
            server.request(self.command, self.path, body or None, dict(self.headers))
            reply = server.getresponse()
            if outcome == "lose":
                self.close_connection = True
                return None
            return self.answer(reply.status, {"Date": reply.getheader("Date")}, iter(reply.read1, b""))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def answer(self, status, headers, chunks):
        self.send_response_only(status)
        for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        with suppress(Exception):  # either end may go in mid-watch
            super().handle()


@pytest.fixture
def fleet(kube):
    with ExitStack() as cleanup:
        yield Fleet(kube, cleanup)
