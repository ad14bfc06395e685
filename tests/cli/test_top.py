import pytest
from rich.console import Console

from smid.cli.views.top import frame
from smid.model.findings import Verdict
from smid.model.incident import Sample
from smid.model.settings import Mode
from smid.model.status import GpuStatus, Status
from tests.lab.terminal import terminal


def top(smid):
    return terminal(smid.folder, [smid.program, "top", "--config", smid.config, "-n", "0.3"], smid.env)


@pytest.mark.parametrize("key", ["q", "C-c"])
def test_it_follows_a_fault_outlives_the_daemon_and_leaves_the_terminal_as_it_was(smid, key):
    smid.start()
    with top(smid) as window:
        assert window.shows("q leaves").count("healthy") == 9
        smid.xid(3, 79)
        assert window.shows("xid-79").count("healthy") == 7
        smid.stop()
        window.shows("This is the last reading")
        window.tmux("send-keys", key)
        assert window.shows("exit").strip().removeprefix("^C") == "exit 0 echo"


def test_without_a_terminal_it_prints_one_frame_and_without_a_daemon_one_line(smid):
    refused = smid.run("top")
    assert refused.returncode == 3 and "no daemon is running" in refused.stderr
    smid.start()
    said = smid.do("top")
    assert said.count("healthy") == 9 and "\x1b" not in said
    assert len(smid.json("top")["status"]["gpus"]) == 8


def test_at_80_columns_a_gpu_is_one_line_whose_history_keeps_peaks_and_gaps():
    gpu = GpuStatus(
        id="a",
        index=15,
        pci="a",
        uuid=None,
        name="H100",
        verdict=Verdict.DEGRADED,
        temperature=101,
        power=1200,
        utilization=100,
        memory_used=1,
        memory_total=1,
        holders=["pod ml/\x1b[2J" + "long" * 30],
    )
    status = Status(verdict=Verdict.DEGRADED, source="daemon", node="n", mode=Mode.OBSERVE, time=0, gpus=[gpu])
    loads = [0] * 50 + [100] + [0] * 29 + [None] * 20 + [0] * 20
    recording = [Sample(5 * at, "a", 50, 300, load, 1, 1) for at, load in enumerate(loads)]
    out = Console(width=80, record=True, markup=False)
    out.print(frame(status, recording, 80))
    (line,) = (it for it in out.export_text().splitlines() if it.startswith(" 15"))
    assert "100% ▁▁█▁ ▁" in line and "1200W" in line and r"degraded  pod ml/\x1b" in line
