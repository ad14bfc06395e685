import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from smid.support.client import call, send


class Echo(BaseHTTPRequestHandler):
    """Answers with the request's target, which is the whole URL when it is asked as a proxy."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode())


@pytest.fixture
def url():
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_alerts_go_through_the_environments_proxy(url, monkeypatch):
    monkeypatch.setenv("http_proxy", url)
    monkeypatch.setenv("no_proxy", "")
    assert call("the server", f"{url}/path", None) == f"{url}/path".encode()
    with send(f"{url}/path", 5) as answer:
        assert answer.read() == b"/path"
