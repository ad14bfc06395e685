import pytest

from smid.demo.host import GPUS
from smid.model.errors import SmidError
from smid.model.gpu import Remap
from tests.health.bench import Bench, catalog

THRICE = {"xid-43": {"severity": "faulty", "action": "reset-gpu", "count": 3, "window": "10m"}}


def test_three_in_ten_minutes_on_one_gpu_are_a_fault():
    bench = Bench(reasons=THRICE).normal().xid(0, 43).xid(1, 43).look(200).xid(0, 43).look(200)
    assert bench.found == []
    assert bench.xid(0, 43).look(3600).found == [("xid-43", GPUS[0], "faulty")]
    assert bench.reboot().look().found == []


def test_the_kernels_own_times_decide_the_window():
    bench = Bench(reasons=THRICE).normal()
    for seconds in range(0, 40_000, 400):
        bench.xid(0, 43, seconds=seconds)
    assert bench.found == []


@pytest.mark.parametrize("nvml_first", [True, False])
def test_an_xid_that_two_sources_tell_counts_once(nvml_first):
    bench = Bench(reasons=THRICE).normal()
    for _ in range(3):
        assert bench.found == []
        for tell in (bench.nvml_xid, bench.xid) if nvml_first else (bench.xid, bench.nvml_xid):
            tell(0, 43)
        bench.look(30)
    assert bench.found == [("xid-43", GPUS[0], "faulty")]


def test_new_advice_does_not_hide_a_fault_that_nvml_told_first():
    bench = Bench(reasons={"xid-149": {"advice": "Call the rack team."}}).normal()
    (incident,) = bench.nvml_xid(0, 149).xid(0, 149, "NETIR_LINK_EVT Fatal XC0 i0 Link 01").status.incidents
    assert (incident.severity, incident.advice) == ("faulty", "Call the rack team.")


def test_an_unknown_code_is_shown_and_can_be_made_a_fault():
    bench = Bench().normal().xid(0, 999)
    assert (bench.verdict, bench.events[0].fields["code"]) == ("healthy", 999)
    assert Bench(reasons={"xid-999": {"severity": "faulty"}}).normal().xid(0, 999).verdict == "faulty"


@pytest.mark.parametrize(
    "settings", [{"reasons": {"xid-79": {"severity": "info"}}}, {"checks": {"xid": {"enabled": False}}}]
)
def test_ignoring_a_code_ends_its_open_incident(settings):
    bench = Bench().normal().xid(0, 79)
    bench.catalog = catalog(**settings)
    assert bench.restart().look().xid(1, 79).verdict == "healthy"


def test_a_readings_severity_action_and_wait_can_be_overridden():
    bench = Bench(reasons={"remap-pending": {"severity": "faulty", "action": "reboot", "after": "1m"}})
    assert bench.gpu(0, remap=Remap(pending=True)).look(50).found == []
    assert [(it.severity, it.action) for it in bench.look().status.incidents] == [("faulty", "reboot")]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"reasons": {"remap-pendng": {}}}, "did you mean 'remap-pending'"),
        ({"reasons": {"gpu-hot": {"count": 2}}}, "set `after`"),
        ({"checks": {"nvlnk": {}}}, "did you mean 'nvlink'"),
        ({"checks": {"ecc": {"limit": 1}}}, "limit"),
        ({"patterns": [{"name": "open", "match": "("}]}, "no RE2"),
        ({"scripts": [{"name": "gpu", "command": ["true"]}]}, "two checks"),
    ],
)
def test_a_wrong_setting_is_named(settings, said):
    with pytest.raises(SmidError, match=said):
        catalog(**settings)


def test_a_count_goes_on_across_restarts():
    bench = Bench(reasons={"xid-31": {"severity": "faulty", "count": 3, "window": "1h"}}).normal()
    verdicts = [bench.xid(0, 31).look(60).restart().look().verdict for _ in range(3)]
    assert verdicts == ["healthy", "healthy", "faulty"]
