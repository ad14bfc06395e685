"""Saved captures: smid's own snapshots, and the output of `nvidia-smi -q`, as XML or as text."""

import gzip
import io
import re
import zlib
from typing import BinaryIO

import msgspec

from ..model.capture import FORMAT, VERSION, Capture
from ..model.errors import SmidError
from ..model.text import printable
from ..support.json_depth import deeper_than
from ..support.streams import text_of
from .logs.reader import BUG_REPORT, plain
from .smi.text import Dump, dumps_in
from .smi.xml import MAX_DEPTH, ROOT_TAG, parse_smi_xml

MAX_BYTES = 32 << 20  # eight B200s take a third of a mebibyte

_GZIP = b"\x1f\x8b"
_JSON_START = re.compile(r'^[ \t]*\{\s*(?:"|\Z)', re.MULTILINE)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_TOO_LARGE = re.compile(r"\d{40}|\d[eE]\+?0*[1-9]\d\d")  # arithmetic on it could overflow a float
_SMI_TABLE = re.compile(r"\| NVIDIA-SMI \d")
_SMI_FAILURE = re.compile(r"(?:NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found).*")
_FIX = "save one with `smid snapshot` or `nvidia-smi -q -x`"


class _Header(msgspec.Struct):
    format: object = None
    version: object = None


def dump_capture(capture: Capture) -> bytes:
    return msgspec.json.format(msgspec.json.encode(capture), indent=2) + b"\n"


def load_capture(stream: BinaryIO, name: str) -> Capture:
    """Read a capture of either kind, compressed or not. `name` starts every error."""
    try:
        data = _read(stream)
        if data.startswith(_GZIP):
            data = _read(gzip.GzipFile(fileobj=io.BytesIO(data)))
        text = text_of(data, "replace")
        return _parse(text.replace("\N{NO-BREAK SPACE}", " ").rstrip().removesuffix("```"))  # as a paste has
    except SmidError as error:
        raise SmidError(printable(f"{name}: {error}")) from error


def _read(stream: BinaryIO | gzip.GzipFile) -> bytes:
    try:
        data = stream.read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SmidError("the gzip data is cut short or damaged; copy the file again") from error
    except OSError as error:
        raise SmidError(f"cannot be read: {error.strerror or error}") from error
    if len(data) > MAX_BYTES:
        raise SmidError(f"larger than the limit of {MAX_BYTES >> 20} MiB for a capture; a log goes to `smid scan`")
    return data


def _parse(text: str) -> Capture:
    if BUG_REPORT.decode() in text[:1024]:
        raise SmidError("this is a bug report, whose kernel log matters too; give it to `smid scan`")
    # Whichever starts first decides: either kind can quote the other, in a log line or a process name.
    before_xml, xml, _ = text.partition(ROOT_TAG)
    if start := _JSON_START.search(before_xml):
        return _parse_json(text[start.start() :])
    if xml:
        return Capture(snapshot=parse_smi_xml(text))
    if dumps := dumps_in(plain(text.encode()).decode()):
        return Capture(snapshot=_only_one(dumps).snapshot())
    if _SMI_TABLE.search(text):
        raise SmidError("this is nvidia-smi's table, which leaves out most faults; run `nvidia-smi -q -x`")
    if failure := _SMI_FAILURE.search(text):
        raise SmidError(f'nvidia-smi only said "{failure[0].strip()[:200]}"; run `smid check` on that host')
    raise SmidError(f"{'not a capture' if text.strip() else 'the file is empty'}; {_FIX}")


def _only_one(dumps: list[Dump]) -> Dump:
    if any(dump.is_cut for dump in dumps):
        raise SmidError("nvidia-smi's text is cut short, or has lost its indentation; save `nvidia-smi -q -x` again")
    if len(dumps) > 1:
        raise SmidError(f"holds {len(dumps)} dumps of nvidia-smi; keep one in a file, or give it to `smid scan`")
    return dumps[0]


def _parse_json(text: str) -> Capture:
    if _TOO_LARGE.search(_JSON_STRING.sub("", text)):
        raise SmidError("holds a number that no reading can be; save it again with `smid snapshot`")
    if deeper_than(text.encode(errors="replace"), MAX_DEPTH):
        raise SmidError(f"nested deeper than the limit of {MAX_DEPTH} levels; {_FIX}")
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise SmidError(f'this JSON has no "format": "{FORMAT}"; {_FIX}')
        if isinstance(header.version, int) and header.version > VERSION:
            raise SmidError(f"a snapshot of version {header.version}, and this smid reads {VERSION}; upgrade smid")
        return msgspec.json.decode(text, type=Capture)
    except msgspec.ValidationError as error:
        raise SmidError(f"not a valid snapshot ({error}); save it again with `smid snapshot`") from error
    except msgspec.DecodeError as error:
        if "trailing characters" in str(error):
            raise SmidError("more text follows the snapshot; keep one snapshot in a file, and nothing else") from error
        raise SmidError(f"the JSON is cut short or damaged ({error}); save or copy it again") from error
