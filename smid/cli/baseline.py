"""`smid baseline`."""

import click

from ..model.baseline import NVML_LINK, Part
from ..model.control import AcceptBaseline
from ..model.settings import Settings
from ..model.text import printable
from ..store.reader import Records
from .client import ask
from .common import console, json_option, print_json, with_settings
from .views.lines import joined
from .views.render import facts, table


def _links(part: Part) -> str:
    own = part.pcie.get(NVML_LINK) or part.pcie.get(part.id)
    pcie = f"x{own.width} {own.speed:g} GT/s" if own else ""
    nvlinks, role = f"{part.links} links" if part.links else "", "management" if part.management else ""
    ports = (f"port {number} {port.speed:g} Gb/s" for number, port in part.ports.items())
    return joined(", ", pcie, nvlinks, role, *ports)


@click.command()
@with_settings
@json_option
@click.argument("verb", type=click.Choice(["show", "accept"]), default="show")
def baseline(settings: Settings, as_json: bool, verb: str) -> None:
    """Show the remembered hardware, or accept it as it is now.

    Accept after a deliberate change, such as a card taken out. smid never lowers a count by itself.
    """
    if verb == "accept":
        if as_json:
            raise click.UsageError("--json goes with `smid baseline` alone")
        click.echo(printable(ask(settings, AcceptBaseline(), str)))
        return
    remembered = Records(settings.state_dir).state().baseline
    if as_json:
        print_json(remembered)
        return
    if not (remembered.parts or remembered.modules or remembered.numa):
        click.echo("Nothing is remembered yet. The daemon learns the hardware at its first reading.")
        return
    rows = table("Kind", "Address", "Name", "Serial", "NUMA", "At its best")
    for part in sorted(remembered.parts.values(), key=lambda part: (part.kind, part.id)):
        cells = (part.kind, part.id, part.name.removeprefix("NVIDIA "), part.serial, part.numa, _links(part))
        rows.add_row(*("-" if cell in (None, "") else printable(str(cell)) for cell in cells))
    out = console()
    out.print(rows)
    out.print()
    out.print(
        facts(
            ("Memory", ", ".join(f"{node} {size >> 30} GiB" for node, size in remembered.numa.items())),
            ("Modules", " ".join(sorted(remembered.modules))),
            ("Services", " ".join(sorted(remembered.services))),
            ("Sensors", ", ".join(sorted(remembered.sensors))),
        )
    )
