import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from smid.host.kubelet import read_kubelet
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import Kubelet
from tests.lab.tree import Tree

CONFIG, KUBECONFIG = "var/lib/kubelet/config.yaml", "etc/kubernetes/kubelet.conf"


class Healthz(BaseHTTPRequestHandler):
    def do_GET(self):
        healthy = self.path == "/healthz"
        self.send_response(200 if healthy else 500)
        self.end_headers()
        self.wfile.write(b"ok" if healthy else b"[+]ping ok\n[-]syncloop failed\n")


@pytest.fixture
def port():
    with HTTPServer(("127.0.0.1", 0), Healthz) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def closed():
    """A socket that keeps its port and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def host(tree):
    """A tree that passes for the real host, in this network namespace."""
    tree.root.is_real = True
    (tree.path / "proc/1/net").symlink_to("/proc/self/net")
    return tree


def url(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_a_made_up_tree_and_another_network_namespace_are_not_probed(tree, port):
    tree.write(CONFIG, f"healthzPort: {port}")
    assert read_kubelet(tree.root, None, 5) == UNSUPPORTED
    tree.root.is_real = True
    tree.write("proc/1/net/dev", "")
    assert read_kubelet(tree.root, None, 5) == UNSUPPORTED


def test_the_configured_port_is_asked_without_a_proxy(host, port, closed, monkeypatch):
    monkeypatch.setenv("http_proxy", url(closed))
    monkeypatch.setenv("no_proxy", "")
    host.write(CONFIG, f"kind: KubeletConfiguration\nhealthzPort: {port}")
    assert read_kubelet(host.root, None, 5) == Kubelet(healthz="ok")


def test_an_endpoint_that_is_turned_off_is_unsupported(host):
    host.write(CONFIG, "healthzPort: 0")
    assert read_kubelet(host.root, None, 5) == Kubelet()


def test_a_sick_a_dead_and_a_hung_kubelet_each_say_so(tree, port, closed):
    assert read_kubelet(tree.root, f"http://127.0.0.1:{port}/sick", 5).healthz == "HTTP 500 [-]syncloop failed"
    assert read_kubelet(tree.root, url(closed), 5).healthz == "connection refused"
    closed.listen()
    assert read_kubelet(tree.root, url(closed), 0.05).healthz == "timed out"


@pytest.mark.parametrize("bad", ["healthz", "ftp://127.0.0.1/", "http://127.0.0.1:port/"])
def test_a_bad_url_is_not_the_kubelets_fault(tree, bad):
    assert isinstance(read_kubelet(tree.root, bad, 5).healthz, Unknown)


@pytest.mark.parametrize(("current", "answer"), [("up", "ok"), ("down", "connection refused")])
def test_the_api_path_leads_to_the_current_contexts_server(tree, port, closed, current, answer):
    tree.write(
        KUBECONFIG,
        f"""
current-context: here
contexts: [{{name: here, context: {{cluster: {current}}}}}]
clusters:
- {{name: down, cluster: {{server: "{url(closed)}"}}}}
- {{name: up, cluster: {{server: "https://127.0.0.1:{port}"}}}}
""",
    )
    assert read_kubelet(tree.root, f"http://127.0.0.1:{port}/healthz", 5) == Kubelet(healthz="ok", api_path=answer)


def test_a_broken_kubeconfig_is_unknown_and_not_quoted(tree, port):
    tree.write(KUBECONFIG, "token: [secret")
    assert "secret" not in read_kubelet(tree.root, f"http://127.0.0.1:{port}/healthz", 5).api_path.cause


def test_on_openshift_kubelet_conf_is_not_the_kubeconfig(tree, port):
    tree.write(KUBECONFIG, "kind: KubeletConfiguration")
    tree.write("var/lib/kubelet/kubeconfig", f"clusters: [{{cluster: {{server: 'https://127.0.0.1:{port}'}}}}]")
    assert read_kubelet(tree.root, f"http://127.0.0.1:{port}/healthz", 5).api_path == "ok"


def test_a_json_configuration_may_be_indented_with_tabs(host, port):
    host.write("etc/kubernetes/kubelet/config.json", f'{{\n\t"healthzPort": {port}\n}}')
    assert read_kubelet(host.root, None, 5).healthz == "ok"
