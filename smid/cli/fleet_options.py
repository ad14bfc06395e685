"""What the commands that reach every node share: how to find the cluster."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from ..model.settings import KubernetesSettings, Settings
from ..support.kubeconfig import users_kubeconfig
from .common import with_settings

kubeconfig_option = click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Use this Kubernetes cluster. [default: the settings' cluster, or kubectl's]",
)
namespace_option = click.option("--namespace", metavar="NAME", help="Where smid is installed. [default: smid]")


def with_cluster(command: Callable[..., Any]) -> Callable[..., Any]:
    """`with_settings`, and options that name a Kubernetes cluster without a settings file."""

    @with_settings
    @kubeconfig_option
    @namespace_option
    @functools.wraps(command)
    def wrapper(settings: Settings, kubeconfig: Path | None, namespace: str | None, **arguments: Any) -> Any:
        return command(settings=in_cluster(settings, kubeconfig, namespace), **arguments)

    return wrapper


def in_cluster(settings: Settings, kubeconfig: Path | None, namespace: str | None) -> Settings:
    """The options come first, then the settings' own scheduler, and then the user's kubeconfig."""
    if not kubeconfig and namespace is None and (settings.kubernetes or settings.slurm or not users_kubeconfig()):
        return settings
    table = settings.kubernetes or KubernetesSettings()
    table = msgspec.structs.replace(
        table,
        kubeconfig=kubeconfig or table.kubeconfig,
        namespace=table.namespace if namespace is None else _valid(namespace),
    )
    return msgspec.structs.replace(settings, kubernetes=table, slurm=None)


def _valid(namespace: str) -> str:
    try:
        return msgspec.convert({"namespace": namespace}, KubernetesSettings).namespace
    except msgspec.ValidationError:
        raise click.ClickException(f"{namespace!r} is no namespace") from None
