"""`smid blame`."""

import click

from ..fleet import blame as blaming
from .common import console, print_json
from .job_ids import job_named
from .past_options import Ask, with_past
from .views.fleet import of_blame, print_sections


@click.command()
@with_past
@click.argument("words", metavar="JOB", nargs=-1, required=True)
def blame(ask: Ask, as_json: bool, words: tuple[str, ...]) -> None:
    """Tell whether a job failed by its node or by its own code.

    JOB is a Slurm job id, a pod or a pod's owner: 4711, ml/train-0, ml/llama.
    """
    job = job_named(" ".join(words))
    found = blaming.blame(ask(blaming.tallies(job)), job)
    if as_json:
        print_json(found)
    else:
        print_sections(console(), of_blame(found), None)
