"""The `search` fixture: real OpenSearch, since no Elasticsearch server is packaged, dressed for Elastic's client."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

from tests.lab import rest
from tests.lab.install import ROOT, need_conda, unavailable
from tests.lab.server import Server
from tests.lab.wait import free_port

VENDOR_TYPE = re.compile(r"application/vnd\.elasticsearch\+([\w-]+)(;\s*compatible-with=\d+)?")


class Adapter(ThreadingHTTPServer):
    """Translates the vendor media types and adds the product header. All else is the engine's own behaviour."""

    def __init__(self, engine_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Forward)
        self.engine_port = engine_port


class _Forward(BaseHTTPRequestHandler):
    server: Adapter
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: VENDOR_TYPE.sub(r"application/\1", value) for name, value in self.headers.items()}
        with closing(HTTPConnection("127.0.0.1", self.server.engine_port, timeout=60)) as engine:
            engine.request(self.command, self.path, body or None, headers)
            reply = engine.getresponse()
            content = reply.read()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = forward

    def handle(self) -> None:
        with suppress(ConnectionError):  # tests kill clients in mid-request
            super().handle()


class Search:
    def __init__(self, adapter: Adapter) -> None:
        self.port = adapter.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        self._engine_port = adapter.engine_port

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """Goes straight to the engine. Raises rest.ApiError on failure."""
        return rest.call(self._engine_port, method, path, body)

    def documents(self, index: str, query: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """The hits (`_id`, `_index`, `_source`) in an index or a data stream; none while it does not exist."""
        try:
            self.request("POST", f"/{index}/_refresh")
            found = self.request("POST", f"/{index}/_search", {"query": query or {"match_all": {}}, "size": 10_000})
        except rest.ApiError as error:
            if error.status in (404, 503):  # 503: just created, and its shard has not started
                return []
            raise
        return found["hits"]["hits"]


def _engine(prefix: Path, folder: Path, port: int, heap: str, optimised: bool) -> Server:
    home, config = prefix / "libexec/opensearch", folder / "config"
    (home / "plugins").mkdir(exist_ok=True)  # required, but missing from the package
    shutil.copytree(home / "config", config)  # the engine writes its keystore there
    # The stock options log into the installation. The quick compiler alone starts sooner and leaves the cores free.
    options = [line for line in (config / "jvm.options").read_text().splitlines() if "logs/" not in line]
    options += [f"-Xms{heap}", f"-Xmx{heap}", *([] if optimised else ["-XX:TieredStopAtLevel=1"])]
    (config / "jvm.options").write_text("\n".join(options))

    user = pwd.getpwnam("nobody") if ROOT else None  # it refuses to run as root
    if user:
        if subprocess.run(["test", "-r", home], user=user.pw_uid, group=user.pw_gid, check=False).returncode:
            unavailable(f"the user nobody cannot read {home}: set SMID_LAB to a folder that everyone can enter")
        for path in (folder, *folder.rglob("*")):
            os.chown(path, user.pw_uid, user.pw_gid)

    argv = [
        home / "bin/opensearch",
        "-Ediscovery.type=single-node",
        "-Enetwork.host=127.0.0.1",
        f"-Ehttp.port={port}",
        f"-Etransport.port={free_port()}",
        f"-Epath.data={folder}/data",
        f"-Epath.logs={folder}/logs",
        "-Ecluster.routing.allocation.disk.threshold_enabled=false",  # or a full disk makes indices read-only
    ]
    env = {
        "OPENSEARCH_JAVA_HOME": str(prefix / "lib/jvm"),
        "OPENSEARCH_PATH_CONF": str(config),
        "OPENSEARCH_TMPDIR": str(folder),
    }
    return Server(argv, folder / "opensearch.log", env=env, user=user)


@pytest.fixture(scope="session")
def search() -> Iterator[Search]:
    with running_search() as running:
        yield running


@contextmanager
def running_search(heap: str = "512m", optimised: bool = False) -> Iterator[Search]:
    prefix, port = need_conda("opensearch"), free_port()
    with ExitStack() as stack:
        # Not pytest's temporary folder, which only its owner may enter.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="smid-search-")))
        engine = stack.enter_context(_engine(prefix, folder, port, heap, optimised))
        engine.wait_ready(lambda: rest.call(port, "GET", "/_cluster/health?wait_for_status=yellow"), timeout=180)
        adapter = stack.enter_context(Adapter(port))
        threading.Thread(target=adapter.serve_forever, daemon=True).start()
        stack.callback(adapter.shutdown)
        yield Search(adapter)
