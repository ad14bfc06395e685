"""A token in an output's URL reaches its server, and nothing else."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import tomli_w

from smid.model.errors import SmidError
from smid.model.settings import ElasticsearchSettings
from smid.outputs.alerts.alertmanager import AlertmanagerOutput
from smid.outputs.elasticsearch.output import ElasticsearchOutput
from smid.store.outbox import Outbox
from smid.support.settings_file import load_settings
from smid.support.urls import shown
from tests.lab.wait import free_port, until
from tests.outputs.samples import LOST_GPU, record, status_of
from tests.outputs.samples import store as store

FAULTY = status_of("faulty", incidents=[LOST_GPU])
TAIL = "/hushpath/?token=hush%2Bquery&hushflag"


class Gateway(BaseHTTPRequestHandler):
    """Answers as Alertmanager and Elasticsearch do, or fails in the server's `manner`, quoting the request."""

    def do_GET(self):
        body, manner = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.server.manner
        self.server.asked.append(self.path)
        complaint = {"error": {"type": "illegal_argument_exception", "reason": f"{self.path} {unquote(self.path)}"}}
        if manner == "no HTTP":
            self.wfile.write(f"{self.path}\r\n".encode())
            return
        status, reply = 200, []
        if manner in ("refuses", "bad headers"):
            status, reply = 400, complaint
        elif "_bulk" in self.path:
            item = {"status": {"works": 201, "rejects events": 400, "defers events": 429}[manner]} | complaint
            reply = {"items": [{"create": item}] * (len(body.splitlines()) // 2)}
        self.send_response_only(status, self.path)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.flush_headers()
        self.wfile.write(b"no header\r\n" * (manner == "bad headers") + b"\r\n" + json.dumps(reply).encode())

    do_POST = do_PUT = do_GET


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.url, server.asked, server.manner = f"http://127.0.0.1:{server.server_port}", [], "works"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def alertmanager(url, store):
    return AlertmanagerOutput("alertmanager", url, None, Outbox(store, "alertmanager"))


def elasticsearch(url, store):
    record(store, "one")
    return ElasticsearchOutput(ElasticsearchSettings(url=url), Outbox(store, "elasticsearch"))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://alerts:9093", "http://alerts:9093"),
        ("https://[::1]:9093/", "https://[::1]:9093"),
        ("https://alerts.example/hush", "https://alerts.example/…"),
        ("https://alerts.example?hush", "https://alerts.example/…"),
        ("https://hush:hush@alerts.example", "https://…"),
        ("https://hush:12/hush@alerts.example", "https://…"),
        ("http://alerts:hush/", "http://…"),
    ],
)
def test_only_scheme_host_and_port_are_shown(url, expected):
    assert shown(url) == expected


@pytest.mark.parametrize(
    ("output", "paths"),
    [
        (alertmanager, ["/api/v2/alerts", "/api/v2/alerts"]),
        (elasticsearch, ["/_index_template/logs-smid-default", "/logs-smid-default/_bulk"]),
    ],
)
def test_every_request_has_the_apis_path_after_the_urls_and_its_query(gateway, store, output, paths):
    output(gateway.url + TAIL, store).converge(FAULTY)
    asked = [urlsplit(it) for it in gateway.asked]
    assert [it.path for it in asked] == [f"/hushpath{path}" for path in paths]
    assert [parse_qs(it.query)["token"] for it in asked] == [["hush+query"]] * 2


@pytest.mark.parametrize("output", [alertmanager, elasticsearch])
@pytest.mark.parametrize("manner", ["refuses", "no HTTP", "bad headers", "closed", "bad port"])
def test_no_failure_quotes_the_url(gateway, store, caplog, output, manner):
    caplog.set_level(logging.DEBUG)
    gateway.manner = manner
    url = {"closed": f"http://127.0.0.1:{free_port()}", "bad port": "http://127.0.0.1:hush"}.get(manner, gateway.url)
    with pytest.raises(SmidError) as failure:
        output(url + TAIL, store).converge(FAULTY)
    assert "hush" not in f"{failure.value} {caplog.text}"
    assert manner == "bad port" or url in str(failure.value)


def test_no_answer_to_a_single_event_quotes_the_url(gateway, store, caplog):
    gateway.manner, output = "defers events", elasticsearch(gateway.url + TAIL, store)
    with pytest.raises(SmidError, match="429") as failure:
        output.converge(FAULTY)
    gateway.manner = "rejects events"
    output.converge(FAULTY)
    assert "rejected event" in caplog.text
    assert "hush" not in f"{failure.value} {caplog.text}"


@pytest.mark.parametrize("url", ["https://me:hush@127.0.0.1", "https://127.0.0.1?hush", "127.0.0.1/hush", ["hush"]])
def test_a_url_that_the_settings_refuse_is_not_quoted(tmp_path, url):
    for table in ({"alerts": {"alertmanager": [url]}}, {"alerts": {"url": url}}, {"elasticsearch": {"url": url}}):
        (file := tmp_path / "smid.toml").write_text(tomli_w.dumps(table))
        with pytest.raises(SmidError) as failure:
            load_settings(file)
        assert "hush" not in str(failure.value)


@pytest.mark.parametrize("in_its_file", [True, False], ids=["webhook in its file", "webhook in place of its file"])
def test_nothing_that_a_failing_daemon_leaves_or_shows_has_a_token(smid, gateway, in_its_file):
    gateway.manner, url = "refuses", gateway.url + TAIL
    (smid.folder / "hook").write_text(url)
    alerts = {"alertmanager": [url], "webhook_url_file": "hook" if in_its_file else url}
    smid.configure(alerts=alerts, elasticsearch={"url": url})
    smid.start()
    smid.xid(0, 79)
    until(lambda: smid.status()["problems"].keys() == {"alertmanager", "elasticsearch", "webhook"})
    smid.do("report", "-o", smid.folder / "report.html")
    results = [smid.run(*it) for it in (["status"], ["status", "--json"], ["config"], ["config", "--json"])]
    results.append(smid.run("events", "--cluster"))
    smid.stop()
    files = [smid.log, smid.folder / "report.html", *(it for it in (smid.folder / "state").rglob("*") if it.is_file())]
    assert all(
        f"{gateway.server_port}" in said and "hush" not in said for said in (it.stdout + it.stderr for it in results)
    )
    assert [file for file in files if b"hush" in file.read_bytes()] == []
