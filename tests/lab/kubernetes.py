"""The `kube` fixture: a real control plane. There is no kubelet, so its methods play that part."""

import json
import secrets
import ssl
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from tests.lab import rest
from tests.lab.install import need_conda
from tests.lab.proxy import Proxy
from tests.lab.server import Server
from tests.lab.wait import free_port, until

Object = dict[str, Any]
JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
CONTROLLERS = ["disruption", "serviceaccount", "nodelifecycle", "taint-eviction-controller", "garbagecollector"]
DEVICE_TAINTS = "--feature-gates=DRADeviceTaints=true"
DRA = "/apis/resource.k8s.io/v1"
RULES = "/apis/resource.k8s.io/v1alpha3/devicetaintrules"
OWNER_APIS = {"DaemonSet": "apps/v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1"}


def unique(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(4)}"


class Kube:
    def __init__(self, programs: Path, folder: Path, cleanup: ExitStack) -> None:
        self.programs = programs
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.ca = folder / "apiserver.crt"  # the server makes it, for 127.0.0.1 on any port
        self._folder = folder
        self._cleanup = cleanup
        self.kubeconfig = self.kubeconfig_for(self.token)

    def kubeconfig_for(self, token: str, url: str | None = None) -> Path:
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "lab", "cluster": {"server": url or self.url, "certificate-authority": str(self.ca)}}
            ],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        path = self._folder / unique("kubeconfig")
        path.write_text(json.dumps(config))
        return path

    def behind_proxy(self, token: str | None = None) -> tuple[Proxy, Path]:
        """A relay of one's own to the API server, and a kubeconfig that goes through it."""
        proxy = self._cleanup.enter_context(Proxy(self.port))
        return proxy, self.kubeconfig_for(token or self.token, f"https://127.0.0.1:{proxy.port}")

    def request(
        self, method: str, path: str, body: Any = None, content_type: str | None = None, token: str | None = None
    ) -> Any:
        """Raises rest.ApiError on failure. A PATCH is a merge patch unless `content_type` says otherwise."""
        headers = {
            "Authorization": f"Bearer {token or self.token}",
            "Content-Type": content_type or (MERGE if method == "PATCH" else JSON),
        }
        return rest.call(self.port, method, path, body, headers=headers, tls=ssl.create_default_context(cafile=self.ca))

    def refusal(self, token: str, method: str, path: str, body: Any = None, content_type: str | None = None) -> str:
        """Why the server refuses this token's request, or nothing if it does not."""
        try:
            self.request(method, path, body, content_type, token)
        except rest.ApiError as error:
            return str(error)
        return ""

    def get(self, path: str) -> Any:
        return self.request("GET", path)

    def kubectl(self, *argv: str, stdin: str = "") -> str:
        command = [self.programs / "kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._folder}", *argv]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, f"kubectl {' '.join(argv)}: {done.stderr}"
        return done.stdout

    def apply(self, manifests: Path | str | Object | Iterable[Object]) -> None:
        """Applies a file or a folder (Path), YAML text, an object or several."""
        if isinstance(manifests, Path):
            self.kubectl("apply", "--server-side", "-f", str(manifests))
            return
        if not isinstance(manifests, str):
            items = [manifests] if isinstance(manifests, dict) else list(manifests)
            manifests = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("apply", "--server-side", "-f", "-", stdin=manifests)

    def node(self, name: str) -> Object:
        return self.get(f"/api/v1/nodes/{name}")

    def create_node(self, name: str | None = None, labels: dict[str, str] | None = None) -> str:
        """A Ready, untainted node with 8 GPUs."""
        name = name or unique("node")
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}
        capacity = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "8"}
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
            "status": {"conditions": [ready], "capacity": capacity},
        }
        self.request("POST", "/api/v1/nodes", node)
        # Every node is born tainted. A test that began before the controller lifts that would race with it.
        until(lambda: "not-ready" not in str(self.node(name)["spec"]), what=f"{name} to lose its not-ready taint")
        return name

    def patch_node(self, name: str, patch: Object) -> Object:
        """A strategic merge patch, so conditions merge by type. The patch's `status` goes to that subresource."""
        path = f"/api/v1/nodes/{name}"
        node = self.request("PATCH", path, {key: patch[key] for key in patch if key != "status"}, STRATEGIC)
        if "status" in patch:
            node = self.request("PATCH", f"{path}/status", {"status": patch["status"]}, STRATEGIC)
        return node

    def publish_gpus(self, node: str, uuids: Iterable[str], **attributes: str) -> None:
        """As NVIDIA's DRA driver does, in place of a device plugin."""
        gone = {"nvidia.com/gpu": None}
        self.patch_node(node, {"status": {"capacity": gone, "allocatable": gone}})
        more = {key: {"string": value} for key, value in attributes.items()}
        devices = [{"name": f"gpu-{k}", "attributes": {"uuid": {"string": it}} | more} for k, it in enumerate(uuids)]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": devices}
        kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
        path = f"{DRA}/resourceslices/{node}?fieldManager=driver"
        self.request("PATCH", path, kind | {"metadata": {"name": node}, "spec": spec}, "application/apply-patch+yaml")

    def device_rules(self, node: str) -> dict[str, Object]:
        """The DeviceTaintRules on a node's pool, by device."""
        rules = (rule for rule in self.get(RULES)["items"] if rule["spec"]["deviceSelector"]["pool"] == node)
        return {rule["spec"]["deviceSelector"]["device"]: rule for rule in rules}

    def bound_token(self, namespace: str, account: str, node: str) -> str:
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": spec})["status"]["token"]

    def delete_node(self, name: str) -> None:
        self.request("DELETE", f"/api/v1/nodes/{name}")

    def create_namespace(self, name: str | None = None) -> str:
        name = name or unique("test")
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
        until(lambda: self.get(accounts)["items"], what="the default service account, without which pods are refused")
        return name

    def pods(self, namespace: str) -> dict[str, Object]:
        return {pod["metadata"]["name"]: pod for pod in self.get(f"/api/v1/namespaces/{namespace}/pods")["items"]}

    def create_pod(
        self,
        namespace: str,
        name: str,
        node: str,
        *,
        labels: dict[str, str] | None = None,
        annotations: dict[str, str] | None = None,
        owner_kind: str | None = None,
        gpus: int = 0,
        service_account: str = "default",
    ) -> Object:
        """A Running and Ready pod: the eviction of a pending one would ignore disruption budgets."""
        limits = {"nvidia.com/gpu": str(gpus)} if gpus else {}
        containers = [{"name": "main", "image": "none", "resources": {"limits": limits}}]
        metadata: Object = {"name": name, "labels": labels, "annotations": annotations}
        if owner_kind:
            metadata["ownerReferences"] = [self._create_owner(namespace, owner_kind, containers)]
        pods = f"/api/v1/namespaces/{namespace}/pods"
        spec = {"nodeName": node, "serviceAccountName": service_account, "containers": containers}
        self.request("POST", pods, {"metadata": metadata, "spec": spec})
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        return self.request("PATCH", f"{pods}/{name}/status", {"status": status})

    def _create_owner(self, namespace: str, kind: str, containers: list[Object]) -> Object:
        # The garbage collector deletes a pod whose owner does not exist. No controller acts on the owner itself.
        api, name = OWNER_APIS[kind], unique(kind.lower())
        pod = {"containers": containers, "restartPolicy": "Never" if kind == "Job" else "Always"}
        spec: Object = {"template": {"metadata": {"labels": {"owner": name}}, "spec": pod}}
        if kind != "Job":
            spec["selector"] = {"matchLabels": {"owner": name}}
        path = f"/apis/{api}/namespaces/{namespace}/{kind.lower()}s"
        owner = self.request("POST", path, {"metadata": {"name": name}, "spec": spec})
        return {"apiVersion": api, "kind": kind, "name": name, "uid": owner["metadata"]["uid"], "controller": True}

    def finish_evicted(self, namespace: str) -> list[str]:
        """Removes the terminating pods, as a kubelet does once their containers stop, and returns their names."""
        names = [name for name, pod in self.pods(namespace).items() if "deletionTimestamp" in pod["metadata"]]
        for name in names:
            self.request("DELETE", f"/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0")
        return names

    def service_account_token(self, namespace: str, name: str, pod: str | None = None) -> str:
        """A token of an existing account. One bound to a pod of that account also names the pod's node."""
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return self.request("POST", path, {"spec": spec})["status"]["token"]


