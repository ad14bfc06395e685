"""Each fault of a GPU is caught by the shipped kernels, and named."""

import pytest

from smid.model.diagnosis import Level
from smid.model.findings import Verdict
from tests.lab.cuda import TYPES


def results(gpu):
    return {result.name: result for result in gpu.tests}


def having(gpu, status):
    return {result.name: result.summary for result in gpu.tests if result.status is status}


def verdicts(found):
    return [gpu.verdict for gpu in found.gpus]


def test_healthy_gpus_pass_every_test(bench):
    host = bench(2)
    host.cuda.set(None, sm_spacing=2)
    found = host.run()
    assert (found.verdict, found.summary) == (Verdict.HEALTHY, "2 GPUs passed")
    copies = {"device-to-device", "host-to-device", "device-to-host", "peer-1"}
    assert having(found.gpus[0], Verdict.HEALTHY).keys() == {"memory", *TYPES, "sustained", *copies}
    link = results(found.gpus[1])["host-to-device"]
    assert (link.measured, link.expected, link.unit) == (0.01, 0.01, "GB/s")  # the fake's 10 bytes a microsecond
    shares = [share for share, _ in host.shown]
    assert shares == sorted(shares) and shares[-1] == 1
    assert {"memory", "sustained", "peers"} <= {stage for _, stage in host.shown}
    assert host.cuda.holders() == []


@pytest.mark.parametrize(
    ("architecture", "lacking"),
    [(70, {"tensor-int8", "tensor-bf16", "tensor-tf32"}), (75, {"tensor-bf16", "tensor-tf32"})],
)
def test_an_older_gpu_passes_without_the_types_that_it_lacks(bench, architecture, lacking):
    host = bench(2)
    host.cuda.set(None, architecture=architecture, peers=0)
    found = host.run()
    assert found.verdict is Verdict.HEALTHY
    assert having(found.gpus[0], Verdict.UNSUPPORTED).keys() == {*lacking, "peer-1"}


@pytest.mark.parametrize(("offset", "at"), [(0x1235, 0), (int(0.9 * 2**20), 1)])
def test_a_stuck_bit_is_named_by_gpu_offset_and_bit(bench, offset, at):
    host = bench(2)
    host.cuda.stick_bit(1, offset, 6, at)
    found = host.run()
    assert verdicts(found) == [Verdict.HEALTHY, Verdict.FAULTY]
    assert found.summary == f"{host.gpus[1].pci}: memory: bit 6 at offset {offset:#x} is wrong"


@pytest.mark.parametrize("line", [2, 3, 12, 19])
def test_a_dead_address_line_fails_the_memory(bench, line):
    host = bench(1)
    host.cuda.kill_address_line(0, line)
    assert "at offset 0x" in having(host.run().gpus[0], Verdict.FAULTY)["memory"]


@pytest.mark.parametrize("kind", TYPES)
def test_one_sms_last_bit_is_caught_in_its_type_alone(bench, kind):
    host = bench(1)
    host.cuda.set(0, sm_spacing=3)
    host.cuda.miscompute(0, kind, sm=6)
    failing = [kind, "sustained"] if kind == "tensor-fp16" else [kind]
    assert having(host.run().gpus[0], Verdict.FAULTY) == dict.fromkeys(failing, "wrong results from SM 6")


@pytest.mark.parametrize("kind", TYPES)
def test_sms_that_are_all_wrong_alike_miss_the_known_answer(bench, kind):
    host = bench(1)
    host.cuda.miscompute(0, kind)
    assert having(host.run().gpus[0], Verdict.FAULTY)[kind] == "wrong results from SM 0, SM 1, SM 2"


@pytest.mark.parametrize(("launches", "verdict"), [(1, Verdict.HEALTHY), (2, Verdict.FAULTY)])
def test_a_wrong_result_counts_only_if_it_comes_again(bench, launches, verdict):
    host = bench(1)
    host.cuda.miscompute(0, "fp32", sm=1, launches=launches)
    found = host.run()
    assert found.verdict is verdict
    assert "SM 1" in results(found.gpus[0])["fp32"].summary


def test_a_fault_that_shows_only_under_load_fails_the_sustained_test(bench):
    host, loads = bench(2), []
    host.cuda.set(None, only_under_load=1)
    host.cuda.miscompute(0, "tensor-fp16", sm=2)
    host.cuda.stick_bit(1, 0x40, 0)
    host.cuda.kill_address_line(1, 5)
    with host.cuda.on_load(0, lambda: loads.append(1)):
        found = host.run()
    assert loads == [1]
    assert [results(gpu)["memory"].status for gpu in found.gpus] == [Verdict.HEALTHY] * 2
    assert results(found.gpus[0])["sustained"].summary == "wrong results from SM 2"
    assert "at offset" in results(found.gpus[1])["sustained"].summary


