"""`smid place`: where jobs would go, and why."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from ..model.errors import SmidError
from ..placement.scoring.values import Policy, Priority, Topology
from ..support.kubeconfig import users_kubeconfig
from .common import json_option, opened, print_json
from .exit_codes import BAD_INPUT

if TYPE_CHECKING:
    from ..placement.scoring.fleet import Fleet


def _choice(words: type[Policy | Priority | Topology]) -> click.Choice[str]:
    return click.Choice([word.value for word in words])


def placement_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Where the fleet comes from, and how it is packed."""
    options = [
        click.option("--cluster", metavar="FILE", help="A cluster file."),
        click.option("--kubeconfig", type=click.Path(path_type=Path), metavar="FILE", help="A live cluster."),
        click.option("--namespace", default="smid", show_default=True, help="Where the daemons keep their Leases."),
        click.option("--policy", type=_choice(Policy), default="hybrid", show_default=True, help="How to pack."),
        click.option(
            "--cpu-reserve",
            type=click.IntRange(0, 1_000_000),
            default=0,
            metavar="MILLI",
            help="CPU that pods without a GPU must leave for each free GPU.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def load_fleet(cluster: str | None, kubeconfig: Path | None, reserve: int) -> "Fleet":
    """The cluster file's fleet, or an empty one for a live cluster to fill."""
    from ..placement.files import read_cluster
    from ..placement.scoring.fleet import Fleet

    if cluster is None:
        return Fleet(reserve=reserve)
    if kubeconfig:
        raise SmidError("give --cluster or --kubeconfig, not both")
    with opened(cluster) as stream:
        return Fleet(read_cluster(stream, cluster, lambda problem: click.echo(problem, err=True)), reserve)


@click.command()
@placement_options
@click.option("--stream", is_flag=True, help="Answer jobs and releases from standard input, a JSON line each.")
@click.option("--explain", is_flag=True, help="Give each node's cost by factor, or why it was refused.")
@click.option("--gpus", type=float, help="For each pod: 0, a share of one GPU, or a whole number.")
@click.option("--pods", type=int, help="[default: 1]")
@click.option("--cpu-milli", type=int, help="For each pod.")
@click.option("--memory-mib", type=int, help="For each pod.")
@click.option("--model", "models", multiple=True, help="A GPU model that will do; may be repeated.")
@click.option("--topology", type=_choice(Topology), help="How near each other the pods must be.")
@click.option("--priority", type=_choice(Priority), help="[default: medium]")
@click.option("--owner", help="Whose job it is, for pools.")
@json_option
def place(
    cluster: str | None,
    kubeconfig: Path | None,
    namespace: str,
    policy: str,
    cpu_reserve: int,
    stream: bool,
    explain: bool,
    as_json: bool,
    **job: Any,
) -> int:
    """Say where a job would go, and why. Changes nothing.

    Without --stream, the options describe one job, by default of one GPU. Exits 1 if that job does not fit.
    """
    from ..placement.files import JobSpec
    from ..placement.placer import Placer
    from ..placement.scoring.explain import fragmentation

    job = {key: value for key, value in job.items() if value not in (None, ())}
    if cluster is None and kubeconfig is None and not users_kubeconfig():
        raise SmidError("give --cluster FILE or --kubeconfig FILE")
    if stream and (job or cluster == "-"):
        raise SmidError("--stream reads its jobs from standard input: name a cluster file, and describe no job")
    fleet = load_fleet(cluster, kubeconfig, cpu_reserve)
    if cluster is None:
        from ..placement.cluster.follow import read_once

        read_once(fleet, kubeconfig, namespace)
    placer = Placer(fleet, Policy(policy), explain)
    if stream:
        bad = False
        with opened("-") as jobs:
            for answer in placer.answers(jobs):
                print_json(answer)
                bad |= "error" in answer
        return BAD_INPUT if bad else 0

    try:
        wanted = msgspec.convert({"name": "job", "gpus": 1} | job, JobSpec)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SmidError(f"the job: {error}") from None
    before = fragmentation(fleet)
    answer = placer.place(wanted) | {"fragmentation": before}
    if as_json:
        print_json(answer)
    else:
        from .views.place import show

        show(answer, before, fleet.in_doubt)
    return 0 if answer["placed"] else 1
