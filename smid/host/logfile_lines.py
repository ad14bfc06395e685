"""The prefixes that dmesg, journalctl and syslog put before a message, and whose message it is."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from ..model.pci import PCI_PATTERN
from .kmsg import unescape


class Line(NamedTuple):
    """A line of a log."""

    message: str | None  # None if it is another program's
    seconds: float | None = None
    recognised: bool = True  # False for bare text, which is a kernel message only if the file is a log
    continues: bool = False  # indented under the message before it, so it starts none


OTHER_PROGRAM = Line(None)

_CLOCK = r"\d\d:\d\d:\d\d"
_DATE = rf"""(?P<date>
    (?:\d{{4}}\ )?[^\W\d]{{3,5}}\.?\ +\d\d?\ (?:\d{{4}}\ )?{_CLOCK}(?:\.\d+)?   # RFC 3164, journalctl's short
  | \d{{4}}-\d\d-\d\d[T\ ]{_CLOCK}(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?
  | \w{{2,4}}\ \d{{4}}-\d\d-\d\d\ {_CLOCK}(?:\.\d+)?\ [\w+-]{{1,6}}             # short-full
  | \d{{9,10}}\.\d+                                                             # short-unix
)"""
_HOST = r"(?!(?:DEBUG|INFO|WARN|WARNING|ERROR)\ )\w[\w.-]*"  # an application's log has its level here
_DELTA = r"<\ *-?\d+\.\d+\ *>"
_CALLER = r"(?:\ ?\[\ *[TC]\d+\])?"
_UPTIME = r"(?P<uptime>\d{1,12}\.\d+)"
_STAMP = rf"""(?:
    \[\ *(?:
        {_UPTIME} | (?P<ctime>\S+\ \S+\ +\d\d?\ {_CLOCK}\ \d{{4}})
      | \+\d+\.\d+ | \S{{3,5}}?\ ?\d\d?\ \d\d:\d\d | (?=<)                      # dmesg -e, -H and -d
    )\ *(?:{_DELTA})?\]
  | (?P<date>\d{{4}}-\d\d-\d\dT{_CLOCK},\d+(?:Z|[+-]\d\d:?\d\d)?)
)"""
_PRIORITY = r"<\d{1,3}>"
_LEVEL = r"[a-z0-7]+\ *:(?:emerg|alert|crit|err|warn|notice|info|debug)\ *:"

_KMSG = re.compile(r"\d{1,9},\d{1,18},(\d{1,18}),[^; ]*;")
_SYSLOG = re.compile(
    rf"""(?:{_PRIORITY})?{_DATE}\ +(?:{_HOST}\ +)?(?:kern\.[a-z]+\ )?
    (?:(?P<kernel>kernel:\ ?) | [^\s:]+:(?:\ |$))""",
    re.VERBOSE,
)
_RFC5424 = re.compile(
    rf"""{_PRIORITY}1\ (?:{_DATE}|-)\ \S+\ (?:(?P<kernel>kernel\ [-0])|\S+\ \S+)\ \S+
    \ (?:-|(?:\[(?:[^\]\\]|\\.)*\])+)\ *\ufeff?""",
    re.VERBOSE,
)
_DMESG = re.compile(
    rf"""(?:(?:{_PRIORITY}|{_LEVEL}\ )?{_STAMP} | {_LEVEL} | {_PRIORITY}(?!\d+\ ) | \[\ *[TC]\d+\]){_CALLER}\ ?
    (?: (?P<kernel>(?:{_HOST}\ )?kernel:\ )                                     # journalctl's short-monotonic
      | (?P<program>{_HOST}\ [^\s:\[]+\[\d+\]:\ ) )?""",
    re.VERBOSE,
)
_INNER_STAMP = re.compile(rf"\ *(?:\[\ *{_UPTIME}\]{_CALLER}\ ?)?", re.VERBOSE)
_REPEATED = re.compile(r"message repeated \d+ times: \[ ?(.*)\]")
# The host from pdsh, or the file and line from grep. It counts only before a time: `app: kernel: …` is an app's.
_ORIGIN = re.compile(r"[\w./~@+=-]+: *")
_QUOTING = " \t>`\0\ufeff\u200b"  # a crash leaves zeros in a log, and joining files leaves byte order marks
_MARKUP = re.compile(r"\{(?:code|noformat)[^}]*\}|<pre>")  # a ticket's, on the first line that it quotes
_CONTINUATION = " " * 13  # more than a ticket's indent, less than the narrowest prefix

_TYPICAL = re.compile(
    rf"""NVRM:\ | nvidia[\w-]*:\ | (?:[\w-]+\ )?{PCI_PATTERN}(?:\ \w+)?: | mlx\w+: | EDAC\ \w+: | Memory\ failure:\ 0x
    | Linux\ version\ \d | (?:Kernel\ c|C)ommand\ line:\ \S+= | BIOS-e820: | x86/\w+:\ | usb\ \d+-[\d.]+:
    | (?:ACPI|APIC|DMAR|ERST|GHES|IPv6|NET|PCI|audit|clocksource|mce|rcu|smpboot|systemd\[1\]):\s
    | (?:EXT4-fs|XFS)\ \( | (?:\{{\d+\}})?\[Hardware\ Error\]: | Out\ of\ memory:\ Kill""",
    re.VERBOSE,
)
_PROPERTY = re.compile(r" (?:DEVICE=[+bcn]\S+|SUBSYSTEM=\w+)$")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ISO = re.compile(rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}\S*")
_SPELLED = re.compile(rf"({'|'.join(_MONTHS)}) +(\d+) (?:\d{{4}} )?({_CLOCK}\S*)(?: (\d{{4}}))?")


def parse_line(line: str) -> Line:
    if _PROPERTY.match(line):
        return OTHER_PROGRAM
    text = line.lstrip(_QUOTING)
    parsed = _unquoted(text)
    # dmesg and journalctl indent the later lines of a message, whose text may be anyone's.
    return parsed._replace(continues=True) if _CONTINUATION in line[: len(line) - len(text)] else parsed


def _unquoted(text: str) -> Line:
    if parsed := _prefixed(text):
        return parsed
    if text.startswith("kernel: "):
        return _from_syslog(text.removeprefix("kernel: "), None)
    if markup := _MARKUP.match(text):
        text = text[markup.end() :]
        if parsed := _prefixed(text):
            return parsed
    rest = text
    for _ in range(3):  # host, file and line
        if not (origin := _ORIGIN.match(rest)):
            break
        rest = rest[origin.end() :]
        if parsed := _prefixed(rest):
            return parsed
    return Line(text, recognised=_TYPICAL.match(text) is not None)


def _prefixed(text: str) -> Line | None:
    if match := _SYSLOG.match(text) or _RFC5424.match(text):
        return _from_syslog(text[match.end() :], match["date"]) if match["kernel"] else OTHER_PROGRAM
    if match := _KMSG.match(text):
        return Line(unescape(text[match.end() :].encode()), int(match[1]) / 1e6)
    if match := _DMESG.match(text):
        if match["program"]:
            return OTHER_PROGRAM
        seconds = float(match["uptime"]) if match["uptime"] else _seconds(match["ctime"] or match["date"])
        message = text[match.end() :]
        if "\\x" in message:  # dmesg -r leaves the kernel's escapes in
            message = unescape(message.encode())
        return Line(message, seconds)
    return None


def _from_syslog(text: str, date: str | None) -> Line:
    if repeated := _REPEATED.fullmatch(text):
        text = repeated[1]
    stamp = _INNER_STAMP.match(text)
    assert stamp is not None  # all of it is optional
    # The date comes first: the kernel's own clock starts again at each boot that the file spans.
    seconds = float(stamp["uptime"]) if date is None and stamp["uptime"] else _seconds(date)
    return Line(text[stamp.end() :].replace("#012", "\n"), seconds)


@lru_cache(maxsize=64)
def _seconds(date: str | None) -> float | None:
    """A date without a zone is taken as UTC, and one without a year falls in a leap year: only spans matter."""
    if date is None:
        return None
    with suppress(ValueError):
        if spelled := _SPELLED.search(date):
            month, day, clock, year = spelled.groups()
            iso = f"{year or 2000}-{_MONTHS.index(month) + 1:02}-{int(day):02}T{clock}"
        elif found := _ISO.search(date):
            iso = found[0]
        else:
            return float(date)
        moment = datetime.fromisoformat(iso)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
