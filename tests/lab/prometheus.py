"""Real Prometheus, Alertmanager and promtool, and a receiver for what they and smid post."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest
import yaml

from tests.lab import rest
from tests.lab.install import need_debian
from tests.lab.server import Server
from tests.lab.wait import free_port

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="session")
def promtool() -> Path:
    return need_debian("promtool")


class Receiver(ThreadingHTTPServer):
    """Keeps the JSON posted to it in `messages`, for as long as `status` is 200."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Receive)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = 200
        self.messages: list[Any] = []


class _Receive(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        message, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        if status == 200:
            self.server.messages.append(message)
        self.send_response_only(status, self.path)  # as servers do that quote the request in their complaint
        self.send_header("Location", self.path)
        self.end_headers()


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


class Alertmanager:
    """With the shipped routes, but shorter waits, and paging `receiver`."""

    def __init__(self, folder: Path, receiver: Receiver, group_wait: int) -> None:
        program = need_debian("prometheus-alertmanager", ["prometheus-alertmanager"])
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        config = yaml.safe_load((DEPLOY / "prometheus/alertmanager.yml").read_text())
        config["route"]["routes"][0] |= {"group_wait": f"{group_wait}s", "group_interval": "1s"}
        config["receivers"][0]["webhook_configs"][0]["url"] = receiver.url
        folder.mkdir()
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        argv = [program, "--config.file=config.yml", "--storage.path=data", "--cluster.listen-address="]
        self.server = Server([*argv, f"--web.listen-address=127.0.0.1:{self.port}"], folder / "alertmanager.log")

    def start(self) -> None:
        self.server.start()
        self.server.wait_ready(lambda: rest.call(self.port, "GET", "/-/ready"))

    def firing(self) -> list[dict[str, Any]]:
        return rest.call(self.port, "GET", "/api/v2/alerts")


@pytest.fixture
def alertmanagers(tmp_path: Path, receiver: Receiver) -> Iterator[Any]:
    """Each call starts one."""
    started: list[Alertmanager] = []

    def start(group_wait: int = 1) -> Alertmanager:
        started.append(made := Alertmanager(tmp_path / f"alertmanager-{len(started)}", receiver, group_wait))
        made.start()
        return made

    yield start
    for it in started:
        it.server.stop()


class Prometheus:
    def __init__(self, port: int) -> None:
        self.port = port

    def query(self, expression: str) -> list[dict[str, Any]]:
        return rest.call(self.port, "GET", f"/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]


@contextmanager
def scraping(folder: Path, *targets: str) -> Iterator[Prometheus]:
    """A Prometheus with the shipped rules, which scrapes each second."""
    program, port = need_debian("prometheus", ["prometheus"]), free_port()
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "prometheus/rules.yml")],
        "scrape_configs": [{"job_name": "gpu-hosts", "static_configs": [{"targets": list(targets)}]}],
    }
    folder.mkdir()
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    argv = [program, "--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with Server(argv, folder / "prometheus.log") as server:
        server.wait_ready(lambda: rest.call(port, "GET", "/-/ready"))
        yield Prometheus(port)
