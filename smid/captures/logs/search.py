"""Finds the lines of a saved log that hold a keyword. The others become Python objects only if asked for."""

from collections.abc import Iterator
from functools import cache

import hyperscan
import stringzilla

_BEHIND = 1 << 14  # bytes of the last block that are kept, for looking back


class Search:
    """A place in the log, which moves from one found line to the next and can look around it."""

    def __init__(self, blocks: Iterator[bytes], needles: set[bytes]) -> None:
        self.number = 0  # of the line last given
        self._blocks = blocks
        self._keywords = _compiled(frozenset({b"\n"} if b"" in needles else needles))
        self._block = b""
        self._at = 0  # where the next line starts
        self._found: list[int] = []  # the starts of the block's lines with a keyword, last first

    def __iter__(self) -> Iterator[bytes]:
        while True:
            while self._found:
                if (start := self._found.pop()) >= self._at:
                    self._skip_to(start)
                    yield self.take()
            self._skip_to(len(self._block))
            if not self._load():
                return

    def peek(self) -> bytes | None:
        """The next line, or None at the end."""
        return next(iter(self.after(1)), None)

    def take(self) -> bytes:
        """Move past the next line, which must have been found or seen."""
        line = self._block[self._at : self._block.index(b"\n", self._at)]
        self._at += len(line) + 1
        self.number += 1
        return line

    def after(self, most: int) -> list[bytes]:
        """The next lines, without moving on."""
        end = self._at
        for _ in range(most):
            if end == len(self._block):
                ahead = end - self._at
                if not self._load():
                    break
                end = self._at + ahead
            end = self._block.index(b"\n", end) + 1
        return self._block[self._at : end].split(b"\n")[:-1]

    def before(self) -> Iterator[bytes]:
        """The lines before the one last given, nearest first."""
        block = self._block
        end = block.rfind(b"\n", 0, self._at - 1)
        while end >= 0:
            start = block.rfind(b"\n", 0, end)
            yield block[start + 1 : end]
            end = start

    def _skip_to(self, start: int) -> None:
        self.number += stringzilla.count(self._block, b"\n", self._at, start)
        self._at = start

    def _load(self) -> bool:
        if not (new := next(self._blocks, None)):
            return False
        kept = max(0, self._at - _BEHIND)
        self._block = self._block[kept:] + new
        self._at -= kept
        self._found = sorted(_lines_with(self._keywords, self._block), reverse=True)
        return True


@cache
def _compiled(needles: frozenset[bytes]) -> hyperscan.Database:
    """It looks for all of them in one pass, many bytes at a time."""
    keywords = hyperscan.Database()
    keywords.compile(expressions=sorted(needles), literal=True)
    return keywords


def _lines_with(keywords: hyperscan.Database, block: bytes) -> set[int]:
    """Where each line with a keyword starts."""
    starts: set[int] = set()
    start = end = 0  # of the line last found, which may hold any number of keywords

    def note(_id: int, _from: int, to: int, _flags: int, _context: object) -> None:
        nonlocal start, end
        if not start < to <= end:
            start, end = block.rfind(b"\n", 0, to - 1) + 1, block.index(b"\n", to - 1) + 1
            starts.add(start)

    keywords.scan(block, note)
    return starts
