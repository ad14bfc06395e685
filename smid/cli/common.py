"""What the commands share: options and output."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO, cast

import click
import msgspec

from ..model.errors import SmidError
from ..model.settings import Seconds, encode_setting
from ..support.settings_file import load_settings
from .views.lines import PIPE_WIDTH

if TYPE_CHECKING:
    from rich.console import Console


Advance = Callable[[int, int | None], None]  # how many more are done, and of how many, if that is known


class _Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            seconds = float(Seconds.parse(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return seconds or self.fail("it must be longer than 0", param, ctx)


DURATION = _Duration()

config_path_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="SMID_CONFIG",
    metavar="FILE",
    help="Settings to read. [default: /etc/smid/smid.toml]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `--config`, and passes the command `settings`."""

    @config_path_option
    @functools.wraps(command)
    def wrapper(config: Path | None, **arguments: Any) -> Any:
        return command(settings=load_settings(config), **arguments)

    return wrapper


def print_json(value: object) -> None:
    click.echo(msgspec.json.encode(value, enc_hook=encode_setting))


class _Trimmed:
    """Standard output, without the spaces that rich pads each row with."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stdout, name)

    def write(self, text: str) -> int:
        return sys.stdout.write(re.sub(r" +\n", "\n", text))


def console() -> "Console":
    """A console that reads no markup, so outside text cannot style itself; pass that through `printable` too."""
    from rich.console import Console

    file, width = (None, None) if sys.stdout.isatty() else (cast(TextIO, _Trimmed()), PIPE_WIDTH)
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def progress(what: str) -> Iterator[Advance]:
    """A bar on standard error that is gone when the work is. Nothing, where that is no terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(what, total=None)
        yield lambda more, total: bar.update(task, advance=more, total=total)


@contextmanager
def opened(name: str) -> Iterator[BinaryIO]:
    """A file that the user named, or standard input for `-`."""
    if name == "-":
        if sys.stdin is None:
            raise SmidError("standard input is closed")
        yield sys.stdin.buffer
        return
    try:
        stream = Path(name).open("rb")  # noqa: SIM115 - errors of the body are not this file's
    except OSError as error:
        raise SmidError(f"cannot read {name}: {error.strerror}") from error
    with stream:
        yield stream


def spoken(name: str) -> str:
    """What a message calls the file that `opened` opens."""
    return "standard input" if name == "-" else name


def write_file(name: str, content: bytes) -> None:
    """Write a file, or standard output for `-`. In place, since the name may be a pipe's or a device's."""
    if name == "-":
        click.echo(content, nl=False)
        return
    try:
        Path(name).write_bytes(content)
    except OSError as error:
        raise SmidError(f"cannot write {name}: {error.strerror}") from error


def confirmed(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        raise SmidError("got no answer, so nothing was changed; --yes does not ask") from None
