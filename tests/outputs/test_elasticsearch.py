import base64
import json
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from smid.model.errors import SmidError
from smid.model.event import Event
from smid.model.event_filter import EventFilter
from smid.model.event_types import EventType
from smid.model.settings import ElasticsearchSettings
from smid.outputs.alerts.webhook import WebhookOutput
from smid.outputs.elasticsearch.client import address, search_events
from smid.outputs.elasticsearch.output import REJECTED_FILE, ElasticsearchOutput
from smid.store.outbox import Outbox
from tests.lab.install import need_debian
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
    ids = record(store, Event(EventType.INCIDENT_OPENED, "lost", fields), *["more"] * 600)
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


def test_a_rejected_event_is_set_aside_counted_and_passed(search, store, stream, tmp_path):
    first, bad, last = record(store, "one", Event(EventType.FINDING, "bad", {"code": "no number"}), "three")
    settings, counters = ElasticsearchSettings(url=search.url, data_stream=stream), Counter()
    ElasticsearchOutput(settings, Outbox(store, "elasticsearch"), tmp_path, counters).converge(STATUS)
    assert (indexed(search, stream), backlog(store)) == (sorted([first, last]), 0)
    aside = json.loads((tmp_path / REJECTED_FILE).read_text())
    assert (aside["document"]["event"]["id"], "smid.code" in aside["rejected"]) == (bad, True)
    assert counters == {"elasticsearch_rejected_events": 1}


def test_a_server_without_lifecycles_still_gets_the_template_and_the_events(search, store, stream, caplog):
    ids = record(store, "one")
    output_of(store, search.url, stream, retention=30 * 86400).converge(STATUS)
    assert indexed(search, stream) == ids
    assert search.request("GET", f"/_data_stream/{stream}")["data_streams"]
    assert "refused the retention" in caplog.text


def find(settings, limit=100, node=None, **filters):
    wanted = EventFilter(nodes=frozenset([node] if node else []), **filters)
    return [event["message"] for event in search_events(settings, wanted, limit)]


def test_events_of_one_millisecond_keep_their_order_however_the_server_stores_them(search, store, stream):
    events = [Event(EventType.FINDING, name).document("n", 1.7e9, None, at) for at, name in enumerate("abcdef", 1)]
    store.save(store.state, [], [events[at] for at in (3, 0, 5, 1, 4, 2)])
    output_of(store, search.url, stream).converge(STATUS)
    indexed(search, stream)
    settings = ElasticsearchSettings(url=search.url, data_stream=stream)
    assert (find(settings), find(settings, limit=None), find(settings, limit=2)) == ([*"abcdef"], [*"abcdef"], [*"ef"])


def test_a_search_filters_by_exact_terms_and_gives_the_newest_in_order(search, store, stream):
    gpu = {"pci": "0000:18:00.0", "uuid": "GPU-1", "serial": "165", "reason": "xid-79", "incident": "a1"}
    record(store, Event(EventType.INCIDENT_OPENED, "old", gpu), age=7200)
    record(store, Event(EventType.INCIDENT_UPDATED, "new", gpu | {"signal": "gpu-lost"}), *"abc")
    output_of(store, search.url, stream).converge(STATUS)
    indexed(search, stream)
    settings, hour_ago = ElasticsearchSettings(url=search.url, data_stream=stream), time.time() - 3600
    assert find(settings, node="n") == ["old", "new", *"abc"]
    assert find(settings, limit=2) == ["b", "c"]
    assert find(settings, until=hour_ago, limit=10**6) == ["old"]
    assert find(settings, since=hour_ago, incident="a1") == find(settings, reason="gpu-lost") == ["new"]
    for name in ("0000:18:00.0", "GPU-1", "165"):
        assert find(settings, gpu=name, reason="xid-79") == ["old", "new"]
    for syntax in ("*", "GPU-*", 'n" OR "', "/.*/"):
        assert find(settings, gpu=syntax) == find(settings, node=syntax) == []


