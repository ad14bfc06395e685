"""Reading the settings from their file."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..model.errors import SmidError
from ..model.findings import Action, Severity
from ..model.paths import DEFAULT_PATH
from ..model.settings import Mode, Override, Settings, decode_setting
from .settings_text import anchored, read_tables

_WORDS: dict[str, list[str]] = {"mode": list(Mode), "severity": list(Severity), "action": list(Action)}
_URL = 'an address such as "https://host:port", with no password in it'
_SHAPES = {
    "url": _URL,
    "alertmanager": _URL,
    "name": "a lower-case letter, then at most 47 more, or digits, - or _",
    "driver": 'a version, such as "570" or "570.86.15"',
    "mounts": "a path that starts with /",
    "free_gib": "a path that starts with /",
    "node_name": "a host name",
    "namespace": "at most 63 lower-case letters, digits and -",
    "data_stream": "at most 100 lower-case letters, digits, ., - and _",
}
_T = TypeVar("_T", bound=msgspec.Struct)


def load_settings(path: Path | None) -> Settings:
    """Read the settings from `path`, or from the default file if there is one."""
    return settings_of(read_tables(path), path)


def settings_of(tables: dict[str, Any], path: Path | None) -> Settings:
    """Validate what was read from `path`."""
    path = path or DEFAULT_PATH
    try:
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
    return _anchored(settings, path)


def in_plain_words(error: msgspec.ValidationError, table: str = "") -> str:
    problem, _, place = str(error).replace("at `key` in `", "at `").partition(" - at `$")
    place = (table + place).strip(".`")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"unknown key {f'{place}.' if place else ''}{unknown[1]}"
    key = place.rpartition(".")[2].partition("[")[0]
    if "matching regex" in problem and key in _SHAPES:
        problem = f"write {_SHAPES[key]}"
    if problem.startswith("Expected `array") and problem.endswith("got `str`"):
        problem = 'write a list, such as ["one", "two"]'
    if problem.startswith("Invalid enum value") and (words := _WORDS.get(key)):
        problem = f"it cannot be {problem.removeprefix('Invalid enum value ')}; write one of {', '.join(words)}"
    problem = problem.replace("`object", "`table").replace(" | null", "")
    return f"{place}: {problem}" if place else problem


def _anchored(table: _T, path: Path) -> _T:
    changes: dict[str, object] = {}
    for name, value in msgspec.structs.asdict(table).items():
        if isinstance(value, Path):
            changes[name] = anchored(value, path)
        elif isinstance(value, msgspec.Struct):
            changes[name] = _anchored(value, path)
    return msgspec.structs.replace(table, **changes)
