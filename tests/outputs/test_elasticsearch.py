import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from smid.model.errors import SmidError
from smid.model.event import Event
from smid.model.settings import ElasticsearchSettings
from smid.outputs.elasticsearch import ElasticsearchOutput
from smid.store.outbox import Outbox
from tests.lab.kubernetes import unique
from tests.lab.proxy import Proxy
from tests.outputs.samples import record, status_of
from tests.outputs.samples import store as store

STATUS = status_of()


@pytest.fixture
def stream():
    return unique("logs-smid")


def output_of(store, url, stream="logs-smid-default", cursor="elasticsearch", **settings):
    return ElasticsearchOutput(ElasticsearchSettings(url=url, data_stream=stream, **settings), Outbox(store, cursor))


def backlog(store):
    return Outbox(store, "elasticsearch").backlog


def indexed(search, stream, query=None):
    return sorted(hit["_id"] for hit in search.documents(stream, query))


def test_events_reach_a_data_stream_with_explicit_mappings(search, store, stream):
    fields = {"pci": "0000:18:00.0", "code": 79, "lines": ["GPU has fallen off the bus"], "extra": "2024-01-01"}
    ids = record(store, Event("incident-opened", "lost", fields), *["more"] * 600)
    output_of(store, search.url, stream).converge(STATUS)
    assert (indexed(search, stream), backlog(store)) == (sorted(ids), 0)
    assert search.request("GET", f"/_data_stream/{stream}")["data_streams"]
    [index] = search.request("GET", f"/{stream}/_mapping").values()
    kinds = {name: field["type"] for name, field in index["mappings"]["properties"]["smid"]["properties"].items()}
    assert [kinds[name] for name in fields] == ["keyword", "long", "text", "keyword"]
    assert indexed(search, stream, {"term": {"event.action": "incident-opened"}}) == ids[:1]


def test_events_sent_again_after_a_crash_make_no_twins(search, store, stream):
    ids = record(store, "one", "two")
    output_of(store, search.url, stream, cursor="lost in the crash").converge(STATUS)
    output_of(store, search.url, stream).converge(STATUS)
    assert (indexed(search, stream), backlog(store)) == (sorted(ids), 0)


def test_an_outage_loses_nothing(search, store, stream):
    with Proxy(search.port) as proxy:
        output = output_of(store, f"http://127.0.0.1:{proxy.port}", stream)
        output.converge(STATUS)
        proxy.cut()
        ids = record(store, "one", "two")
        with pytest.raises(SmidError, match=str(proxy.port)):
            output.converge(STATUS)
        proxy.mend()
        output.converge(STATUS)
    assert indexed(search, stream) == sorted(ids)


def test_a_rejected_event_is_counted_and_passed(search, store, stream):
    first, _, last = record(store, "one", Event("finding", "bad", {"code": "no number"}), "three")
    output = output_of(store, search.url, stream)
    output.converge(STATUS)
    assert (indexed(search, stream), output.rejected, backlog(store)) == (sorted([first, last]), 1, 0)


def test_a_full_index_keeps_events_waiting(search, store, stream):
    output, ids = output_of(store, search.url, stream), record(store, "one")
    output.converge(STATUS)
    search.request("PUT", f"/{stream}/_settings", {"index.blocks.read_only_allow_delete": True})
    ids += record(store, "two", "three")
    with pytest.raises(SmidError, match="429"):
        output.converge(STATUS)
    assert backlog(store) == 2
    search.request("PUT", f"/{stream}/_settings", {"index.blocks.read_only_allow_delete": None})
    output.converge(STATUS)
    assert indexed(search, stream) == sorted(ids)


class Guarded(BaseHTTPRequestHandler):
    """What the real engine has no security for: one API key, which may write small batches and install no template."""

    def do_PUT(self):
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        if self.headers["Authorization"] != "ApiKey new-secret":
            status, reply = 401, {"error": {"type": "security_exception", "reason": self.headers["Authorization"]}}
        elif "_bulk" not in self.path:
            status, reply = 403, {"error": {"type": "security_exception", "reason": "unauthorized"}}
        elif len(lines) > 4:
            status, reply = 413, {}
        else:
            self.server.ids += [json.loads(line)["create"]["_id"] for line in lines[::2]]
            status, reply = 200, {"items": [{"create": {"status": 201}}] * (len(lines) // 2)}
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PUT


@pytest.fixture
def guarded():
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        server.ids, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("old", ["old-secret\n", "old-secret\nsecond line\n", None])
def test_a_bad_key_is_never_shown_and_its_replacement_ships_all_in_order(guarded, store, tmp_path, old):
    key, ids = tmp_path / "key", record(store, *"abcde")
    if old:
        key.write_text(old)
    output = output_of(store, guarded.url, api_key_file=key)
    with pytest.raises(SmidError) as failure:
        output.converge(STATUS)
    assert "old-secret" not in str(failure.value)
    key.write_text("new-secret\n")
    output.converge(STATUS)
    assert guarded.ids == ids
