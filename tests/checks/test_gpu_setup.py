import pytest

from smid.demo.host import GPUS
from smid.model.reading import UNSUPPORTED
from smid.model.repair import RepairState
from smid.model.snapshot import Operators
from tests.health.bench import Bench

ODD = {
    "gpu-ecc-off": {"ecc": UNSUPPORTED},
    "gpu-power-capped": {"power_limit": 400.0},
    "gpu-vbios-differs": {"vbios": "96.00.30.00.01"},
}
LAYOUT = {"mig": True, "mig_profiles": ("3g.40gb", "3g.40gb")}


def alike():
    return Bench().gpus(vbios="96.00.99.00.01", power_limit=700.0)


@pytest.mark.parametrize("reason", ODD)
def test_a_gpu_born_unlike_its_siblings_is_degraded_until_it_is_mended_or_accepted(reason):
    bench = alike().gpu(5, **ODD[reason]).look(3600).reboot().look(60)
    assert bench.found == [(reason, GPUS[5], "degraded")]
    bench.health.accept(bench.now)
    assert bench.look(60).found == []
    bench = alike().gpu(5, **ODD[reason]).look(60)
    assert bench.set(nvidia=alike().snapshot.nvidia).look().found == []


@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_a_choice_for_all_gpus_or_another_model_is_no_fault(odd):
    assert alike().gpus(**odd).look(600).found == []
    assert alike().gpu(5, name="NVIDIA T400", **odd).look(600).found == []


def test_a_gpu_under_mig_may_give_no_ecc_counts():
    assert alike().gpu(5, ecc=UNSUPPORTED, **LAYOUT).look(600).found == []


def test_a_mig_layout_that_does_not_come_back_after_a_reboot_is_degraded():
    bench = Bench().gpu(1, **LAYOUT).normal().reboot().gpu(1, mig_profiles=()).look(600)
    assert bench.found == [("mig-layout-lost", GPUS[1], "degraded")]
    assert bench.gpu(1, mig_profiles=("7g.80gb",)).look().found == []


@pytest.mark.parametrize(("disrupted", "severity"), [(True, "faulty"), (False, "degraded")])
def test_a_layout_that_smids_repair_removed_is_a_fault_until_the_release(disrupted, severity):
    bench = Bench().gpu(1, **LAYOUT).normal()
    bench.state.repair = RepairState(claimed=True, disrupted=disrupted)
    assert bench.reboot().gpu(1, mig_profiles=()).look(600).found == [("mig-layout-lost", GPUS[1], severity)]


def test_mig_may_be_turned_off_or_left_to_dra():
    assert Bench().gpu(1, **LAYOUT).normal().gpu(1, mig=False, mig_profiles=()).look(600).found == []
    bench = Bench().set(operators=Operators(dra=True)).gpu(1, **LAYOUT).normal()
    assert bench.gpu(1, mig_profiles=()).look(600).found == []


def test_a_layout_is_missed_where_a_reboot_turns_mig_off():
    bench = Bench().gpu(1, **LAYOUT).normal().reboot().gpu(1, mig=False, mig_profiles=()).look(600)
    assert bench.found == [("mig-layout-lost", GPUS[1], "degraded")]


@pytest.mark.parametrize("reason", ODD)
def test_accepting_the_hardware_excuses_no_later_change(reason):
    bench = alike().normal()
    bench.health.accept(bench.now)
    assert bench.gpu(5, **ODD[reason]).look(60).found == [(reason, GPUS[5], "degraded")]


@pytest.mark.parametrize("reason", ["gpu-ecc-off", "gpu-power-capped"])
def test_most_gpus_can_be_the_odd_ones(reason):
    bench = alike()
    for gpu in range(7):
        bench.gpu(gpu, **ODD[reason])
    assert bench.look(60).found == [(reason, gpu, "degraded") for gpu in GPUS[:7]]
