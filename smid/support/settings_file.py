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
from .streams import text_of

DEFAULT_PATH = Path("/etc/smid/smid.toml")
MAX_BYTES = 1 << 20
MAX_DEPTH = 32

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
_PASTED = str.maketrans({"\N{NO-BREAK SPACE}": " ", "\N{ZERO WIDTH SPACE}": None})  # as text from a web page has
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
_T = TypeVar("_T", bound=msgspec.Struct)


def load_settings(path: Path | None) -> Settings:
    """Read the settings from `path`, or from the default file if there is one."""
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
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise SmidError(f"{path} is larger than {MAX_BYTES >> 20} MiB")
        text = re.sub(r"\r\n?", "\n", text_of(data)).translate(_PASTED)
        if _DEEP_KEY.search(text):
            raise SmidError(f"{path} has a key of more than {MAX_DEPTH} parts")
        return tomllib.loads(text)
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


def _anchored(table: _T, folder: Path) -> _T:
    """Start relative paths from the file's folder, so the daemon and the CLI agree wherever they are started."""
    changes: dict[str, object] = {}
    for name, value in msgspec.structs.asdict(table).items():
        if isinstance(value, Path):
            changes[name] = folder / os.path.expanduser(value)  # noqa: PTH111 - Path's own raises for an unknown user
        elif isinstance(value, msgspec.Struct):
            changes[name] = _anchored(value, folder)
    return msgspec.structs.replace(table, **changes)
