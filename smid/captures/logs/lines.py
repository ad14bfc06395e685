"""The prefixes that dmesg, journalctl and syslog put before a message, and whose message it is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from ...host.kernel_log import unescape
from ...model.pci import PCI_PATTERN


class Line(NamedTuple):
    """A line of a log."""

    message: str | None  # None if it is another program's
    seconds: float | None = None
    recognised: bool = True  # False for bare text, which is a kernel message only if the file is a log
    continues: bool = False  # indented under the message before it, so it starts none
    stamp: str = ""  # the kernel's own, which the lines of one message share


OTHER_PROGRAM = Line(None)

_CLOCK = r"\d\d:\d\d:\d\d"
_WORD = r"[^\s:\[\]<>|\"]{1,12}"
_MONTH = rf"(?:de\ )?(?:\d\d?)?(?!\d){_WORD}(?:(?<=Thg)\ \d\d?)?"  # in any language: Mär, 3月, Thg 3
_DATE = rf"""(?P<date>
    \d{{4}}-\d\d-\d\d[T\ ]{_CLOCK}(?:[.,]\d+)?(?:Z|\ ?[+-]\d\d:?\d\d|\ UTC)?
  | (?:\d{{4}}\ )?{_MONTH}\ +\d\d?\ (?:\d{{4}}\ )?{_CLOCK}(?:\.\d+)?            # RFC 3164, journalctl's short
  | {_WORD}\ \d{{4}}-\d\d-\d\d\ {_CLOCK}(?:\.\d+)?\ [\w+-]{{1,6}}               # short-full
  | \d{{9,10}}\.\d+                                                             # short-unix
)"""
_HOST = r"(?!(?:DEBUG|INFO|WARN|WARNING|ERROR)\ )\w[\w.-]*"  # an application's log has its level here
_LEVELS = "emerg|alert|crit|err|error|warn|warning|notice|info|debug"
_PROGRAM = r"[\w./@()+-]+(?:\[[\w-]+\])?:(?:\ |$)"
_DELTA = r"<\ *-?\d+\.\d+\ *>"
_CALLER = r"(?:\ ?\[\ *[TC]\d+\])?"
_UPTIME = r"(?P<uptime>\d{1,12}\.\d+)"
_STAMP = rf"""(?:
    \[\ *(?:
        {_UPTIME} | (?P<ctime>(?:{_WORD}\ +){{3,5}}{_CLOCK}\ \d{{4}})
      | \+\d+\.\d+ | {_WORD}\ ?\d\d?\ \d\d:\d\d | (?=<)                         # dmesg -e, -H and -d
    )\ *(?:{_DELTA})?\]
  | (?P<date>\d{{4}}-\d\d-\d\dT{_CLOCK},\d+(?:Z|[+-]\d\d:?\d\d)?)
)"""
_PRIORITY = r"<\d{1,3}>"
_LEVEL = rf"[a-z0-7]+\ *:\ *(?:{_LEVELS})\ *:"

_KMSG = re.compile(r"\d{1,9},\d{1,18},(\d{1,18}),[^; ]*;")
_TALOS = re.compile(rf"(?:\S+:\ +)?{_LEVEL}\ \[{_DATE}\]:\ ", re.VERBOSE)
_DATED = re.compile(rf"(?:{_PRIORITY})?{_DATE}[\ \t]+", re.VERBOSE)
_TAG = re.compile(
    rf"""(?P<host>{_HOST}\ +)??(?:kern\.[a-z]+\ )?
    (?:(?P<kernel>(?i:kernel|vmunix)(?:\[[-0]\])?:\ ?) | (?P<program>(?!(?i:kern|unknown|{_LEVELS}):){_PROGRAM}))""",
    re.VERBOSE,
)
_HOST_ALONE = re.compile(rf"{_HOST}\ +", re.VERBOSE)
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
_STAMPED = re.compile(rf"\[ *{_UPTIME}\]")
_REPEATED = re.compile(r"message repeated \d+ times: \[ ?(.*)\]")
# The host from pdsh, or the file and line from grep. It counts only before a time: `app: kernel: …` is an app's.
_ORIGIN = re.compile(r"[\w./~@+=-]+: *")
# What a viewer, a collector or a console server puts before a whole line. None of it can be a program's name.
_WRAPPER = re.compile(
    rf"""(?:\d{{1,10}}(?:[:-]|[\ \t]+\|?|(?=\|)) | [\w./~-]+-\d+-(?=[\[<A-Z])  # an editor's number, grep's
      | \[pod/[^\]\ ]+\] | \{{(?:\w+="[^"]*",?\ ?)*\}} | std(?:out|err)\ [FP]\       # kubectl, Loki, a container's log
      | \[\d{{4}}-\d\d-\d\d[T\ ]{_CLOCK}[^\]]*\]:? | [\w.-]+\ +\|\  | \|)\ *""",
    re.VERBOSE,
)
_PROCESS = re.compile(r"(?<![\w./@()+-])(?!kernel\[)[\w./@()+-]+\[\d+\]: ")
_QUOTING = " \t>`\0\ufeff\u200b"  # a crash leaves zeros in a log, and joining files leaves byte order marks
_MARKUP = re.compile(r"\{(?:code|noformat)[^}]*\}|<pre>")  # a ticket's, on the first line that it quotes
CONTINUATION = " " * 13  # more than a ticket's indent, less than the narrowest prefix

# How the messages about hardware start. No program has such a name.
_DRIVERS = rf"""NVRM:?(?:\ |$) | nvidia(?:-(?:nvswitch\d*|nvlink|modeset|uvm|drm|peermem))?:(?:\ |$) | SXid\ \(
    | (?:[\w-]+\ )?{PCI_PATTERN}(?:\ \w+)?: | mlx\w+: | EDAC\ (?:\w+\ )?\w+: | (?:Memory\ failure:|MCE)\ 0x | mce:\s
    | (?:\{{\d+\}})?\[Hardware\ Error\]: | Uncorrected\ hardware\ memory | nvme\ nvme\d+: | \[drm[\]:]
    | INFO:\ (?:task\ .*\ blocked|rcu_) | (?:watchdog:\ )?BUG:\ (?:soft|kernel|unable) | Oops:\ | kernel\ BUG\ at
    | (?:RIP:\ \w{{4}}:)?[\w.]+\+0x\w+/0x\w+ | </?TASK> | Kernel\ panic\ - | (?:Buffer\ )?I/O\ error(?:,|\ on)\ dev"""
_DRIVER = re.compile(_DRIVERS, re.VERBOSE)
_INNER_DRIVER = re.compile(rf"(?<![\w.:-])(?<!\?\ )(?={_DRIVERS}) | (?<=\S)(?=NVRM)", re.VERBOSE)
_TYPICAL = re.compile(
    rf"""{_DRIVERS} | nvidia[\w-]*:\ | Linux\ version\ \d | (?:Kernel\ c|C)ommand\ line:\ \S+= | BIOS-e820:
    | (?:ACPI|APIC|DMAR|ERST|GHES|IPv6|NET|PCI|audit|clocksource|rcu|smpboot|systemd\[1\]):\s
    | x86/\w+:\ | usb\ \d+-[\d.]+: | (?:EXT4-fs|XFS)\ \( | Out\ of\ memory:\ Kill""",
    re.VERBOSE,
)
_MAPPING = re.compile(r"\[(?:[0-9a-f]+,)?[0-9a-f]+\+[0-9a-f]+\](?: likely on CPU .*)?$")
_MOST_STARTS = 8
_MOST_PREFIX = 2048  # characters
_PROPERTY = re.compile(r" (?:DEVICE=[+bcn]\S+|SUBSYSTEM=\w+)$")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ISO = re.compile(rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}\S*")
_SPELLED = re.compile(rf"(\S+) +(\d\d?) (?:\d{{4}} )?({_CLOCK}\S*)(?: (\d{{4}}))?")


def parse_line(line: str) -> Line:
    if _PROPERTY.match(line):
        return OTHER_PROGRAM
    text = line.lstrip(_QUOTING)
    parsed = _unquoted(text)
    # dmesg and journalctl indent the later lines of a message, whose text may be anyone's.
    return parsed._replace(continues=True) if CONTINUATION in line[: len(line) - len(text)] else parsed


def inner_messages(text: str) -> Iterator[str]:
    """Each end of `text` that starts as a driver's message does, unless a program's name and pid come before it."""
    for start in islice(_INNER_DRIVER.finditer(text, 1, _MOST_PREFIX), _MOST_STARTS):
        if _PROCESS.search(text, 0, start.start()):
            return
        yield text[start.start() :]


def starts_as_a_driver(text: str) -> bool:
    return _DRIVER.match(text) is not None


def ends_a_file_name(text: str) -> bool:
    """Whether it ends as the kernel's line about a crash does, after the name of the file that was mapped there."""
    return text.endswith(("]", ")")) and _MAPPING.search(text) is not None


def _unquoted(text: str) -> Line:
    if markup := _MARKUP.match(text):
        text = text[markup.end() :]
    rest, named = text, False
    for _ in range(5):  # such as pod, date, host, file and line
        if parsed := _prefixed(rest):
            return parsed
        if not named and rest.startswith("kernel:"):
            return _from_syslog(rest.removeprefix("kernel:"), None)
        if not named and _DRIVER.match(rest):
            return Line(rest)
        if wrapper := _DATED.match(rest) or _WRAPPER.match(rest):
            rest = rest[wrapper.end() :]
        elif origin := _ORIGIN.match(rest):
            rest, named = rest[origin.end() :], True
        else:
            break
    return Line(text, recognised=_TYPICAL.match(text) is not None)


def _dated(text: str, date: str) -> Line | None:
    """What follows a date: a host and a tag, either of which a collector may have dropped."""
    host = _HOST_ALONE.match(text)
    tag = _TAG.match(text)
    if tag and tag["kernel"]:
        return _from_syslog(text[tag.end() :], date)
    for untagged in (text, text[host.end() :]) if host else (text,):
        if _DRIVER.match(untagged) or _STAMPED.match(untagged):
            return _from_syslog(untagged, date)
    if not tag:
        return None
    if tag["host"] or "[" in tag["program"]:
        return OTHER_PROGRAM
    return None if _TALOS.match(text) else Line(text)  # a lone name may as well be a host's


def _prefixed(text: str) -> Line | None:
    if (match := _DATED.match(text)) and (line := _dated(text[match.end() :], match["date"])):
        return line
    if match := _RFC5424.match(text):
        return _from_syslog(text[match.end() :], match["date"]) if match["kernel"] else OTHER_PROGRAM
    if match := _TALOS.match(text):
        return _from_syslog(text[match.end() :], match["date"])
    if match := _KMSG.match(text):
        return Line(unescape(text[match.end() :].encode()), int(match[1]) / 1e6)
    if match := _DMESG.match(text):
        if match["program"]:
            return OTHER_PROGRAM
        seconds = float(match["uptime"]) if match["uptime"] else _seconds(match["ctime"] or match["date"])
        message = text[match.end() :]
        if "\\x" in message:  # dmesg -r leaves the kernel's escapes in
            message = unescape(message.encode())
        return Line(message, seconds, stamp=match["uptime"] or "")
    return None


def _from_syslog(text: str, date: str | None) -> Line:
    if repeated := _REPEATED.fullmatch(text):
        text = repeated[1]
    stamp = _INNER_STAMP.match(text)
    assert stamp is not None  # all of it is optional
    # The date comes first: the kernel's own clock starts again at each boot that the file spans.
    seconds = float(stamp["uptime"]) if date is None and stamp["uptime"] else _seconds(date)
    return Line(text[stamp.end() :].replace("#012", "\n"), seconds, stamp=stamp["uptime"] or "")


def _month(name: str) -> int:
    """A month's number. One in an unknown language is taken for January, which keeps the spans within it."""
    if number := re.match(r"\d+", name):
        return int(number[0])
    return _MONTHS.index(name[:3].title()) + 1 if name[:3].title() in _MONTHS else 1


@lru_cache(maxsize=64)
def _seconds(date: str | None) -> float | None:
    """A date as seconds. Only spans matter, so a missing zone is UTC, and a missing year a leap year."""
    if date is None:
        return None
    with suppress(ValueError):
        if found := _ISO.search(date):
            iso = found[0]
        elif spelled := _SPELLED.search(date):
            month, day, clock, year = spelled.groups()
            iso = f"{year or 2000}-{_month(month):02}-{int(day):02}T{clock}"
        else:
            return float(date)
        moment = datetime.fromisoformat(iso)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
