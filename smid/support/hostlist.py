"""Slurm's host lists, such as `gpu[01-04,07],rack[1-2]n[1-8]`."""

import math
import re
from itertools import product

from ..model.errors import SmidError

MOST_HOSTS = 50_000

_NAME = r"[A-Za-z0-9._-]"
_RANGES = r"\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\]"
_HOST = re.compile(rf"(?:{_NAME}|{_RANGES})+")


def expand(hostlist: str) -> list[str]:
    """Each name once, in order."""
    if _HOST.sub("", hostlist).strip(", \t\n") or not _HOST.search(hostlist):
        raise SmidError(f"{hostlist!r} is neither a node's name nor a list such as gpu[01-04,07]")
    names: list[str] = []
    for host in _HOST.findall(hostlist):
        texts, brackets = re.split(_RANGES, host), [_ranges(bracket) for bracket in re.findall(_RANGES, host)]
        if len(names) + math.prod(sum(len(span) for span, _ in bracket) for bracket in brackets) > MOST_HOSTS:
            raise SmidError(f"{hostlist} names more than {MOST_HOSTS:,} nodes")
        numbers = [[str(number).zfill(width) for span, width in bracket for number in span] for bracket in brackets]
        names += ["".join(map("".join, zip(texts, (*chosen, ""), strict=True))) for chosen in product(*numbers)]
    return list(dict.fromkeys(names))


def _ranges(bracket: str) -> list[tuple[range, int]]:
    """Each with the width to which its numbers are padded."""
    pairs = re.findall(r"(\d+)(?:-(\d+))?", bracket)
    ranges = [(range(int(low), int(high or low) + 1), len(low)) for low, high in pairs]
    if not all(span for span, _ in ranges):
        raise SmidError(f"the range {bracket} runs backwards")
    return ranges