def test_a_search_shows_no_twins_of_events_whose_reply_was_lost_across_a_rollover(search, store, stream):
    def event(message, second):
        return Event(EventType.FINDING, message).document("n", 1.7e9 + second)

    store.save(store.state, [], [event("a", 0), event("b", 1), event("c", 2), event("d", 2)])
    for cursor in ("reply lost", "lost again"):
        output_of(store, search.url, stream, cursor=cursor).converge(STATUS)
        search.request("POST", f"/{stream}/_rollover")
    store.save(store.state, [], [event("e", 2)])
    output_of(store, search.url, stream).converge(STATUS)
    assert len(indexed(search, stream)) == 13
    settings = ElasticsearchSettings(url=search.url, data_stream=stream)
    assert (find(settings), find(settings, limit=4)) == ([*"abcde"], [*"bcde"])


def test_a_search_that_fails_says_why(search, stream):
    with pytest.raises(SmidError, match="no such index"):
        find(ElasticsearchSettings(url=search.url, data_stream=stream))
    with Proxy(search.port) as proxy:
        proxy.cut()
        with pytest.raises(SmidError, match="refused"):
            find(ElasticsearchSettings(url=f"http://127.0.0.1:{proxy.port}"))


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


def test_a_cluster_with_no_room_for_a_shard_keeps_events_waiting(search, store, stream):
    output, ids = output_of(store, search.url, stream), record(store, "one")
    search.request("PUT", f"/{unique('filler')}")
    search.request("PUT", "/_cluster/settings", {"transient": {"cluster.max_shards_per_node": 1}})
    try:
        with pytest.raises(SmidError, match="shards"):
            output.converge(STATUS)
    finally:
        search.request("PUT", "/_cluster/settings", {"transient": {"cluster.max_shards_per_node": None}})
    output.converge(STATUS)
    assert indexed(search, stream) == ids


def test_a_missing_ingest_pipeline_keeps_events_waiting(search, store, stream):
    output, _ = output_of(store, search.url, stream), record(store, "one")
    output.converge(STATUS)
    search.request("PUT", f"/{stream}/_settings", {"index.default_pipeline": "deleted"})
    record(store, "two")
    with pytest.raises(SmidError, match="pipeline"):
        output.converge(STATUS)
    assert backlog(store) == 1


