"""Replays a trace of a fleet's faults. It has labels, not symptoms, so this simulates policy and not detection."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from smid.model.control import Clear, Resume
from tests.simulation import host as faults
from tests.simulation.audit import BUDGET, FALSE_CORDON, GUARD, LOOP
from tests.simulation.host import Fault
from tests.simulation.world import Node, World

TRACE = "fault-trace/InfiniteHBD-Trace/fault_trace.json"
DAY, HOUR = 86400, 3600
_NOISE_A_YEAR = 12  # bursts on each node
_OUTAGES_A_YEAR = 12

# The trace's labels for which smid has a check, and the symptom that stands for each.
SYMPTOMS = {
    "GPU DBE(Double Bit ECC) > Threshold": faults.DOUBLE_BIT,
    "GPU SBE(Single Bit ECC) > Threshold": faults.SINGLE_BITS,
    "GPU Lost": faults.OFF_THE_BUS,
    "GPU device not found": faults.GPU_LOST,
    "GPU device unknow error": faults.GPU_LOST,
    "GPU xid Error": faults.GSP_TIMEOUT,
    "nvidia-smi Timeout": faults.DRIVER_HUNG,
    "GPU PCI link width low": faults.NARROW_GPU,
    "GPU Temperature High": faults.HOT,
    "NIC Lost": faults.NIC_LOST,
    "NIC Link Speed low": faults.SLOW_PORT,
    "NIC PCI link Width low": faults.NARROW_NIC,
    "Link Down": faults.PORT_DOWN,
    "Remote Optical Module Failure": faults.PORT_DOWN,
    "Y-cables Taken offline": faults.PORT_DOWN,
    "Speed Critical (Sensor)": faults.FAN,
    "Power Supply Failure detected": faults.POWER_SUPPLY,
    "FS Readonly": faults.READ_ONLY,
    "Kubelet Date Absent": faults.LEASE_STALE,
}


@dataclass(frozen=True)
class Span:
    node: str
    label: str
    start: float
    end: float


@dataclass
class Year:
    world: World
    covered: Counter[str] = field(default_factory=Counter)
    uncovered: Counter[str] = field(default_factory=Counter)
    noise: int = 0
    left_in_service: int = 0  # with a certain fault, after an upgrade's uncordon or beside a dead switch
    lemon_resets: int = 0  # beyond the limit


def read_trace(path: Path) -> list[Span]:
    began: dict[tuple[str, ...], float] = {}
    spans = []
    for event in json.loads(path.read_text()):
        kind, at = event["fault_type"], event["event_time"] * DAY
        key = event["node_id"], kind["Level"], kind["Class"], kind["Desc"]
        if event["event_type"] == "fault_start":
            began[key] = at
        else:
            spans.append(Span(key[0], kind["Desc"], began.pop(key), at))
    return sorted(spans, key=lambda span: span.start)


def replay(spans: list[Span], nodes: int, days: float, **budget: str) -> Year:
    world, rng = World(haste=2, repair={"allow_reboot": True}, budget=budget), random.Random(0)
    year = Year(world)
    fleet = [world.add(rng.sample(faults.TRAITS, 2)) for _ in range(nodes)]
    named = dict(zip(dict.fromkeys(span.node for span in spans), fleet, strict=False))
    for span in spans:
        if fault := SYMPTOMS.get(span.label):
            # What the trace's operators mended within an hour is taken to yield to smid too. Nothing else does.
            fault = fault if span.end - span.start <= HOUR else fault.cured()
            world.after(span.start, partial(named[span.node].suffer, fault))
            world.after(span.end, partial(_mend, named[span.node], fault))
        (year.covered if fault else year.uncovered)[span.label] += 1
    for node in fleet:
        for _ in range(round(_NOISE_A_YEAR * days / 365)):
            world.after(rng.uniform(1, days * DAY), partial(_disturb, year, node, rng.choice(faults.NOISE)))
        world.after(days * DAY / 2 + rng.uniform(0, HOUR), partial(_planned_reboot, year, node))
    for _ in range(round(_OUTAGES_A_YEAR * days / 365)):
        world.after(at := rng.uniform(1, days * DAY), partial(world.scheduler.set_outage, "no answer"))
        world.after(at + 600, partial(world.scheduler.set_outage, ""))
    _add_hard_cases(year, fleet[len(named) :], days * DAY)
    world.run(max(days * DAY, *(span.end for span in spans)) + DAY)
    return year


def _add_hard_cases(year: Year, spare: list[Node], length: float) -> None:
    """What the trace lacks: a rolling upgrade, and on nodes that it leaves alone, a lemon and a dead switch."""
    world = year.world
    for place, node in enumerate(world.nodes):
        world.after(at := length / 3 + place * 900, partial(world.scheduler.cordon_by_hand, node))
        world.after(at + 600, partial(_end_upgrade, year, node))
    if len(spare) < 3:
        return
    lemon, victim, *others = spare
    for day in range(10):
        world.after(length / 10 + day * (DAY + HOUR), partial(lemon.suffer, faults.GSP_TIMEOUT))
    world.after(at := length / 10 + 12 * DAY, partial(_swap_lemon, year, lemon))
    for node in others[: len(world.nodes) // 8]:  # more than the budget
        world.after(at, partial(node.suffer, faults.PORT_DOWN))
        world.after(at + 6 * HOUR, partial(node.recover, faults.PORT_DOWN))
    world.after(at + HOUR, partial(victim.suffer, faults.DOUBLE_BIT))
    world.after(at + HOUR + 5, partial(_expect_out, year, victim))


def _end_upgrade(year: Year, node: Node) -> None:
    """It uncordons whatever it finds, once the API server answers."""
    if year.world.scheduler.outage:
        year.world.after(60, partial(_end_upgrade, year, node))
        return
    was_out = node.record.ours
    year.world.scheduler.uncordon_by_hand(node)
    if was_out:
        year.world.after(5, partial(_expect_out, year, node))


def _expect_out(year: Year, node: Node) -> None:
    faulty = any(fault.harm == "faulty" for fault in node.host.faults)
    year.left_in_service += faulty and not (node.record.out or year.world.scheduler.outage)


def _swap_lemon(year: Year, lemon: Node) -> None:
    resets = lemon.steps.deeds.count("reset-gpu")
    year.lemon_resets = max(0, resets - year.world.settings.repair.attempts)
    lemon.treat("reboot")
    lemon.reboot()
    year.world.after(900, partial(_sign_off, lemon))


def _mend(node: Node, fault: Fault) -> None:
    """The trace says that it is over. Unless it was a switch, a technician has been, and tells smid so."""
    if fault in node.host.faults:
        node.recover(fault)
        if fault.harm == "faulty":
            node.reboot()
            node.world.after(900, partial(_sign_off, node))


def _sign_off(node: Node) -> None:
    if node.decider and not any(fault.harm == "faulty" for fault in node.host.faults):
        for incident in [
            incident for incident in node.decider.state.incidents if incident.faulty and not incident.lead.reason.remote
        ]:
            node.ask(Clear(incident.id))
        node.ask(Resume())


def _disturb(year: Year, node: Node, noise: Fault) -> None:
    year.noise += 1
    node.suffer(noise)
    node.world.after(1 if noise.line else 120, partial(node.recover, noise))


def _planned_reboot(year: Year, node: Node) -> None:
    year.noise += 1
    node.reboot()
    node.host.faults.append(faults.LINKS_TRAINING)
    node.world.after(300 + 60, partial(node.recover, faults.LINKS_TRAINING))


def failures(year: Year) -> dict[str, int]:
    """Each must be zero."""
    kinds = Counter(kind for kind, _ in year.world.audit.violations)
    left = sum(node.record.out or node.record.cordon_slot or node.record.repair_slot for node in year.world.nodes)
    return {
        "false cordons": kinds[FALSE_CORDON],
        "budget breaches": kinds[BUDGET],
        "repair loops": kinds[LOOP],
        "other guards broken": kinds[GUARD],
        "faulty nodes left in service": year.left_in_service,
        "resets of a lemon past its limit": year.lemon_resets,
        "nodes left out of service at the end": left,
    }


def figures(year: Year) -> dict[str, object]:
    world, audit = year.world, year.world.audit
    budget, count = world.settings.budget, len(world.nodes)
    deeds = Counter(deed for node in world.nodes for deed in node.steps.deeds)
    events = Counter(event.action for node in world.nodes for event in node.events)
    return {
        "nodes": count,
        "faults with a check": f"{year.covered.total()} of {year.covered.total() + year.uncovered.total()}",
        "harmless disturbances": year.noise,
        **failures(year),
        "node-hours out of service": f"{audit.seconds_out / HOUR:,.0f} ({audit.seconds_out / count / world.time:.2%})",
        "most cordoned at once": f"{audit.most_out} of {budget.cordoned.of(count)}",
        "most under repair at once": f"{audit.most_repairing} of {budget.repairing.of(count)}",
        "waits for budget": len(audit.waits),
        "node-hours waited for budget": f"{sum(audit.waits) / HOUR:,.1f}",
        "longest wait, in hours": f"{max(audit.waits, default=0) / HOUR:,.1f}",
        "left to a person": events["repair-stopped"],
        **{f"steps: {name}": times for name, times in deeds.most_common()},
        **{f"with a check: {label}": times for label, times in year.covered.most_common()},
        **{f"with none: {label}": times for label, times in year.uncovered.most_common()},
    }