def test_launches_that_do_nothing_fail_every_kernels_test(bench):
    host = bench(2)
    host.cuda.set(0, idle=1)
    found = host.run()
    assert verdicts(found) == [Verdict.FAULTY, Verdict.HEALTHY]
    assert having(found.gpus[0], Verdict.FAULTY).keys() == {"memory", *TYPES, "sustained", "device-to-device"}


def test_an_sm_that_never_runs_is_missed(bench):
    host = bench(1)
    host.cuda.set(0, absent_sms=1)
    assert host.run().summary.endswith("fp32: only 2 of its 3 SMs ran")


def test_a_crash_and_an_uncorrectable_error_fail_their_gpus_alone(bench):
    host = bench(3)
    host.cuda.crash(gpu=0)
    host.cuda.fail("cuCtxSynchronize", 214, gpu=2)
    found = host.run()
    assert verdicts(found) == [Verdict.FAULTY, Verdict.HEALTHY, Verdict.FAULTY]
    assert "Segmentation fault" in found.gpus[0].summary
    assert "uncorrectable ECC error (cuCtxSynchronize: CUDA_ERROR_ECC_UNCORRECTABLE, 214)" in found.gpus[2].summary


def test_gpus_that_all_fail_alike_make_the_test_suspect(bench):
    host = bench(2)
    host.cuda.miscompute(None, "fp32", sm=1)
    found = host.run()
    assert [found.verdict, *verdicts(found)] == [Verdict.UNKNOWN] * 3
    assert "the test is suspect" in found.summary
    assert not any(having(gpu, Verdict.FAULTY) for gpu in found.gpus)


def test_gpus_that_all_fail_in_their_own_ways_are_blamed(bench):
    host = bench(2)
    host.cuda.miscompute(0, "fp32", sm=1)
    host.cuda.stick_bit(1, 0x100, 0)
    assert verdicts(host.run()) == [Verdict.FAULTY] * 2


def test_a_gpu_that_corrupts_peer_copies_is_blamed_and_not_its_peers(bench):
    host = bench(3)
    host.cuda.set(1, peer_corrupts=1)
    found = host.run()
    assert verdicts(found) == [Verdict.HEALTHY, Verdict.FAULTY, Verdict.HEALTHY]
    assert having(found.gpus[1], Verdict.FAULTY).keys() == {"peer-0", "peer-2"}


@pytest.mark.parametrize(
    ("fault", "slow"),
    [
        ("host_speed", {"host-to-device", "device-to-host"}),
        ("peer_speed", {"peer-0"}),
        ("speed", {*TYPES, "sustained", "device-to-device"}),
    ],
)
def test_a_straggler_is_degraded(bench, fault, slow):
    host = bench(3)
    host.cuda.set(2, **{fault: 0.8})
    found = host.run()
    assert verdicts(found) == [Verdict.HEALTHY, Verdict.HEALTHY, Verdict.DEGRADED]
    assert having(found.gpus[2], Verdict.DEGRADED).keys() == slow


def test_a_lone_gpu_is_judged_by_its_past(bench):
    host = bench(1)
    past = {host.gpus[0].uuid: {r.name: [r.measured] for r in host.run().gpus[0].tests if r.measured}}
    host.cuda.set(0, host_speed=0.5, speed=0.95)
    slow = having(host.run(past=past).gpus[0], Verdict.DEGRADED)
    assert slow == dict.fromkeys(["host-to-device", "device-to-host"], "slow: 0.005 GB/s, against 0.01 for its past")


def test_a_burn_in_does_not_forget_a_slow_round(bench):
    host = bench(2)
    host.cuda.set(0, speed=0.5)
    with host.cuda.on_load(0, host.cuda.mend):
        found = host.run(Level.BURN_IN, seconds=4)
    assert "fp32" in having(found.gpus[0], Verdict.DEGRADED)


def test_a_slow_spell_is_measured_again(bench):
    host = bench(2)
    host.cuda.set(0, slow_downloads=10)
    assert host.run().verdict is Verdict.HEALTHY
    host.cuda.set(0, slow_downloads=1000)
    assert having(host.run().gpus[0], Verdict.DEGRADED).keys() == {"device-to-host"}
