"""`smid scorer` while it follows a real API server: the time to become ready, its memory, and the race of
`placement_speed` while every node's heartbeat arrives once a minute. Then what the policies for exclusive pools cost.

The nodes and pods are made up, with about as many labels, images and fields as real ones have.
"""

import json
import multiprocessing
import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path
from statistics import median

import click
import psutil

from benchmarks.placement_speed import checkout_option, memory, node, race, report, start_baseline, start_scorer
from smid.cluster.kubernetes.api import MERGE, METADATA_LIST, NODES, Api, Object, pages
from smid.cluster.kubernetes.leases import Leases
from smid.placement.cluster.nodes import EXCLUSIVE
from tests.lab import rest
from tests.lab.kubernetes import Kube, control_plane
from tests.lab.wait import until
from tests.placement.site import HOME, install

PODS = "/api/v1/namespaces/default/pods"


def kube_node(made: Object) -> Object:
    labels = {f"feature.node.kubernetes.io/feature-{number}": "true" for number in range(60)}
    labels |= {"kubernetes.io/hostname": made["name"], "smid.io/health": made["health"], "smid.io/leaf": made["leaf"]}
    images = [{"names": [f"registry.example/image-{n}@sha256:{n:064}"], "sizeBytes": 10**9} for n in range(30)]
    capacity = {"cpu": "96", "memory": "768Gi", "pods": "110", "nvidia.com/gpu": "8"}
    status = {"capacity": capacity, "images": images, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": made["name"], "labels": labels}, "status": status}


def kube_pod(name: str, on: str, gpus: int) -> Object:
    limits = {"cpu": "4", "memory": "16Gi"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    settings = [{"name": f"SETTING_{number}", "value": "x" * 20} for number in range(20)]
    container = {"name": "main", "image": "none", "env": settings, "resources": {"limits": limits}}
    return {"metadata": {"name": name}, "spec": {"nodeName": on, "containers": [container]}}


def at_once(work: Callable[[Object], object], items: Iterable[Object]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, items))


def beat(api: Api, made: Object) -> None:
    Leases(api, HOME, None).beat(made["object"], json.dumps(made["vitals"]))


def fill(api: Api, nodes: list[Object], pods_each: int) -> None:
    def create(made: Object) -> None:
        name = made["name"]
        made["object"] = {"metadata": api.call("POST", NODES, kube_node(made))["metadata"]}
        for number in range(pods_each):
            api.call("POST", PODS, kube_pod(f"{name}-{number}", name, 0 if number else made["in_use"]))

    at_once(create, nodes)
    at_once(lambda made: beat(api, made), nodes)


def keep_beating(kubeconfig: Path, nodes: list[Object]) -> None:
    api, due = Api(kubeconfig), time.monotonic()
    for made in cycle(nodes):
        beat(api, made)
        due += 60 / len(nodes)
        time.sleep(max(0, due - time.monotonic()))


def started(stack: ExitStack, kube: Kube, checkout: Path | None) -> tuple[int, int]:
    def ready() -> bool:
        with suppress(rest.ApiError):
            return bool(rest.call(port, "GET", "/readyz"))
        return False

    begun = time.monotonic()
    port, pid = start_scorer(stack, f"--kubeconfig={kube.kubeconfig}", checkout)
    until(ready, 900, "the scorer")
    cpu = sum(psutil.Process(pid).cpu_times()[:2])
    print(f"  {checkout or 'smid'}: ready after {time.monotonic() - begun:.1f} s, with {cpu:.1f} s of CPU", flush=True)
    return port, pid


def admission(api: Api, nodes: list[Object]) -> None:
    def asked(namespace: str) -> float:
        begun = time.perf_counter()
        api.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", kube_pod("trial", nodes[-1]["name"], 1))
        return 1000 * (time.perf_counter() - begun)

    def listed() -> int:
        return sum(len(page.items) for page in pages(api, NODES, METADATA_LIST, labelSelector=EXCLUSIVE))

    label = {"metadata": {"labels": {"smid.io/pool": "exclusive"}}}
    for count in (0, len(nodes) // 50, len(nodes) // 5):
        at_once(lambda made: api.call("PATCH", f"{NODES}/{made['name']}", label, MERGE), nodes[:count])
        begun = time.monotonic()
        while listed() < count:
            if time.monotonic() > begun + 900:
                raise click.ClickException("the scorer did not list the exclusive nodes")
            time.sleep(2)
        checked, exempt = map(median, zip(*((asked("default"), asked(HOME)) for _ in range(200)), strict=True))
        print(f"  {count:,} exclusive nodes: a pod is admitted in {checked:.1f} ms, an exempt one in {exempt:.1f}")


@click.command(help=__doc__)
@click.option("--nodes", "size", type=click.IntRange(1), default=5000)
@click.option("--pods-each", type=click.IntRange(0), default=4)
@click.option("--rounds", type=click.IntRange(2), default=500)
@checkout_option
def main(size: int, pods_each: int, rounds: int, checkout: Path | None) -> None:
    rng = random.Random(0)
    nodes = [node(number, rng) | {"in_use": rng.choice([0, 0, 1, 2, 4, 8])} for number in range(size)]
    with ExitStack() as stack:
        baseline, kube = start_baseline(stack), stack.enter_context(control_plane())
        install(kube)
        fill(api := Api(kube.kubeconfig), nodes, pods_each)
        print(f"{size:,} nodes and {size * pods_each:,} pods", flush=True)
        with ExitStack() as running:
            heart = multiprocessing.get_context("fork").Process(target=keep_beating, args=[kube.kubeconfig, nodes])
            heart.start()
            running.callback(heart.terminate)
            port, pid = started(running, kube, None)
            other = started(running, kube, checkout) if checkout else None
            report(race([made["name"] for made in nodes], rounds, baseline, port, other and other[0]))
            print(f"  memory: {memory(pid)}" + (f"; the other's: {memory(other[1])}" if other else ""))
            print(f"  following takes {psutil.Process(pid).cpu_percent(10):.0f}% of a core")
            heart.terminate()
            admission(api, nodes)


if __name__ == "__main__":
    main()
