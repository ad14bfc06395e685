"""What the log held before smid's first start."""

import pytest

from smid.demo.host import GPUS
from smid.model.gpu import Ecc
from tests.health.bench import Bench
from tests.lab.wait import stays

DAY = 86400


def installed(ago, code, change=lambda bench: bench):
    bench = Bench()
    bench.booted = -30 * DAY
    return change(bench).look().xid(2, code, seconds=30 * DAY - ago, backlog=True).look(60)


@pytest.mark.parametrize("code", [48, 79, 95, 119])
def test_an_old_line_on_a_gpu_that_reads_clean_is_shown_and_not_counted(code):
    bench = installed(29 * DAY, code).restart().look(60)
    assert (bench.verdict, bench.said("incident-opened")) == ("healthy", [])
    assert "29d before smid's first start" in bench.check("xid").notes[0]
    assert bench.xid(2, code).look().verdict == "faulty"


def test_a_line_of_the_last_hour_counts():
    assert installed(3000, 48).found == [("xid-48", GPUS[2], "faulty")]


@pytest.mark.parametrize(
    ("code", "change"), [(79, lambda it: it.lose(2)), (48, lambda it: it.gpu(2, ecc=Ecc(volatile_uncorrected=1)))]
)
def test_an_old_line_that_a_reading_confirms_counts(code, change):
    (incident,) = installed(29 * DAY, code, change).status.incidents
    assert (incident.severity, f"xid-{code}" in incident.reasons) == ("faulty", True)


def test_a_line_from_while_smid_was_stopped_counts_however_old():
    bench = Bench().normal()
    bench.clock += 3 * DAY
    assert bench.restart().look().xid(2, 48, seconds=100_000 + DAY, backlog=True).verdict == "faulty"
    bench = Bench().normal().reboot()
    bench.clock += 3 * DAY
    assert bench.look().xid(2, 48, seconds=60, backlog=True).verdict == "faulty"


def test_a_first_install_cordons_nothing_for_last_months_xid(smid):
    smid.configure(mode="cordon")
    smid.xid(2, 79, "pid=0, GPU has fallen off the bus.")
    smid.tree.set_uptime(29 * DAY)
    assert "history" in smid.do("check")
    smid.start()
    stays(lambda: not smid.status()["repair"]["out_of_service"], 1)
    assert smid.events("incident-opened") == []
    assert "history" in smid.do("status")
