"""`smid run` and `smid demo`."""

import logging
import os
from functools import partial
from pathlib import Path

import click

from .. import __version__
from ..model.control import GetScreen, Screen
from ..model.settings import Settings
from ..model.status import Status
from ..support.settings_file import settings_of
from ..support.settings_text import checksum, read_tables
from .common import config_path_option, console
from .exit_codes import EXIT_CODES
from .views.status import status_lines


@click.command()
@config_path_option
@click.option("--or-simulate", is_flag=True, help="On a host with no accelerator, watch a simulated one.")
def run(config: Path | None, or_simulate: bool) -> None:
    """Run the daemon, in the foreground.

    SIGHUP reloads the settings; SIGTERM stops it.
    """
    from ..daemon.service import Daemon

    # The journal adds its own timestamps.
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=f"{stamp}%(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("smid").setLevel(logging.DEBUG if os.environ.get("SMID_DEBUG") else logging.INFO)
    valid = {checksum({})}

    def read_settings() -> Settings:
        settings = settings_of(tables := read_tables(config), config)
        valid.add(checksum(tables))
        return settings

    if or_simulate:
        from ..demo.stand_in import has_accelerator, stand_in_service

    if or_simulate and not has_accelerator(read_settings()):
        click.echo("This host has no GPU or NPU, so smid watches a simulated host with 8 GPUs.", err=True)
        service = stand_in_service(read_settings)
    else:
        service = Daemon(read_settings)
    service.handle_signals()
    service.run(partial(_draw, valid))


def _draw(valid: set[int], request: GetScreen, status: Status) -> Screen | None:
    """What the client would show, if that is certain: it is of this version, and its settings have no error."""
    if request.version != __version__ or request.settings not in valid:
        return None
    return Screen(list(status_lines(status, "", request.width)), EXIT_CODES[status.verdict])


@click.command()
def demo() -> None:
    """Watch a simulated host break and be repaired.

    The checks, decisions and store are the real ones. It touches nothing on this machine, and ends by itself.
    """
    from ..demo.story import tell_story
    from .views.render import print_status

    out = console()
    tell_story(
        chapter=lambda title: out.print(f"\n── {title}\n", style="bold cyan"),
        show=partial(print_status, out),
        event=lambda seconds, message: out.print(f"{seconds:6.3f}s  {message}", soft_wrap=True),
    )
