"""`smid leave`: undo all that smid wrote in the cluster."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click
import msgspec

from ..cluster.slurm.scontrol import Control, Marks
from ..host.root import Root
from ..inventory.labels import HEALTH, is_inventory
from ..model.control import GetStatus
from ..model.errors import SmidError
from ..model.position import LEAF, SPINE
from ..model.settings import Settings
from ..model.text import printable
from .client import NoDaemon, ask
from .common import progress
from .fleet_options import with_cluster


@click.command()
@with_cluster
@click.option("--all", "everywhere", is_flag=True, help="Every node, with the leaf and spine labels.")
@click.option("--force", is_flag=True, help="With --all: the daemons are gone, though their heartbeats are fresh.")
def leave(settings: Settings, everywhere: bool, force: bool) -> None:
    """Take smid's marks off this node, before removing smid.

    Its labels, conditions, annotations, taints and Leases go. A node that is out for a fault or a hold, or has a GPU
    withdrawn, is left cordoned or drained, for you to put back. What people set stays.
    Stop the daemon first.
    """
    done = _leave_everywhere(settings, force) if everywhere else leave_cluster(settings)
    for line in done or ["There was nothing of smid's to remove."]:
        click.echo(printable(line))


def leave_cluster(settings: Settings) -> list[str]:
    """Takes smid's marks off this node, and returns a line for each change. Raises `SmidError`."""
    with _no_daemon(settings):
        done = _drop_feature_file(settings)
        if settings.kubernetes:
            from ..cluster.kubernetes.leave import Cleanup

            done += Cleanup(settings.kubernetes, _daemon_writes).one_node(settings.node_name.lower())
        elif settings.slurm:
            done += _disown(Control(settings.slurm.scontrol, settings.node_name))
    return [f"{settings.node_name}: {line}" for line in done]


def _leave_everywhere(settings: Settings, force: bool) -> list[str]:
    with _no_daemon(settings):
        if settings.kubernetes:
            from ..cluster.kubernetes.leave import Cleanup

            others = LEAF, SPINE, "smid.io/exclusive"
            cleanup = Cleanup(settings.kubernetes, lambda label: _daemon_writes(label) or label in others)
            return cleanup.every_node(force, progress)
        if not settings.slurm:
            raise SmidError("no cluster is set: give --kubeconfig, or settings with [kubernetes] or [slurm]")
        done, nodes = [], Control(settings.slurm.scontrol, "").nodes()
        with progress("Nodes") as advance:
            for node in nodes:
                if node.ours or node.note or node.marks != Marks():
                    done += [f"{node.name}: {line}" for line in _disown(Control(settings.slurm.scontrol, node.name))]
                advance(1, len(nodes))
        return done


@contextmanager
def _no_daemon(settings: Settings) -> Iterator[None]:
    """Holds the daemon's lock, so that none starts meanwhile. A user who may not open it asks the socket."""
    running = SmidError("the daemon is running, and would put its marks back; stop it first")
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context((settings.state_dir / "lock").open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise running from None
        except OSError:
            with suppress(NoDaemon):
                ask(settings, GetStatus(), msgspec.Raw, timeout=5)
                raise running from None
        yield


def _drop_feature_file(settings: Settings) -> list[str]:
    """Or Node Feature Discovery would keep the labels."""
    if settings.nfd and (path := Root(settings.host.root) / settings.nfd.path).exists():
        path.unlink()
        return [f"removed {settings.nfd.path}"]
    return []


def _disown(control: Control) -> list[str]:
    node = control.node()  # afresh, since a person may have drained it meanwhile
    drain = ["State=DRAIN", f"Reason=left to a person: {node.why}"] if node.ours else []
    control.update(node, Marks(), *drain, note="")
    done = [f"left the node drained; smid had it out for {node.why}"] if node.ours else []
    return [*done, "removed smid's part of the comment"] if node.note or node.marks != Marks() else done


def _daemon_writes(label: str) -> bool:
    """Not the leaf and spine, which come from `smid fabric`: a daemon that returns would not write them again."""
    return label == HEALTH or is_inventory(label)