def _etcd(programs: Path, folder: Path, port: int) -> Server:
    clients, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    argv = [
        programs / "etcd",
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    return Server(argv, folder / "etcd.log")


def _api_server(kube: Kube, folder: Path, etcd_port: int, device_taints: bool) -> Server:
    key, tokens = folder / "accounts.key", folder / "tokens.csv"
    subprocess.run([kube.programs / "openssl", "genrsa", "-out", key, "2048"], capture_output=True, check=True)
    tokens.write_text(f"{kube.token},admin,admin,system:masters\n")
    argv = [
        kube.programs / "kube-apiserver",
        f"--etcd-servers=http://127.0.0.1:{etcd_port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={kube.port}",
        "--endpoint-reconciler-type=none",  # any other refuses a loopback address
        "--feature-gates=WatchList=false",  # with it, watches on etcd 3.4 fail with 504
        f"--cert-dir={folder}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction",
        "--service-cluster-ip-range=127.0.1.0/24",
        "--allow-privileged=true",
        f"--service-account-issuer={kube.url}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    if device_taints:
        argv += [DEVICE_TAINTS, "--runtime-config=resource.k8s.io/v1alpha3=true"]
    return Server(argv, folder / "kube-apiserver.log")


def _controller_manager(kube: Kube, folder: Path, controllers: Iterable[str]) -> Server:
    # Without it every disruption budget answers 429, and a test of a held drain passes for the wrong reason.
    argv = [
        kube.programs / "kube-controller-manager",
        f"--kubeconfig={kube.kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        f"--controllers={','.join([*CONTROLLERS, *controllers])}",
        "--kube-api-qps=500",
        "--kube-api-burst=500",
        "--node-monitor-period=1s",
        "--node-monitor-grace-period=1h",  # no kubelet sends heartbeats
        "--node-startup-grace-period=1h",
    ]
    return Server(argv, folder / "kube-controller-manager.log")


@contextmanager
def control_plane(*more_controllers: str, device_taints: bool = False) -> Iterator[Kube]:
    """One's own, for tests that change the whole cluster or count its nodes."""
    programs = need_conda("kubernetes") / "bin"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="smid-kube-")))
        kube, etcd_port = Kube(programs, folder, stack), free_port()
        etcd = stack.enter_context(_etcd(programs, folder, etcd_port))
        etcd.wait_ready(lambda: rest.call(etcd_port, "GET", "/health"))
        api_server = stack.enter_context(_api_server(kube, folder, etcd_port, device_taints))
        api_server.wait_ready(lambda: kube.get("/readyz"))
        controllers = stack.enter_context(_controller_manager(kube, folder, more_controllers))
        controllers.wait_ready(lambda: kube.get("/api/v1/namespaces/default/serviceaccounts/default"))
        yield kube


@pytest.fixture(scope="session")
def kube() -> Iterator[Kube]:
    with control_plane() as made:
        yield made
