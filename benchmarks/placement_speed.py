"""`filter` plus `prioritize` over HTTP: `smid scorer` beside an extender on `http.server` and `json` that does nothing.

Both get the same requests in turn, on kept connections. Every node has vitals, 2% are faulty, each request is for a new
pod, and the names come in another order each time. Replies are read, and not parsed. `shipped` is what the shipped
configuration asks in their place: `choose`, and then `filter` on the one node left.
"""

import json
import multiprocessing
import random
import re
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
import psutil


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


def ask(connection: HTTPConnection, path: str, body: bytes) -> tuple[float, bytes]:
    """The milliseconds, and the reply."""
    started = time.perf_counter()
    connection.request("POST", path, body)
    reply = connection.getresponse()
    text = reply.read()
    if reply.status != 200:
        sys.exit(f"{path} answered {reply.status}")
    return 1000 * (time.perf_counter() - started), text


def both_verbs(connection: HTTPConnection, body: bytes) -> float:
    return sum(ask(connection, path, body)[0] for path in ("/filter", "/prioritize"))


def shipped(connection: HTTPConnection, body: bytes) -> float:
    first, reply = ask(connection, "/choose", body)
    left = json.dumps(json.loads(body) | {"NodeNames": json.loads(reply)["NodeNames"]}).encode()
    return first + ask(connection, "/filter", left)[0]


def start_scorer(stack: ExitStack, source: str, checkout: Path | None = None) -> tuple[int, int]:
    """Its port and process id."""
    argv = [sys.executable, "-m", "smid", "scorer", "--listen=127.0.0.1:0", source]
    scorer = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, cwd=checkout))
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


def race(names: list[str], rounds: int, baseline: int, ours: int, other: int | None) -> dict[str, list[float]]:
    """The milliseconds that each way of asking took, pod by pod."""
    rng = random.Random(0)
    ways = {"nothing": (both_verbs, baseline), "smid": (both_verbs, ours), "shipped": (shipped, ours)}
    ways |= {"other": (both_verbs, other)} if other else {}
    connections = {name: HTTPConnection("127.0.0.1", port) for name, (_, port) in ways.items()}
    times: dict[str, list[float]] = {name: [] for name in ways}
    for number in range(rounds):
        bodies = [request(2 * number + own, names, rng) for own in (0, 1)]  # smid must not see the same one twice
        for name, (way, _) in ways.items():
            times[name].append(way(connections[name], bodies[name == "shipped"]))
    return times


def report(times: dict[str, list[float]]) -> None:
    for name, samples in times.items():
        ratio, p99 = median(samples) / median(times["nothing"]), quantiles(samples, n=100, method="inclusive")[-1]
        print(f"  {name:8} median {median(samples):6.2f} ms  p99 {p99:6.2f} ms  ratio {ratio:.2f}", flush=True)


def memory(pid: int) -> str:
    status = Path(f"/proc/{pid}/status").read_text()
    now, peak = (int(status.partition(key)[2].split()[0]) / 1024 for key in ("VmRSS:", "VmHWM:"))
    beside = sum(child.memory_full_info().uss for child in psutil.Process(pid).children()) / 2**20
    return f"{now + beside:.0f} MiB, at most {peak + beside:.0f}"


def measure(size: int, rounds: int, checkout: Path | None) -> None:
    rng = random.Random(0)
    with ExitStack() as stack:
        baseline = start_baseline(stack)
        nodes = [node(number, rng) for number in range(size)]
        cluster = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "cluster.json"
        cluster.write_text(json.dumps({"nodes": nodes}))
        port, pid = start_scorer(stack, f"--cluster={cluster}")
        other = start_scorer(stack, f"--cluster={cluster}", checkout)[0] if checkout else None
        times = race([node["name"] for node in nodes], rounds, baseline, port, other)
        print(f"{size:,} nodes: {memory(pid)}")
    report(times)


checkout_option = click.option(
    "--other", "checkout", type=click.Path(exists=True, path_type=Path), help="Another checkout of smid, to race too."
)


@click.command(help=__doc__)
@click.option("--nodes", "sizes", type=click.IntRange(1), multiple=True, default=[1000, 5000, 10000, 25000, 50000])
@click.option("--rounds", type=click.IntRange(2), default=200)
@checkout_option
def main(sizes: list[int], rounds: int, checkout: Path | None) -> None:
    for size in sizes:
        measure(size, rounds, checkout)


if __name__ == "__main__":
    main()
