"""The commands. Each one's module is imported only when it runs."""

import importlib
import signal
import sys
from itertools import pairwise
from typing import cast

import click

from .. import __version__
from ..model.errors import SmidError

# By section of the help, each command with its module, in which it is the attribute of the same name.
COMMANDS = {
    "Look": {
        "status": "status",
        "check": "check",
        "scan": "scan",
        "events": "events",
        "explain": "explain",
        "report": "report",
        "top": "top",
        "fleet": "fleet",
        "doctor": "doctor",
        "blame": "blame",
        "snapshot": "check",
        "topo": "topo",
    },
    "Operate": {
        "clear": "operate",
        "repair": "operate",
        "test": "test",
        "hold": "operate",
        "pause": "operate",
        "resume": "operate",
        "maintenance": "operate",
        "drill": "operate",
        "baseline": "baseline",
        "config": "config",
    },
    "Place": {
        "place": "place",
        "scorer": "scorer",
        "fabric": "fabric",
    },
    "Run": {
        "run": "run",
        "demo": "run",
        "install": "install",
        "uninstall": "install",
        "leave": "leave",
    },
}
_MODULES = {name: module for section in COMMANDS.values() for name, module in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__package__}.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"))
        if not bare or ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if late := [word for before, word in pairwise(args) if word in _MODULES and before != "--config"]:
            raise click.UsageError(f"options go after the command's name: smid {late[0]} {args[0]} …")
        return super().parse_args(ctx, ["status", *args])

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in COMMANDS.items():
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(name, command.get_short_help_str(64)) for name, command in commands if command])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="smid %(version)s")
def smid() -> None:
    """Finds a broken GPU host, takes it out of service, repairs it and puts it back.

    Without a command, `smid` is `smid status`.
    """


def run_command() -> int | str | None:
    """Returns the exit code."""
    try:
        return cast(int | None, smid.main(prog_name="smid", standalone_mode=False))
    except click.Abort:
        raise KeyboardInterrupt from None
    except SystemExit as ending:  # click exits 1 when its reader has gone, and 1 means degraded
        return 128 + signal.SIGPIPE if ending.code == 1 else ending.code
    except click.ClickException as error:
        from .smi_flags import pointer

        raise SmidError(pointer(sys.argv[1:]) or error.format_message()) from None
