"""`smid fabric`: the switch tree, for a person or a scheduler, and the labels that follow from it."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..fabric import build, inventory, manifests, report, slurm
from ..fabric.ibnetdiscover import read_dump
from ..fabric.inventory import Inventory
from ..fabric.tree import SwitchTree
from ..model.errors import SmidError
from ..model.settings import KubernetesSettings, Settings
from ..model.text import counted, listed
from ..support.kubeconfig import users_kubeconfig
from .common import confirmed, console, json_option, opened, print_json, spoken, with_settings

if TYPE_CHECKING:
    from ..cluster.kubernetes.api import Api

FORMATS = ("table", "json", "slurm-tree", "slurm-block", "volcano", "kueue")
_FILE = click.Path(path_type=Path)


@click.command()
@click.option("--from", "dump", metavar="FILE", help="The output of ibnetdiscover; - is standard input.")
@click.option("--ufm", metavar="URL", help="Ask NVIDIA UFM instead.")
@click.option("--ufm-token-file", type=_FILE, metavar="FILE", help="Its access token. [default: $SMID_UFM_TOKEN]")
@click.option("--ufm-user", metavar="NAME", help="Log in with a password instead.")
@click.option("--ufm-password-file", type=_FILE, metavar="FILE", help="[default: $SMID_UFM_PASSWORD]")
@click.option("--ufm-ca", type=_FILE, metavar="FILE", help="Certificates to trust. [default: the system's]")
@click.option("--kubeconfig", type=_FILE, metavar="FILE", help="The cluster to read. [default: that of the settings]")
@click.option("--cluster", metavar="FILE", help="A cluster file to read in its place.")
@click.option("--format", "form", type=click.Choice(FORMATS), help="[default: table]")
@json_option
@click.option("--label", is_flag=True, help="Show which node labels would change, ask, and change them.")
@click.option("--prune", is_flag=True, help="With --label: unlabel the nodes that the fabric does not show.")
@click.option("--dry-run", is_flag=True, help="With --label: only show.")
@click.option("-y", "--yes", is_flag=True, help="With --label: do not ask.")
@with_settings
def fabric(
    settings: Settings,
    dump: str | None,
    ufm: str | None,
    ufm_token_file: Path | None,
    ufm_user: str | None,
    ufm_password_file: Path | None,
    ufm_ca: Path | None,
    kubeconfig: Path | None,
    cluster: str | None,
    form: str | None,
    as_json: bool,
    label: bool,
    prune: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    """Turn the InfiniBand fabric into scheduler topology.

    Without --from or --ufm, the tree is read from the labels that the cluster's nodes already carry.
    """
    form = form or ("json" if as_json else "table")
    needs_cluster = label or not (dump or ufm)
    in_kubernetes = not cluster and bool(kubeconfig or settings.kubernetes or (needs_cluster and users_kubeconfig()))
    for wrong, message in (
        (dump and ufm, "give --from or --ufm, not both"),
        (kubeconfig and cluster, "give --kubeconfig or --cluster, not both"),
        (as_json and form != "json", f"give --json or --format {form}, not both"),
        (not (dump or ufm or cluster or in_kubernetes), "give --from FILE, --ufm URL, --kubeconfig or --cluster"),
        (not label and (prune or dry_run or yes), "--prune, --dry-run and --yes go with --label"),
        (label and not (dump or ufm), "--label needs the wiring: give --from FILE or --ufm URL"),
        (label and not in_kubernetes, "--label needs --kubeconfig, or [kubernetes] in the settings"),
        (label and form not in ("table", "json"), f"give --label or --format {form}, not both"),
        (label and dump == "-" and not (yes or dry_run), "with --from -, --label cannot ask: give --yes or --dry-run"),
    ):
        if wrong:
            raise click.UsageError(message)

    wiring = None
    if dump:
        with opened(dump) as stream:
            wiring = read_dump(stream, spoken(dump))
    elif ufm:
        from ..fabric.ufm import login, read_ufm

        wiring = read_ufm(ufm, login(ufm_user, ufm_token_file, ufm_password_file), ufm_ca)

    api, nodes = None, Inventory()
    if cluster:
        with opened(cluster) as stream:
            nodes = inventory.from_file(stream, spoken(cluster), _note)
    elif in_kubernetes:
        from ..cluster.kubernetes.api import Api

        kubernetes = settings.kubernetes or KubernetesSettings()
        api = Api(kubeconfig or kubernetes.kubeconfig)
        nodes = inventory.from_kubernetes(api, kubernetes.namespace)

    tree = build.from_wiring(wiring, nodes) if wiring else build.from_labels(nodes)
    if label and api:
        _label(api, tree, nodes, as_json=form == "json", prune=prune, dry_run=dry_run, yes=yes)
    elif form == "json":
        print_json(tree)
    elif form == "table":
        console().print(report.table(tree))
        if lines := [*report.domains(tree), *report.flaws(tree)]:
            click.echo("\n".join(["", *lines]))
    else:
        click.echo(_for_scheduler(tree, nodes, form, wired=wiring is not None))
        _note(*report.flaws(tree))


def _for_scheduler(tree: SwitchTree, nodes: Inventory, form: str, *, wired: bool) -> str:
    if form == "slurm-block":
        text = slurm.block_conf(tree)
        _note(slurm.BLOCKS_NEED)
        _note_some([node.name for node in tree.nodes if not node.nvlink_domain], "In no NVLink domain, so in no block")
        return text
    if not tree.leaves:
        raise SmidError("no node is labelled with a leaf: give --from FILE or --ufm URL")
    if form == "slurm-tree":
        return slurm.tree_conf(tree)
    if form == "kueue":
        return manifests.as_yaml([manifests.kueue_topology(tree, nodes, own_labels=wired)])
    objects = manifests.hyper_nodes(tree, nodes)
    _note_some(manifests.strangers(tree, nodes), "Left out, being no Kubernetes nodes")
    return manifests.as_yaml(objects)


def _label(
    api: "Api", tree: SwitchTree, nodes: Inventory, *, as_json: bool, prune: bool, dry_run: bool, yes: bool
) -> None:
    changes = manifests.label_changes(tree, nodes, prune=prune)
    if as_json:
        print_json({"changes": changes})
    else:
        for change in changes:
            steps = (f"{key} {change.old[key] or '(none)'} -> {new or '(none)'}" for key, new in change.new.items())
            click.echo(f"{change.node}: {', '.join(steps)}")
    _note(*report.flaws(tree))
    _note_some(manifests.strangers(tree, nodes), "Left out, being no Kubernetes nodes")
    if not prune:
        _note_some(manifests.absent(tree, nodes), "Labelled, but not in the fabric (--prune unlabels them)")
    if not changes:
        _note("The labels are up to date.")
    elif dry_run or not (yes or confirmed(f"Change the labels of {counted(len(changes), 'node')}?")):
        _note("Nothing was changed.")
    else:
        _note(f"Changed the labels of {counted(manifests.apply_labels(api, changes), 'node')}.")


def _note(*lines: str) -> None:
    """On standard error, so that what is on standard output can go straight to a file or to kubectl."""
    for line in lines:
        click.echo(line, err=True)


def _note_some(names: list[str], about: str) -> None:
    if names:
        _note(f"{about}: {listed(names)}.")
