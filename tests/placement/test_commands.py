"""`smid place` and `smid scorer` as processes, on a cluster file."""

import json
import re
import signal
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection

import pytest

from smid.placement.extender.server import MOST_BODY, MOST_BUFFERED, MOST_CLIENTS, HttpReply, bind
from smid.placement.files import MOST_FILE, MOST_LINE
from tests.lab import rest
from tests.lab.install import need_conda
from tests.lab.server import Server
from tests.lab.wait import until
from tests.placement.support import SMID, Scorer, pod

NODE = {"gpus": 8, "model": "H100", "cpu_milli": 96000, "memory_mib": 786432, "leaf": "su1", "nvlink_domain": None}
NODES = [NODE | {"name": "n1"}, NODE | {"name": "n2"}, NODE | {"name": "n3", "health": "faulty"}]
REQUEST = {"Pod": pod("p"), "NodeNames": ["n1", "n2", "n3"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    path = tmp_path_factory.mktemp("placement") / "cluster.json"
    path.write_text(json.dumps({"nodes": NODES}))
    return path


@pytest.fixture(scope="module")
def scorer(cluster):
    with Scorer(cluster.parent, "--cluster", cluster) as scorer:
        scorer.ready()
        yield scorer
    assert scorer.process.returncode == 0
    assert "Traceback" not in scorer.log.read_text()


def smid(*arguments, stdin=""):
    argv = [*SMID, *map(str, arguments)]
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=120, check=False)


def test_each_line_is_answered_before_the_next_is_read(cluster):
    argv = [*SMID, "place", "--cluster", cluster, "--stream"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(**line):
            print(json.dumps(line), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        pods = [{"node": name, "gpus": list(range(8))} for name in ("n1", "n2")]
        assert ask(name="j1", pods=2, gpus=8, topology="singleSwitch") == {"name": "j1", "placed": True, "pods": pods}
        assert ask(name="j2", gpus=0.46)["placed"] is False
        assert ask(release="j1") == {"released": "j1"}
        assert ask(name="j2", gpus=0.46)["pods"] == [{"node": "n1", "gpus": [0]}]
    assert process.returncode == 0


def test_bad_lines_get_an_error_each_and_the_stream_goes_on(cluster):
    causes = {
        '{"name": "j"}': "placed already",
        '{"name": "k", "gpus": 1.5}': "whole number",
        '{"name": "k", "gpu": 1}': "unknown field `gpu`",
        '{"name": "k", "topology": "singleswitch"}': "write one of none, bestEffort, singleSwitch, singleDomain",
        '{"release": "k"}': "no job named k",
        "[" * 100: "nested",
        "x" * 3 * MOST_LINE: "longer than",
    }
    lines = ['\ufeff{"name": "j"}\r', *causes, "", '{"release": "j"}']
    done = smid("place", "--cluster", cluster, "--stream", stdin="\n".join(lines))
    first, *errors, last = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr, first["placed"], last) == (3, "", True, {"released": "j"})
    for number, (error, cause) in enumerate(zip(errors, causes.values(), strict=True), 2):
        assert cause in error["error"] and error["line"] == number


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([NODES[0], NODES[0]], "two nodes are named n1"),
        ([{"name": "n1"}], "missing required field `gpus` - at `$.nodes[0]`"),
        ([NODES[0] | {"helth": "faulty"}], "unknown field `helth`"),
        ([NODES[0] | {"gpus": 10**6}], "<= 128"),
        ([NODES[0] | {"health": "OK"}], "`$.nodes[0].health`; write one of healthy, degraded, unknown, faulty"),
    ],
)
def test_a_bad_cluster_file_is_one_line_and_exit_3(nodes, cause):
    done = smid("place", "--cluster", "-", stdin=json.dumps({"nodes": nodes}))
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert cause in done.stderr


def test_a_cluster_file_that_is_no_json_is_refused_with_the_line():
    done = smid("place", "--cluster", "-", stdin='\ufeff{"nodes": [\r\n\r\n# rack 2\r\n]}')
    assert (done.returncode, done.stderr) == (3, "smid: -: JSON is malformed: invalid character (line 3)\n")


