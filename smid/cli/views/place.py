"""The answer of `smid place`, for a person."""

import click
from rich.table import Column, Table

from ...model.text import counted, printable
from ...placement.placer import Answer
from ...placement.scoring.explain import Fragmentation, Opinion
from ..common import console

_MOST_SHOWN = 20


def show(answer: Answer, free: Fragmentation, in_doubt: bool) -> None:
    if not answer["placed"]:
        click.echo(f"Not placed: {answer['reason']}.")
    for number, pod in enumerate(answer.get("pods", ())):
        gpus = f", GPU {','.join(map(str, pod['gpus']))}" if pod["gpus"] else ""
        click.echo(f"Pod {number}: {printable(pod['node'])}{gpus}")
    if in_doubt:
        click.echo("Over a third of the fleet reads faulty, so faulty nodes are ranked last instead of being refused.")
    if "nodes" in answer:
        _show_opinions(answer["nodes"])
    click.echo(
        f"\nFree before the job: {free.free:,.10g} of {free.gpus:,.10g} GPUs. Fragmentation: {free.share:.0%} "
        f"({free.on_used_nodes:,.10g} whole on nodes in use, {free.slivers:,.10g} in slivers)."
    )


def _show_opinions(opinions: list[Opinion]) -> None:
    ranked, refused = (
        [opinion for opinion in opinions if not opinion.refused],
        [opinion for opinion in opinions if opinion.refused],
    )
    if ranked:
        names = [name for name in ranked[0].factors if any(opinion.factors[name] for opinion in ranked)]
        numbers = (Column(name, justify="right") for name in ("cost", *names))
        table = Table(Column("node", overflow="fold"), "standing", *numbers, box=None, pad_edge=False)
        for opinion in ranked[:_MOST_SHOWN]:
            table.add_row(
                printable(opinion.node),
                opinion.standing,
                f"{opinion.cost:.1f}",
                *(f"{opinion.factors[n]:.1f}" for n in names),
            )
        click.echo("\nFor one pod, the best first. Costs are in thousandths of a GPU.")
        console().print(table)
    if refused:
        click.echo("\nRefused:")
    for opinion in refused[:_MOST_SHOWN]:
        click.echo(f"{printable(opinion.node)}: {opinion.refused}")
    if hidden := len(ranked[_MOST_SHOWN:]) + len(refused[_MOST_SHOWN:]):
        click.echo(f"\n--json also lists the other {counted(hidden, 'node')}.")
