"""A scheduler's request, decoded only as far as it is asked for, and the reply to `prioritize`."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Raw
from numpy.typing import NDArray

from ...model.errors import SmidError
from ..cluster.pods import KubePod, Pod, read_pod
from ..decoding import check_depth, decode
from ..scoring.fleet import Fleet, Rows
from ..scoring.values import MOST_NODES, Policy

T = TypeVar("T")

_Raws: Any = Annotated[list[Raw], Meta(max_length=MOST_NODES)]
_SCORE = b',"Score":  },'
_DIGITS = np.frombuffer(b"".join(b"%2d" % score for score in range(11)), np.uint8).reshape(-1, 2)


class Fields:
    """A Go struct without JSON tags: the case of its keys does not matter, and a null is an absent value."""

    def __init__(self, data: bytes | Raw, where: str = "") -> None:
        self._where = where
        self._raw = {
            key.lower(): raw for key, raw in decode(data, dict[str, Raw], where).items() if raw != Raw(b"null")
        }
        for key, raw in self._raw.items():
            if not where and key != "nodenames":  # which can hold nothing but strings
                check_depth(bytes(raw), outer=1)

    def has(self, key: str) -> bool:
        return key.lower() in self._raw

    def get(self, key: str, kind: type[T]) -> T:
        if not self.has(key):
            raise SmidError(f"the request has no {self._path(key)}")
        return decode(self._raw[key.lower()], kind, self._path(key))

    def inner(self, key: str) -> "Fields":
        return Fields(self.get(key, Raw), self._path(key))

    def each(self, key: str) -> list[Raw]:
        return self.get(key, _Raws) if self.has(key) else []

    def pod(self, policy: Policy) -> Pod:
        return read_pod(self.get("Pod", KubePod), policy)

    def _path(self, key: str) -> str:
        return f"{self._where}.{key}".lstrip(".")


class ScoreSheet:
    """Each node's entry, padded with spaces to one width, so that a reply is a selection of rows.

    Encoding thousands of names anew for each pod would take longer than scoring them.
    """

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
