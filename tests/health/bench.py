"""The engine and the real checks on a made-up snapshot, with a clock that the test moves."""

from functools import cache

import msgspec
from msgspec.structs import replace

from smid.demo.host import GPUS, SimulatedHost
from smid.extensions.loading import load_catalog
from smid.health.engine import Health
from smid.health.verdicts import status_of
from smid.model.clock import Now
from smid.model.gpu import SWITCH, NvLink, UnreadGpu
from smid.model.log import LogRecord, Source
from smid.model.pci import Kind, PciDevice
from smid.model.settings import Settings, decode_setting
from smid.model.snapshot import Machine
from smid.model.state import State

NVSWITCH = "0000:05:00.0"


@cache
def _catalog(settings):
    return load_catalog(msgspec.json.decode(settings, type=Settings, dec_hook=decode_setting))


def catalog(**settings):
    return _catalog(msgspec.json.encode(settings))


def links(up, total=18, remote=SWITCH):
    return tuple(NvLink(index=it, up=it < up, remote=remote if it < up else None) for it in range(total))


def _changed(items, id, changes):
    assert any(it.id == id for it in items), id
    return tuple(replace(it, **changes) if it.id == id else it for it in items)


class Bench:
    """Eight healthy H100s and eight rails, long after boot. smid has seen nothing of them before the first `look`."""

    def __init__(self, **settings):
        self.catalog = catalog(**settings)
        self.state, self._events, self.health = State(), [], None
        self.clock, self.booted, self.boot = 0.0, -100_000.0, 1
        self.healthy = replace(SimulatedHost().snapshot(), machine=Machine(boot_id="boot"), kernel_log=True)
        self.snapshot = self.healthy
        self.restart()

    @property
    def now(self):
        return Now(f"boot {self.boot}.", self.clock, 1e9 + self.clock)

    def restart(self):
        """Only what the store keeps survives."""
        self._events = self.events if self.health else []
        self.state = msgspec.json.decode(msgspec.json.encode(self.state), type=State)
        self.health = Health(self.catalog, self.state)
        return self

    def reboot(self):
        self.boot, self.booted = self.boot + 1, self.clock
        return self.restart()

    def look(self, seconds=0):
        """One reading, and then one every ten seconds for so long."""
        for _ in range(1 + seconds // 10):
            self.clock += 10
            machine = replace(self.snapshot.machine, boot_id=self.now.boot, uptime=self.clock - self.booted)
            self.health.observe(replace(self.snapshot, machine=machine), self.now)
        failed = [it for all in self.health.judgements.values() for it in all if "check failed" in str(it.unknown)]
        assert not failed
        return self

    def log(self, message, source=Source.KERNEL, seconds=None, backlog=False):
        stamp = self.clock - self.booted if seconds is None else seconds
        record = LogRecord(message, None, stamp if source is Source.KERNEL else None, source)
        self.health.read([record], self.now, backlog=backlog)
        return self

    def xid(self, gpu, code, text="pid=4711, name=train", **options):
        return self.log(f"NVRM: Xid (PCI:{GPUS[gpu][:-2]}): {code}, {text}", **options)

    def nvml_xid(self, gpu, code):
        return self.log(f"NVRM: Xid (PCI:{GPUS[gpu]}): {code}", Source.NVML)

    # Changing the host

    def set(self, **readings):
        self.snapshot = replace(self.snapshot, **readings)
        return self

    def mend(self):
        self.snapshot = self.healthy
        return self

    def normal(self):
        """The host as it is now is the healthy one, and smid has seen it."""
        self.healthy = self.snapshot
        assert self.look().found == []
        return self

    def virtual(self):
        return self.set(machine=replace(self.snapshot.machine, virtual=True))

    def driver(self, **changes):
        return self.set(nvidia=replace(self.snapshot.nvidia, **changes))

    def gpu(self, index, **changes):
        return self.driver(gpus=_changed(self.snapshot.gpus, GPUS[index], changes))

    def gpus(self, **changes):
        return self.driver(gpus=tuple(replace(it, **changes) for it in self.snapshot.gpus))

    def hide(self, index):
        left = [it for it in self.snapshot.gpus if it.id != GPUS[index]]
        return self.driver(gpus=tuple(replace(it, index=place) for place, it in enumerate(left)))

    def lose(self, index):
        lost = UnreadGpu(index=index, error="GPU is lost", lost=True)
        return self.driver(gpus=tuple(it for it in self.snapshot.gpus if it.id != GPUS[index]), unread=(lost,))

    def unplug(self, address):
        self.set(pci=tuple(it for it in self.snapshot.pci if it.id != address))
        self.set(nics=tuple(it for it in self.snapshot.nics if it.id != address))
        return self.hide(GPUS.index(address)) if address in GPUS else self

    def device(self, address, /, **changes):
        return self.set(pci=_changed(self.snapshot.pci, address, changes))

    def add_switch(self):
        switch = PciDevice(address=NVSWITCH, kind=Kind.NVSWITCH, driver="nvidia-nvswitch")
        return self.set(pci=(*self.snapshot.pci, switch))

    def nic(self, address, **changes):
        return self.set(nics=_changed(self.snapshot.nics, address, changes))

    def port(self, address, **changes):
        (port,) = next(it.ports for it in self.snapshot.nics if it.id == address)
        return self.nic(address, ports=(replace(port, **changes),))

    def unload(self, *names):
        return self.set(modules=tuple(it for it in self.snapshot.modules if it.name not in names))

    # What smid makes of it

    @property
    def events(self):
        self._events += self.health.take_changes().events
        return self._events

    @property
    def status(self):
        return status_of(self.health, "daemon")

    @property
    def verdict(self):
        return self.status.verdict

    @property
    def found(self):
        return [(it.reason, it.subject, it.severity) for it in self.status.incidents]

    def check(self, name):
        return next(it for it in self.status.checks if it.name == name)

    def said(self, action):
        return [event for event in self.events if event.action == action]
