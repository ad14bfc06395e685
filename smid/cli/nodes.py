"""The node that a command is about: this one, or with `--node` others."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import click

from ..model.control import AnyRequest, FileRequest
from ..model.errors import SmidError
from ..model.settings import Settings
from ..model.status import Status
from ..model.text import printable
from . import client
from .common import with_settings
from .exit_codes import BAD_INPUT
from .fleet_options import in_cluster, kubeconfig_option, namespace_option

T = TypeVar("T")

_GRAVITY = (0, 1, 3, 2)  # of exit codes


class Node:
    """This one."""

    remote = False
    poll = 0.25  # seconds between two questions about something that is under way

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings = settings
        self.name = name

    def ask(self, request: AnyRequest | FileRequest, answer: type[T], timeout: float = 45) -> T:
        """Raises `NoDaemon` if none answers."""
        if not isinstance(request, FileRequest):
            return client.ask(self.settings, request, answer, timeout)
        from ..daemon.files import answer_from_files
        from ..extensions.loading import load_catalog

        return cast(T, answer_from_files(request, self.settings, lambda: load_catalog(self.settings)))

    def last_status(self, silence: client.NoDaemon) -> Status:
        """What a node that does not answer has left behind."""
        raise silence


def with_node(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Adds `--config`, `--node` and the cluster's options, and runs the command with each `node` in turn."""

    @with_settings
    @click.option("--node", "names", metavar="NAME", multiple=True, help="Another node, or a list such as gpu[1-4].")
    @kubeconfig_option
    @namespace_option
    @functools.wraps(command)
    def wrapper(
        settings: Settings, names: tuple[str, ...], kubeconfig: Path | None, namespace: str | None, **arguments: Any
    ) -> int | None:
        if not names:
            if kubeconfig or namespace is not None:  # or a command meant for another node would hit this one
                raise click.UsageError("--kubeconfig and --namespace go with --node")
            return command(node=Node(settings, settings.node_name), **arguments)
        from .other_nodes import other_nodes

        nodes = other_nodes(in_cluster(settings, kubeconfig, namespace), ",".join(names))
        if len(nodes) == 1:
            return command(node=nodes[0], **arguments)
        if arguments.get("output"):
            raise click.UsageError("--output takes one node's page, so name one node")
        return max((_one_of_many(command, node, arguments) for node in nodes), key=_GRAVITY.index)

    return wrapper


def _one_of_many(command: Callable[..., int | None], node: Node, arguments: dict[str, Any]) -> int:
    click.echo(f"{node.name}:", err=bool(arguments.get("as_json")))
    try:
        return command(node=node, **arguments) or 0
    except SmidError as error:
        click.echo(printable(f"smid: {error}"), err=True)
        return BAD_INPUT
