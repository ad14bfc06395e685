"""`smid fleet`."""

from typing import Any

import click

from .common import json_option
from .fleet_now import show_nodes
from .fleet_options import with_cluster


@click.group(invoke_without_command=True)
@with_cluster
@json_option
@click.option("--all", "everything", is_flag=True, help="List the nodes with nothing to report too.")
def fleet(**arguments: Any) -> None:
    """Show every node that needs a look, worst first.

    It asks Kubernetes or Slurm, and needs no daemon where it runs. --json lists every node.
    """
    if not click.get_current_context().invoked_subcommand:
        show_nodes(**arguments)
