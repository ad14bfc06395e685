"""A small copy of the state beside the database. It outlives the database's loss, and proves it."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from ..model.baseline import Baseline, Start
from ..model.repair import RepairState
from ..model.state import State

FILE_NAME = "spare.json"


class _Spare(msgspec.Struct):
    baseline: Baseline
    faulty: bool
    out_as: str | None


def of(state: State) -> bytes:
    faulty = any(incident.faulty for incident in state.incidents)
    return msgspec.json.encode(_Spare(state.baseline, faulty, state.repair.out_as))


def keep(folder: Path, spare: bytes) -> None:
    draft = folder / f"{FILE_NAME}.new"
    with suppress(OSError):  # the database has it
        with draft.open("wb") as file:
            file.write(spare)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / FILE_NAME)


def recover(folder: Path) -> State | None:
    """A state that knows the hardware, and whether the node was out of service."""
    try:
        spare = msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=_Spare)
    except (OSError, ValueError):
        return None
    # The log is read again. On a node that was well, its old faults were mended, and so are history.
    if not spare.faulty:
        spare.baseline.since = Start()
    return State(baseline=spare.baseline, repair=RepairState(out_as=spare.out_as))
