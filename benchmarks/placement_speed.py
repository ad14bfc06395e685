"""`filter` plus `prioritize` over HTTP: `smid scorer` beside an extender on `http.server` and `json` that does nothing.

Both get the same requests in turn, on kept connections. Every node has vitals, 2% are faulty, each request is for a new
pod, and the names come in another order each time. Replies are read, and not parsed.
"""

import json
import multiprocessing
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import click


class DoNothing(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        names = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["NodeNames"]
        reply = {"NodeNames": names} if self.path == "/filter" else [{"Host": name, "Score": 0} for name in names]
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Logging would slow the baseline down."""


def node(number: int, rng: random.Random) -> dict[str, Any]:
    gpus = [{"numa": gpu // 4, "link_group": 0, "nic": True, "temperature": rng.randint(30, 80)} for gpu in range(8)]
    return {
        "name": f"gpu-node-{number:05}",
        "gpus": 8,
        "cpu_milli": 96000,
        "memory_mib": 786432,
        "health": rng.choices(["healthy", "degraded", "faulty"], [95, 3, 2])[0],
        "leaf": f"leaf{number // 32}",
        "vitals": {"gpus": gpus, "io_pressure": rng.randint(0, 10)},
    }


def request(number: int, names: list[str], rng: random.Random) -> bytes:
    limits = {"nvidia.com/gpu": str(rng.choice([1, 2, 4, 8])), "cpu": f"{rng.randint(4, 32)}", "memory": "64Gi"}
    managed: list[Any] = [{"fieldsV1": {f"f:field-{field}": {} for field in range(80)}}]  # as many as a real pod brings
    pod = {
        "metadata": {"name": f"pod-{number}", "namespace": "ml", "uid": f"uid-{number}", "managedFields": managed},
        "spec": {"containers": [{"name": "main", "resources": {"limits": limits, "requests": limits}}]},
    }
    start = rng.randrange(len(names))
    return json.dumps({"Pod": pod, "Nodes": None, "NodeNames": names[start:] + names[:start]}).encode()


def both_verbs(connection: HTTPConnection, body: bytes) -> float:
    started = time.perf_counter()
    for path in ("/filter", "/prioritize"):
        connection.request("POST", path, body)
        reply = connection.getresponse()
        reply.read()
        if reply.status != 200:
            sys.exit(f"{path} answered {reply.status}")
    return 1000 * (time.perf_counter() - started)


def start_scorer(stack: ExitStack, nodes: list[dict[str, Any]]) -> tuple[int, int]:
    """Its port and process id."""
    cluster = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "cluster.json"
    cluster.write_text(json.dumps({"nodes": nodes}))
    argv = [sys.executable, "-m", "smid", "scorer", "--listen=127.0.0.1:0", f"--cluster={cluster}"]
    scorer = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True))
    stack.callback(scorer.terminate)
    assert scorer.stderr
    if not (port := re.search(r":(\d+)$", line := scorer.stderr.readline())):
        sys.exit(line)
    return int(port[1]), scorer.pid


def start_baseline(stack: ExitStack) -> int:
    server = stack.enter_context(HTTPServer(("127.0.0.1", 0), DoNothing))
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
    process.start()
    stack.callback(process.terminate)
    return server.server_port


def measure(size: int, rounds: int) -> str:
    rng = random.Random(0)
    with ExitStack() as stack:
        baseline = start_baseline(stack)
        nodes = [node(number, rng) for number in range(size)]
        port, pid = start_scorer(stack, nodes)
        connections = [HTTPConnection("127.0.0.1", number) for number in (port, baseline)]
        for connection in connections:
            connection.connect()
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        names = [node["name"] for node in nodes]
        bodies = (request(number, names, rng) for number in range(rounds))
        ours, theirs = zip(
            *([both_verbs(connection, body) for connection in connections] for body in bodies), strict=True
        )
        kib = int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0])
    times = "".join(f"{median(samples):10.2f}{quantiles(samples, n=20)[-1]:8.2f}" for samples in (ours, theirs))
    return f"{size:6}{times}{median(ours) / median(theirs):7.2f}{kib / 1024:10.0f}"


@click.command(help=__doc__)
@click.option("--nodes", "sizes", type=click.IntRange(1), multiple=True, default=[1000, 5000, 10000, 25000, 50000])
@click.option("--rounds", type=click.IntRange(2), default=200)
def main(sizes: list[int], rounds: int) -> None:
    print(" nodes  smid, ms     p95  nothing     p95  ratio  smid, MiB")
    for size in sizes:
        print(measure(size, rounds), flush=True)


if __name__ == "__main__":
    main()
