"""Credentials as the daemon reads them, in a process apart, against the real API server."""

import base64
import json
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from smid.cluster.base import ClusterError
from smid.cluster.kubernetes import credentials
from smid.cluster.kubernetes.api import NODES, Api
from smid.cluster.kubernetes.credentials import Credentials
from tests.lab.install import need_debian


def rewritten(kube, path, user=None, **cluster):
    config = json.loads(kube.kubeconfig.read_text())
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["clusters"][0]["cluster"] = {
        name: value for name, value in (config["clusters"][0]["cluster"] | cluster).items() if value
    }
    path.write_text(json.dumps(config))
    return path


def test_the_daemon_never_loads_the_package(kube):
    code = f"""
import sys
from pathlib import Path
from smid.daemon.wiring import cluster_of
from smid.model.settings import KubernetesSettings, Settings
table = KubernetesSettings(kubeconfig=Path("{kube.kubeconfig}"))
cluster = cluster_of(Settings(node_name="{kube.create_node()}", kubernetes=table))
print(cluster.node()["kind"], "kubernetes" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Node False\n"


def test_a_new_token_is_taken_at_once_and_a_bad_one_starts_no_stream_of_processes(kube, tmp_path, monkeypatch):
    started, run = [], subprocess.check_output
    monkeypatch.setattr(credentials, "_SOONEST", 3600)
    monkeypatch.setattr(subprocess, "check_output", lambda *given, **more: started.append(1) or run(*given, **more))
    api = Api(rewritten(kube, tmp_path / "config", {"token": "expired"}), read_apart=True)
    for _ in range(3):
        with pytest.raises(ClusterError, match="401"):
            api.list(NODES)
    assert len(started) == 1
    time.sleep(0.02)  # the file's time must differ
    rewritten(kube, tmp_path / "config")
    assert api.list(NODES).version


@pytest.mark.parametrize("apart", [False, True])
def test_the_server_is_verified_unless_the_kubeconfig_says_otherwise(kube, tmp_path, apart):
    def ask(**cluster):
        return Api(rewritten(kube, tmp_path / "config", **cluster), read_apart=apart).list(NODES).version

    inline = base64.b64encode(kube.ca.read_bytes()).decode()
    assert ask(**{"certificate-authority": None, "certificate-authority-data": inline})
    for wrong in ({"certificate-authority": None}, {"tls-server-name": "another.example"}):
        with pytest.raises(ClusterError, match=r"(?i)certificate"):
            ask(**wrong)
    with pytest.warns(Warning, match="Unverified"):
        assert ask(**{"certificate-authority": None, "insecure-skip-tls-verify": True})


def test_a_client_certificate_from_a_kubeconfig_is_presented(kube, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=alice", "-keyout", key, "-out", certificate]
    subprocess.run([need_debian("openssl"), "req", *options], check=True, capture_output=True)
    user = {f"client-{path.name}-data": base64.b64encode(path.read_bytes()).decode() for path in (key, certificate)}
    found = credentials.CredentialSource(rewritten(kube, tmp_path / "config", user), apart=True).load()
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    server.load_cert_chain(certificate, key)
    server.verify_mode = ssl.CERT_REQUIRED
    client = replace(found, verify=False).pool().connection_pool_kw["ssl_context"]
    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor() as pool:
        accepted = pool.submit(server.wrap_socket, far, server_side=True)
        with client.wrap_socket(near), accepted.result(30) as peer:
            assert peer.getpeercert()["subject"] == ((("commonName", "alice"),),)


def test_a_pods_token_is_read_anew_as_the_kubelet_renews_it(tmp_path):
    pod = Credentials(
        "https://host", {"authorization": "bearer old"}, str(tmp_path / "token"), True, "", "", None, None
    )
    (tmp_path / "token").write_text("new\n")
    assert pod.present_headers() == {"Authorization": "Bearer new"}
