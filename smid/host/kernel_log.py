"""Follows the running kernel's log: `/dev/kmsg`, or a pipe or plain file of its records."""

import errno
import io
import os
import re
import select
import stat
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ..model.log import LogRecord
from ..model.reading import UNSUPPORTED, Reading, Unknown
from ..support.stop import StopFlag
from .root import Root

BATCH = 2048  # the most lines between one post and the next; the further behind smid is, the less a line costs
MAX_RECORD = 8192  # the kernel's own limit; a longer line is cut
_READ = 1 << 16
_CHUNK = 1 << 18
_GATHER = 0.004  # seconds for which a flood's records pile up, since waking for each nearly doubles their cost
_FIRST_RETRY, _SLOWEST_RETRY = 0.25, 2.0

# priority,sequence,microseconds,flags;message. The " KEY=value" lines that follow a record do not match.
_RECORD = re.compile(rb"\d{1,9},(\d{1,18}),(\d{1,18})(?:,[^;]*)?;")
_ESCAPED = re.compile(rb"\\x([0-9a-fA-F]{2})")
_BACKSLASH = ord("\\")
_NEEDS_ESCAPE = re.compile(rb"[^ -\[\]-~]")

_RECHECK = 10.0  # the longest that a stand-in goes unread when a folder above it is replaced
_KMSG_DEVICE = os.makedev(1, 11)


def unescape(message: bytes) -> str:
    r"""A record's text. The kernel spells newlines, backslashes and all that is not ASCII as `\xNN`."""
    if _BACKSLASH in message:
        message = _ESCAPED.sub(lambda match: bytes([int(match[1], 16)]), message)
    return message.decode(errors="replace")


def _escape(text: str) -> bytes:
    return _NEEDS_ESCAPE.sub(lambda match: b"\\x%02x" % match[0][0], text.encode())


class KernelLog:
    """Records after sequence number `after` whose first line holds one of `keywords`."""

    def __init__(self, root: Root | Path, keywords: tuple[str, ...], after: int | None) -> None:
        self.path = root / "dev/kmsg"
        self.cursor = after  # the last sequence read; it moves only once the records up to it are handed over
        self._skip = -1 if after is None else after
        self._keyword = re.compile(b"|".join(re.escape(_escape(word)) for word in keywords) if keywords else b"(?!)")
        self._partial = b""  # a line whose end has not come yet
        self._offset = 0  # how far a plain file was read
        self._tail = b""  # the bytes just before that, which tell whether it is still the same log

    def read_available(self, consume_pipe: bool = False) -> Iterator[LogRecord]:
        """What is there now. Reading a pipe takes its records from the daemon, so that must be asked for."""
        if not consume_pipe and self.path.is_fifo():
            return iter(())
        return self._read_once(open_log(self.path))

    def _read_once(self, file: io.FileIO) -> Iterator[LogRecord]:
        with file:
            for records, _ in self._batches(file):
                yield from records
        records, self.cursor, _ = self._parse([self._partial])
        yield from records

    def follow(
        self,
        post: Callable[[list[LogRecord]], None],
        status: Callable[[Reading[bool]], None],
        gap: Callable[[int], None],
        stop: StopFlag,
    ) -> None:
        """Stream until `stop`. `status` hears each change, and `gap` how many records were overwritten unread."""
        reported: Reading[bool] | None = None

        def report(reading: Reading[bool]) -> None:
            nonlocal reported
            if reading != reported:
                status(reported := reading)

        def drain(file: io.FileIO) -> None:
            for records, lost in self._batches(file):
                if lost:
                    gap(lost)
                if records:
                    post(records)
                if stop.is_set():
                    return
            report(True)

        retry, drained = _FIRST_RETRY, 0.0
        while not stop.is_set():
            try:
                with closing(whenever_readable(self.path, stop)) as files:
                    for file in files:
                        if time.monotonic() - drained < _GATHER:
                            time.sleep(_GATHER)
                        drain(file)
                        drained = time.monotonic()
            except OSError as error:
                retry = _FIRST_RETRY if reported is True else min(retry * 2, _SLOWEST_RETRY)
                cause = f"{self.path} cannot be read: {error.strerror or error}"
                report(UNSUPPORTED if isinstance(error, FileNotFoundError) else Unknown(cause))
                stop.wait(retry)

    def _batches(self, file: io.FileIO) -> Iterator[tuple[list[LogRecord], int]]:
        mode = os.fstat(file.fileno()).st_mode
        if stat.S_ISCHR(mode) and self.cursor is not None:
            self._skip = self.cursor  # the device starts from its oldest record at every open
        for data in self._file_chunks(file) if stat.S_ISREG(mode) else _chunks(file):
            *lines, partial = (self._partial + data).split(b"\n")
            self._partial = partial[:MAX_RECORD]
            for start in range(0, len(lines), BATCH):
                records, cursor, lost = self._parse(lines[start : start + BATCH])
                yield records, lost
                self.cursor = cursor

    def _file_chunks(self, file: io.FileIO) -> Iterator[bytes]:
        if os.pread(file.fileno(), len(self._tail), self._offset - len(self._tail)) != self._tail:
            self._offset, self._tail, self._partial = 0, b"", b""  # truncated, or replaced by another log
        while data := os.pread(file.fileno(), _CHUNK, self._offset):
            self._offset += len(data)
            self._tail = (self._tail + data)[-1024:]
            yield data

    def _parse(self, lines: list[bytes]) -> tuple[list[LogRecord], int | None, int]:
        """The records wanted, the last sequence number, and how many numbers were passed over."""
        records, cursor, lost = [], self.cursor, 0
        for line in lines:
            header = _RECORD.match(line)
            if header is None or (sequence := int(header[1])) <= self._skip:
                continue
            if cursor is not None and sequence > cursor:
                lost += sequence - cursor - 1
            cursor = sequence
            message = line[header.end() : MAX_RECORD]
            if self._keyword.search(message.partition(rb"\x0a")[0]):
                records.append(LogRecord(unescape(message.rstrip(b"\r")), sequence, int(header[2]) / 1e6))
        return records, cursor, lost


