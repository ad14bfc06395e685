"""Cheap reads of the kernel's small files, and the rule that turns a failed one into a reading."""

# A poll reads hundreds of files, and building a Path costs more than reading one.
# ruff: noqa: PTH115, PTH119, PTH208

import os
from collections.abc import Callable, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

from ..model.reading import UNSUPPORTED, Reading, Unknown, Unsupported
from ..model.text import printable
from .root import Root

P = ParamSpec("P")
T = TypeVar("T")

ABSENT = (FileNotFoundError, NotADirectoryError)
MAX_FILE = 16 << 20
_CHUNK = 1 << 14
_ATTRIBUTE = 1024
_MAX_LINKS = 40  # as in the kernel


def read(path: str) -> str:
    """A file's text, stripped."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        first = os.read(descriptor, _CHUNK)
        # An attribute comes whole. Elsewhere a short read is not the end: proc hands out its tables a page at a time.
        if len(first) < _ATTRIBUTE and "/sys/" in path:
            return first.decode(errors="replace").strip()
        data = bytearray(first)
        while chunk := os.read(descriptor, _CHUNK):
            data += chunk
            if len(data) > MAX_FILE:
                raise ValueError(f"{path} is larger than {MAX_FILE:,} bytes")
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)
    return data.decode(errors="replace").strip()


def read_or(path: str, default: str = "") -> str:
    """Read a file that may be absent, but whose failure matters."""
    try:
        return read(path)
    except ABSENT:
        return default


def peek(path: str) -> str:
    """Read a file that only adds detail: empty if it cannot be read."""
    try:
        return read(path)
    except (OSError, ValueError):
        return ""


def number(path: str, base: int = 10) -> int:
    try:
        return int(read(path), base)
    except ValueError:
        raise ValueError(f"{path} holds no number") from None


def listing(folder: str) -> list[str]:
    return sorted(os.listdir(folder))


def names(folder: str) -> list[str]:
    """What an optional folder holds."""
    try:
        return listing(folder)
    except OSError:
        return []


def numbered(folder: str, prefix: str = "") -> list[int]:
    """The numbers of entries such as node0 and node1, in order."""
    suffixes = (name.removeprefix(prefix) for name in os.listdir(folder) if name.startswith(prefix))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


def exists(path: str) -> bool:
    """Whether a path exists, even as a dangling link: an absolute one dangles when the root is mounted elsewhere."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def link_name(path: str) -> str | None:
    """The name of what a link leads to, such as a device's driver."""
    target = link_target(path)
    if target is None:
        return None
    name = os.path.basename(target.rstrip("/"))
    return os.path.basename(os.path.realpath(path)) if name == ".." else name


def resolve(root: Root, path: str) -> str:
    """A host path with its links followed as the host would follow them, never out of the root."""
    done, left, links = "", path.split("/"), 0
    while left:
        part = left.pop(0)
        if part == "..":
            done = done.rpartition("/")[0]
        elif part not in ("", "."):
            target = link_target(f"{root.path}{done}/{part}")
            if target is None:
                done = f"{done}/{part}"
            elif (links := links + 1) > _MAX_LINKS:
                raise ValueError(f"{path} leads through too many links")
            else:
                done, left = "" if target.startswith("/") else done, target.split("/") + left
    return done or "/"


def reading(function: Callable[P, Reading[T]]) -> Callable[P, Reading[T]]:
    """Turn errors into readings: what is absent is unsupported; what cannot be read or understood is unknown."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> Reading[T]:
        try:
            return function(*args, **kwargs)
        except ABSENT:
            return UNSUPPORTED
        except OSError as error:
            return Unknown(printable(f"{error.filename}: {error.strerror}" if error.filename else str(error)))
        except ValueError as error:
            return Unknown(printable(str(error)))

    return guarded


def gather(readings: Iterable[Reading[T]]) -> Reading[tuple[T, ...]]:
    """Keep the readings that are values, so that one bad device hides no other. With none, the reason."""
    values: list[T] = []
    nothing: Unknown | Unsupported = UNSUPPORTED
    for one in readings:
        if isinstance(one, Unknown):
            nothing = one
        elif not isinstance(one, Unsupported):
            values.append(one)
    return tuple(values) or nothing
