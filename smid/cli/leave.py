"""`smid leave`: undo all that smid wrote in the cluster."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime

import click
import msgspec

from ..cluster.base import ClusterError
from ..cluster.slurm.scontrol import Control, Marks, Node
from ..host.root import Root
from ..inventory.labels import HEALTH, is_inventory
from ..model.control import GetStatus
from ..model.errors import SmidError
from ..model.position import LEAF, SPINE
from ..model.settings import KubernetesSettings, Settings, SlurmSettings
from ..model.text import counted, listed, printable
from .client import NoDaemon, ask
from .common import progress
from .fleet_options import with_cluster

_ALIVE = 150  # seconds: two heartbeats


@click.command()
@with_cluster
@click.option("--all", "everywhere", is_flag=True, help="Every node, with the leaf and spine labels.")
@click.option("--force", is_flag=True, help="With --all: the daemons are gone, though their heartbeats are fresh.")
def leave(settings: Settings, everywhere: bool, force: bool) -> None:
    """Take smid's marks off this node, before removing smid.

    Its labels, conditions, annotations and Leases go, and its own cordon, taint or Slurm drain: a node that smid
    took out of service takes work again, even if it is still broken. What people set stays. Stop the daemon first.
    """
    done = _leave_everywhere(settings, force) if everywhere else leave_cluster(settings)
    for line in done or ["There was nothing of smid's to remove."]:
        click.echo(printable(line))


def leave_cluster(settings: Settings) -> list[str]:
    """Takes smid's marks off this node, and returns a line for each change. Raises `SmidError`."""
    with _no_daemon(settings):
        done = _drop_feature_file(settings)
        if settings.kubernetes:
            done += _leave_kubernetes(settings.kubernetes, settings.node_name.lower())
        elif settings.slurm:
            done += _undrain(settings.slurm, Control(settings.slurm.scontrol, settings.node_name).node())
    return [f"{settings.node_name}: {line}" for line in done]


def _leave_everywhere(settings: Settings, force: bool) -> list[str]:
    with _no_daemon(settings):
        if settings.kubernetes:
            return _clean_kubernetes(settings.kubernetes, force)
        if not settings.slurm:
            raise SmidError("no cluster is set: give --kubeconfig, or settings with [kubernetes] or [slurm]")
        done, nodes = [], Control(settings.slurm.scontrol, "").nodes()
        with progress("Nodes") as advance:
            for node in nodes:
                if node.ours or node.marks != Marks():
                    fresh = Control(settings.slurm.scontrol, node.name).node()  # a person may have drained it since
                    done += [f"{node.name}: {line}" for line in _undrain(settings.slurm, fresh)]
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
        try:
            yield
        except ClusterError as error:
            raise SmidError(str(error)) from error


def _drop_feature_file(settings: Settings) -> list[str]:
    """Or Node Feature Discovery would keep the labels."""
    if settings.nfd and (path := Root(settings.host.root) / settings.nfd.path).exists():
        path.unlink()
        return [f"removed {settings.nfd.path}"]
    return []


def _undrain(slurm: SlurmSettings, node: Node) -> list[str]:
    Control(slurm.scontrol, node.name).update(node, Marks(), *["State=RESUME"] * node.ours)
    marked = node.marks != Marks()
    return ["put the node back in service"] * node.ours + ["removed smid's part of the comment"] * marked


def _daemon_writes(label: str) -> bool:
    """Not the leaf and spine, which come from `smid fabric`: a daemon that returns would not write them again."""
    return label == HEALTH or is_inventory(label)


def _leave_kubernetes(settings: KubernetesSettings, name: str) -> list[str]:
    from ..cluster.kubernetes.api import Api
    from ..cluster.kubernetes.leave import Departure

    departure = Departure(Api(settings.kubeconfig), settings, _daemon_writes)
    done = departure.clean(name)  # first: a cordon must never be without its slot
    leases = departure.leases(name)
    for lease in leases:
        departure.delete(lease)
    return done + [f"deleted {counted(len(leases), 'Lease')}"] * bool(leases)


def _clean_kubernetes(settings: KubernetesSettings, force: bool) -> list[str]:
    from ..cluster.kubernetes.api import Api, pages
    from ..cluster.kubernetes.leave import Departure

    api = Api(settings.kubeconfig)
    departure = Departure(api, settings, lambda label: _daemon_writes(label) or label in (LEAF, SPINE))
    beats = [lease["spec"] for lease in departure.leases() if lease["spec"].get("renewTime")]
    alive = [beat for beat in beats if time.time() - datetime.fromisoformat(beat["renewTime"]).timestamp() < _ALIVE]
    if alive and not force:
        names = listed((beat.get("holderIdentity") for beat in alive), 3)
        raise SmidError(f"smid ran on {names} in the last {_ALIVE}s; stop it there, then wait or add --force")
    done: list[str] = []
    with progress("Nodes") as advance:
        seen = 0
        for page in pages(api, "/api/v1/nodes"):
            seen += len(page.items)
            for node in page.items:
                name = node["metadata"]["name"]
                done += [f"{name}: {line}" for line in departure.clean(name, node)]
                advance(1, seen + page.metadata.get("remainingItemCount", 0))
    leases = departure.leases()
    with progress("Leases") as advance:
        for lease in leases:
            departure.delete(lease)
            advance(1, len(leases))
    return done + [f"deleted {counted(len(leases), 'Lease')}"] * bool(leases)
