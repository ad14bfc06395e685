"""What the readings add to a test whose own sums were right."""

import pytest

from smid.demo.host import GPUS, SimulatedHost
from smid.health.gpu_tests import UnderLoad
from smid.model.diagnosis import Diagnosis, GpuDiagnosis, Level, Result
from smid.model.findings import Verdict
from smid.model.gpu import ClockEvent, Ecc, Remap

PASS = Diagnosis(
    verdict=Verdict.HEALTHY,
    level=Level.QUICK,
    seconds=20,
    gpus=tuple(
        GpuDiagnosis(pci=pci, uuid=pci, verdict=Verdict.HEALTHY, tests=(Result(name="memory", status=Verdict.HEALTHY),))
        for pci in GPUS[:2]
    ),
)


@pytest.mark.parametrize(
    ("during", "verdict", "said"),
    [
        ({}, "healthy", ""),
        ({"ecc": Ecc(volatile_corrected=1001)}, "healthy", ""),
        ({"clock_events": ClockEvent.SW_POWER_CAP}, "healthy", ""),
        ({"ecc": Ecc(volatile_corrected=1040)}, "degraded", "corrected 40 errors"),
        ({"clock_events": ClockEvent.HW_POWER_BRAKE_SLOWDOWN}, "degraded", "slowed it down"),
        ({"ecc": Ecc(volatile_corrected=1000, volatile_uncorrected=1)}, "faulty", "uncorrectable"),
        ({"remap": Remap(uncorrectable=1)}, "faulty", "uncorrectable"),
    ],
)
def test_only_what_grew_or_braked_under_load_counts(during, verdict, said):
    host = SimulatedHost()
    host.change(1, ecc=Ecc(volatile_corrected=1000))
    load = UnderLoad(host.snapshot())
    host.change(1, power=688.0, **during)
    load.observe(host.snapshot())
    host.change(1, power=70.0, clock_events=0)
    load.observe(host.snapshot())
    judged = load.judge(PASS, [])
    assert (judged.verdict, [gpu.verdict for gpu in judged.gpus]) == (verdict, ["healthy", verdict])
    assert said in judged.summary and "688 of 700 W" in judged.gpus[1].tests[-1].summary