def test_the_cluster_file_of_smid_fabric_serves_too():
    nodes = [NODES[0] | {"guids": ["e09d:7303:007a:4bd8"]}]
    assert smid("place", "--cluster", "-", stdin=json.dumps({"nodes": nodes})).returncode == 0


def test_a_person_is_told_when_faulty_nodes_take_work(cluster):
    done = smid("place", "--cluster", "-", stdin=json.dumps({"nodes": NODES[2:]}))
    assert "Pod 0: n3" in done.stdout and "reads faulty" in done.stdout
    assert "reads faulty" not in smid("place", "--cluster", cluster).stdout


def test_an_oversized_cluster_file_is_refused(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(MOST_FILE + 1)
    assert "larger than 64 MiB" in smid("place", "--cluster", tmp_path / "big").stderr


def test_explain_gives_each_node_its_factors_or_its_refusal(cluster):
    answer = json.loads(smid("place", "--cluster", cluster, "--gpus=2", "--explain", "--json").stdout)
    best, _, refused = answer["nodes"]
    assert best["node"] == answer["pods"][0]["node"]
    assert best["cost"] == pytest.approx(sum(best["factors"].values()), abs=0.01)
    assert refused == {"node": "n3", "refused": "the node is faulty"}
    assert answer["fragmentation"]["free"] == 16
    streamed = smid("place", "--cluster", cluster, "--stream", "--explain", stdin='{"name": "job", "gpus": 2}')
    assert json.loads(streamed.stdout) == answer
    text = smid("place", "--cluster", cluster, "--gpus=8", "--pods=3", "--explain")
    assert text.returncode == 1
    assert all(part in text.stdout for part in ("only 2 of 3 pods", "n3: the node is faulty", "Fragmentation: 0%"))


def test_the_scorer_filters_ranks_and_counts(scorer):
    assert scorer.post("/filter", REQUEST)["NodeNames"] == ["n1", "n2"]
    assert scorer.post("/prioritize", REQUEST)[0] == {"Host": "n1", "Score": 10}
    assert scorer.post("/filter", REQUEST | {"Pod": pod("huge", 9)})["NodeNames"] == []
    assert scorer.metric('requests_total{code="200",path="/prioritize"}') >= 1


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status"),
    [
        ("POST", "/filter", "{", {}, 400),
        ("POST", "/filter", "[" * 100_000, {}, 400),
        ("POST", "/filter", None, {"Content-Length": str(MOST_BODY + 1)}, 413),
        ("POST", "/filter", None, {"Content-Length": "-1"}, 411),
        ("GET", "/filter", None, {}, 405),
        ("POST", "/bind", "{}", {}, 404),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_status_and_a_cause(scorer, method, path, body, headers, status):
    with pytest.raises(rest.ApiError) as caught:
        rest.call(scorer.port, method, path, body, headers=headers)
    assert caught.value.status == status
    assert json.loads(caught.value.body)["Error"]


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"\x16\x03 nonsense\r\n", [400]),
        (b"HEAD /healthz HTTP/1.1\r\n\r\n", [501]),
        (b"GET /healthz HTTP/1.0\n\n", [200]),
        (b"GET /healthz?x HTTP/1.1\r\n\r\nGET /none HTTP/1.1\r\nCONNECTION: Close\r\n\r\n", [200, 404]),
        (
            b"POST /filter HTTP/1.1\r\nExpect: 100-continue\r\nConnection: close\r\ncontent-length:2\r\n\r\n{}",
            [100, 400],
        ),
        (b"POST /filter HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", [411]),
        (b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 101, [431]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_request_on_a_connection_is_answered_until_one_ends_it(scorer, sent, statuses):
    with socket.create_connection(("127.0.0.1", scorer.port), timeout=30) as client, client.makefile("rb") as replies:
        client.sendall(sent)
        assert list(map(int, re.findall(rb"HTTP/1.1 (\d+) ", replies.read()))) == statuses


def test_a_connection_is_ended_after_a_while_so_that_the_service_chooses_again(monkeypatch):
    def closes():
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
            connection.request("GET", "/healthz")
            return connection.getresponse().will_close

    server = bind("127.0.0.1:0", lambda *request: HttpReply(HTTPStatus.OK, b""), None)
    threading.Thread(target=server.serve, daemon=True).start()
    with closing(server):
        for life, closed in ((3600, False), (-1, True)):
            monkeypatch.setattr("smid.placement.extender.server.CONNECTION_LIFE", life)
            assert closes() == closed


def test_a_port_of_the_kernels_choice_is_closed_while_it_hangs_and_is_free_once_it_is_killed(cluster, tmp_path):
    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with Server([*SMID, "scorer", "--listen=127.0.0.1:0", "--cluster", cluster], tmp_path / "log") as hung:
        port = int(until(lambda: re.search(r":(\d+)\n", hung.log.read_text()), 90)[1])
        hung.process.send_signal(signal.SIGSTOP)
        until(lambda: not listening())
        hung.process.send_signal(signal.SIGCONT)
        hung.wait_ready(lambda: rest.call(port, "GET", "/readyz"))
    until(lambda: not listening())


def test_idle_and_slow_clients_neither_stall_it_nor_displace_the_scheduler(scorer):
    def ask(connection):
        connection.request("POST", "/filter", json.dumps(REQUEST))
        return json.load(connection.getresponse())["NodeNames"]

    with ExitStack() as stack:
        stack.callback((scheduler := HTTPConnection("127.0.0.1", scorer.port, timeout=30)).close)
        assert ask(scheduler) == ask(scheduler)
        for number in range(2 * MOST_CLIENTS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", scorer.port)))
            client.sendall([b"", b"POST /fil", b"POST /filter HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"][number % 3])
        assert scorer.post("/filter", REQUEST)["NodeNames"] == ask(scheduler) == ["n1", "n2"]


@pytest.mark.parametrize(
    ("start", "pieces"),
    [(b"", 99), (b"Content-Length: %d\r\n\r\n" % MOST_BODY, 1000)],
    ids=["headers", "body"],
)
@pytest.mark.slow
def test_when_unfinished_requests_grow_too_large_the_oldest_makes_way(scorer, start, pieces):
    unfinished = b"POST /filter HTTP/1.1\r\n" + start + b"X: %b\r\n" % (b"x" * 65000) * pieces
    with ExitStack() as stack:
        clients = []
        for _ in range(MOST_BUFFERED // len(unfinished) + 1):
            clients.append(stack.enter_context(socket.create_connection(("127.0.0.1", scorer.port), timeout=30)))
            clients[-1].sendall(unfinished)
        with suppress(ConnectionResetError):
            assert clients[0].recv(1) == b""
        assert scorer.post("/filter", REQUEST)["NodeNames"] == ["n1", "n2"]


@pytest.mark.lab
def test_tls_can_require_a_client_certificate(cluster, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = [
        need_conda("kubernetes") / "bin/openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=lab",
    ]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(make, capture_output=True, check=True)
    known, stranger = (ssl.create_default_context(cafile=cert) for _ in range(2))
    known.load_cert_chain(cert, key)
    with Scorer(
        tmp_path, "--cluster", cluster, "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert
    ) as scorer:
        scorer.ready(known)
        with socket.create_connection(("127.0.0.1", scorer.port)):  # one that never shakes hands
            assert scorer.post("/filter", REQUEST, tls=known)["NodeNames"] == ["n1", "n2"]
        with pytest.raises(OSError):
            scorer.post("/filter", REQUEST, tls=stranger)
    assert "Traceback" not in scorer.log.read_text()


@pytest.mark.slow
def test_an_address_that_is_wrong_or_taken_is_one_line(cluster, scorer):
    for listen, cause in (("9836", "write HOST:PORT"), (f"127.0.0.1:{scorer.port}", "already in use")):
        done = smid("scorer", "--cluster", cluster, "--listen", listen)
        assert done.returncode == 3 and cause in done.stderr
