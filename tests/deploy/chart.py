"""The chart in a real control plane, where a test plays the scheduler and the kubelet."""

import subprocess
import tomllib
from contextlib import contextmanager
from pathlib import Path

import yaml

from smid.cluster.kubernetes.marks import STARTUP_TAINT
from tests.lab.install import need_conda
from tests.lab.kubernetes import control_plane
from tests.lab.wait import until

TOP = Path(__file__).parents[2]
CHART = TOP / "deploy/helm/smid"
NAMESPACE = "gpu-health"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
GPU_NODE = {"kubernetes.io/os": "linux", "nvidia.com/gpu.present": "true"}
SETTINGS = '[expect]\ngpus = 8\n[host]\nboot_grace = "2m"\n[budget]\ncordoned = 5\n'


def helm_command(*argv):
    return [need_conda("helm") / "bin/helm", *map(str, argv)]


def helm(*argv):
    return subprocess.run(helm_command(*argv), capture_output=True, text=True, timeout=200, check=False)


def rendered(*argv):
    done = helm("template", "smid", CHART, "--namespace=smid", *argv)
    assert done.returncode == 0, done.stderr
    return [found for found in yaml.safe_load_all(done.stdout) if found]


class Release:
    def __init__(self, kube, settings):
        self.kube, self.refusal = kube, kube.refusal
        self.where = [f"--kubeconfig={kube.kubeconfig}", f"--namespace={NAMESPACE}"]
        values = ["--set=mode=cordon", "--set-literal", f"settings={settings}"]
        done = helm("install", "smid", CHART, "--create-namespace", *values, *self.where)
        assert done.returncode == 0, done.stderr
        # The API server takes a moment to load new policies, and loads them together.
        node = kube.create_node()
        token = kube.service_account_token(NAMESPACE, "smid")
        until(lambda: "bound to its pod" in self.refusal(token, "PATCH", f"/api/v1/nodes/{node}", {}))

    def start_pod(self, account, node):
        """Binds the pod that a controller has made, and returns its container and its token."""

        def waiting():
            for pod in self.kube.pods(NAMESPACE).values():
                spec = pod["spec"]
                if spec["serviceAccountName"] == account and (account != "smid" or node in str(spec["affinity"])):
                    return pod
            return None

        pod = until(waiting, 60, f"a pod of {account}")
        name = pod["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
        self.kube.request("POST", f"{PODS}/{name}/binding", binding)
        return pod, self.kube.service_account_token(NAMESPACE, account, name)

    def settings(self, name):
        return self.kube.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{name}")["data"]["smid.toml"]

    def start_daemon(self, smid, **labels):
        """With the chart's settings and the pod's token. Only the paths are the test's."""
        node = self.kube.create_node(labels=GPU_NODE | labels)
        taints = [{"key": key, "effect": "NoSchedule"} for key in ("smid.io/starting", STARTUP_TAINT)]
        self.kube.patch_node(node, {"spec": {"taints": taints}})
        pod, token = self.start_pod("smid", node)
        (container,) = pod["spec"]["containers"]
        assert container["args"] == ["run"]
        smid.env |= {it["name"]: node for it in container["env"] if "spec.nodeName" in str(it)}
        del smid.settings["node_name"]
        smid.configure(**tomllib.loads(self.settings("smid")))
        smid.configure(host={"root": "host"}, kubernetes={"kubeconfig": self.kube.kubeconfig_for(token)})
        smid.configure(metrics={"listen": ""})  # the chart's is on every interface
        smid.start()
        return node

    def leases(self):
        return {lease["metadata"]["name"] for lease in self.kube.get(LEASES)["items"]}


@contextmanager
def installed(settings=SETTINGS):
    with control_plane("daemonset", "deployment", "replicaset", "job", device_taints=True) as kube:
        yield Release(kube, settings)
