"""Styled lines of text, laid out without rich, whose import alone would double the time of `smid` at a prompt."""

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from ...model.text import printable

Span = tuple[str, str]  # a text, and its style by rich's names
Line = list[Span]

COLOURS = {"healthy": "green", "degraded": "yellow", "faulty": "bold red", "unknown": "magenta"}
PIPE_WIDTH = 100

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "magenta": "35"}
_GAP = "  "


def joined(separator: str, *parts: str | None) -> str:
    """The parts that are not empty, as one harmless line."""
    return printable(separator.join(filter(None, parts)))


def coloured(verdict: str) -> Span:
    return verdict, COLOURS.get(verdict, "dim")


def wrapped(text: str, style: str, width: int, lead: Span = ("", "")) -> list[Line]:
    """`lead` starts the first line, and the others start under that too."""
    first, *rest = textwrap.wrap(lead[0] + printable(text), max(width, len(lead[0]), 1), break_on_hyphens=False) or [""]
    return [[lead, (first[len(lead[0]) :], style)], *([(line, style)] for line in rest)]


def labelled(rows: Iterable[tuple[str, str] | tuple[str, str, Span]], width: int, indent: int = 0) -> Iterator[Line]:
    """Each text wraps under its own start, after its lead if it has one. Empty rows are left out."""
    shown = [row for row in rows if row[1] or row[2:]]
    margin = indent + max((len(row[0]) for row in shown), default=0) + len(_GAP)
    for label, text, *lead in shown:
        for number, line in enumerate(wrapped(text, "", width - margin, *lead)):
            yield [((" " * indent + ("" if number else label)).ljust(margin), "dim"), *line]


def tabulated(
    headings: Sequence[str], rows: Sequence[Sequence[Span]], width: int, *, wrap: bool = False
) -> Iterator[Line]:
    """A heading that starts with > is of numbers. Where room is short, the second column is cut, or wrapped."""
    names = [heading.removeprefix(">") for heading in headings]
    sizes = [max(len(name), *(len(row[at][0]) for row in rows)) for at, name in enumerate(names)]
    others = sum(sizes) - sizes[1] + len(_GAP) * (len(sizes) - 1)
    sizes[1] = min(sizes[1], max(width - others, len(names[1])))

    def line(cells: Iterable[Span]) -> Line:
        pads = (str.rjust if heading.startswith(">") else str.ljust for heading in headings)
        padded = ((pad(text, size), style) for pad, size, (text, style) in zip(pads, sizes, cells, strict=True))
        return [span for cell in padded for span in (cell, (_GAP, ""))][:-1]

    yield line((name, "bold") for name in names)
    yield [("─" * (others + sizes[1]), "")]
    for first, (text, style), *rest in rows:
        parts = textwrap.wrap(text, sizes[1], break_on_hyphens=False) if wrap else [printable(text, sizes[1])]
        for cells in zip_longest(
            [first], [(part, style) for part in parts], *([cell] for cell in rest), fillvalue=("", "")
        ):
            yield line(cells)


def screen_width() -> int:
    if not sys.stdout.isatty():
        return PIPE_WIDTH
    asked = os.environ.get("COLUMNS", "")
    return (int(asked) if asked.isdecimal() else os.get_terminal_size().columns) or 80


def print_lines(lines: Iterable[Line]) -> None:
    terminal = sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR"))
    styled = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = "".join("".join(_painted(span) if styled else span[0] for span in line).rstrip() + "\n" for line in lines)
    sys.stdout.write(text if "utf" in sys.stdout.encoding.lower() else text.replace("─", "-").replace("…", "~"))
    sys.stdout.flush()


def _painted(span: Span) -> str:
    text, style = span
    return f"\x1b[{';'.join(_CODES[name] for name in style.split())}m{text}\x1b[0m" if style and text.strip() else text
