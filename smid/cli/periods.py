"""The options `--since` and `--until`."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import click

from ..model.settings import Seconds

_DAYS_AGO = {"today": 0, "yesterday": 1}


def _moment(_: click.Context, __: click.Parameter, typed: str | None) -> float | None:
    if typed is None:
        return None
    text = typed.strip()
    if text.lower() == "now":
        return time.time()
    with suppress(ValueError):
        return time.time() - Seconds.parse(text.removesuffix(" ago"))
    day, _space, clock = text.partition(" ")
    if (ago := _DAYS_AGO.get(day.lower())) is not None:
        text = f"{date.today() - timedelta(days=ago)} {clock}".strip()
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        examples = '"12h" ago, "yesterday", "2026-03-04" or "2026-03-04 22:30"'
        raise click.BadParameter(f"{typed!r} is no time; write {examples}") from None


def with_period(command: Callable[..., Any]) -> Callable[..., Any]:
    help = 'So long ago ("12h"), "yesterday", or a local time ("2026-03-04 22:30").'
    since = click.option("--since", metavar="WHEN", callback=_moment, help=help)
    return since(click.option("--until", metavar="WHEN", callback=_moment, help="Likewise.")(command))
