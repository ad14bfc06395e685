"""Runs docs/start-kubernetes.md on a real control plane, with the real Helm and kubectl, and smid's tar file.

There is no kubelet, so the test starts the chart's pod as a process, with the pod's settings and token, and runs there
what `kubectl exec` is given. It cannot run `podman`, and checks that the image has the name that the chart asks for.
"""

import json
import os
import shlex
import tomllib

import pytest

from tests.lab.install import need_conda
from tests.lab.kubernetes import control_plane
from tests.lab.packages import need_package
from tests.lab.wait import until
from tests.manual.walk import PATIENCE, ROOT, Reader

NODE, IMAGE = "gpu-17", "registry.example.org/smid"
PODS = "/api/v1/namespaces/smid/pods"
LABELS = {"kubernetes.io/os": "linux", "nvidia.com/gpu.present": "true"}


class KubernetesAdmin(Reader):
    def __init__(self, kube, smid, recorder, alertmanager):
        super().__init__(smid, recorder, alertmanager)
        self.kube, self.rig, self.images = kube, dict(smid.settings), set()
        (smid.folder / "deploy").symlink_to(ROOT / "deploy")
        (smid.folder / "dist").symlink_to(need_package("tar.gz").parent)
        (smid.folder / "home").mkdir()
        (self.bin / "helm").symlink_to(need_conda("helm") / "bin/helm")
        kubectl = kube.programs / "kubectl"
        running = f'{kubectl} get "$2" "$3" "$4" -o jsonpath={{.status.phase}} | grep -q Running'
        fakes = [f"{name}={value}" for name, value in smid.env.items() if os.environ.get(name) != value]
        in_pod = shlex.join(["env", "--unset=KUBECONFIG", f"PATH={smid.program.parent}:{os.defpath}", *fakes])
        self.program("kubectl", f'[ "$1" = exec ] || exec {kubectl} "$@"\n{running} && shift 5 && exec {in_pod} "$@"')

    def environment(self):
        """The administrator's own machine has no settings and no GPU."""
        return {"KUBECONFIG": str(self.kube.kubeconfig), "IMAGE": IMAGE, "HOME": str(self.smid.folder / "home")}

    def save(self, name, text):
        (self.smid.folder / f"my-{name}").write_text(self.here(text))
        self.places[f"={name}"] = f"=my-{name}"  # the daemon's own file has that name

    def type(self, line, shown):
        if line.startswith("podman"):
            words = shlex.split(line.replace("$IMAGE", IMAGE))
            assert "-f" not in words or (ROOT / words[words.index("-f") + 1]).exists()
            self.images |= {word for word in words if word.startswith(IMAGE)}
            return
        super().type(line, shown)
        if line.startswith("helm"):
            self.start_pod()

    def start_pod(self):
        """As the scheduler and the kubelet would, once the DaemonSet has made a new one."""

        def waiting():
            pods = self.kube.pods("smid").values()
            if any("deletionTimestamp" in pod["metadata"] for pod in pods):
                self.smid.stop()
                self.kube.finish_evicted("smid")
            specs = ((pod, pod["spec"]) for pod in pods)
            return next(
                (it for it, spec in specs if NODE in str(spec.get("affinity")) and "nodeName" not in spec), None
            )

        pod = until(waiting, PATIENCE, "a new pod")
        name = pod["metadata"]["name"]
        assert {container["image"] for container in pod["spec"]["containers"]} == self.images
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": NODE}}
        self.kube.request("POST", f"{PODS}/{name}/binding", binding)
        kubeconfig = self.kube.kubeconfig_for(self.kube.service_account_token("smid", "smid", name))
        self.smid.stop()
        self.smid.settings = dict(self.rig)
        self.smid.configure(
            **tomllib.loads(self.kube.get("/api/v1/namespaces/smid/configmaps/smid")["data"]["smid.toml"])
        )
        self.smid.configure(host=self.rig["host"], metrics=self.rig["metrics"], kubernetes={"kubeconfig": kubeconfig})
        self.smid.start()
        ready = {
            "type": "Ready",
            "status": "True",
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        }  # past minReadySeconds
        self.kube.request("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Running", "conditions": [ready]}})

    def meanwhile(self):
        self.kube.finish_evicted("ml")


@pytest.mark.lab
@pytest.mark.timeout(900)
def test_the_page_leads_to_a_drained_and_restored_node(smid, recorder, alertmanagers):
    with control_plane("daemonset") as kube:
        kube.create_node(NODE, LABELS)
        kube.create_pod(kube.create_namespace("ml"), "train-0", NODE, gpus=1)
        admin = KubernetesAdmin(kube, smid, recorder, alertmanagers())
        admin.follow("start-kubernetes.md")
        assert (len(smid.events("node-cordoned")), len(smid.events("node-released"))) == (2, 2)
        assert sum("--gpu-reset" in call for call in admin.commands.calls) == 1
        assert kube.pods("ml") == {}
        assert "smid.io/faulty" not in json.dumps(spec := kube.node(NODE)["spec"]) and not spec.get("unschedulable")
        smid.stop()
