"""Judges what the daemons do by what is true in the world and by what people asked, not by the planner's state."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec

from smid.daemon.decider import Effects
from smid.daemon.inputs import Input, OperatorCommand, StepFinished
from smid.model.control import Clear, Hold, Pause, Repair, Resume, RunTest, SetMaintenance
from smid.model.errors import SmidError
from smid.model.repair import CORDON, DRAIN, RELEASE, SITE_TEST, TAKE_SLOT, UNCORDON, Outcome, Step
from smid.model.settings import Mode
from smid.model.state import State
from tests.simulation.host import KUBELET_DEAD, Fault

if TYPE_CHECKING:
    from tests.simulation.world import Node, World

FALSE_CORDON, BUDGET, LOOP, GUARD = "false cordon", "budget breach", "repair loop", "broken guard"
_HINDSIGHT = 3600  # how long after its end a fault can still explain a step: smid may not have been able to look


@dataclass
class Account:
    ended: dict[str, float] = field(default_factory=dict)  # when a fault last ended, by its harm
    paused_until: float = 0
    maintenance_until: float = 0
    held: bool = False
    vouched: bool = False  # a person has had it out too, so it may be outside the budget
    may_lift: bool = False
    by_hand: bool = False
    overruled: set[str] = field(default_factory=set)  # incidents
    repairs: list[float] = field(default_factory=list)  # disruptive ones, since a person last allowed more
    out_since: float | None = None
    queued_since: float | None = None


class Audit:
    def __init__(self, world: "World") -> None:
        self.violations: list[tuple[str, str]] = []
        self.seconds_out = 0.0  # of the cordons that have ended
        self.waits: list[float] = []  # for a budget
        self.most_out = self.most_repairing = 0
        self._world = world
        self._accounts: dict[str, Account] = defaultdict(Account)

    def _need(self, holds: object, kind: str, node: "Node", what: str) -> None:
        if not holds:
            self.violations.append((kind, f"{node.name} at {self._world.time:.1f} s: {what}"))

    def _had(self, node: "Node", *harms: str) -> bool:
        ended = self._accounts[node.name].ended
        lately = any(self._world.time - ended.get(harm, -math.inf) < _HINDSIGHT for harm in harms)
        return lately or any(fault.harm in harms for fault in node.host.faults)

    # What happens in the world

    def recovered(self, node: "Node", fault: Fault) -> None:
        self._accounts[node.name].ended[fault.harm] = self._world.time

    def started(self, node: "Node", state: State) -> None:
        """What a person said while the store was broken is lost with the daemon."""
        account, repair = self._accounts[node.name], state.repair
        account.held &= repair.held_by_hand
        account.overruled &= set(repair.overruled)
        account.paused_until = min(account.paused_until, self._in_world(node, repair.paused_until))
        until = state.maintenance.until if state.maintenance.why else None
        account.maintenance_until = min(account.maintenance_until, self._in_world(node, until))

    def _in_world(self, node: "Node", clock: float | None) -> float:
        return 0 if clock is None else self._world.time + clock - node.now.clock

    def overruled(self, node: "Node") -> None:
        account = self._accounts[node.name]
        account.held = False
        # One that races with smid's own request looks like that request's doing.
        repair = node.decider and node.decider.state.repair
        if repair and not repair.cordoning and (repair.running or Step("")).name not in (RELEASE, UNCORDON):
            account.overruled |= {incident.id for incident in node.decider.state.incidents if incident.faulty}

    def changed(self, node: "Node") -> None:
        world, account, record = self._world, self._accounts[node.name], node.record
        account.vouched = (account.vouched or account.held or record.theirs) and (record.ours or record.flagged)
        if (record.ours or record.flagged) and account.out_since is None:
            account.out_since = world.time
            accounts = self._accounts.values()
            out = sum(other.out_since is not None and not other.vouched for other in accounts)
            self.most_out = max(self.most_out, out)
            self._need(out <= world.settings.budget.cordoned.of(len(world.nodes)), BUDGET, node, f"{out} are cordoned")
        elif not (record.ours or record.flagged) and account.out_since is not None:
            self.seconds_out += world.time - account.out_since
            account.out_since = None

    # What a daemon does

    def decided(self, node: "Node", input: Input, effects: Effects) -> None:
        account, time = self._accounts[node.name], self._world.time
        if isinstance(input, OperatorCommand) and not isinstance(effects.answer, SmidError):
            match input.request:
                case Pause(seconds):
                    account.paused_until = time + seconds
                case SetMaintenance(seconds):
                    account.maintenance_until = time + seconds
                case Hold():
                    account.held = account.vouched = True
                case Clear():
                    account.may_lift = True
                case Resume():
                    account.may_lift = True
                    account.paused_until, account.held, account.overruled, account.repairs = 0, False, set(), []
                case Repair(dry_run=False) | RunTest():
                    account.by_hand = True
        assert node.decider
        account.by_hand &= bool(node.decider.state.repair.plan or node.decider.lifecycle.ordered.order)
        if isinstance(input, StepFinished) and input.outcome is Outcome.QUEUED and account.queued_since is None:
            account.queued_since = time
        if account.queued_since is not None and not node.decider.dispatcher.waiting_for_budget:
            self.waits.append(time - account.queued_since)
            account.queued_since = None

    def starting(self, node: "Node", step: Step) -> None:
        """A request to the scheduler cannot be called back, so it is judged when it is made."""
        world, account = self._world, self._accounts[node.name]
        if step.name == CORDON and (step.isolation.held or step.isolation.amends):
            self._need(node.record.ours or account.held or world.scheduler.outage, GUARD, node, "amended no mark")
            return
        if step.name in (CORDON, UNCORDON, TAKE_SLOT) or (step.name == RELEASE and node.record.ours):
            self._need_leave(node, step)
            self._need(not world.scheduler.outage, GUARD, node, f"{step.name} during an outage")
        if step.name == UNCORDON:
            self._need(account.may_lift, GUARD, node, "lifted a cordon unasked")
        if step.name == CORDON and not account.by_hand and not node.decider.state.repair.held:
            warranted = self._had(node, "faulty", "remote", "pending")
            self._need(warranted, FALSE_CORDON, node, f"cordoned for {step.target.summary}")
            self._need(step.target.incident not in account.overruled, GUARD, node, "fought an uncordon")
        if step.name == RELEASE and node.record.ours:
            assert node.decider
            known = [
                incident.id
                for incident in node.decider.state.incidents
                if incident.faulty and incident.id not in account.overruled
            ]
            self._need(not known or node.decider.state.repair.overruled, GUARD, node, "released a faulty node")

    def _need_leave(self, node: "Node", step: Step) -> None:
        world, account = self._world, self._accounts[node.name]
        self._need(world.settings.mode is not Mode.OBSERVE, GUARD, node, f"{step.name} in observe mode")
        self._need(world.time >= account.paused_until - 1e-3, GUARD, node, f"{step.name} while paused")
        self._need(not account.held, GUARD, node, f"{step.name} while held")
        self._need(not world.scheduler.switched_off, GUARD, node, f"{step.name} while switched off")

    def doing(self, node: "Node", step: Step) -> None:
        """An eviction, a remedy or the site's test is about to change the host."""
        world, account, record, name = self._world, self._accounts[node.name], node.record, step.name
        self._need_leave(node, step)
        self._need(world.time >= account.maintenance_until - 1e-3, GUARD, node, f"{name} during maintenance")
        if name == SITE_TEST:
            return
        stored = msgspec.json.decode(node.stored, type=State).repair
        self._need(stored.running == step, GUARD, node, f"{name} was not written down first")
        if not account.by_hand:
            self._need(world.settings.mode is Mode.REPAIR, GUARD, node, f"{name} in {world.settings.mode} mode")
            self._need(not record.theirs, GUARD, node, f"{name} under a person's cordon")
            self._need(step.target.incident not in account.overruled, GUARD, node, f"{name} after an uncordon")
            harms = ("faulty",) if name == DRAIN else ("faulty", "pending")
            self._need(self._had(node, *harms), GUARD, node, f"{name} for {step.target.summary}")
        if name == DRAIN or world.remedies[name].disruptive:
            self._disrupting(node, name)
        elif world.scheduler.outage and name == "restart-service" and not account.by_hand:
            dead = any(fault.name == KUBELET_DEAD.name for fault in node.host.faults) or "faulty" in account.ended
            self._need(dead, GUARD, node, "restarted a live kubelet during an outage")

    def _disrupting(self, node: "Node", name: str) -> None:
        world, account, record = self._world, self._accounts[node.name], node.record
        waits = name == DRAIN and not world.settings.kubernetes
        self._need(record.repair_slot or waits, BUDGET, node, f"{name} without a slot")
        self._need(record.ours or record.theirs, GUARD, node, f"{name} on a node in service")
        repairing = sum(name.startswith("repair") for name in world.scheduler.api.leases)
        self.most_repairing = max(self.most_repairing, repairing)
        self._need(repairing <= world.settings.budget.repairing.of(len(world.nodes)), BUDGET, node, "too many repairs")
        if name == DRAIN:
            self._need(not world.scheduler.outage, GUARD, node, "evicted during an outage")
            return
        repair = world.settings.repair
        self._need(not record.busy, GUARD, node, f"{name} under a running job")
        self._need(name != "reboot" or repair.allow_reboot, GUARD, node, "a reboot that is not allowed")
        account.repairs = [at for at in account.repairs if world.time - at < repair.attempt_window - 1]
        cooled = account.by_hand or all(world.time - at >= repair.cooldown - 1 for at in account.repairs)
        self._need(cooled, LOOP, node, f"{name} within the cool-down")
        account.repairs.append(world.time)
        self._need(len(account.repairs) <= repair.attempts, LOOP, node, f"{len(account.repairs)} repairs in a row")
