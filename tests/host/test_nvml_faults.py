"""The faults that NVML tells only through the calls for a handle, or through validating the infoROM."""

import time

import pytest

from smid.host.nvml import inforom
from smid.model.gpu import GpuError
from tests.lab import nvml_rig
from tests.lab import smid as lab
from tests.lab.nvml import Code
from tests.lab.tree import Tree
from tests.lab.wait import until

rig, start, smid = nvml_rig.rig, nvml_rig.start, lab.smid
VALIDATE, CHECKSUM = "nvmlDeviceValidateInforom", "nvmlDeviceGetInforomConfigurationChecksum"


def bind(rig):
    Tree(rig.root.path).gpus(rig.fake.addresses).add_nvswitch("0000:05:00.0")


@pytest.mark.parametrize(
    ("values", "reason", "action"),
    [
        ({"cable_loose": 1}, "gpu-power-cable", "inspect"),
        ({"interrupts_lost": 1}, "gpu-interrupt", "reboot"),
        ({"inforom_corrupted": 1}, "gpu-inforom-corrupted", "inspect"),
    ],
)
def test_a_first_look_finds_the_fault_and_names_the_gpu(smid, values, reason, action):
    smid.nvml.set(5, **values)
    found = [(each["reasons"], each["pci"], each["action"]) for each in smid.json("check")["incidents"]]
    assert found == [([reason], smid.gpus[5], action)]


def test_a_refused_gpu_is_named_by_its_address_even_beside_one_that_nvml_does_not_count(rig):
    bind(rig)
    rig.fake.hide(1)
    rig.fake.set(5, cable_loose=1)
    (gpu,) = rig.read().unread
    assert (gpu.index, gpu.pci, gpu.fault, gpu.lost) == (4, rig.fake.addresses[5], GpuError.INSUFFICIENT_POWER, False)


def test_one_loose_cable_that_spoils_every_index_blames_one_gpu(rig):
    bind(rig)
    rig.fake.set(5, cable_loose=1)
    rig.fake.fail("nvmlDeviceGetHandleByIndex", Code.INSUFFICIENT_POWER)
    nvidia = rig.read()
    assert [gpu.pci for gpu in nvidia.unread] == [rig.fake.addresses[5]]
    assert {gpu.index: gpu.uuid for gpu in nvidia.gpus} == {n: rig.fake.uuid(n) for n in range(8) if n != 5}


@pytest.mark.parametrize("call", [VALIDATE, CHECKSUM])
def test_either_call_shows_a_corrupted_inforom_and_neither_is_made_at_each_read(rig, call):
    rig.fake.fail(call, Code.CORRUPTED_INFOROM, gpu=3)
    rig.read()
    rig.fake.trace()
    assert {gpu.index: gpu.errors for gpu in rig.read().gpus if gpu.errors} == {3: (GpuError.CORRUPTED_INFOROM,)}
    assert not {VALIDATE, CHECKSUM} & set(rig.fake.calls())


def test_a_validation_that_fails_says_nothing(rig):
    rig.fake.fail(VALIDATE, Code.UNKNOWN, gpu=3)
    assert [(gpu.index, gpu.errors) for gpu in rig.read().gpus if gpu.inforom_pending or gpu.errors] == [(3, ())]


def test_a_slow_validation_holds_up_no_reading(rig):
    rig.fake.set(7, inforom_corrupted=1)
    rig.fake.hang(VALIDATE, gpu=6)
    assert [gpu.inforom_pending for gpu in rig.read().gpus] == [False] * 6 + [True] * 2
    began = time.monotonic()
    assert len(rig.read().gpus) == 8
    assert time.monotonic() - began < 1
    rig.fake.mend()
    assert until(lambda: rig.read().gpus[7].errors) == (GpuError.CORRUPTED_INFOROM,)


def test_an_inforom_is_validated_again_after_an_hour(monkeypatch):
    now, answers = 0.0, iter([False, True])
    monkeypatch.setattr(inforom, "_is_corrupted", lambda handle: next(answers))
    inforoms = inforom.Inforoms(lambda: now)
    for now in (0.0, 3599.0):  # noqa: B007 - the clock reads it
        inforoms.refresh({"GPU-1": None})
        assert inforoms.corrupted == {"GPU-1": False}
    now = 3600.0
    inforoms.refresh({"GPU-1": None})
    assert until(lambda: inforoms.corrupted["GPU-1"])
