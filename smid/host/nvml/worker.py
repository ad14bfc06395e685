"""The process that holds NVML: `python -m smid.host.nvml.worker ROOT PARENT_PID`."""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from ...model.gpu import DriverState, Nvidia
from ...model.text import printable
from ..root import Root
from .events import INTERRUPT
from .messages import NvmlAnswer, Xid
from .session import Session

_PR_SET_PDEATHSIG = 1
_LAST_SECONDS = 10  # for a clean shutdown; a parent that has died cannot send the SIGKILL


class Worker:
    def __init__(self, root: Root) -> None:
        # Private copies: what the library prints, or a program that it starts, must not reach the pipes.
        self._requests = os.dup(0)
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 0)
        os.dup2(2, 1)
        self._sending = threading.Lock()
        self._busy = threading.Lock()
        self._session = Session(root, self._send)

    def serve(self) -> None:
        try:
            while os.read(self._requests, 1):
                with self._busy:
                    answer = self._answer()
                self._send(answer)
                if answer.nvidia.state is not DriverState.OK:
                    break  # a library is never unloaded, so only a new process can try another
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def shut_down(self) -> None:
        self._busy.acquire()
        self._session.close()

    def _answer(self) -> NvmlAnswer:
        try:
            return self._session.read()
        except Exception as error:
            return NvmlAnswer(Nvidia(state=DriverState.FAILED, detail=printable(f"reading NVML raised {error!r}")))

    def _send(self, message: NvmlAnswer | Xid) -> None:
        with self._sending, suppress(BrokenPipeError):
            self._replies.write(msgspec.json.encode(message) + b"\n")
            self._replies.flush()


def main() -> None:
    """Serve until SIGTERM. NVML runs on other threads, so that this one hears it even while a call hangs."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM, INTERRUPT])
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(INTERRUPT, lambda *_: None)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != int(sys.argv[2]):
        return
    worker = Worker(Root(Path(sys.argv[1])))
    threading.Thread(target=worker.serve, daemon=True).start()
    signal.sigwait([signal.SIGTERM])
    signal.alarm(_LAST_SECONDS)
    worker.shut_down()
    os._exit(0)  # the library's exit handlers are one more place to hang


if __name__ == "__main__":
    main()
