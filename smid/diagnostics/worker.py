"""The process that holds CUDA: `python -m smid.diagnostics.worker ROOT PARENT_PID UUID...`.

It reads a task from each line, and answers with a line. An empty line says that a GPU has done some work.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from ..host.root import Root
from ..model.text import printable
from . import library
from .arithmetic import Arithmetic
from .copies import MOST_BYTES, Copies
from .cuda import Cuda, CudaError
from .device import Device
from .levels import START
from .memory import TILE, Memory
from .messages import Outcome, Task, Trouble, TroubleError
from .problems import PROBLEMS

_PR_SET_PDEATHSIG = 1


class OneGpu:
    def __init__(self, cuda: Cuda, uuid: str) -> None:
        device = Device(cuda, uuid)
        device.load_kernels()
        self._arithmetic = Arithmetic(device)
        self._copies = Copies(device, min(MOST_BYTES, device.free_bytes() // 4))
        self._memory = Memory(device)  # last, since it takes what is left

    def run(self, task: Task) -> Outcome:
        if task.test in PROBLEMS:
            return self._arithmetic.test_type(task)
        match task.test:
            case "memory":
                return self._memory.test_patterns(task)
            case "device-to-device":
                return self._memory.test_bandwidth(task)
            case "sustained":
                return self._arithmetic.test_sustained(task, self._memory)
        return self._copies.test_host(task, self._memory.address)


class Peers:
    """A peer copy needs both GPUs in one process."""

    def __init__(self, cuda: Cuda, uuids: Sequence[str]) -> None:
        devices, size = {}, MOST_BYTES
        for uuid in uuids:
            device = devices[uuid] = Device(cuda, uuid)
            size = min(size, device.free_bytes() // 4 // TILE * TILE)
            cuda.beat()
        self._copies = Copies(device, size)
        self._ends = {}
        for uuid, device in devices.items():
            device.enter()
            self._ends[uuid] = device, device.allocate(size)

    def run(self, task: Task) -> Outcome:
        assert task.pair
        return self._copies.test_peer(task, self._ends[task.pair[0]], self._ends[task.pair[1]])


class Worker:
    def __init__(self, root: Root, uuids: Sequence[str], beat: Callable[[], None]) -> None:
        self._root, self._uuids, self._beat = root, uuids, beat
        self._tests: OneGpu | Peers | None = None

    def answer(self, task: Task) -> Outcome:
        try:
            if self._tests is None:
                cuda = self._cuda = Cuda(library.load(self._root), self._beat)
                self._tests = Peers(cuda, self._uuids) if self._uuids[1:] else OneGpu(cuda, self._uuids[0])
            outcome = Outcome() if task.test == START else self._tests.run(task)
            return msgspec.structs.replace(outcome, starved=self._cuda.starvation.take_share())
        except TroubleError as error:
            return msgspec.structs.replace(error.outcome, last=self._tests is None)
        except CudaError as error:  # which sticks to the context
            return Outcome(*error.explain(started=self._tests is not None), last=True)
        except Exception as error:
            return Outcome(Trouble.UNTESTED, printable(f"the test raised {error!r}"), last=True)


def main() -> None:
    root, parent, *uuids = sys.argv[1:]
    # SIGTERM keeps its default, which ends the process even inside a call that hangs.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != int(parent):
        return
    replies = os.fdopen(os.dup(1), "wb")  # a private copy: what the library prints must not reach the pipe
    os.dup2(2, 1)

    def send(line: bytes = b"") -> None:
        replies.write(line + b"\n")
        replies.flush()

    worker = Worker(Root(Path(root)), uuids, send)
    for line in sys.stdin.buffer:
        send(msgspec.json.encode(worker.answer(msgspec.json.decode(line, type=Task))))
    os._exit(0)  # the library's exit handlers are one more place to hang


if __name__ == "__main__":
    main()
