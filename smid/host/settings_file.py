"""Reading the settings from their file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..model.errors import SmidError
from ..model.findings import Action, Severity
from ..model.settings import Mode, Override, Settings, decode_setting

DEFAULT_PATH = Path("/etc/smid/smid.toml")
MAX_BYTES = 1 << 20

_WORDS: dict[str, list[str]] = {"mode": list(Mode), "severity": list(Severity), "action": list(Action)}
_T = TypeVar("_T", bound=msgspec.Struct)


def load_settings(path: Path | None) -> Settings:
    """From `path`, or from the default file if there is one."""
    if path is None and not os.path.lexists(DEFAULT_PATH):
        return Settings()
    path = path or DEFAULT_PATH
    try:
        tables = _read(path)
        if isinstance(reasons := tables.get("reasons"), dict):  # one by one, since msgspec would not say which
            for name, table in reasons.items():
                where = f"reasons.{name}"
                msgspec.convert(table, Override, dec_hook=decode_setting)
        where = ""
        settings = msgspec.convert(tables, Settings, dec_hook=decode_setting)
    except msgspec.ValidationError as error:
        raise SmidError(f"{path}: {in_plain_words(error, where)}") from error
    if settings.kubernetes and settings.slurm:
        raise SmidError(f"{path}: both [kubernetes] and [slurm] are set; a node belongs to one scheduler")
    return _anchored(settings, path.absolute().parent)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise SmidError(f"{path} is larger than {MAX_BYTES >> 20} MiB")
        return tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " "))  # as text copied from a web page has
    except OSError as error:
        raise SmidError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SmidError(f"{path} is not UTF-8; save it as UTF-8") from error
    except RecursionError as error:
        raise SmidError(f"{path} is nested too deeply") from error
    except ValueError as error:
        pasted = re.search("[\u2018\u2019\u201c\u201d]", text)
        hint = "; it has curly quotes, as pasted text does" if pasted else ""
        raise SmidError(f"{path} is not valid TOML: {error}{hint}") from error


def in_plain_words(error: msgspec.ValidationError, table: str = "") -> str:
    problem, _, place = str(error).partition(" - at `$")
    place = (table + place).strip(".`")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"unknown key {f'{place}.' if place else ''}{unknown[1]}"
    if problem.startswith("Invalid enum value") and (words := _WORDS.get(place.rpartition(".")[2])):
        problem = f"it cannot be {problem.removeprefix('Invalid enum value ')}; write one of {', '.join(words)}"
    problem = problem.replace("`object", "`table")
    return f"{place}: {problem}" if place else problem


def _anchored(table: _T, folder: Path) -> _T:
    """Relative paths start from the file's folder, so the daemon and the CLI agree wherever they are started."""
    changes: dict[str, object] = {}
    for name, value in msgspec.structs.asdict(table).items():
        if isinstance(value, Path):
            changes[name] = folder / os.path.expanduser(value)  # noqa: PTH111 - Path's own raises for an unknown user
        elif isinstance(value, msgspec.Struct):
            changes[name] = _anchored(value, folder)
    return msgspec.structs.replace(table, **changes)
