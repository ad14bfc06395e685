import pytest

from smid.demo.host import GPUS
from tests.health.bench import Bench


@pytest.mark.parametrize(
    ("readings", "reason"),
    [
        ({"clock_events": 0x8}, "hardware-slowdown"),
        ({"clock_events": 0x48}, "hardware-slowdown"),
        ({"clock_events": 0x88}, "power-brake"),
        ({"temperature_margin": 2}, "gpu-hot"),
        ({"memory_temperature_margin": -1}, "gpu-memory-hot"),
        ({"sm_clock": 1200}, "gpu-straggler"),
        ({"sm_clock": 1200, "clock_events": 0x4, "power": 350.0}, "gpu-straggler"),
        ({"temperature": 84}, "gpu-straggler"),
    ],
)
def test_heat_that_lasts_is_degraded_and_a_moment_of_it_is_not(readings, reason):
    bench = Bench().gpus(memory_temperature_margin=30).normal()
    assert bench.gpu(5, **readings).look().mend().look().said("incident-opened") == []
    assert bench.gpu(5, **readings).look(300).found == [(reason, GPUS[5], "degraded")]
    assert bench.mend().look(300).found == []


@pytest.mark.parametrize(
    "readings",
    [
        {"clock_events": 0x1 | 0x2 | 0x4 | 0x10 | 0x100},
        {"temperature_margin": 3, "memory_temperature_margin": 3},
        {"sm_clock": 345, "utilization": 0},
        {"sm_clock": 1200, "clock_events": 0x2},
        {"sm_clock": 1200, "clock_events": 0x4, "power": 700.0},
        {"sm_clock": 1200, "name": "NVIDIA L4"},
        {"temperature": 75},
    ],
)
def test_ordinary_throttling_and_unlike_work_are_no_fault(readings):
    assert Bench().gpu(5, **readings).look(400).found == []


def test_a_straggler_is_not_cured_by_going_idle():
    assert Bench().gpu(5, sm_clock=1200).look(300).gpus(utilization=0).look(600).verdict == "degraded"
