"""A made-up fleet's events, in the form that daemons write them. Times are days since `START`."""

import hashlib
import random

import msgspec

from smid.model.event import Event
from smid.model.event_types import EventType
from smid.model.settings import ElasticsearchSettings
from smid.outputs.elasticsearch.client import connect
from smid.outputs.elasticsearch.template import index_template

START, DAY, HOUR = 1_735_689_600, 86400, 1 / 24  # 2025-01-01, UTC
MODEL = "NVIDIA H100 80GB HBM3"
BUILD = {
    "model": MODEL,
    "gpus": 8,
    "driver": "550.144.03",
    "kernel": "5.15.0-130-generic",
    "vbios": "96.00.74.00.01",
    "nic_firmware": "28.39.1002",
    "ecc": "on",
    "power_limit": "700 W",
    "port_rate": "400 Gb/s",
    "memory_gib": 2015,
    "gpu_memory_mib": 81559,
    "measured": {"memory": 2900.0, "host-to-device": 54.0},
}


def serial_of(node, gpu):
    return str(1650000000000 + int(hashlib.sha256(f"{node} {gpu}".encode()).hexdigest()[:8], 16))


def pci_of(gpu):
    return f"0000:{0x18 + 0x10 * gpu:02x}:00.0"


def tenancy(workload):
    kind, _, name = workload.partition(" ")
    if kind != "pod":
        return {"workloads": [workload], "owners": ["user alice"], "accounts": ["physics"], "teams": ["physics"]}
    team = name.partition("/")[0]
    return {"workloads": [workload], "owners": [f"job {name.partition('-')[0]}"], "namespaces": [team], "teams": [team]}


class History:
    def __init__(self):
        self.lines = []
        self.context = {}  # by node

    def add(self, node, day, event, message="", /, calm=False, **fields):
        made = Event(EventType(event), message or f"{event} on {node}.", fields, calm)
        document = made.document(node, START + day * DAY, self.context.get(node), len(self.lines))
        self.lines.append(msgspec.json.encode(document))

    def inventory(self, node, day, leaf="su1", message="Inventory: 8 GPUs.", **changes):
        facts = BUILD | changes
        self.context[node] = {"driver": facts["driver"], "leaf": leaf}
        self.add(node, day, "inventory", message, **facts)

    def fault(self, node, day, reason="xid-48", gpu=0, hours=1.0, repairs=(("reset-gpu", "done"),), job="", **fields):
        """With `hours` None it is not over. Returns the incident's id."""
        id = hashlib.sha256(f"{node} {day} {gpu}".encode()).hexdigest()[:10]
        serial = fields.pop("serial", None) or serial_of(node, gpu)
        facts = {"incident": id, "check": "xid", "reason": reason, "severity": "faulty", "action": "reset-gpu"}
        facts |= {"subject": pci_of(gpu), "pci": pci_of(gpu), "uuid": f"GPU-{serial}", "serial": serial, "model": MODEL}
        facts |= (tenancy(job) if job else {}) | fields
        self.add(node, day, "incident-opened", f"{pci_of(gpu)}: The GPU failed.", **facts, detect_seconds=0.012)
        faulty = facts["severity"] == "faulty"
        if faulty:
            self.add(node, day, "node-cordoned", **facts, isolate_seconds=0.02, gpus=8)
        if hours is None:
            return id
        for at, (step, outcome) in enumerate(repairs if faulty else ()):
            when = day + hours * HOUR * (at + 1) / (len(repairs) + 1)
            self.add(node, when, "repair-started", **facts, steps=["drain", step])
            self.add(node, when, "repair-step", calm=True, **facts, step=step, outcome="done")
            self.add(node, when, "repair-verified", calm=outcome == "done", **facts, step=step, outcome=outcome)
        self.add(node, day + hours * HOUR, "incident-closed", f"The incident of {reason} is closed: over.", **facts)
        if faulty:
            self.add(node, day + hours * HOUR, "node-released", incident=id, reason=reason)
        return id

    def xid(self, node, day, job, code=31, count=1):
        facts = {"reason": f"xid-{code}", "severity": "info", "action": "restart-app", "subject": pci_of(0)}
        self.add(node, day, "finding", **facts, code=code, count=count, **tenancy(job))

    def use(self, node, day, job, **fields):
        self.add(node, day, "gpu-use", **{"model": MODEL, "gpus": 1, "gpu_memory_mib": 81559} | tenancy(job) | fields)

    def save(self, path):
        with path.open("wb") as file:
            file.writelines(line + b"\n" for line in self.lines)
        return path

    def index(self, search, stream):
        with connect(ElasticsearchSettings(url=search.url)) as client:
            client = client.options(request_timeout=120)
            client.indices.put_index_template(name=stream, **index_template(stream))
            for at in range(0, len(self.lines), 5000):
                body = b"".join(b'{"create":{}}\n%s\n' % line for line in self.lines[at : at + 5000])
                assert not client.bulk(index=stream, operations=[body], filter_path="errors")["errors"]
            client.indices.refresh(index=stream)


def year(nodes, events_each):
    """Faults at the rate of the public trace, 1.5 a node, with lemons and a bad leaf; the rest is bookkeeping."""
    history, chance = History(), random.Random(7)
    for number in range(nodes):
        node, leaf = f"gpu-{number:05}", f"su{number // 32}"
        build = {"driver": "550.54.15"} if chance.random() < 0.01 else {}
        build |= {"vbios": "96.00.61.00.01"} if chance.random() < 0.01 else {}
        parts = [
            {
                "pci": pci_of(gpu),
                "kind": "gpu",
                "name": MODEL,
                "uuid": f"GPU-{serial_of(node, gpu)}",
                "serial": serial_of(node, gpu),
            }
            for gpu in range(8)
        ]
        before, lemon = len(history.lines), chance.random() < 0.03
        history.inventory(node, 0, leaf, parts=parts, **build)
        for _ in range(round(chance.expovariate(1 / (9 if lemon or leaf == "su3" else 1.2)))):
            reason = (
                "port-down" if leaf == "su3" else chance.choice(["xid-48", "xid-79", "xid-119", "xid-95", "xid-74"])
            )
            tries = chance.choice([[("reset-gpu", "done")]] * 3 + [[("reset-gpu", "failed"), ("reboot", "done")]])
            job, hours = f"pod team{chance.randrange(12)}/train{chance.randrange(500)}-0", chance.lognormvariate(1, 1.5)
            history.fault(node, chance.uniform(0, 364), reason, 0 if lemon else chance.randrange(8), hours, tries, job)
        rest = max(events_each - (len(history.lines) - before), 4)
        for at in range(rest // 4):
            history.inventory(node, 365 * (at + 1) / (rest // 4) - 0.5, leaf, parts=parts, **build)
        for _ in range(rest - rest // 4):
            day, team = chance.uniform(0, 365), chance.randrange(12)
            job, held = (
                f"pod team{team}/train{chance.randrange(500)}-{chance.randrange(8)}",
                chance.randrange(60, 172800),
            )
            if chance.random() < 0.1:
                history.xid(node, day, job, chance.choice([13, 31]))
                continue
            shared = (
                {"sharing": "hami", "peak_memory_mib": chance.randrange(500, 4000 * (team + 1))} if team < 2 else {}
            )
            idle = int(held * chance.random() / (team + 1))
            history.use(
                node, day, job, gpu_seconds=held, idle_gpu_seconds=idle, peak_busy=chance.randrange(40), **shared
            )
    return history
