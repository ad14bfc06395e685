"""A saved file's bytes as text: all at once, or as blocks of whole lines of UTF-8."""

import codecs
import json
import re
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

BLOCK = 1 << 18  # small enough to stay in the CPU's cache for each pass over it
MAX_LINE = 16 << 20
MAX_HOLE = 4 << 30  # so that an endless source of zeros ends
_GZIP = b"\x1f\x8b"
_ZEROS = bytes(BLOCK)
_HOLE = re.compile(rb"\0{16,}")  # the lengths in the journal's export hold shorter runs


class Damaged(Exception):
    """The rest of the input cannot be read."""


def text_of(data: bytes, errors: str = "strict") -> str:
    """Decode a user's file: UTF-8 with or without a byte order mark, or the UTF-16 that PowerShell's `>` writes."""
    return data.decode(json.detect_encoding(data), errors)


def blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Read blocks of UTF-8 that each end with a newline. `Damaged` comes after all that could be read."""
    head, chunks = _peek(iter(partial(stream.read, BLOCK), b""))
    if head.startswith(_GZIP):
        head, chunks = _peek(_gunzip(chunks))
    if json.detect_encoding(head) == "utf-16":  # only with its mark: zeros at the start of a log are a hole
        chunks = (text.encode() for text in codecs.iterdecode(chunks, "utf-16", "replace"))
    partial_line = b""
    for chunk in _shortened(chunks):
        if b"\0" in chunk:
            chunk, partial_line = _without_holes(partial_line + chunk), b""
        if b"\n" not in chunk:  # lines that end in a carriage return alone
            chunk = chunk.replace(b"\r", b"\n")
        if end := chunk.rfind(b"\n") + 1:
            yield (partial_line + memoryview(chunk)[:end]).removeprefix(codecs.BOM_UTF8)
            partial_line = chunk[end:]
        elif len(partial_line := partial_line + chunk) > MAX_LINE:
            raise Damaged(f"a line is longer than {MAX_LINE >> 20} MiB, so the rest was not read")
    if partial_line:
        yield partial_line.removeprefix(codecs.BOM_UTF8) + b"\n"


def _shortened(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Drop most of the zeros that rotation by truncating, or a crash, leaves in a log."""
    zeros = 0
    for chunk in chunks:
        zeros = zeros + len(chunk) if _ZEROS.startswith(chunk) else 0
        if zeros > MAX_HOLE:
            raise Damaged(f"it holds over {MAX_HOLE >> 30} GiB of zeros in a row, so the rest was not read")
        if zeros <= BLOCK:
            yield chunk


def _without_holes(text: bytes) -> bytes:
    """Replace each hole with a line's end, or the next line would pass for that one's text."""
    *cut, rest = _HOLE.split(text)
    return b"".join(part.removesuffix(b"\n") + b"\n" for part in cut if part) + rest


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough of the start to hold a magic number, and all the chunks still: a pipe cannot be rewound."""
    head = b""
    while len(head) < len(_GZIP) and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head, chain([head], chunks)


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Decompress every gzip member, since nvidia-bug-report.sh appends hundreds to one file."""
    member = None
    for data in chunks:
        while member is not None or (data := data.lstrip(b"\0")):  # zeros may pad a member
            member = member or zlib.decompressobj(zlib.MAX_WBITS | 16)
            try:
                text = member.decompress(data, BLOCK)
            except zlib.error as error:
                raise Damaged("the gzip data is corrupt, so the rest was not read") from error
            yield text
            if member.eof:
                data, member = member.unused_data, None
            elif not (data := member.unconsumed_tail) and not text:
                break
    if member is not None:
        raise Damaged("the gzip data is cut short, so the end of the log is missing")
