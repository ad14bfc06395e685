"""A copy of the remembered hardware beside the database. It outlives the database's loss, and proves it."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from ..model.baseline import Baseline, Start
from ..model.state import State

FILE_NAME = "baseline.json"


def keep(folder: Path, baseline: bytes) -> None:
    draft = folder / f"{FILE_NAME}.new"
    with suppress(OSError):  # the database has it
        with draft.open("wb") as file:
            file.write(baseline)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / FILE_NAME)


def recover(folder: Path) -> State | None:
    """A state that knows only the hardware. Which of the log's faults were mended is lost, so it starts anew."""
    try:
        baseline = msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=Baseline)
    except (OSError, ValueError):
        return None
    baseline.since = Start()
    return State(baseline=baseline)
