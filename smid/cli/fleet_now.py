"""`smid fleet` without a subcommand: the nodes as they are now."""

from collections import Counter

from rich.table import Table
from rich.text import Text

from ..fleet.nodes import FleetNode, read_kubernetes, read_slurm
from ..model.errors import SmidError
from ..model.findings import Verdict, rank
from ..model.settings import Settings
from ..model.text import counted, listed, printable, span
from .common import console, print_json, progress
from .views.render import facts, table, word

_SUMMARY = {
    "out_of_service": "out of service",
    "repairing": "under repair",
    "waiting_for_budget": "waiting for budget",
    "held": "held",
    "paused": "paused",
    "silent": "silent",
    "repeat_offender": "with repeated faults",
    "idle_gpus": "with idle allocations",
}


def show_nodes(settings: Settings, as_json: bool, everything: bool) -> None:
    if settings.kubernetes:
        nodes = read_kubernetes(settings.kubernetes, progress)
    elif settings.slurm:
        nodes = read_slurm(settings.slurm, progress)
    else:
        raise SmidError("no cluster is set: give --kubeconfig, or settings with [kubernetes] or [slurm]")
    nodes.sort(key=_worst_first)
    verdicts = Counter(node.verdict.value for node in nodes if node.verdict)
    counts = {name: sum(bool(getattr(node, name)) for node in nodes) for name in _SUMMARY}
    if as_json:
        print_json({"verdicts": verdicts, "counts": counts, "nodes": nodes})
        return

    out, shown = console(), [node for node in nodes if everything or _needs_a_look(node)]
    words = [Text.assemble(f"{count:,} ", word(verdict)) for verdict, count in verdicts.items()]
    if unjudged := len(nodes) - verdicts.total():
        words.append(Text(f"{unjudged:,} without smid"))
    states = ", ".join(f"{count:,} {_SUMMARY[name]}" for name, count in counts.items() if count)
    hint = ""
    if settings.kubernetes and verdicts and all(node.heard is None for node in nodes):
        hint = f"Namespace {settings.kubernetes.namespace} holds no heartbeat. If smid uses another, give --namespace."
    out.print(facts((counted(len(nodes), "node"), Text(", ").join(words) or "-"), ("", states), ("", hint)))
    if shown:
        out.print()
        out.print(_table(shown))
    if shown and (folded := len(nodes) - len(shown)):
        out.print(f"\n{counted(folded, 'more node')} with nothing to report; --all lists them.", style="dim")


def _needs_a_look(node: FleetNode) -> bool:
    return node.verdict not in (None, Verdict.HEALTHY) or any(getattr(node, name) for name in (*_SUMMARY, "withdrawn"))


def _worst_first(node: FleetNode) -> tuple[object, ...]:
    """Then by leaf, so that the nodes behind one dead switch stand together."""
    gravity = rank(node.verdict) if node.verdict else -1
    return not _needs_a_look(node), -gravity, not node.silent, node.leaf or "", node.name


def _table(nodes: list[FleetNode]) -> Table:
    made = table("Node", "Health", "GPUs", "State", "Notes", right=("GPUs",))
    made.columns[0].max_width = 24
    for column in made.columns[1:4]:
        column.no_wrap = True
    for node in nodes:
        gpus = "-" if node.gpus is None else f"{'?' if node.healthy_gpus is None else node.healthy_gpus}/{node.gpus}"
        made.add_row(printable(node.name), word(node.verdict or "-"), gpus, _state(node), "\n".join(_notes(node)))
    return made


def _state(node: FleetNode) -> str:
    states = {
        "silent": node.silent,
        "repairing": node.repairing,
        "waiting": node.waiting_for_budget,
        "held": node.held,
        "out": node.out_of_service,
        "paused": node.paused,
    }
    return next((state for state, holds in states.items() if holds), "in service")


def _notes(node: FleetNode) -> list[str]:
    unwell = node.silent or node.verdict not in (None, Verdict.HEALTHY)
    holders = listed(node.idle_holders, 2)
    notes = [
        f"last heard {span(node.heard)} ago" if node.silent and node.heard else "",
        node.why,
        *(f"incident {each.id}: {each.reason}" for each in node.incidents if each.id not in node.why),
        *(
            flag
            for flag in ("held", "paused")
            if getattr(node, flag) and flag not in f"{_state(node)} {node.doing}".lower()
        ),
        node.doing or ("waiting for budget" if node.waiting_for_budget else ""),
        f"{counted(len(node.withdrawn), 'GPU')} withdrawn" if node.withdrawn else "",
        "taken out by someone else" if node.out_of_service == "others" else "",
        f"{node.faults} faults in 30 days" if node.repeat_offender else "",
        f"{counted(node.idle_gpus, 'GPU')} idle for {span(node.idle_seconds)}: {holders}" if node.idle_gpus else "",
        f"leaf {node.leaf}" if unwell and node.leaf else "",
    ]
    return [printable(note, 200) for note in notes if note]
