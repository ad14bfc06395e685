"""From a kernel line to a cordon seen by a watcher, beside a bare patch of the same node."""

import multiprocessing
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

from smid.cli.client import ask
from smid.cluster.kubernetes.api import MERGE, Api
from smid.model.control import Clear, GetStatus
from smid.model.status import Status
from smid.support.settings_file import load_settings
from tests.lab.kubernetes import control_plane
from tests.lab.smid import Smid
from tests.lab.wait import free_port, until

from .rig import made_up_host, report

ROUNDS = 60
FLOOD = 20_000  # lines a second
_LONGEST_FLOOD = 600
_BURST = 20  # lines, within what a pipe writes whole
_SERVER_SETTLES = 15  # one that has just started is slower, which would flatter the ratio
_REST = 0.3  # lets each round begin with the server and the daemon at rest
CHATTER = "IPv6: ADDRCONF(NETDEV_CHANGE): cali16b7bb8d9d5: link becomes ready "
XID_STORM = "NVRM: Xid (PCI:0000:2a:00): 13, pid=4711, name=train, Graphics Exception: ESR 0x504648=0x"


class Watcher:
    """Notes the time at which it sees the node's cordon change."""

    def __init__(self, api: Api, node: str) -> None:
        self._changes: queue.SimpleQueue[tuple[bool, float]] = queue.SimpleQueue()
        threading.Thread(target=self._watch, args=(api, node), daemon=True).start()

    def _watch(self, api: Api, node: str) -> None:
        cordoned, version = False, "0"
        while True:
            try:
                for event in api.watch(
                    "/api/v1/nodes", 45, fieldSelector=f"metadata.name={node}", resourceVersion=version
                ):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK" and event["object"]["spec"].get("unschedulable", False) != cordoned:
                        cordoned = not cordoned
                        self._changes.put((cordoned, time.perf_counter()))
            except Exception:  # the server has been stopped
                return

    def sees(self, cordoned: bool) -> float:
        seen, at = self._changes.get(timeout=60)
        assert seen == cordoned
        return at


def _flood(path: Path, message: str) -> None:
    """No two lines are alike, so no cache of their meaning helps."""
    with path.open("wb", buffering=0) as log:
        start = time.monotonic()
        for sent in range(0, FLOOD * _LONGEST_FLOOD, _BURST):
            log.write("".join(f"6,1,1,-;{message}{sent + number:x}\n" for number in range(_BURST)).encode())
            time.sleep(max(0, start + sent / FLOOD - time.monotonic()))


@contextmanager
def flooded(smid: Smid, message: str) -> Iterator[None]:
    writer = multiprocessing.get_context("spawn").Process(target=_flood, args=(smid.folder / "host/dev/kmsg", message))
    writer.start()
    time.sleep(2)
    try:
        yield
    finally:
        writer.terminate()
        writer.join()


def bare_patch(api: Api, node: str, watcher: Watcher) -> float:
    """On a connection that is open already."""
    start = time.perf_counter()
    api.call("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}}, MERGE)
    seen = watcher.sees(True)
    api.call("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": False}}, MERGE)
    watcher.sees(False)
    return seen - start


def cordons(smid: Smid, watcher: Watcher, between: Callable[[], None] = lambda: None) -> list[float]:
    """`between` runs before each, and likewise once the daemon has stopped writing."""
    settings, times = load_settings(smid.config), []
    line = f"4,1,1,-;NVRM: Xid (PCI:{smid.gpus[0][:-2]}): 79, pid=0, GPU has fallen off the bus.\n".encode()
    with (smid.folder / "host/dev/kmsg").open("wb", buffering=0) as log:
        for _ in range(ROUNDS):
            until(lambda: not ask(settings, GetStatus(), Status).repair.summary)
            time.sleep(_REST)
            between()
            time.sleep(_REST)
            start = time.perf_counter()
            log.write(line)
            times.append(watcher.sees(True) - start)
            [incident] = until(lambda: ask(settings, GetStatus(), Status).incidents)
            ask(settings, Clear(incident.id), str)
            watcher.sees(False)
    return times


def _said(times: list[float]) -> str:
    return f"median {median(times) * 1e3:.1f} ms, p99 {quantiles(times, n=100, method='inclusive')[98] * 1e3:.1f} ms"


def main() -> None:
    with control_plane() as kube, made_up_host() as smid:
        node, api = smid.join(kube), Api(kube.kubeconfig)
        watcher, twin = Watcher(api, node), kube.create_node()
        twins_watcher, bare = Watcher(api, twin), []
        smid.configure(repair={"settle": 0})
        smid.start()
        time.sleep(_SERVER_SETTLES)
        quiet = cordons(smid, watcher, lambda: bare.append(bare_patch(api, twin, twins_watcher)))
        print(f"bare node patch: {_said(bare)}")
        report("kernel line to cordon", _said(quiet), median(quiet) / median(bare), 3)
        smid.stop()
        smid.tree.write("proc/sys/kernel/random/boot_id", "another")  # every line here has the same sequence number
        smid.configure(elasticsearch={"url": f"http://127.0.0.1:{free_port()}"})
        smid.start()
        for name, message in (("ordinary lines", CHATTER), ("Xid 13", XID_STORM)):
            with flooded(smid, message):
                loud = cordons(smid, watcher)
            report(f"the same in a flood of {name}, Elasticsearch down", _said(loud), median(loud) / median(quiet), 3)


if __name__ == "__main__":
    main()
