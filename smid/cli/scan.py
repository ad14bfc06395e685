"""`smid scan`."""

import sys
from contextlib import nullcontext

import click
from rich.console import Console
from rich.text import Text

from ..captures.scan import Scan, scan_log
from ..extensions.loading import load_catalog
from ..health.verdicts import worst
from ..model.errors import SmidError
from ..model.findings import Verdict
from ..model.settings import Settings
from ..model.text import counted, listed, printable
from .common import console, json_option, opened, print_json, progress, with_settings
from .exit_codes import EXIT_CODES
from .views.render import facts, print_incident, table, word

_MOST_ROWS = 50
_MOST_LINES = 8


@click.command()
@with_settings
@json_option
@click.argument("files", nargs=-1, required=True, metavar="FILE…")
def scan(settings: Settings, as_json: bool, files: tuple[str, ...]) -> int:
    """Judge saved kernel logs, each on its own.

    It reads raw kmsg, dmesg, journalctl, syslog, talosctl dmesg, gzip and nvidia-bug-report.log.gz;
    - is standard input.
    It names the lines that look like a fault and that it could not judge; a file with one is never healthy.
    Exits by the worst file: 0 healthy, 1 degraded, 2 faulty, 3 unknown.
    """
    catalog, out = load_catalog(settings), console()
    verdicts: list[Verdict] = []
    for name in files:
        shown = click.format_filename(name)
        try:
            with opened(name) as stream, progress("Reading") if sys.stderr.isatty() else nullcontext():
                result = scan_log(shown, stream, catalog)
        except SmidError as error:
            click.echo(f"smid: {printable(str(error))}", err=True)
            result = Scan(file=shown, verdict=Verdict.UNKNOWN, problem=printable(str(error)))
        else:
            if not as_json:
                _print(out, result, first=not verdicts)
        if as_json:
            print_json(result)
        verdicts.append(result.verdict)
    return EXIT_CODES[worst(verdicts)]


def _print(out: Console, result: Scan, first: bool) -> None:
    said = result.problem or ("" if result.matches else "no GPU, NIC, PCIe or memory error")
    if result.gpus:
        said = "; ".join(filter(None, [said, f"read nvidia-smi's text for {counted(len(result.gpus), 'GPU')}"]))
    if not first:
        out.print()
    out.print(Text.assemble((printable(result.file), "bold"), ": ", word(result.verdict), f" ({said})" if said else ""))
    if result.matches:
        _print_matches(out, result)
    for skipped in result.skipped:
        more = skipped.count - len(lines := skipped.lines[:_MOST_LINES])
        where = f"line{'s' if skipped.count > 1 else ''} {listed(lines)}" + (f" and {more:,} more" if more else "")
        out.print()
        out.print(facts(("Skipped", skipped.what), ("At", where), ("First", Text(skipped.text))))


def _print_matches(out: Console, result: Scan) -> None:
    rows = table("Line", "Count", "Reason", "Device", "Severity", "Action", right=("Line", "Count"))
    for match in result.matches[:_MOST_ROWS]:
        rows.add_row(
            str(match.line), str(match.count), match.reason, match.pci or "-", word(match.severity), match.action
        )
    out.print()
    out.print(rows)
    if more := len(result.matches[_MOST_ROWS:]):
        out.print(f"and {counted(more, 'more finding')}; --json has them all", style="dim")
    for incident in result.incidents[:_MOST_ROWS]:
        out.print()
        print_incident(out, incident)
