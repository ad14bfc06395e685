"""Measures how deeply JSON from outside is nested, before a decoder that recurses gets it."""

from array import array
from itertools import accumulate

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_CHUNK = 1 << 20


def deeper_than(data: bytes, limit: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    depth = in_string = 0
    for start in range(0, len(marks), _CHUNK):
        pieces = marks[start : start + _CHUNK].split(b'"')
        steps = array("b", b"".join(pieces[in_string::2]))
        if max(accumulate(steps, initial=depth)) > limit:
            return True
        depth, in_string = depth + sum(steps), (in_string + len(pieces) - 1) % 2
    return False
