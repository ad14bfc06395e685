"""Prints the man page, made from the commands' own help."""

import inspect
from collections.abc import Iterator

import click

from smid import __version__
from smid.cli.exit_codes import EXIT_CODES
from smid.cli.group import COMMANDS, smid

_FILES = {
    "/etc/smid/smid.toml": "The settings.",
    "/var/lib/smid": "Incidents, events and the remembered hardware.",
    "/usr/share/doc/smid": "The manual, the Helm chart and the alert rules. Start with README.md.",
}


def _text(words: str) -> str:
    """As roff prints it, with no character taken for a request."""
    escaped = words.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    return r"\&" + "".join(letter if letter.isascii() else rf"\[u{ord(letter):04X}]" for letter in escaped)


def _paragraphs(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        lines = map(_text, paragraph.removeprefix("\b\n").splitlines())
        yield from (".PP", ".nf", *lines, ".fi") if paragraph.startswith("\b") else (".PP", *lines)


def _entry(term: str, meaning: str) -> tuple[str, ...]:
    return ".TP", rf"\fB{_text(term)}\fR", _text(meaning)


def _command(name: str, parent: click.Context) -> Iterator[str]:
    assert isinstance(parent.command, click.Group)
    command = parent.command.get_command(parent, name)
    assert command
    context = click.Context(command, parent, name)
    yield f'.SS "{_text(" ".join([context.command_path, *command.collect_usage_pieces(context)]))}"'
    yield from _paragraphs(command)
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            yield from _entry(*record)
    for inner in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _command(inner, context)


def page() -> Iterator[str]:
    yield from (f'.TH SMID 1 "" "smid {__version__}"', ".nh", ".ad l")
    yield from (".SH NAME", r"smid \- health daemon for GPU hosts")
    yield from (".SH SYNOPSIS", r"\fBsmid\fR [COMMAND] [OPTIONS]")
    yield from (".SH DESCRIPTION", *_paragraphs(smid))
    for title, names in COMMANDS.items():
        yield f".SH COMMANDS: {title.upper()}"
        for name in names:
            yield from _command(name, click.Context(smid, info_name="smid"))
    yield from (".SH EXIT STATUS", "A command that judges exits with its verdict. Any that fails to run exits 3.")
    for verdict, code in EXIT_CODES.items():
        yield from _entry(str(code), verdict)
    yield ".SH FILES"
    for path, meaning in _FILES.items():
        yield from _entry(path, meaning)


if __name__ == "__main__":
    print("\n".join(page()))
