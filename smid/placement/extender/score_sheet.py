"""The reply to `prioritize`. Encoding thousands of names anew for each pod would take longer than scoring them."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..scoring.fleet import Fleet, Rows

_SCORE = b',"Score":  },'
_DIGITS = np.frombuffer(b"".join(b"%2d" % score for score in range(11)), np.uint8).reshape(-1, 2)


class ScoreSheet:
    """Each node's entry, padded with spaces to one width, so that a reply is a selection of rows."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._generation = -1
        self._entries = np.zeros((0, 0), np.uint8)

    def reply(self, names: Sequence[str], rows: Rows, scores: NDArray[np.int64]) -> bytes:
        if not len(rows) or rows.min() < 0:
            pairs = zip(names, scores.tolist(), strict=True)
            return msgspec.json.encode([{"Host": name, "Score": score} for name, score in pairs])
        if self._generation != self._fleet.generation:
            hosts = [b'{"Host":' + msgspec.json.encode(node.name) for node in self._fleet.nodes]
            width = max(map(len, hosts))
            sheet = b"".join(host.ljust(width) + _SCORE for host in hosts)
            self._entries = np.frombuffer(sheet, np.uint8).reshape(len(hosts), -1)
            self._generation = self._fleet.generation
        entries = self._entries.take(rows, axis=0)
        entries[:, -4:-2] = _DIGITS.take(scores, axis=0)
        entries[-1, -1] = ord("]")
        return b"[" + entries.tobytes()
