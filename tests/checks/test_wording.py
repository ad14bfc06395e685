import io
import json
import re

import pytest

from smid.captures.scan import scan_log
from tests.health.bench import Bench, catalog

DBE = "An uncorrectable double bit error (DBE) has been detected on GPU"


@pytest.mark.parametrize(
    ("code", "text", "ending"),
    [
        (79, "pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", "cannot reach it."),
        (48, f"pid=4711, name=python3, {DBE}", "could not correct (python3, pid 4711)."),
        (48, f"{DBE} in the framebuffer at partition 4.", "could not correct (in the framebuffer at partition 4)."),
        (95, "pid=9, Uncontained: LTC TAG (0x2, 0x1). RST: Yes", "affected (LTC TAG 0x2, 0x1. RST: Yes; pid 9)."),
    ],
)
def test_an_xids_detail_adds_only_what_the_summary_lacks(code, text, ending):
    assert Bench().xid(0, code, text).status.incidents[0].summary.endswith(ending)


def test_no_real_line_gives_brackets_within_brackets(data):
    lines = [json.loads(row)["line"] for row in (data / "kernel-lines.jsonl").read_text().splitlines()]
    checks = catalog()
    summaries = [it.summary for line in lines for it in scan_log("", io.BytesIO(line.encode()), checks).matches]
    assert summaries
    assert [it for it in summaries if re.search(r"\([^)]*\(", it)] == []
