"""journalctl's `json` and `export` forms, which say where each message came from."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from .lines import OTHER_PROGRAM, Line

EXPORT_STARTS = (b"__CURSOR=", b"__REALTIME_TIMESTAMP=")
_MARKS = ("__CURSOR", "__REALTIME_TIMESTAMP", "_TRANSPORT", "SYSLOG_IDENTIFIER")
_FIELDS = {name.encode() for name in (*_MARKS, "MESSAGE")}
_SIZE = 8  # bytes in the length of a binary field


def parse_json(line: bytes) -> Line | None:
    """The entry on a line of `journalctl -o json`, or None for anything else."""
    try:
        fields = msgspec.json.decode(line, type=dict[str, str | int | list[int | str] | None])
        if isinstance(message := fields.get("MESSAGE"), list):  # what is not printable comes as numbers
            fields["MESSAGE"] = bytes(byte for byte in message if isinstance(byte, int)).decode(errors="replace")
    except (msgspec.DecodeError, ValueError):
        return None
    return _entry(fields)


def parse_export(lines: Iterable[bytes], limit: int) -> Iterator[tuple[int, Line]]:
    """Each entry of `journalctl -o export`, with the number of its message's line. Values are cut at `limit`."""
    fields: dict[str, str] = {}
    message_at = 0
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if not (line := line.removesuffix(b"\r")):
            if entry := _entry(fields):
                yield message_at, entry
            fields = {}
            continue
        name, is_text, value = line.partition(b"=")
        if not is_text:
            value = _binary_value((line for _, line in numbered), limit)
        if name in _FIELDS:
            fields[name.decode()] = value[:limit].decode(errors="replace")
        if name == b"MESSAGE":
            message_at = number
    if entry := _entry(fields):
        yield message_at, entry


def _binary_value(lines: Iterator[bytes], limit: int) -> bytes:
    """A value that may hold newlines: its length, then that many bytes."""
    kept, read = b"", 0
    for line in lines:
        kept = (kept + line + b"\n")[: _SIZE + limit]
        read += len(line) + 1
        if read > _SIZE + int.from_bytes(kept[:_SIZE], "little"):
            break
    return kept[_SIZE:].removesuffix(b"\n")


def _entry(fields: Mapping[str, object]) -> Line | None:
    message = fields.get("MESSAGE")
    if not isinstance(message, str) or not any(mark in fields for mark in _MARKS):
        return None
    # Any program can call itself "kernel", and none can choose its transport.
    if fields.get("_TRANSPORT", fields.get("SYSLOG_IDENTIFIER", "kernel")) != "kernel":
        return OTHER_PROGRAM
    stamp = str(fields.get("__REALTIME_TIMESTAMP"))[:20]
    return Line(message, int(stamp) / 1e6 if stamp.isdecimal() else None)
