"""The settings file as TOML, not yet validated. `smid` at a prompt reads it, so this imports no msgspec."""

import os
import re
import tomllib
import zlib
from pathlib import Path
from typing import Any

from ..model.errors import SmidError
from ..model.paths import DEFAULT_PATH
from .streams import text_of

MAX_BYTES = 1 << 20
MAX_DEPTH = 32

_PASTED = str.maketrans({"\N{NO-BREAK SPACE}": " ", "\N{ZERO WIDTH SPACE}": None})  # as text from a web page has
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


def read_tables(path: Path | None) -> dict[str, Any]:
    """Read `path`, or the default file if there is one."""
    return _read(path or DEFAULT_PATH) if path or os.path.lexists(DEFAULT_PATH) else {}


def checksum(tables: dict[str, Any]) -> int:
    return zlib.crc32(repr(tables).encode())


def anchored(value: Path, path: Path | None) -> Path:
    """Start a relative path from the file's folder, so the daemon and the CLI agree wherever they are started."""
    folder = (path or DEFAULT_PATH).absolute().parent
    return folder / os.path.expanduser(value)  # noqa: PTH111 - Path's own raises for an unknown user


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
