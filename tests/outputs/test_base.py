from msgspec.structs import replace

from smid.model.findings import Verdict
from smid.model.status import GpuStatus
from smid.outputs.base import Output
from smid.store.outbox import Outbox
from tests.lab.wait import until
from tests.outputs.samples import record, status_of
from tests.outputs.samples import store as store

GPU = GpuStatus(id="0", index=0, pci="0000:18:00.0", uuid="GPU-1", name="H100", verdict=Verdict.HEALTHY)


class Listener(Output):
    name = "listener"

    def __init__(self, outbox):
        super().__init__(outbox)
        self.times = []

    def converge(self, status):
        self.times.append(status.time)


def test_new_readings_wake_no_output_but_a_verdict_or_an_event_does(store):
    output = Listener(Outbox(store, "listener"))

    def publish(time, **gpu):
        output.publish(replace(status_of(gpus=[replace(GPU, temperature=time, **gpu)]), time=time))

    output.start()
    publish(0)
    until(lambda: output.times)
    for time in range(1, 50):
        publish(time)
        assert not output._wake.is_set()
    publish(50, verdict=Verdict.DEGRADED)
    until(lambda: output.times == [0, 50])
    record(store, "something happened")
    publish(51, verdict=Verdict.DEGRADED)
    until(lambda: output.times == [0, 50, 51])
    output.stop(10)
