"""A scheduler's request, of which only the parts that are asked for are decoded."""

from typing import Annotated, Any, TypeVar

from msgspec import Meta, Raw

from ...model.errors import SmidError
from ..cluster.pods import KubePod, Pod, read_pod
from ..decoding import check_depth, decode
from ..scoring.values import MOST_NODES, Policy

T = TypeVar("T")

_Raws: Any = Annotated[list[Raw], Meta(max_length=MOST_NODES)]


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
