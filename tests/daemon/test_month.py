"""A month through the decisions and the store alone, where a leak of single objects shows."""

import gc

import pytest
from msgspec.structs import replace

from smid.daemon.decider import Decider
from smid.daemon.inputs import LogRead, LogState, SnapshotRead, StepFinished
from smid.daemon.store_writer import StoreWriter
from smid.demo.host import GPUS, SimulatedHost, healthy_gpu
from smid.extensions.loading import load_catalog
from smid.extensions.remediations import load_remediations
from smid.model.clock import Now
from smid.model.gpu import Ecc, Remap
from smid.model.log import LogRecord
from smid.model.node import NodeView
from smid.model.repair import Outcome
from smid.model.settings import Mode, Seconds, Settings, StoreSettings
from smid.model.snapshot import Use
from smid.store.database import Store
from smid.store.reader import Records
from tests.lab.tiers import length

DAY, STRIDE = 86400, 1200
DAYS = length(usual=18, soak=30)


@pytest.mark.slow
@pytest.mark.soak
def test_objects_and_disk_stay_flat(tmp_path, caplog):
    caplog.set_level("ERROR", "smid")  # or pytest keeps every line
    settings = Settings(mode=Mode.CORDON, store=StoreSettings(max_age=Seconds(5 * DAY)))
    store, host = Store(tmp_path), SimulatedHost()
    recorder = StoreWriter(store)
    decider = Decider(load_catalog(settings), load_remediations(settings), store.state, Now("boot", 0, 0))

    def feed(input, clock):
        now = Now("boot", clock, 1.7e9 + clock)
        effects = decider.step(input, now)
        recorder.record(effects, store.state, settings, now)
        for step in effects.steps:
            feed(NodeView(uid="n", ours=step.name == "cordon"), clock)
            feed(StepFinished(step, Outcome.DONE, ""), clock)

    def footprint():
        gc.collect()
        disk = sum(path.stat().st_size for path in tmp_path.glob("smid.db"))
        return len(gc.get_objects()), disk

    feed(NodeView(uid="n"), 0)
    feed(LogState(True), 0)
    marks = []
    for tick in range(DAYS * DAY // STRIDE + 1):
        clock, gpu = tick * STRIDE, tick // 72 % 8
        host.gpus[gpu] = replace(healthy_gpu(gpu), ecc=Ecc(volatile_corrected=tick), remap=Remap(failed=tick % 72 == 9))
        uses = (Use(gpu=GPUS[gpu], holder=f"job {tick}"),)
        feed(SnapshotRead(replace(host.snapshot(), time=clock, uses=uses), clock), clock)
        feed(LogRead([LogRecord(f"NVRM: Xid (PCI:{GPUS[tick % 8][:-2]}): 13, pid={tick}, name=job", tick)]), clock)
        decider.status(Now("boot", clock, 0))
        if clock in (10 * DAY, DAYS * DAY):
            marks.append(footprint())
    store.close()

    (objects, disk), last = marks
    assert last[0] <= objects + 300  # sqlite3 alone holds up to 200 dead references; a leak would add 72 a day
    assert last[1] <= disk * 1.25
    assert len(Records(tmp_path).incidents()) == 5
    assert len(store.state.faults) == DAYS
