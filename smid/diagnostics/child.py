"""Worker processes, seen from their parent."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from ..host.root import Root
from ..host.sysfs import peek
from ..model.gpu import Gpu
from .levels import START
from .messages import Outcome, Task, Trouble

# Seconds of silence after which a worker has hung, on top of a multiple of the longest that it has broken.
PATIENCE = 20.0
START_PATIENCE = 90.0  # without persistence mode, the driver wakes each GPU in turn
_POLL = 0.05
_GRACE = 0.3  # between SIGTERM and SIGKILL
_EXIT_SECONDS = 15.0  # the driver takes a while to free all of a GPU's memory
_HURRIED_EXIT_SECONDS = 0.8
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class CancelledError(Exception):
    pass


class Child:
    """Linux kills the worker when the thread that started it ends."""

    def __init__(self, root: Root, gpus: Sequence[Gpu]) -> None:
        uuids = [gpu.uuid for gpu in gpus]
        # -P keeps the current folder off the module path.
        argv = [sys.executable, "-P", "-m", f"{__package__}.worker", str(root.path), str(os.getpid()), *uuids]
        # A broken GPU that CUDA can see keeps it from starting on any.
        env = os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(uuids), "CUDA_CACHE_DISABLE": "1"}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env, start_new_session=True
        )
        assert self.process.stdin and self.process.stdout
        self._tasks, self.replies = self.process.stdin, self.process.stdout
        self.spent = False  # it can do no more
        self._starting = True
        self._heard_at = self._longest_silence = 0.0
        self._unread = b""
        if len(gpus) == 1:
            self._move_near(root, gpus[0])

    def ask(self, task: Task) -> None:
        self._starting, self._heard_at = task.test == START, time.monotonic()
        with suppress(OSError):  # it has died, and `listen` is about to say how
            self._tasks.write(msgspec.json.encode(task) + b"\n")

    def listen(self, readable: bool) -> Outcome | None:
        """The answer, or what became of the worker, or None while it is at work."""
        outcome = self._read() if readable else None
        if outcome is None and (not readable or self.replies.closed):
            outcome = self._fate()
        if outcome and outcome.last:
            self.spent = True
            self.process.terminate()
        return outcome

    def close(self) -> None:
        self._tasks.close()
        self.replies.close()

    def _read(self) -> Outcome | None:
        if not (data := self.replies.read(1 << 16)):
            self.replies.close()
            return None
        now = time.monotonic()
        if not self._starting:
            self._longest_silence = max(self._longest_silence, now - self._heard_at)
        self._heard_at = now
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in filter(None, lines):
            with suppress(msgspec.DecodeError):  # Python's start-up printed something
                return msgspec.json.decode(line, type=Outcome)
        return None

    def _fate(self) -> Outcome | None:
        silence = time.monotonic() - self._heard_at
        if (status := self.process.poll()) is not None:
            how = f"died: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
            trouble, summary = Trouble.CRASHED if -status in _CRASHES else Trouble.UNTESTED, f"the test's process {how}"
        elif silence > (START_PATIENCE if self._starting else PATIENCE + 4 * self._longest_silence):
            trouble, summary = Trouble.HUNG, f"it hung: no work was finished in {silence:.0f} s"
        else:
            return None
        if self._starting:
            return Outcome(Trouble.UNTESTED, f"CUDA did not start; {summary}", last=True)
        return Outcome(trouble, summary, last=True)

    def _move_near(self, root: Root, gpu: Gpu) -> None:
        """Pinned memory comes from the worker's NUMA node, and copies from a far one are slow."""
        with suppress(OSError, ValueError):
            mask = int(peek(f"{root.path}/sys/bus/pci/devices/{gpu.pci}/local_cpus").replace(",", ""), 16)
            os.sched_setaffinity(self.process.pid, [cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1])


def ask_all(
    children: Sequence[Child], task: Task, cancel: threading.Event, tick: Callable[[], None]
) -> dict[Child, Outcome]:
    outcomes: dict[Child, Outcome] = {}
    for child in children:
        child.ask(task)
    while waiting := [child for child in children if child not in outcomes]:
        if cancel.is_set():
            raise CancelledError
        tick()
        poll = select.poll()
        for child in waiting:
            if not child.replies.closed:
                poll.register(child.replies, select.POLLIN)
        ready = dict(poll.poll(_POLL * 1e3))
        for child in waiting:
            if outcome := child.listen(not child.replies.closed and child.replies.fileno() in ready):
                outcomes[child] = outcome
    return outcomes


def end_all(children: Sequence[Child], cancel: threading.Event) -> bool:
    """Whether they are all gone. One that is stuck in the driver is left behind."""
    began = time.monotonic()
    until = began + _EXIT_SECONDS
    for child in children:
        child.process.terminate()
        child.close()
    while left := [child.process for child in children if child.process.poll() is None]:
        now = time.monotonic()
        if cancel.is_set():
            until = min(until, now + _HURRIED_EXIT_SECONDS)
        if now > began + _GRACE:
            for process in left:
                process.kill()
        if now > until:
            return False
        time.sleep(0.01)
    return True
