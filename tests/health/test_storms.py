"""Lines of one stem are counted without being judged, which must change nothing."""

import random

import msgspec
import pytest

from smid.demo.host import GPUS
from smid.health.matcher import Matcher
from smid.model.log import LogRecord, Source
from tests.health.bench import Bench

CODES = (13, 31, 45, 48, 74, 79, 94, 95, 109, 119, 145, 149, 154, 162, 163)
TEXTS = (
    "",
    "GPU has fallen off the bus.",
    "pid={n}, name=train, Ch {n:08x}",
    "pid={n}, name=evil, Graphics Exception",
    "pid={n}, name=train, Ch 8 caused by previous Xid 79",
    "pid={n}, name=train, Ch 8 caused by previous Xid 13",
    "x: potentially unexpected fatal signal 11.",
    "NVLink: fatal error detected on link {n}(0x1, 0x0, 0x0, 0x0, 0x0, 0x0)",
    "NVLink: fatal error detected on link {n}(0x100, 0x0, 0x0, 0x0, 0x0, 0x0)",
    "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
    "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
    "GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)",
    "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
    "RLW_SRC_TRACK Nonfatal XC0 i0 Link 00 (0x00000000 0x00000000 0x{n:08x} 0x00000000)",
    "RLW_SRC_TRACK Nonfatal XC0 i0 Link 00 (0x00000007 0x00000001 0x{n:08x} 0x00000000)",
    "RLW_SRC_TRACK Nonfatal XC0 i0 Link 00 (0x00000007 0x00000002 0x{n:08x} 0x00000000)",
    "pid={n}, name=Fatal, RLW_SRC_TRACK Nonfatal XC0 i0 Link 00 (0x00000007 0x00000004 0x00000000 0x00000000)",
    "RLW_SRC_TRACK Non-fatal XC 0 i 0 Link 0 (0x7, 0x{n:x})",
    "RLW_SRC_TRACK Fatal XC0 i0 Link 00 (0x00000000 0x00000000 0x{n:08x} 0x00000000)",
)
SETTINGS = (
    {},
    {"reasons": {f"xid-{code}": {"severity": "faulty", "count": 9, "window": 2} for code in CODES}},
    {"reasons": {"xid-13": {"severity": "faulty"}, "xid-79": {"severity": "info"}, "xid-48": {"action": "reboot"}}},
    {"patterns": [{"name": "evil", "match": ".*name=evil"}]},
)


def storm(seed, count=1500):
    """Mostly a few kinds of line on two GPUs, among which anything else may come."""
    chance = random.Random(seed)
    codes, texts, seconds = chance.sample(CODES, 2), chance.sample(TEXTS, 4), 1e5
    for n in range(count):
        seconds += chance.choice((0.001, 0.001, 0.001, 0.1))
        gpu, code, text = GPUS[chance.randrange(2)], chance.choice(codes), chance.choice(texts)
        if (odd := chance.random()) < 0.01:
            gpu, code = chance.choice(GPUS), chance.choice((*CODES, chance.randrange(185)))
        if odd < 0.04:
            text = chance.choice(TEXTS)
        if odd > 0.998:
            yield LogRecord("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15", n, seconds)
        elif odd > 0.97:
            yield LogRecord(f"NVRM: Xid (PCI:{gpu}): {code}", source=Source.NVML)
        else:
            yield LogRecord(f"NVRM: Xid (PCI:{gpu[:-2]}): {code}, {text.format(n=n)}", n, seconds - 9000 * (odd > 0.96))


def outcome(settings, seed, batch):
    """The whole state and every event, after each 500 records."""
    bench, records, seen = Bench(**settings).set(time=0).normal(), list(storm(seed)), []
    bench.health.suspended = "maintenance" if seed % 7 == 0 else ""
    for start in range(0, len(records), 500):
        batches = (records[at : at + batch] for at in range(start, start + 500, batch))
        looks = [bench.health.read(it, bench.now, backlog=seed % 3 == 0) for it in batches]
        bench.health.log.flush(bench.now.clock, everything=True)
        seen.append(msgspec.json.decode(msgspec.json.encode([any(looks), bench.state, bench.events])))
        bench.clock += 3
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
def test_a_batch_comes_to_the_same_as_its_lines_one_by_one(settings):
    for seed in range(20):
        assert outcome(settings, seed, batch=500) == outcome(settings, seed, batch=1), seed


@pytest.mark.parametrize("code", CODES[:-2])
def test_a_storm_is_counted_and_only_a_few_of_its_lines_are_judged(code, monkeypatch):
    judged, match = [], Matcher.match
    monkeypatch.setattr(Matcher, "match", lambda *arguments: judged.append(1) or match(*arguments))
    text = {74: TEXTS[8], 145: TEXTS[-1], 154: TEXTS[9]}.get(code, TEXTS[2])
    lines = [f"NVRM: Xid (PCI:{GPUS[n % 2][:-2]}): {code}, {text.format(n=n)}" for n in range(1000)]
    bench = Bench().normal()
    bench.health.read([LogRecord(line, n, 1e5) for n, line in enumerate(lines)], bench.now)
    bench.health.log.flush(bench.now.clock, everything=True)
    counts = [signal.count for _, signal in bench.health.incidents.signals()]
    assert sum(counts + [event.fields["count"] for event in bench.said("finding")]) == 1000
    assert len(judged) < 20
