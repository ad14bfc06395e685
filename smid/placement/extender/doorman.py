"""Closes the port of a scorer that hangs, until it stirs again.

kube-scheduler places one pod at a time and never gives up on an extender, so each pod would wait out the timeout. A
refused connection costs it nothing. The doorman is a process of its own, since a hang may stop all of the scorer's.
"""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import AbstractContextManager, suppress

_TICK = 0.25
_MISSED = 8  # by then, every try of the shipped configuration has been lost anyway


def start(listener: socket.socket, lock: AbstractContextManager[object]) -> None:
    """In the scorer, which counts as hung while the lock cannot be had."""
    address, argv = listener.getsockname(), [sys.executable, "-P", "-m", __name__, str(listener.fileno())]
    doorman = subprocess.Popen(argv, 0, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], start_new_session=True)

    def stir() -> None:
        assert doorman.stdin
        while True:
            with lock:
                pass
            with suppress(OSError):
                doorman.stdin.write(b".")
            with suppress(OSError):
                listener.bind(address)  # a port that the kernel chose is given up on closing
            with suppress(OSError):
                listener.listen(socket.SOMAXCONN)
            time.sleep(_TICK)

    threading.Thread(target=stir, name="doorman", daemon=True).start()


def _watch(listener: socket.socket) -> None:
    """Until the scorer ends. It counts ticks and not seconds, so that a pause of the whole machine is no hang."""
    missed = 0
    while True:
        if not select.select([sys.stdin], [], [], _TICK)[0]:
            missed += 1
        elif os.read(sys.stdin.fileno(), 4096):
            missed = 0
        else:
            return
        if missed == _MISSED:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RD)
                print("the scorer hangs, so its port is closed until it goes on", file=sys.stderr, flush=True)


if __name__ == "__main__":
    _watch(socket.socket(fileno=int(sys.argv[1])))
