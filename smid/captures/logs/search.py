"""Finds the lines of a saved log that hold a keyword. The others become Python objects only if asked for."""

from collections.abc import Iterator

import re2
import stringzilla

_BEHIND = 1 << 14  # bytes of the last block that are kept, for looking back


class Search:
    """A place in the log, which moves from one found line to the next and can look around it."""

    def __init__(self, blocks: Iterator[bytes], needles: set[bytes]) -> None:
        self.number = 0  # of the line last given
        self._blocks = blocks
        needles = {b"\n"} if b"" in needles else needles
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        # One pass of an automaton, whose time does not grow with the number of keywords.
        self._keywords = re2.compile(b"|".join(map(re2.escape, sorted(needles))), options)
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
        self._block = block = self._block[kept:] + new
        self._at -= kept
        starts, at = [], self._at
        while found := self._keywords.search(block, at):
            starts.append(block.rfind(b"\n", 0, found.start()) + 1)
            at = block.index(b"\n", found.start()) + 1
        self._found = starts[::-1]
        return True
