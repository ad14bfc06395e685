"""What the worker sends to its parent, one JSON line each. A request is one byte the other way."""

import msgspec

from ...model.gpu import Nvidia


class NvmlAnswer(msgspec.Struct, frozen=True, tag=True):
    nvidia: Nvidia
    stale: bool = False  # only a new worker would see a GPU that has come back


class Xid(msgspec.Struct, frozen=True, tag=True):
    pci: str
    code: int