def _chunks(file: io.FileIO) -> Iterator[bytes]:
    """What a pipe or the device holds now, and what comes meanwhile for as long as that is much."""
    while chunk := _chunk(file):
        yield chunk
        if len(chunk) < _READ // 2:
            return


def _chunk(file: io.FileIO) -> bytes:
    """The device gives one record a read, so several reads make a chunk."""
    gathered = bytearray()
    while len(gathered) < _CHUNK:
        try:
            data = file.read(_READ)
        except BrokenPipeError:
            continue  # an overrun: the next read gives the oldest record left, whose number shows the loss
        if not data:
            break
        gathered += data
    return bytes(gathered)


def open_log(path: Path) -> io.FileIO:
    if not path.parent.parent.is_dir():  # or a typo would pass for a host that has no log
        raise OSError(errno.ENOTDIR, "host.root is no folder", str(path))
    file = io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY))
    info = os.fstat(file.fileno())
    if not (stat.S_ISREG(info.st_mode) or stat.S_ISFIFO(info.st_mode) or info.st_rdev == _KMSG_DEVICE):
        file.close()  # some containers mask the log with /dev/null, which must not pass for a quiet kernel
        raise OSError(errno.ENODEV, "another device stands in the kernel log's place", str(path))
    return file


def whenever_readable(path: Path, stop: StopFlag) -> Generator[io.FileIO, None, None]:
    """The open log, at once and each time that it may hold more, until `stop` or its path names another file."""
    with ExitStack() as held:
        file = held.enter_context(open_log(path))
        if not stat.S_ISCHR(os.fstat(file.fileno()).st_mode):
            yield from _stand_in(path, file, held, stop)
            return
        while not stop.is_set():
            yield file
            stop.poll(file)


def _stand_in(path: Path, file: io.FileIO, held: ExitStack, stop: StopFlag) -> Generator[io.FileIO, None, None]:
    """Follow a pipe or a plain file. Either may be replaced, and a plain file cannot be polled for more."""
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
            events = stop.poll(*((changes, file) if pipe else (changes,)), timeout=_RECHECK)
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
