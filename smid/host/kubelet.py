"""The kubelet's own word on its health, and whether its API server can be reached from this host."""

import socket
from functools import lru_cache
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from ..model.reading import UNSUPPORTED, Reading
from ..model.snapshot import Kubelet
from ..model.text import printable
from . import sysfs
from .root import Root
from .sysfs import reading

T = TypeVar("T")

# Where kubeadm, EKS, GKE, Kubespray, k3s and RKE2 keep them.
_CONFIGS = (
    "var/lib/kubelet/config.yaml",
    "etc/kubernetes/kubelet/config.json",
    "etc/kubernetes/kubelet/kubelet-config.json",
    "home/kubernetes/kubelet-config.yaml",
    "etc/kubernetes/kubelet-config.yaml",
)
_KUBECONFIGS = (
    "var/lib/kubelet/kubeconfig",  # first, since where it exists on OpenShift, kubelet.conf is no kubeconfig
    "etc/kubernetes/kubelet.conf",
    "var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "var/lib/rancher/rke2/agent/kubelet.kubeconfig",
)
_MAX_BODY = 4096


class _Config(msgspec.Struct, rename="camel"):
    healthz_port: int = 10248
    healthz_bind_address: str = "127.0.0.1"


class _Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    proxy_url: str = ""


class _Context(msgspec.Struct):
    cluster: str = ""


class _Entry(msgspec.Struct):
    name: str = ""
    cluster: _Cluster = msgspec.field(default_factory=_Cluster)
    context: _Context = msgspec.field(default_factory=_Context)


class _Kubeconfig(msgspec.Struct, rename="kebab"):
    clusters: list[_Entry] | None = None
    contexts: list[_Entry] | None = None
    current_context: str = ""


def read_kubelet(root: Root, healthz_url: str | None, timeout: float) -> Reading[Kubelet]:
    config, kubeconfig = _first(root, _CONFIGS), _first(root, _KUBECONFIGS)
    if not healthz_url and not (root.is_real and (config or kubeconfig) and _on_host_network(root)):
        return UNSUPPORTED
    return Kubelet(healthz=_healthz(healthz_url, config, timeout), api_path=_api_path(kubeconfig, timeout))


def _first(root: Root, paths: tuple[str, ...]) -> str | None:
    return next((path for name in paths if sysfs.exists(path := f"{root.path}/{name}")), None)


def _on_host_network(root: Root) -> bool:
    """Each network namespace has its own inodes under proc/net. Unlike ns/net, anyone may look at them."""
    try:
        return (root / "proc/1/net/dev").stat().st_ino == Path("/proc/self/net/dev").stat().st_ino
    except OSError:
        return False


def _load(path: str, shape: type[T]) -> T | None:
    """None without privilege: these files are root's alone, and looking at a node must not need root."""
    import yaml

    try:
        return msgspec.convert(_parse(sysfs.read(path)) or {}, shape)
    except PermissionError:
        return None
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError):
        # The parser's message would quote the file, which may hold a key.
        raise ValueError(f"{path} is not a valid configuration") from None


@lru_cache(maxsize=2)
def _parse(text: str) -> object:
    import yaml

    return yaml.safe_load(text.expandtabs())  # the kubelet also takes JSON, where tabs may indent


@reading
def _healthz(url: str | None, config_path: str | None, timeout: float) -> Reading[str]:
    if not url:
        config = _load(config_path, _Config) if config_path else _Config()
        if config is None or config.healthz_port == 0:
            return UNSUPPORTED
        host = "127.0.0.1" if config.healthz_bind_address in ("", "0.0.0.0", "::") else config.healthz_bind_address
        url = f"http://{f'[{host}]' if ':' in host else host}:{config.healthz_port}/healthz"
    return _get(url, timeout)


def _get(url: str, timeout: float) -> str:
    from http.client import HTTPException

    from ..support.client import send

    _endpoint(url)  # a bad URL is an unknown reading, and no fault of the kubelet's
    parts = urlsplit(url)
    try:
        with send(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), timeout) as response:
            status, body = response.status, response.read(_MAX_BODY).decode(errors="replace")
    except OSError as error:
        return _failure(error)
    except HTTPException:
        return "the answer is not HTTP"
    failed = [line for line in body.splitlines() if line.startswith("[-]")]
    return "ok" if status == 200 else printable(f"HTTP {status} {'; '.join(failed) or body}".strip())


@reading
def _api_path(kubeconfig_path: str | None, timeout: float) -> Reading[str]:
    kubeconfig = _load(kubeconfig_path, _Kubeconfig) if kubeconfig_path else None
    if kubeconfig is None or not kubeconfig.clusters:
        return UNSUPPORTED
    current = {entry.context.cluster for entry in kubeconfig.contexts or () if entry.name == kubeconfig.current_context}
    cluster = next((entry for entry in kubeconfig.clusters if entry.name in current), kubeconfig.clusters[0]).cluster
    if cluster.proxy_url or not cluster.server:  # a direct connection would not be the kubelet's path
        return UNSUPPORTED
    try:
        socket.create_connection(_endpoint(cluster.server), timeout).close()
    except OSError as error:
        return _failure(error)
    return "ok"


def _endpoint(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in url:
        raise ValueError(f"{url} is not an http or https URL")
    return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _failure(error: OSError) -> str:
    return printable((error.strerror or str(error)).lower())
