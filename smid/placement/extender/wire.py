"""A scheduler's request, decoded only as far as it is asked for."""

from functools import lru_cache
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Raw

from ...model.errors import SmidError
from ..cluster.pods import KubePod, Pod, read_pod
from ..decoding import check_depth, decode
from ..scoring.values import MOST_NODES, Policy

T = TypeVar("T")

_Raws: Any = Annotated[list[Raw], Meta(max_length=MOST_NODES)]
_NULL = Raw(b"null")


class Fields:
    """A Go struct without JSON tags: the case of its keys does not matter, and a null is an absent value."""

    def __init__(self, data: bytes | Raw, where: str = "") -> None:
        self._where = where
        self._raw = {key.lower(): raw for key, raw in decode(data, dict[str, Raw], where).items() if raw != _NULL}
        for key, raw in self._raw.items():
            if not where and key not in ("nodenames", "pod"):  # the one holds only strings, and `_pod` checks the other
                check_depth(bytes(raw), outer=1)

    @classmethod
    def with_names(cls, body: bytes) -> "Fields":
        """kube-scheduler puts the node names last. `Names.read` checks them, so they need not be gone through here."""
        before = body[: max(body.rfind(b"["), 0)]
        if not (body.endswith(b'"]}') and before.endswith((b'"NodeNames":', b'"NodeNames": '))):
            return cls(body)
        fields = cls(before + b"null}")
        fields._raw["nodenames"] = Raw(memoryview(body)[len(before) : -1])
        return fields

    def has(self, key: str) -> bool:
        return key.lower() in self._raw

    def get(self, key: str, kind: type[T]) -> T:
        return decode(self._field(key), kind, self._path(key))

    def inner(self, key: str) -> "Fields":
        return Fields(self.get(key, Raw), self._path(key))

    def each(self, key: str) -> list[Raw]:
        return self.get(key, _Raws) if self.has(key) else []

    def pod(self, policy: Policy) -> Pod:
        return _pod(self.text("Pod"), self._path("Pod"), policy)

    def text(self, key: str) -> bytes:
        return bytes(self._field(key))

    def _field(self, key: str) -> Raw:
        if not self.has(key):
            raise SmidError(f"the request has no {self._path(key)}")
        return self._raw[key.lower()]

    def _path(self, key: str) -> str:
        return f"{self._where}.{key}".lstrip(".")


@lru_cache(maxsize=1)  # a scheduler sends one pod with each verb, and Volcano with each node
def _pod(data: bytes, where: str, policy: Policy) -> Pod:
    check_depth(data, outer=1)
    return read_pod(decode(data, KubePod, where), policy)
