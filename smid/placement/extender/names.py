"""A request's node names, kept as the JSON that they came in.

To make a string of each of thousands of names, look it up and encode it again would take longer than scoring them.
"""

import random
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..decoding import decode
from ..scoring.fleet import Fleet, Mask, Rows
from ..scoring.values import MOST_NODES

Words = NDArray[np.uint64]

_Strings: Any = Annotated[list[str], msgspec.Meta(max_length=MOST_NODES)]
_SCORE = b',"Score":  },'
_DIGITS = np.frombuffer(b"".join(b"%2d" % score for score in range(11)), np.uint16)
_SLOTS = 16  # for each node, so that few share one
_FEW = 32  # so many are found sooner one by one


class Names(NamedTuple):
    text: bytes  # a JSON array
    starts: Rows  # of each string in it, with its quotes
    ends: Rows

    @classmethod
    def of(cls, names: Sequence[str]) -> "Names":
        strings = [msgspec.json.encode(name) for name in names]
        sizes = np.array([len(string) for string in strings], np.intp)
        ends = np.cumsum(sizes + 1)
        return cls(b"[%b]" % b",".join(strings), ends - sizes, ends)

    @classmethod
    def read(cls, text: bytes) -> "Names":
        """A plain array, as schedulers write it, is not decoded."""
        data = np.frombuffer(text, np.uint8)
        if text[:2] == b'["' and text[-2:] == b'"]' and text.isascii() and b"\\" not in text:
            quotes = data == ord('"')
            if 2 * _FEW < (count := np.count_nonzero(quotes)) <= 2 * MOST_NODES and count % 2 == 0:
                places = quotes.nonzero()[0]
                starts, ends = places[::2].copy(), places[1::2] + 1
                if _separated(data, ends[:-1], starts[1:], b", " if text[ends[0] + 1] == ord(" ") else b","):
                    return cls(text, starts, ends)
        return cls.of(decode(text, _Strings, "NodeNames"))

    def at(self, place: int) -> str:
        return decode(self.text[self.starts[place] : self.ends[place]], str, "NodeNames")

    def all(self) -> list[str]:
        return decode(self.text, list[str], "NodeNames")

    def only(self, kept: Mask) -> bytes:
        """The JSON array of those."""
        fenced = np.frombuffer(b"\0%b\0" % kept.tobytes(), np.uint8)
        edges = (fenced[1:] != fenced[:-1]).nonzero()[0]
        runs = zip(self.starts.take(edges[::2]).tolist(), self.ends.take(edges[1::2] - 1).tolist(), strict=True)
        return b"[%b]" % b",".join([self.text[start:end] for start, end in runs])


def _separated(data: NDArray[np.uint8], ends: Rows, starts: Rows, by: bytes) -> bool:
    if np.count_nonzero(starts - ends != len(by)):
        return False
    return not any(np.count_nonzero(data[at:].take(ends) != mark) for at, mark in enumerate(by))


class Roster:
    """The fleet's names in tables of one width, so that finding names and listing them are selections of rows."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._generation = -1

    def find(self, names: Names) -> Rows:
        """-1 for a name that is not known."""
        if len(names.starts) <= _FEW or not self._fleet.rows:
            return self._fleet.find(names.all())
        self._update()
        words = self._as_words(names)
        hashes = self._hashes(words)
        rows = self._table.take((hashes >> self._shift).view(np.intp)).astype(np.intp)
        shared = (rows < 0).nonzero()[0]
        rows[shared] = self._by_hash.take(self._sorted.searchsorted(hashes.take(shared)), mode="clip")
        for place in set(((self._words.take(rows, axis=0) != words).ravel().nonzero()[0] // words.shape[1]).tolist()):
            rows[place] = self._fleet.rows.get(names.at(place), -1)
        return rows

    def score_list(self, text: bytes, rows: Rows, scores: NDArray[np.int64]) -> bytes:
        """The reply to `prioritize`."""
        if len(rows) <= _FEW or np.count_nonzero(rows < 0):
            pairs = zip(msgspec.json.decode(text), scores.tolist(), strict=True)
            return msgspec.json.encode([{"Host": name, "Score": score} for name, score in pairs])
        self._update()
        entries = self._entries.take(rows, axis=0)
        entries[:, -4:-2].view(_DIGITS.dtype)[:, 0] = _DIGITS.take(scores)
        entries[-1, -1] = ord("]")
        return b"[" + entries.data

    def _update(self) -> None:
        if self._generation == self._fleet.generation:
            return
        self._generation = self._fleet.generation
        names = Names.of([node.name for node in self._fleet.nodes])
        spans = zip(names.starts.tolist(), names.ends.tolist(), strict=True)
        strings = [names.text[start:end] for start, end in spans]
        longest = max(map(len, strings))
        sheet = b"".join(b'{"Host":' + string.ljust(longest) + _SCORE for string in strings)
        self._entries = np.frombuffer(sheet, np.uint8).reshape(len(strings), -1)

        width = -(-(longest - 1) // 8) * 8
        self._masks = ((np.arange(width) < np.arange(width + 1)[:, None]) * np.uint8(255)).view(np.uint64)
        self._factors = np.frombuffer(random.Random(0).randbytes(width), np.uint64) | np.uint64(1)
        self._words, present = self._as_words(names), self._fleet.all_rows()
        hashes, bits = self._hashes(self._words[present]), (_SLOTS * len(present)).bit_length()
        self._sorted, self._by_hash = np.sort(hashes), present[hashes.argsort()]
        self._shift = np.uint64(64 - bits)
        slots = (hashes >> self._shift).view(np.intp)
        self._table = np.full(1 << bits, -1, np.min_scalar_type(-len(strings)))  # the row, where a slot has just one
        self._table[slots] = np.where(np.bincount(slots)[slots] == 1, present, -1)

    def _as_words(self, names: Names) -> Words:
        """Each name with its closing quote, padded with zeros. One that is longer than any node's is cut short."""
        width = 8 * self._masks.shape[1]
        windows = np.ndarray(len(names.text), f"V{width}", names.text + bytes(width), 1, (1,))
        words: Words = windows[names.starts].view(np.uint64).reshape(len(names.starts), -1)
        words &= self._masks.take(names.ends - names.starts - 1, axis=0, mode="clip")
        return words

    def _hashes(self, words: Words) -> Words:
        return (words ^ words >> 29) @ self._factors