class Guarded(BaseHTTPRequestHandler):
    """What the real engine has no security for: one secret, which may write small batches."""

    def do_PUT(self):
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        if self.headers["Authorization"] != self.server.authorization:
            status, reply = 401, {"error": {"type": "security_exception", "reason": self.headers["Authorization"]}}
        elif "_bulk" not in self.path and self.server.manages:
            self.server.put[self.path] = json.loads(lines[0])
            status, reply = 200, {"acknowledged": True}
        elif "_bulk" not in self.path:
            status, reply = 403, {"error": {"type": "security_exception", "reason": "unauthorized"}}
        elif len(lines) > 4:
            status, reply = 413, {}
        else:
            self.server.ids += [json.loads(line)["create"]["_id"] for line in lines[::2]]
            status, reply = 200, {"items": [{"create": self.server.item}] * (len(lines) // 2)}
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Elastic-Product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PUT


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.ids, server.put, server.manages, server.authorization = [], {}, False, "ApiKey new-secret"
        server.item = {"status": 201}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def guarded():
    with serving() as server:
        yield server


@pytest.fixture
def secured(tmp_path):
    """Behind TLS, with a certificate from the CA in `ca`. `stranger` is another CA."""

    def certificate(name, *more):
        argv = [need_debian("openssl", ["openssl"]), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
        argv += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
        subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)
        return tmp_path / f"{name}.pem"

    ca, stranger = (certificate(name, "-addext", "keyUsage=keyCertSign") for name in ("ca", "stranger"))
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate("server", "-CA", ca, "-CAkey", "ca.key", *leaf), tmp_path / "server.key")
    with serving(tls) as server:
        server.ca, server.stranger = ca, stranger
        yield server


@pytest.fixture
def key(tmp_path):
    (tmp_path / "key").write_text("new-secret\n")
    return tmp_path / "key"


def test_an_event_that_went_to_the_failure_store_counts_as_rejected(guarded, store, key, tmp_path):
    guarded.item, [lost] = {"status": 201, "failure_store": "used"}, record(store, "one")
    settings = ElasticsearchSettings(url=guarded.url, api_key_file=key)
    ElasticsearchOutput(settings, Outbox(store, "elasticsearch"), tmp_path).converge(STATUS)
    aside = json.loads((tmp_path / REJECTED_FILE).read_text())
    assert (aside["document"]["event"]["id"], backlog(store)) == (lost, 0)


@pytest.mark.lab
def test_tls_trusts_only_the_given_ca(secured, store, key):
    ids = record(store, "one")
    for ca_file in (None, secured.stranger, key, key.with_name("absent")):
        with pytest.raises(SmidError, match="certificate"):
            output_of(store, secured.url, api_key_file=key, ca_file=ca_file).converge(STATUS)
    assert secured.ids == []
    output_of(store, secured.url, api_key_file=key, ca_file=secured.ca).converge(STATUS)
    assert secured.ids == ids


@pytest.mark.lab
def test_without_a_ca_file_tls_trusts_the_hosts_authorities(secured, store, key, monkeypatch):
    ids = record(store, "one")
    monkeypatch.setenv("SSL_CERT_FILE", str(secured.ca))
    output_of(store, secured.url, api_key_file=key).converge(STATUS)
    assert secured.ids == ids


@pytest.mark.lab
@pytest.mark.parametrize(("ca", "failure"), [("stranger", "certificate verify failed"), ("ca", "answered 401")])
def test_a_webhook_is_reached_only_through_a_trusted_certificate(secured, store, key, ca, failure):
    key.write_text(secured.url)
    output = WebhookOutput(key, getattr(secured, ca), Outbox(store, "webhook"))
    record(store, Event(EventType.STORE_CORRUPT, "corrupt"))
    with pytest.raises(SmidError, match=failure):
        output.converge(STATUS)


@pytest.mark.lab
def test_a_password_is_sent_and_a_wrong_one_is_never_shown(secured, store, key, caplog):
    ids, encoded = record(store, "one"), base64.b64encode(b"smid:new-secret").decode()
    output = output_of(store, secured.url, username="smid", password_file=key, ca_file=secured.ca)
    with pytest.raises(SmidError, match="401") as failure:
        output.converge(STATUS)
    assert [it for it in (encoded, "new-secret") if it in f"{failure.value} {caplog.text}"] == []
    secured.authorization = f"Basic {encoded}"
    output.converge(STATUS)
    assert secured.ids == ids


def test_a_missing_file_stands_for_the_systemd_credential_of_its_name(guarded, store, key, monkeypatch):
    ids, output = record(store, "one"), output_of(store, guarded.url, api_key_file=key.parent / "etc/key")
    with pytest.raises(SmidError, match="No such file"):
        output.converge(STATUS)
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(key.parent))
    output.converge(STATUS)
    assert guarded.ids == ids


@pytest.mark.parametrize(("seconds", "duration"), [(30 * 86400, "30d"), (5400, "5400s")])
def test_retention_goes_into_the_template_and_onto_the_existing_stream(guarded, store, key, seconds, duration):
    guarded.manages = True
    output_of(store, guarded.url, api_key_file=key, retention=seconds).converge(STATUS)
    # The shapes are IndexTemplateMapping and DataStreamLifecycle in Elastic's API specification.
    assert guarded.put["/_index_template/logs-smid-default"]["template"]["lifecycle"] == {"data_retention": duration}
    assert guarded.put["/_data_stream/logs-smid-default/_lifecycle"] == {"data_retention": duration}


def cloud_id(text):
    return f"name:{base64.b64encode(text.encode()).decode()}"


@pytest.mark.lab
def test_a_cloud_id_names_the_server(secured, store, key):
    ids, packed = record(store, "one"), cloud_id(f"0.0.1:{secured.server_port}$127$kibana")  # joined: 127.0.0.1
    output_of(store, "http://127.0.0.1:1", cloud_id=packed, api_key_file=key, ca_file=secured.ca).converge(STATUS)
    assert secured.ids == ids
    assert address(ElasticsearchSettings(cloud_id=cloud_id("example.com$es$kb"))) == "https://es.example.com:443"


@pytest.mark.parametrize("bad", ["name", "name:é", "name:!!!", cloud_id("example.com"), cloud_id("example.com:x$es")])
def test_a_bad_cloud_id_is_refused(bad):
    with pytest.raises(SmidError, match="no cloud id"):
        address(ElasticsearchSettings(cloud_id=bad))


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
