"""Made-up nodes, pods and requests, and the scorer as a process."""

import json
import signal
import sys

from smid.cluster.kubernetes.leases import Beat
from smid.model.vitals import GpuVitals, Vitals
from smid.placement.cluster.pods import KubePod, read_pod
from smid.placement.cluster.tracker import Tracker
from smid.placement.decoding import decode
from smid.placement.extender.advisor import Advisor
from smid.placement.extender.service import VERBS
from smid.placement.files import JobSpec
from smid.placement.placer import Placer
from smid.placement.scoring.fleet import Fleet
from smid.placement.scoring.values import NodeInfo, Policy
from tests.lab import rest
from tests.lab.server import Server
from tests.lab.wait import free_port

SMID = [sys.executable, "-m", "smid"]
EPOCH = 1.8e9  # the wall clock of an `Extender`, at its start


def node(name, gpus=8, **fields):
    return NodeInfo(**{"name": name, "gpus": gpus, "cpu_milli": 96000, "memory_mib": 786432} | fields)


def vitals(each=lambda gpu: {}, gpus=8, **fields):
    """Two NUMA nodes and one link group, changed by `each(gpu)`."""
    wiring = [{"numa": gpu // 4, "link_group": 0, "nic": True} | each(gpu) for gpu in range(gpus)]
    return Vitals(gpus=tuple(GpuVitals(**gpu) for gpu in wiring), **fields)


class What:
    """What `smid place` would answer."""

    def __init__(self, *nodes, policy="hybrid", **options):
        self.fleet = Fleet(nodes, **options)
        self.placer = Placer(self.fleet, Policy(policy))
        self.jobs = 0

    def answer(self, **job):
        self.jobs += 1
        return self.placer.place(decode(json.dumps({"name": f"j{self.jobs}"} | job), JobSpec))

    def nodes(self, **job):
        answer = self.answer(**job)
        assert answer["placed"], answer
        return [pod["node"] for pod in answer["pods"]]

    def gpus(self, **job):
        return self.answer(**job)["pods"][0]["gpus"]

    def refusal(self, **job):
        return self.answer(**job)["reason"]


def pod(name, gpus=1, namespace="ml", priority=None, resources=None, node=None, **notes):
    """Other keywords are annotations: `gang_size=2` is smid.io/gang-size."""
    limits = ({"nvidia.com/gpu": str(gpus)} if gpus else {}) | (resources or {})
    annotations = {f"smid.io/{key.replace('_', '-')}": str(value) for key, value in notes.items()}
    spec = {"containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}]}
    spec |= {"priorityClassName": f"smid-{priority}"} if priority else {}
    spec |= {"nodeName": node} if node else {}
    return {"metadata": {"name": name, "namespace": namespace, "uid": name, "annotations": annotations}, "spec": spec}


class Extender:
    """The verbs without HTTP, on a clock that tests turn."""

    def __init__(self, *nodes, **options):
        self.now = 0.0
        self.names = [it.name for it in nodes]
        self.tracker = Tracker(Fleet(clock=lambda: EPOCH + self.now, **options), clock=lambda: self.now)
        for it in nodes:
            self.tracker.put_node(it)
            if it.vitals:
                self.tracker.put_beat(f"node-{it.name}", Beat(it.name, EPOCH, it.vitals))
        self.advisor = Advisor(self.tracker)

    def post(self, path, body):
        reply = VERBS[path](self.advisor, json.dumps(body).encode())
        self.advisor.settle()
        return json.loads(reply)

    def filter(self, pod, names=None):
        return self.post("/filter", {"Pod": pod, "Nodes": None, "NodeNames": names or self.names})

    def scores(self, pod, names=None):
        reply = self.post("/prioritize", {"Pod": pod, "Nodes": None, "NodeNames": names or self.names})
        return {it["Host"]: it["Score"] for it in reply}

    def choice(self, pod, names=None):
        """As the scheduler asks: it wants no scores for a single node."""
        passed = self.filter(pod, names)["NodeNames"]
        if len(passed) < 2:
            return next(iter(passed), None)
        scores = self.scores(pod, passed)
        return max(scores, key=scores.get)

    def bind(self, pod, node):
        bound = pod | {"spec": pod["spec"] | {"nodeName": node}}
        self.tracker.put_pod(read_pod(decode(json.dumps(bound), KubePod), Policy.HYBRID))

    def preempt(self, pod, **victims):
        proposed = {
            name: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": 0} for name, uids in victims.items()
        }
        reply = self.post("/preempt", {"Pod": pod, "NodeNameToVictims": None, "NodeNameToMetaVictims": proposed})
        return {name: [it["UID"] for it in kept["Pods"]] for name, kept in reply["NodeNameToMetaVictims"].items()}


class Scorer(Server):
    def __init__(self, folder, *options):
        self.port = free_port()
        argv = [*SMID, "scorer", f"--listen=127.0.0.1:{self.port}", *map(str, options)]
        super().__init__(argv, folder / f"scorer-{self.port}.log", stop_signal=signal.SIGTERM)

    def ready(self, tls=None):
        self.wait_ready(lambda: rest.call(self.port, "GET", "/readyz", tls=tls))

    def post(self, path, body, **options):
        return rest.call(self.port, "POST", path, body, **options)

    def metric(self, name):
        lines = rest.call(self.port, "GET", "/metrics").splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"smid_scorer_{name} "))
