"""What the commands that reach every node share: how to find the cluster."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from ..model.settings import KubernetesSettings, Settings
from .common import with_settings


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
