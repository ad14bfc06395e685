"""A scorer and a real kube-scheduler with the shipped files, on a control plane that has no other nodes."""

import json
import re
from pathlib import Path

import yaml

from smid.cluster.kubernetes.leases import leases_path
from tests.lab.kubernetes import DEVICE_TAINTS, unique
from tests.lab.proxy import Proxy
from tests.lab.server import Server
from tests.lab.smid import Smid
from tests.lab.wait import until
from tests.placement.support import Scorer, pod

DEPLOY = Path(__file__).parents[2] / "deploy/scheduler"
HOME = "smid"


def install(kube):
    kube.create_namespace(HOME)
    kube.apply(DEPLOY / "priority-classes.yaml")
    kube.apply(DEPLOY / "scorer-rbac.yaml")
    # The API server takes a moment to load new policies.
    node, token = kube.create_node(), kube.service_account_token(HOME, "smid-scorer")
    until(lambda: "only exclusive nodes" in kube.refusal(token, "PATCH", f"/api/v1/nodes/{node}", {}), 60)
    kube.delete_node(node)


class Route(Proxy):
    """Plays the Service."""

    def lead_to(self, port):
        self._target = port


class Site:
    """Its own namespace, scheduler and nodes."""

    def __init__(self, kube, folder, stack):
        self.kube, self.folder, self._stack = kube, folder, stack
        self.name = kube.create_namespace()
        self.token = kube.service_account_token(HOME, "smid-scorer")
        self.proxy, self.kubeconfig = kube.behind_proxy(self.token)
        self.scorer = Scorer(folder, "--kubeconfig", self.kubeconfig)
        self.scorer.log.touch()
        self._route = stack.enter_context(Route(self.scorer.port))
        self._namespaces = {self.name}
        stack.callback(kube.request, "DELETE", leases_path(HOME))

    def start(self, patient=True, only=None, direct=False):
        """Returns the extenders. A `patient` scheduler waits as long as a busy test machine may need."""
        self._stack.enter_context(self.scorer).ready()
        config = yaml.safe_load((DEPLOY / "kube-scheduler.yaml").read_text())
        config["clientConnection"]["kubeconfig"] = str(self.kube.kubeconfig)
        port = (self.scorer if direct else self._route).port
        changes = {"urlPrefix": f"http://127.0.0.1:{port}"} | ({"httpTimeout": "30s"} if patient else {})
        config["extenders"] = [it | changes for at, it in enumerate(config["extenders"]) if only in (None, at)]
        config |= {"leaderElection": {"leaderElect": False}, "profiles": [{"schedulerName": self.name}]}
        (self.folder / "scheduler.json").write_text(json.dumps(config))
        argv = [self.kube.programs / "kube-scheduler", "--config=scheduler.json", "--secure-port=0", DEVICE_TAINTS]
        argv.append("--feature-gates=SchedulerAsyncPreemption=false")  # as docs/placement.md advises
        argv.append("--vmodule=schedule_one=5")  # for `lost_tries`
        self._stack.enter_context(Server(argv, self.folder / "kube-scheduler.log"))
        return config["extenders"]

    def standby(self):
        scorer = self._stack.enter_context(Scorer(self.folder, "--kubeconfig", self.kubeconfig))
        scorer.ready()
        return scorer

    def route_to(self, scorer):
        self._route.lead_to(scorer.port)

    def lost_tries(self, cause=""):
        """The verbs that the scheduler has given up waiting for."""
        log = (self.folder / "kube-scheduler.log").read_text()
        return re.findall(rf"Post \S*http://127.0.0.1:\d+/(\w+).*{cause}", log)

    def node(self, gpus=8, **labels):
        name = self.kube.create_node(labels={"site": self.name} | {f"smid.io/{key}": labels[key] for key in labels})
        self._stack.callback(self.kube.delete_node, name)
        if not gpus:
            gone = {"nvidia.com/gpu": None}
            self.kube.patch_node(name, {"status": {"capacity": gone, "allocatable": gone}})
        return name

    def daemon(self, node):
        """It only observes, so that nothing but the scorer keeps pods off a faulty node."""
        smid = Smid(self.folder / node)
        table = {"kubeconfig": self.kube.kubeconfig, "namespace": HOME}
        smid.configure(node_name=node, mode="observe", kubernetes=table, host={"interval": 2})
        self._stack.callback(smid.stop)
        smid.start(verdict=None)
        return smid

    def submit(self, gpus, namespace=None, on=None, spec=None, labels=None, **options):
        self._namespaces.add(namespace := namespace or self.name)
        made = pod(unique("pod"), gpus, namespace, **options)
        del made["metadata"]["uid"]
        made["metadata"]["labels"] = labels
        selector = {"kubernetes.io/hostname": on} if on else {"site": self.name}
        made["spec"] |= {"schedulerName": self.name, "nodeSelector": selector, "terminationGracePeriodSeconds": 0}
        made["spec"] |= spec or {}
        path = f"/api/v1/namespaces/{namespace}/pods"
        self.kube.request("POST", path, made)
        return f"{path}/{made['metadata']['name']}"

    def landed(self, path):
        return until(lambda: self.kube.get(path)["spec"].get("nodeName"), 60, f"{path} to be bound")

    def run(self, gpus, **options):
        return self.landed(self.submit(gpus, **options))

    def refusal(self, path):
        def message():
            found = self.kube.get(path)
            assert "nodeName" not in found["spec"]
            return next((it.get("message") for it in found["status"].get("conditions", ())), None)

        return until(message, 60, f"{path} to be refused")

    def exists(self, path):
        namespace, _, name = path.split("/")[-3:]
        return name in self.kube.pods(namespace)

    def clear(self):
        for namespace in self._namespaces:
            self.kube.request("DELETE", f"/api/v1/namespaces/{namespace}/pods")

    def passed(self, *nodes, namespace="ml"):
        """Two unknown names keep the scorer from taking a lone survivor for its pick."""
        return self.scorer.post("/filter", {"Pod": pod("probe", 0, namespace), "NodeNames": [*nodes, "x", "y"]})[
            "NodeNames"
        ][:-2]
