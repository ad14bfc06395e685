"""Wording shared by every place that talks to a person."""

from collections.abc import Iterable

MAX_TEXT = 1024


def printable(text: str, limit: int = MAX_TEXT) -> str:
    """Outside text as one harmless line: control characters are spelled out, so no terminal obeys them."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def headline(subject: str, summary: str, detail: str = "") -> str:
    """`0000:18:00.0: The link is narrow (x8 of x16).`"""
    sentence = f"{summary.removesuffix('.')} ({detail})." if detail else summary
    return f"{subject}: {sentence}" if subject else sentence


def span(seconds: float) -> str:
    """A duration in its largest sensible unit: `45s`, `12m`, `3h`, `2d`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size or (seconds >= size and seconds % size == 0):
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
