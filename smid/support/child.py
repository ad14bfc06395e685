"""Call a function in a fresh process, with a deadline. Other people's code is only ever loaded this way."""

import importlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import msgspec

from ..model.settings import decode_setting, encode_setting
from .commands import MAX_OUTPUT, CommandError, run_command

Reply = TypeVar("Reply")


class ChildError(Exception):
    """The function raised, crashed, hung or flooded."""


def call_in_child(function: Callable[[Any], Reply], question: object, reply: type[Reply], timeout: float) -> Reply:
    """Return `function(question)` from a child. It must be a module's, with one annotated argument, `question`."""
    with tempfile.TemporaryDirectory(prefix="smid-") as folder:
        Path(folder, "question").write_bytes(msgspec.json.encode(question, enc_hook=encode_setting))
        argv = [sys.executable, "-P", "-m", __name__, function.__module__, function.__name__, folder]
        try:
            finished = run_command(argv, timeout)
        except CommandError as error:
            raise ChildError(str(error).replace(sys.executable, "it")) from error
        if finished.status:
            last_line = finished.output.strip().rpartition("\n")[2]
            raise ChildError(f"it failed: {last_line or f'status {finished.status}'}")
        try:
            with Path(folder, "answer").open("rb") as answer:
                return msgspec.json.decode(answer.read(MAX_OUTPUT), type=reply)
        except (OSError, msgspec.DecodeError) as error:
            raise ChildError(f"it gave no usable answer: {error}") from error


def _serve(module: str, name: str, folder: str) -> None:
    function = getattr(importlib.import_module(module), name)
    kind = get_type_hints(function)["question"]
    question = msgspec.json.decode(Path(folder, "question").read_bytes(), type=kind, dec_hook=decode_setting)
    Path(folder, "answer").write_bytes(msgspec.json.encode(function(question)))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
