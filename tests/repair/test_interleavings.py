"""Faults, crashes, reboots, outages and people, in any order."""

import os
import random

import pytest

from smid.daemon import inputs
from smid.model.control import Clear, Hold, Pause, Repair, Resume, RunTest, SetMaintenance
from smid.model.diagnosis import Occasion, Order
from smid.repair.remediation import Failed, Refused
from tests.lab.tiers import length
from tests.simulation import host as faults
from tests.simulation.world import World

SEEDS = range(int(os.environ.get("SMID_SEEDS", length(usual=12, soak=40))))
FAST_SEEDS = 2
REMEDIES = ("restart-service", "load-module", "reset-gpu", "reload-nvidia", "reload-mellanox", "reboot")
OF_AN_INCIDENT = {"incident", "check", "reason", "subject", "pci", "uuid", "serial", "severity", "action", "code"}
OF_AN_INCIDENT |= {"firmware", "model", "index", "driver", "kernel", "chassis"}
OF_AN_INCIDENT |= {"workloads", "namespaces", "owners", "queues", "accounts", "teams"}
FAULTS = (
    faults.DOUBLE_BIT,
    faults.GSP_TIMEOUT,
    faults.OFF_THE_BUS,
    faults.DRIVER_HUNG,
    faults.REMAP_FAILED,
    faults.REMAP_PENDING,
    faults.MISMATCH,
    faults.NO_UVM,
    faults.NIC_FATAL,
    faults.PORT_DOWN,
    faults.KUBELET_DEAD,
    faults.LEASE_STALE,
    faults.FAN,
)


class Mischief:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        repair = {"allow_reboot": rng.random() < 0.8, "drain_timeout": 600, "cooldown": rng.choice([0, 60, 200])}
        repair |= {"test": ["diag"]} if rng.random() < 0.3 else {}
        mode = rng.choices(["repair", "cordon", "observe"], [10, 1, 1])[0]
        budget = {"cordoned": 2, "repairing": 1, "repairs_per_hour": 6}
        self.world = World(size=2, haste=0.5, mode=mode, repair=repair, budget=budget)
        self.scheduler = self.world.scheduler
        self.nodes = [self.world.add() for _ in range(3)]
        self.world.run(10)

    def play(self, moves):
        rng, world = self.random, self.world
        weights = {
            self.fault: 8,
            self.crash: 5,
            self.reboot: 1,
            self.outage: 2,
            self.break_store: 2,
            self.noise: 1,
            self.person: 6,
            self.order: 6,
            self.work: 3,
        }
        for _ in range(moves):
            node = rng.choice(self.nodes)
            if rng.random() < 0.6:  # aim at the middle of a step
                step = rng.choice(
                    [*REMEDIES, "cordon", "take-slot", "drain", "gpu-test", "give-slot", "release", "uncordon"]
                )
                world.run(rng.uniform(0, 400), until=lambda step=step: self.running(step))
                node = self.running(step) or node
                world.run(rng.choice([0.2, 0.7, 10]))
            else:
                world.run(rng.choice([0, 1, 30, 200]) * rng.random())
            rng.choices(list(weights), list(weights.values()))[0](node)

    def running(self, name):
        repairs = ((node, node.decider.state.repair) for node in self.nodes if node.decider)
        steps = ((node, step) for node, repair in repairs for step in (repair.running, repair.cordoning))
        return next((node for node, step in steps if step and step.name == name), None)

    def later(self, event):
        self.world.after(self.random.choice([0.3, 20, 300]) * self.random.random(), event)

    def fault(self, node):
        fault = self.random.choice(FAULTS)
        if self.random.random() < 0.4:
            fault = fault.cured(*self.random.sample(sorted(fault.cured_by), len(fault.cured_by) // 2))
        node.suffer(fault)
        if not fault.line and self.random.random() < 0.4:
            self.later(lambda: node.recover(fault))

    def noise(self, node):
        node.suffer(noise := self.random.choice(faults.NOISE))
        self.later(lambda: node.recover(noise))

    def crash(self, node):
        if node.powered:
            node.crash(self.random.choice([1, 60]))

    def reboot(self, node):
        node.reboot()

    def outage(self, node):
        self.scheduler.set_outage("no answer")
        self.later(lambda: self.scheduler.set_outage(""))

    def break_store(self, node):
        node.set_store(works=False)
        self.later(lambda: node.set_store(works=True))

    def person(self, node):
        scheduler = self.scheduler
        acts = [scheduler.cordon_by_hand, scheduler.recreate, self.switch]
        acts += [scheduler.uncordon_by_hand, scheduler.remove_taint] * 2
        self.random.choice(acts)(node)

    def switch(self, node):
        self.scheduler.set_switch(off=True)
        self.later(lambda: self.scheduler.set_switch(off=False))

    def order(self, node):
        rng = self.random
        incidents = [Clear(it.id) for it in node.decider.state.incidents] if node.decider else []
        seconds = rng.choice([5, 100, 400])
        by_hand = Repair("reset-gpu", faults.GPUS[0], dry_run=False), Repair("reboot", dry_run=False)
        orders = [Pause(seconds), SetMaintenance(seconds), Hold(""), Resume(), Resume(), rng.choice(by_hand)]
        node.ask(rng.choice([*orders, *incidents[:1], RunTest(Order(occasion=Occasion.BY_HAND))]))
        if rng.random() < 0.2:
            node.post(inputs.TestDue())

    def work(self, node):
        rng = self.random
        node.record.wanted, node.record.protected = rng.random() < 0.4, rng.random() < 0.2
        node.record.busy &= node.record.wanted
        self.scheduler.fill(node)
        node.steps.trouble = {rng.choice([*REMEDIES, "site-test"]): rng.choice([Failed, Refused])}

    def calm_down(self):
        """The hardware is mended, and people take back what they did. Nobody lifts a cordon of smid's."""
        self.world.run(400)
        self.scheduler.set_switch(off=False)
        for node in self.nodes:
            node.steps.trouble, node.record.protected = {}, False
            for fault in list(node.host.faults):
                node.recover(fault)
            node.reboot()
        self.world.run(800)
        for node in self.nodes:
            node.ask(Resume())
            if node.record.theirs:
                self.scheduler.uncordon_by_hand(node)
        self.world.run(6 * 3600)


@pytest.mark.soak
@pytest.mark.parametrize("seed", [pytest.param(n, marks=[] if n < FAST_SEEDS else pytest.mark.slow) for n in SEEDS])
def test_no_guard_is_broken_and_every_mended_node_comes_back(seed):
    mischief = Mischief(seed)
    mischief.play(60)
    mischief.calm_down()
    assert mischief.world.audit.violations == []
    for node in mischief.nodes:
        record, repair = node.record, node.decider.state.repair
        assert not (record.out or record.marked or record.cordon_slot or record.repair_slot), node.name
        assert not (repair.plan or repair.running or repair.undo or node.steps.stopped), node.name
        assert all(attempt.outcome for attempt in repair.attempts), node.name
        assert node.decider.status(node.now).verdict == "healthy"
        assert [event for event in node.events if event.fields.keys() - OF_AN_INCIDENT - {*event.action.fields}] == []
