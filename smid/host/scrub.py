"""A capture without the names and numbers that tell whose machine it was."""

import hmac
import re
import secrets
import uuid
from collections.abc import Callable
from typing import Any

import msgspec

from ..model.capture import Capture

_NAMES = {"hostname", "boot_id", "identity", "uuid", "serial", "guid", "cluster_uuid", "mig_uuids"}
_PROSE = {"detail", "cause", "error", "healthz", "api_path", "unknown"}
_SHORTEST = 6  # a serial such as "0" must not rewrite every number in the log

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_GUID = r"[0-9a-fA-F]{4}(?::[0-9a-fA-F]{4}){3}"
# Each has one group, which holds the part to replace.
_TELLING = (
    rf"({_UUID})",
    rf"(?<![\w:])({_GUID})(?![\w:])",
    r"(?i:\b(?:serial ?(?:number|no\.?)?|s/n) ?[:=] *|\bserial(?: number)? (?=\w*\d))(\w[\w-]*)",
    r"(?i:\b(?:\w{0,16}guid|pdi)[:= ]+0x)([0-9a-fA-F]{16})\b",
    r"(?i:\bhostname (?:set )?to <)([^>\n]{1,255})",
    # Processes: in an Xid, an audit line, a stack trace, the OOM killer, a hung task, a crash and a memory failure.
    r"\b(?:name|task)=(?!'?<unknown>)([^,\n]+)",
    r'\b(?:comm|exe)="([^"\n]+)',
    r"\b[Cc]omm:? (\S+)",
    r"\b(?:[Pp]rocess|pid) \d+ \(([^)\n]{1,64})\)",
    r"\b(?:task|Killing|SIGBUS to) (\S{1,64}):\d+ ",
    r"^(?:traps: )?([^\s\[]{1,64})\[\d+\]",
    r"^(\S{1,64}) invoked oom-killer",
)


def scrub(capture: Capture) -> Capture:
    """Equal names stay equal and different ones different, so the result is judged the same."""
    tree = msgspec.to_builtins(capture)
    hostname = capture.snapshot.machine.hostname
    hosts = {hostname, hostname.partition(".")[0]} - {""}
    names: set[str] = set()

    def collect(field: str, text: str) -> str:
        if field in _NAMES and text not in hosts and len(text) >= _SHORTEST:
            names.update((text, _digits(text)))
        return text

    _map_text(tree, collect)
    alias = _Aliases()
    in_prose = _pattern(names | hosts, _TELLING)
    # A host called "link" or "79" must not change what a kernel message says.
    in_log = _pattern(names | {host for host in hosts if not host.isalpha() and not host.isdigit()}, _TELLING)
    elsewhere = _pattern(names, _TELLING[:2])

    def replace(field: str, text: str) -> str:
        if field == "holder":
            kind, _, who = text.partition(" ")
            return f"{kind} {alias(who)}" if who else alias(text)
        if field in _NAMES or field == "process":
            return alias(text)
        pattern = in_log if field == "message" else in_prose if field in _PROSE else elsewhere
        return pattern.sub(alias.within, text)

    return msgspec.convert(_map_text(tree, replace), Capture)


class _Aliases:
    """Stand-ins of the same shape, from a key that is never saved, so that trying every serial finds nothing."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def __call__(self, name: str) -> str:
        if not name:
            return name
        if match := re.fullmatch(rf"(GPU-|MIG-)?({_UUID})", name):
            return f"{match[1] or ''}{uuid.UUID(self._digest(match[2])[:32])}"
        digest = self._digest(name)
        if re.fullmatch(_GUID, name):
            return ":".join(digest[place : place + 4] for place in range(0, 16, 4))
        return digest[:16]

    def within(self, match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        text = match.string
        return text[match.start() : start] + self(text[start:end]) + text[end : match.end()]

    def _digest(self, name: str) -> str:
        return hmac.digest(self._key, _digits(name).encode(errors="replace"), "sha256").hex()


def _digits(name: str) -> str:
    """A UUID or GUID as bare digits, which is how some messages print it."""
    return re.sub("[-:]", "", name).lower() if re.fullmatch(f"{_UUID}|{_GUID}", name) else name


def _pattern(names: set[str], shapes: tuple[str, ...]) -> re.Pattern[str]:
    known = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    literal = [rf"(?:(?<!\w)|(?<=0x))({known})(?!\w)"] if names else []
    return re.compile("|".join([*shapes, *literal]), re.MULTILINE)


def _map_text(node: Any, change: Callable[[str, str], str], field: str = "") -> Any:
    """Apply `change(field, text)` to every string, so that a field added to the model is covered too."""
    if isinstance(node, str):
        return change(field, node)
    if isinstance(node, list | tuple):
        return [_map_text(item, change, field) for item in node]
    if not isinstance(node, dict):
        return node
    if field == "identity":
        return {source: change(field, digest) for source, digest in node.items()}
    if field == "processes":  # other things have a `name` too
        return node | {"name": change("process", node["name"])}
    if field == "unknown":
        return {change("subject", subject): change(field, cause) for subject, cause in node.items()}
    return {key: _map_text(value, change, key) for key, value in node.items()}
