"""All that the checks read, in a form that can be saved and judged elsewhere."""

from typing import Final, Literal

import msgspec

from .baseline import Baseline
from .log import LogRecord
from .settings import Expected
from .snapshot import Snapshot

FORMAT: Final = "smid-snapshot"
VERSION: Final = 1


class Capture(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: Literal["smid-snapshot"] = FORMAT
    version: Literal[1] = VERSION
    snapshot: Snapshot
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    expected: Expected = Expected()
    log: list[LogRecord] = []
    explained: dict[str, int] = {}  # as in `Counters`
