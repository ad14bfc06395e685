"""Verdicts on outcomes that the fake does not make."""

from itertools import permutations

from smid.diagnostics.messages import Outcome
from smid.diagnostics.speeds import Key
from smid.diagnostics.verdicts import conclude
from smid.model.gpu import Gpu

GPUS = [Gpu(pci=f"0000:0{i}:00.0", uuid=f"GPU-{i}", index=i, name="H100") for i in range(4)]


def verdicts(outcomes, gpus=GPUS):
    keyed = {Key(gpu, "fp32"): outcome for gpu, outcome in zip(gpus, outcomes, strict=False)}
    return [gpu.verdict for gpu in conclude(gpus[: len(keyed)], keyed, {})[2]]


def peer_verdicts(rate):
    outcomes = {Key(a, "peers", b): Outcome(rates=(rate(a.index, b.index),)) for a, b in permutations(GPUS, 2)}
    return [gpu.verdict for gpu in conclude(GPUS, outcomes, {})[2]]


def test_siblings_outvote_a_gpu_whose_sms_agree():
    assert verdicts(Outcome(signature=(1, made)) for made in "aba") == ["healthy", "faulty", "healthy"]


def test_two_siblings_that_disagree_neither_pass_nor_fail():
    assert verdicts(Outcome(signature=(1, made)) for made in "ab") == ["unknown", "unknown"]


def test_results_of_other_inputs_are_not_compared():
    assert verdicts(Outcome(signature=one) for one in [(1, "a"), (2, "b"), (2, "b")]) == ["healthy"] * 3


def test_another_model_is_no_sibling():
    other = Gpu(pci="0000:09:00.0", uuid="GPU-9", index=9, name="L4")
    outcomes = [Outcome(rates=(rate,), signature=(1, made)) for rate, made in [(60, "a"), (60, "a"), (20, "b")]]
    assert verdicts(outcomes, [*GPUS[:2], other]) == ["healthy"] * 3


def test_scattered_samples_widen_the_margin_but_not_without_end():
    steady, scattered = Outcome(rates=(100, 100, 100)), Outcome(rates=(60, 100, 160))
    assert verdicts([steady, Outcome(rates=(80, 80, 80))]) == ["healthy", "degraded"]
    assert verdicts([scattered, Outcome(rates=(80, 80, 80))]) == ["healthy", "healthy"]
    assert verdicts([scattered, Outcome(rates=(50, 50, 50))]) == ["healthy", "degraded"]


def test_waiting_for_a_cpu_excuses_only_the_time_that_it_took():
    assert verdicts([Outcome(rates=(100,)), Outcome(rates=(50,), starved=0.5)]) == ["healthy", "healthy"]
    assert verdicts([Outcome(rates=(100,)), Outcome(rates=(50,), starved=0.2)]) == ["healthy", "degraded"]


def test_bridged_pairs_do_not_make_the_other_links_slow():
    assert peer_verdicts(lambda a, b: 250 if a // 2 == b // 2 else 25) == ["healthy"] * 4


def test_one_slow_link_degrades_both_its_ends():
    assert peer_verdicts(lambda a, b: 100 if {a, b} == {1, 3} else 370) == ["healthy", "degraded"] * 2
