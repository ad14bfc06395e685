"""What the commands that reach every node share: how to find the cluster, and progress on a terminal."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from ..model.settings import KubernetesSettings, Settings
from .common import with_settings

Advance = Callable[[int, int | None], None]  # how many more are done, and of how many, if that is known


def with_cluster(command: Callable[..., Any]) -> Callable[..., Any]:
    """`with_settings`, and options that name a Kubernetes cluster without a settings file."""

    @with_settings
    @click.option("--kubeconfig", type=click.Path(path_type=Path), metavar="FILE", help="Use this Kubernetes cluster.")
    @click.option("--namespace", metavar="NAME", help="Where smid's Leases are. [default: smid]")
    @functools.wraps(command)
    def wrapper(settings: Settings, kubeconfig: Path | None, namespace: str | None, **arguments: Any) -> Any:
        if kubeconfig or namespace is not None:
            table = settings.kubernetes or KubernetesSettings()
            table = msgspec.structs.replace(
                table,
                kubeconfig=kubeconfig or table.kubeconfig,
                namespace=table.namespace if namespace is None else _valid(namespace),
            )
            settings = msgspec.structs.replace(settings, kubernetes=table, slurm=None)
        return command(settings=settings, **arguments)

    return wrapper


def _valid(namespace: str) -> str:
    try:
        return msgspec.convert({"namespace": namespace}, KubernetesSettings).namespace
    except msgspec.ValidationError:
        raise click.ClickException(f"{namespace!r} is no namespace") from None


@contextmanager
def progress(what: str) -> Iterator[Advance]:
    """A bar on standard error that is gone when the work is. Nothing, where that is no terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(what, total=None)
        yield lambda more, total: bar.update(task, advance=more, total=total)
