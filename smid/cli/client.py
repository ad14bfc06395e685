"""Asking the daemon."""

from typing import TypeVar

import msgspec

from ..model.control import AnyRequest, Reply
from ..model.errors import SmidError
from ..model.settings import Settings, decode_setting
from ..support.unix import exchange

T = TypeVar("T")


class NoDaemon(SmidError):
    """None listens, or it does not answer."""


class NotRunning(NoDaemon):
    """None listens."""


def ask(settings: Settings, request: AnyRequest, answer: type[T], timeout: float = 45) -> T:
    try:
        line = exchange(settings.socket, msgspec.json.encode(request), timeout)
    except (FileNotFoundError, ConnectionRefusedError):
        raise NotRunning(f"no daemon is running (nothing listens on {settings.socket})") from None
    except OSError as error:
        raise NoDaemon(f"the daemon does not answer on {settings.socket}: {error.strerror or error}") from error
    if not line:
        raise NoDaemon(f"the daemon on {settings.socket} hung up")
    return unwrap(line, answer)


def unwrap(line: bytes, answer: type[T]) -> T:
    try:
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error:
            raise SmidError(reply.error)
        return msgspec.json.decode(reply.result, type=answer, dec_hook=decode_setting)
    except msgspec.DecodeError as error:
        raise SmidError(f"the daemon's answer makes no sense; is it of another version? ({error})") from error
