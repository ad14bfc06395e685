"""Opening the kernel log, and sleeping until it has more."""

import errno
import io
import os
import select
import stat
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path

from ...support.stop import Stop

_RECHECK = 10.0  # the longest that a stand-in goes unread when a folder above it is replaced
_KMSG_DEVICE = os.makedev(1, 11)


def open_log(path: Path) -> io.FileIO:
    if not path.parent.parent.is_dir():  # or a typo would pass for a host that has no log
        raise OSError(errno.ENOTDIR, "host.root is no folder", str(path))
    file = io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY))
    info = os.fstat(file.fileno())
    if not (stat.S_ISREG(info.st_mode) or stat.S_ISFIFO(info.st_mode) or info.st_rdev == _KMSG_DEVICE):
        file.close()  # some containers mask the log with /dev/null, which must not pass for a quiet kernel
        raise OSError(errno.ENODEV, "another device stands in the kernel log's place", str(path))
    return file


def whenever_readable(path: Path, stop: Stop) -> Generator[io.FileIO, None, None]:
    """The open log, at once and each time that it may hold more, until `stop` or its path names another file."""
    with ExitStack() as held:
        file = held.enter_context(open_log(path))
        if not stat.S_ISCHR(os.fstat(file.fileno()).st_mode):
            yield from _stand_in(path, file, held, stop)
            return
        while not stop.is_set():
            yield file
            stop.poll(file)


def _stand_in(path: Path, file: io.FileIO, held: ExitStack, stop: Stop) -> Generator[io.FileIO, None, None]:
    """A pipe or a plain file. Either may be replaced, and a plain file cannot be polled for more."""
    from inotify_simple import INotify, flags

    opened = os.fstat(file.fileno())
    pipe = stat.S_ISFIFO(opened.st_mode)
    with INotify() as changes:
        # Losing its name changes a file's count of links, which is an attribute.
        changes.add_watch(path, flags.ATTRIB | flags.MOVE_SELF | (0 if pipe else flags.MODIFY))
        while not stop.is_set():
            current = _names(path, opened)
            yield file
            if not current:
                return
            events = stop.poll(changes, *[file] * pipe, timeout=_RECHECK)
            if changes.fileno() in events:
                changes.read(0)
            if events.get(file.fileno()) == select.POLLHUP and _names(path, opened):
                # A pipe whose writer left reports so forever, and a new reader waits for the next one.
                # The old reader goes last, since a pipe with none loses what is written.
                with held.pop_all():
                    file = held.enter_context(open_log(path))


def _names(path: Path, opened: os.stat_result) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(opened, path.stat())
    return False
