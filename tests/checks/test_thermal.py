import pytest

from smid.captures.smi.xml import parse_smi_xml
from smid.demo.host import GPUS
from smid.model.heat import memory_margin
from tests.health.bench import Bench
from tests.lab import nvml_rig

rig, start = nvml_rig.rig, nvml_rig.start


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


@pytest.mark.parametrize(
    ("values", "reasons"),
    [
        ({"temperature": 70, "memory_temperature": 95}, ["gpu-memory-hot"]),
        ({"temperature": 70, "memory_temperature": 93}, ["gpu-memory-hot"]),
        ({"temperature": 70, "memory_temperature": 92}, []),
        ({"temperature": 70, "memory_temperature": 104, "memory_temperature_max": 105}, ["gpu-memory-hot"]),
        ({"temperature": 70, "memory_temperature": 96, "memory_temperature_max": 105}, []),
        ({"temperature": 87, "memory_temperature": 70}, ["gpu-hot"]),
        ({"temperature": 87, "memory_temperature": 96, "memory_temperature_max": 105}, ["gpu-hot"]),
        ({"temperature": 75, "temperature_max": 75, "memory_temperature": 80}, ["gpu-hot"]),  # a hot spot
        ({"temperature": 87, "memory_temperature": 0, "memory_tlimit": None}, ["gpu-hot"]),  # no sensor, as on Ada
    ],
)
def test_a_t_limit_gpu_is_blamed_for_the_sensor_that_is_at_its_limit(rig, values, reasons):
    def read():
        gpu = rig.read().gpus[0]
        return {name: getattr(gpu, name) for name in gpu.__struct_fields__ if "temperature" in name}

    bench, cool = Bench().gpus(utilization=0), read()
    rig.fake.set(0, **values)
    bench.gpu(0, **read()).look(70)
    assert [reason for incident in bench.status.incidents for reason in incident.reasons] == reasons
    assert bench.gpu(0, **cool).look(310).found == []


def test_recorded_h100s_give_the_distance_of_whichever_sensor_is_nearer(data):
    gpus = parse_smi_xml((data / "nvidia-smi-xml/k8s-test-infra/qx-h100.xml").read_text()).gpus
    assert any(gpu.temperature_margin < 87 - gpu.temperature for gpu in gpus)
    for gpu in gpus:
        assert gpu.temperature_margin == min(87 - gpu.temperature, 95 - gpu.memory_temperature)
        margin = memory_margin(gpu.temperature_margin, gpu.temperature, gpu.memory_temperature)
        assert margin == 95 - gpu.memory_temperature
