"""Lines that start alike are counted without being judged, which must change nothing."""

import random

import pytest

from tests.health.bench import Bench

TEXTS = (
    "pid=1, name=train, Ch 00000008",
    "pid=2, name=evil, Graphics Exception",
    "NVLink: fatal error detected on link 3(0x1, 0x0, 0x0, 0x0, 0x0, 0x0)",
    "NVLink: fatal error detected on link 3(0x100, 0x0, 0x0, 0x0, 0x0, 0x0)",
    "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
    "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
    "RLW_SRC_TRACK Nonfatal XC0 i0 Link 00 (0x00000000 0x00000000 0x00000000 0x00000000)",
    "RLW_SRC_TRACK Fatal XC0 i0 Link 00 (0x00000000 0x00000000 0x00000000 0x00000000)",
)
SETTINGS = (
    {},
    {"reasons": {"xid-13": {"severity": "faulty", "count": 5}}},
    {"reasons": {"xid-13": {"severity": "faulty"}, "xid-79": {"severity": "info"}}},
    {"patterns": [{"name": "evil", "match": ".*name=evil"}]},
)


def outcome(settings, lines, one_by_one):
    bench = Bench(**settings).normal()
    for gpu, code, text in lines:
        bench.xid(gpu, code, text) if text else bench.nvml_xid(gpu, code)
        if one_by_one:
            bench.health.log.flush(bench.now.clock)
    bench.health.log.flush(bench.now.clock, everything=True)
    signals = [(it.reason.name, it.subject, it.count, it.detail) for _, it in bench.health.incidents.signals()]
    return signals, [(event.action, event.fields.get("reason"), event.fields.get("count")) for event in bench.events]


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
def test_a_batch_comes_to_the_same_as_its_lines_one_by_one(settings):
    chance = random.Random(13)
    lines = [(chance.randrange(2), chance.randrange(185), chance.choice((*TEXTS, ""))) for _ in range(5000)]
    assert outcome(settings, lines, one_by_one=False) == outcome(settings, lines, one_by_one=True)
