"""What the commands about a fleet's past share: where its events come from, and the period."""

import functools
import gc
import time
from collections.abc import Callable, Sequence
from typing import Any

import click

from ..fleet.event_files import FileTallies
from ..fleet.past import Past, Source
from ..model.errors import SmidError
from ..model.settings import Settings
from ..model.tally import Row, Tally
from ..model.text import printable
from .common import json_option, opened, spoken, with_settings
from .periods import with_period

Ask = Callable[[Sequence[Tally]], Past]

_MOST_NAMED = 10  # bad lines of one file


def with_past(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes the command `ask` and `as_json`."""

    @with_settings
    @json_option
    @click.option(
        "--from",
        "files",
        metavar="FILE",
        multiple=True,
        help="Read saved `smid events --json`, not Elasticsearch; - is standard input.",
    )
    @with_period
    @functools.wraps(command)
    def wrapper(
        settings: Settings, files: tuple[str, ...], since: float | None, until: float | None, **arguments: Any
    ) -> Any:
        source, now = _source(settings, files), time.time() if until is None else until
        if since is not None and since > now:
            raise click.UsageError("--since is later than --until")
        gc.disable()  # it would walk the growing groups over and over, and they hold no cycle
        return command(ask=lambda tallies: Past(source, tallies, since, now), **arguments)

    return wrapper


def _source(settings: Settings, files: tuple[str, ...]) -> Source:
    if files:
        return functools.partial(_from_files, files)
    if settings.elasticsearch is None:
        raise SmidError("give --from FILE with the output of `smid events --json`, or settings with [elasticsearch]")
    from ..outputs.elasticsearch.aggregations import aggregate

    return functools.partial(aggregate, settings.elasticsearch)


def _from_files(
    names: Sequence[str], tallies: Sequence[Tally], since: float | None, until: float
) -> dict[Tally, list[Row]]:
    found = FileTallies(tallies, since, until)
    for name in names:
        _read(found, name)
    if not found.events:  # as a failed clush leaves it, which must not read as a fleet without faults
        raise SmidError(f"{spoken(names[0])} holds no event; it must be the output of `smid events --json`")
    return found.rows()


def _read(found: FileTallies, name: str) -> None:
    bad = 0

    def complain(number: int, why: str) -> None:
        nonlocal bad
        if (bad := bad + 1) <= _MOST_NAMED:
            click.echo(printable(f"smid: skipped line {number} of {spoken(name)}: {why}", 300), err=True)

    with opened(name) as stream:
        found.read(stream, complain)
    if bad > _MOST_NAMED:
        click.echo(printable(f"smid: skipped {bad - _MOST_NAMED:,} more lines of {spoken(name)}"), err=True)
