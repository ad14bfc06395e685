import pytest

from smid.demo.host import GPUS
from smid.model.gpu import Ecc, Remap, Retired
from smid.model.reading import UNSUPPORTED, Unknown
from tests.health.bench import Bench


@pytest.mark.parametrize(
    "readings",
    [
        {"ecc": Ecc(aggregate_uncorrected=9, aggregate_corrected=54_700_000_000, volatile_corrected=10**7)},
        {"ecc": Ecc(volatile_uncorrected=2), "remap": Remap(uncorrectable=2, correctable=5)},
        {"ecc": Ecc(volatile_uncorrected=1), "remap": UNSUPPORTED, "retired": Retired(double_bit=1, single_bit=58)},
        {"sram_threshold_exceeded": False, "unrepairable_memory": False, "repair_pending": False},
    ],
)
def test_old_repaired_errors_are_healthy(readings):
    assert Bench().gpu(2, **readings).look(120).verdict == "healthy"


@pytest.mark.parametrize(
    ("readings", "reason", "severity", "action"),
    [
        ({"ecc": Ecc(volatile_uncorrected=1)}, "ecc-uncorrectable", "faulty", "reset-gpu"),
        ({"remap": Remap(uncorrectable=1, pending=True)}, "remap-pending", "degraded", "reset-gpu"),
        ({"remap": Remap(uncorrectable=9, failed=True)}, "remap-failed", "faulty", "inspect"),
        ({"retired": Retired(double_bit=1, pending=True)}, "retirement-pending", "degraded", "reset-gpu"),
        ({"retired": Retired(single_bit=50, double_bit=10)}, "retired-pages-limit", "faulty", "inspect"),
        ({"sram_threshold_exceeded": True}, "sram-threshold", "faulty", "inspect"),
        ({"unrepairable_memory": True}, "memory-unrepairable", "faulty", "inspect"),
        ({"repair_pending": True}, "spare-pending", "degraded", "reset-gpu"),
    ],
)
def test_each_sign_of_bad_memory_has_its_remedy(readings, reason, severity, action):
    bench = Bench().gpu(2, **readings).look(10)
    assert bench.found == [(reason, GPUS[2], severity)]
    (incident,) = bench.status.incidents
    assert (incident.action, "RMA" in incident.summary) == (action, action == "inspect")


def test_a_new_uncorrectable_error_counts_beside_repaired_ones_until_a_reset():
    bench = Bench().gpu(2, remap=Remap(uncorrectable=3)).normal()
    bench.gpu(2, ecc=Ecc(volatile_uncorrected=1)).look(600)
    assert bench.found == [("ecc-uncorrectable", GPUS[2], "faulty")]
    assert bench.mend().look().found == []


def correct(bench, each_look):
    for look in range(7):
        bench.gpu(2, ecc=Ecc(volatile_corrected=2**40 + look * each_look)).look()
    return bench


def test_corrected_errors_are_judged_by_their_rate():
    assert correct(Bench(), 100).found == []
    assert correct(Bench(), 200).found == [("ecc-correctable-rate", GPUS[2], "degraded")]
    assert correct(Bench(checks={"ecc": {"degraded_per_minute": 5000}}), 200).found == []


@pytest.mark.slow
def test_a_storm_past_32_bits_is_not_cured_by_quiet():
    bench = correct(Bench(), 177_000).look(7200).reboot().mend().look(600)
    assert bench.found == [("ecc-correctable-storm", GPUS[2], "faulty")]
    bench.health.clear(bench.state.incidents[0], "tested", bench.now)
    assert bench.look(60).verdict == "healthy"


def test_hours_of_slow_growth_seen_at_once_are_no_storm():
    bench = Bench().normal().gpu(2, ecc=Unknown("no answer")).look()
    bench.clock += 6 * 3600
    assert bench.gpu(2, ecc=Ecc(volatile_corrected=180_000)).look().found == []


CONTAINED = "pid=4711, name=train, Contained: SM (0x1). RST: No, D-RST: No"


@pytest.mark.parametrize("counted_first", [True, False])
def test_a_contained_error_costs_no_other_job_and_a_later_one_still_counts(counted_first):
    bench = Bench().normal().gpu(2, ecc=Ecc(volatile_uncorrected=1))
    (bench.look() if counted_first else bench).xid(2, 94, CONTAINED).look(300).restart().look(300)
    assert (bench.verdict, bench.said("incident-opened")) == ("healthy", [])
    assert "contained" in bench.check("ecc").notes[0]
    assert bench.gpu(2, ecc=Ecc(volatile_uncorrected=2)).look(10).found == [("ecc-uncorrectable", GPUS[2], "faulty")]


def test_a_contained_error_excuses_no_other_gpu_and_no_uncontained_one():
    bench = Bench().normal().xid(2, 94, CONTAINED).gpu(3, ecc=Ecc(volatile_uncorrected=1)).look(10)
    assert bench.found == [("ecc-uncorrectable", GPUS[3], "faulty")]
    assert Bench().normal().xid(2, 94, CONTAINED).xid(2, 95).look().verdict == "faulty"


def test_under_mig_a_remapped_row_waits_for_its_reset_on_the_word_of_the_log():
    bench = Bench().gpus(mig=True, mig_profiles=("7g.80gb",), remap=UNSUPPORTED).normal()
    bench.xid(2, 63, "Row Remapper: New row marked for remapping, reset gpu to activate.").look(3600).restart().look()
    assert bench.found == [("remap-pending", GPUS[2], "degraded")]
    assert bench.reboot().look(60).found == []
