"""The keys of the cluster file, which `smid place`, `smid scorer` and `smid fabric` each read a part of."""

import difflib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

import msgspec

from .errors import SmidError
from .text import listed, printable
from .vitals import GpuVitals, Vitals

NODE_KEYS = (
    *("name", "gpus", "cpu_milli", "memory_mib", "model", "health", "pool", "owner", "replicas", "mig", "rings"),
    *("leaf", "spine", "nvlink_domain", "guids", "vitals"),
)
_MOST_NAMED = 8
_Object = dict[str, msgspec.Raw]
_OBJECT, _LIST = msgspec.json.Decoder(_Object), msgspec.json.Decoder(list[msgspec.Raw])


def check_keys(text: str, warn: Callable[[str], object]) -> None:
    """Refuse unknown keys. Within `vitals`, to which a later smid may add, only warn. Other flaws are passed over."""
    wrong: dict[str, str] = {}
    ignored: dict[str, str] = {}
    for place, found, known in _objects(text):
        named = ignored if ".vitals" in place else wrong
        for key in found:
            if key not in known and key not in named and len(named) < _MOST_NAMED:
                named[key] = unknown_key(key, known, place)
    if wrong:
        raise SmidError(listed(wrong.values()))
    for problem in ignored.values():
        warn(f"ignoring the {problem}")


def unknown_key(key: str, known: Collection[str], place: str = "") -> str:
    """The key, where it stands, and the nearest right one."""
    key = printable(key, 80)
    close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5)
    hint = f"did you mean `{close[0]}`?" if close else f"the fields are {', '.join(known)}"
    return f"unknown field `{key}`{f' in {place}' if place else ''} ({hint})"


def _objects(text: str) -> Iterator[tuple[str, _Object, Collection[str]]]:
    """Each object with its place and the keys that it may have."""
    yield "", (top := _object(text)), ("nodes",)
    for number, node in enumerate(_list(top.get("nodes"))):
        yield f"nodes[{number}]", node, NODE_KEYS
        yield f"nodes[{number}].vitals", (vitals := _object(node.get("vitals"))), Vitals.__struct_fields__
        for index, gpu in enumerate(_list(vitals.get("gpus"))):
            yield f"nodes[{number}].vitals.gpus[{index}]", gpu, GpuVitals.__struct_fields__


def _object(raw: str | msgspec.Raw | None) -> _Object:
    with suppress(msgspec.DecodeError, RecursionError):
        return _OBJECT.decode(raw) if raw else {}
    return {}


def _list(raw: msgspec.Raw | None) -> Iterator[_Object]:
    with suppress(msgspec.DecodeError):
        yield from map(_object, _LIST.decode(raw) if raw else ())
