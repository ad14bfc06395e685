"""Waiting on conditions, so that no test depends on a fixed sleep."""

import random
import socket
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
POLL = 0.05
_given: set[int] = set()


def until(condition: Callable[[], T], timeout: float = 30, what: str = "the condition") -> T:
    """The first truthy value of `condition()`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}; the last value was {value!r}")
        time.sleep(POLL)
    return value


def stays(condition: Callable[[], object], seconds: float, what: str = "the condition") -> None:
    """Fails unless `condition()` is truthy now and for the next `seconds`."""
    __tracebackhide__ = True
    start = time.monotonic()
    while value := condition():
        if time.monotonic() - start >= seconds:
            return
        time.sleep(POLL)
    raise AssertionError(f"{what} held for {time.monotonic() - start:.2f} s of {seconds:g}, then was {value!r}")


def free_port() -> int:
    """A loopback port below the ephemeral range, so no outgoing connection takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        if port in _given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        _given.add(port)
        return port
