"""What counts as a difference from nvidia-smi, and which GPUs are spared the load."""

import pytest
from msgspec.structs import replace

from real_gpu.compare import compare
from real_gpu.load import objection
from smid.captures.smi.xml import parse_smi_xml
from smid.demo.host import GPUS
from smid.model.gpu import DriverState, Ecc, Gpu, Nvidia
from smid.model.reading import UNSUPPORTED, Unknown
from smid.model.snapshot import Use
from tests.health.bench import Bench


def one(**readings):
    return Nvidia(state=DriverState.OK, gpus=(Gpu(pci=GPUS[0], uuid="GPU-1", index=0, **readings),))


@pytest.mark.parametrize(
    ("name", "before", "ours", "after", "differs"),
    [
        ("temperature", 40, 53, 50, False),
        ("temperature", 40, 54, 50, True),
        ("temperature", 40, UNSUPPORTED, 40, True),
        ("temperature", UNSUPPORTED, 0, UNSUPPORTED, True),
        ("temperature", 40, Unknown("timeout"), 40, True),
        ("power", 300.0, 325.0, 300.0, False),
        ("power", 300.0, 335.0, 300.0, True),
        ("ecc", Ecc(volatile_corrected=1), Ecc(volatile_corrected=2), Ecc(volatile_corrected=3), False),
        ("ecc", Ecc(), Ecc(volatile_corrected=1), Ecc(), True),
        ("ecc", Ecc(), UNSUPPORTED, Ecc(), True),
        ("clock_events", 0x1, 0x8, 0x20, True),
        ("clock_events", 0x1, 0x201, 0x1, False),
        ("persistence", True, False, True, True),
        ("pids", (7,), (), (7,), True),
    ],
)
def test_a_reading_must_lie_between_nvidia_smis_or_near(name, before, ours, after, differs):
    assert bool(compare(*(one(**{name: value}) for value in (before, ours, after))).differences) is differs


def test_a_gpu_that_smid_misses_on_a_recorded_host_is_one_difference(data):
    theirs = parse_smi_xml((data / "nvidia-smi-xml/k8s-test-infra/qx-h100.xml").read_text()).nvidia
    compared, differences = compare(theirs, replace(theirs, gpus=theirs.gpus[1:]), theirs)
    assert list(differences.values()) == [(theirs.gpus[0].pci, "state", "none", "answering")]
    assert compared > 7 * 35


@pytest.mark.parametrize(
    ("readings", "holder", "why"),
    [
        ({}, None, ""),
        ({}, "job 7", ""),
        ({}, "job 8", "it is allocated to a pod or a job"),
        ({"pids": (5,)}, None, "other processes use it"),
        ({"memory_used": 1 << 30}, None, "other processes use it"),
        ({"utilization": 40}, None, "other processes use it"),
        ({"pids": UNSUPPORTED}, None, "smid cannot tell who uses it"),
        ({"mig": True}, None, "it is divided by MIG"),
        ({"temperature_margin": 0}, None, "it has an open incident"),
    ],
)
def test_only_a_free_and_sound_gpu_is_loaded(monkeypatch, readings, holder, why):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    bench = Bench().gpus(pids=(), utilization=0, memory_used=0).gpu(0, **readings)
    bench.set(uses=(Use(gpu=GPUS[0], holder=holder),) if holder else ()).look(70)
    assert objection(bench.snapshot.gpus[0], bench.snapshot, bench.status) == why
