"""Lines of one stem are counted without being judged, which must change nothing."""

import io
import json
import random
import re

import msgspec
import pytest
from msgspec.structs import replace

from smid.captures.logs.reader import SavedLog
from smid.demo.host import GPUS, NICS
from smid.health.matcher import Matcher
from smid.model.findings import Finding
from smid.model.log import LogRecord, Source
from tests.health.bench import Bench, catalog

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
# Of the other rules, and of none. {n} may be anything, and each <a|b> decides something.
MLX5 = "mlx5_core {nic}: "
OTHERS = (
    MLX5 + "wait_func:1151:(pid {n}): ACCESS_REG(0x{n:x}) timeout. Will cause a leak of a command resource",
    MLX5 + "mlx5_cmd_out_err:808:(pid {n}): CREATE_MKEY(0x200) op_mod(0x0) failed, syndrome (0x{n:x}), err(-22)",
    MLX5 + "poll_health:792:(pid {n}): <Fatal error 3 detected|health recovery succeeded>",
    MLX5 + "print_health_info:4:(pid {n}): Health issue observed, firmware internal error, severity(<2|4|5|7>) X:",
    "mlx<4|5>_core {nic}: poll_health:792:(pid 0): Fatal error {n} detected",
    "<0000|0001>:19:00.<0|1>:poll_health:792:(pid {n}): device's health compromised",
    MLX5 + "probe with driver mlx5_core failed with error -<517|110|17>",
    "pcieport 0000:40:01.1: AER: <Corrected|Uncorrected (Fatal)|Uncorrected (Non-Fatal)> error received: {gpu}",
    "nvme <0000|10000|20000>:01:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible, id={n:x}",
    "nvidia {gpu}: AER: can't recover (no error_detected callback)",
    "NVRM: GPU {gpu}: RmInitAdapter failed! (0x62:0x40:{n})",
    "NVRM: GPU at PCI:0000:<3B|3b|1a|1b>:00: GPU has fallen off the bus.",
    "NVRM: rpcSendMessage failed: <GPU lost from the bus [NV_ERR_GPU_IS_LOST]|busy> sequence {n}",
    "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): <10004|10005|10006|20034|12028>, Link {n} event",
    "nvme nvme<0|1|10>: I/O {n} QID 5 timeout, <reset|disable> controller",
    "EDAC MC<0|1|10>: <1|7|400> <CE|CE|UE> error on DIMM_{n} (page:0x{n:x}<| APEI location>)",
    "{{{n}}}[Hardware Error]: event severity: <info|fatal|corrected>",
    "mce: [Hardware Error]: CPU {n}: Machine Check: 0 Bank 1: <bd|9d>8000000010<0134|0400>",
    "Memory failure: 0x{n:x}: Sending SIGBUS to a{n}:{n} due to hardware memory corruption",
    "<INFO: task a:{n} blocked for more than 120 seconds.|BUG: unable to handle page fault at {n:x}| </TASK>>",
    " _nv{n}rm+0x{n:x}/0x2f0 [<nvidia|nfs>]",
    "NVRM: Xid[{n}]: segfault at 0 ip 000055d0 sp 00007ffc error 14",
    "LustreError: {n}:0: OST{n:x} on {gpu} rc = -<110|5>",
    "site: task=<_|_110|_1>, rc <110|1>",
    "NVRM: Xid (0000:03:00): <13|48|162|163>, Channel 00000001",
)
PATTERNS = [
    {"name": "lustre", "match": "LustreError: .* rc = -110"},
    {"name": "device", "match": r"LustreError: .* on (?P<pci>\S+)", "severity": "info"},
    {"name": "named", "match": "site: .*110"},
    {"name": "also", "match": r"mlx5_core .*\(pid \d*7\)"},
]
OTHER_SETTINGS = (
    {},
    {"patterns": PATTERNS},
    {
        "patterns": PATTERNS,
        "reasons": {name: {"count": 9, "window": 2} for name in ("lustre", "also", "mlx5-command-timeout")},
    },
)


def written(template, chance):
    text = re.sub(r"<([^<>|]*(?:\|(?:[^<>|]| </TASK>)*)+)>", lambda some: chance.choice(some[1].split("|")), template)
    n = chance.getrandbits(chance.choice((4, 20)))
    return text.format(n=n + 2, gpu=chance.choice(GPUS[:2]), nic=chance.choice(NICS[:2]))


def other_storm(seed, count=1500):
    chance = random.Random(seed)
    usual, seconds = [OTHERS[seed % len(OTHERS)], *chance.sample(OTHERS, 2)], 1e5
    for n in range(count):
        seconds += chance.choice((0.001, 0.001, 0.001, 0.1))
        yield LogRecord(written(chance.choice(OTHERS if chance.random() < 0.02 else usual), chance), n, seconds)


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


def outcome(settings, seed, batch, storm=storm):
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


@pytest.mark.slow
@pytest.mark.parametrize("settings", OTHER_SETTINGS)
def test_so_does_a_batch_of_any_other_lines(settings):
    for seed in range(len(OTHERS)):
        assert outcome(settings, seed, 500, other_storm) == outcome(settings, seed, 1, other_storm), seed


def assert_a_stem_tells_the_results(messages, **settings):
    matcher, seen = Matcher(catalog(**settings).checks), {}
    for message in messages:
        results, is_heading = matcher.judge(message, None, "")
        told = [replace(found, detail="") if isinstance(found, Finding) else found for *_, found in results], is_heading
        first, expected = seen.setdefault(matcher.stem(LogRecord(message), None), (message, told))
        assert told == expected, (first, message)
    return len(seen)


def test_numbers_that_decide_something_are_part_of_the_stem():
    chance = random.Random(1)
    messages = [written(template, chance) for template in OTHERS for _ in range(200)]
    assert assert_a_stem_tells_the_results(messages, patterns=PATTERNS) < len(messages) / 5


@pytest.mark.slow
def test_no_digit_of_a_real_line_changes_its_results_and_not_its_stem(data):
    lines = [row["line"] for row in map(json.loads, (data / "kernel-lines.jsonl").read_text().splitlines())]
    messages = [record.message for line in lines for record in SavedLog(io.BytesIO(line.encode()), ("",))]
    assert len(messages) > 80
    for message in messages:
        digits = [digit.start() for digit in re.finditer(r"(?!0x)\d", message)]
        changed = [message[:at] + digit + message[at + 1 :] for at in digits for digit in "0157"]
        assert_a_stem_tells_the_results([message, *changed])


@pytest.mark.parametrize("settings", OTHER_SETTINGS)
@pytest.mark.parametrize("which", [0, 1, 3, 8, 10, 12, 13, 14, 22])
def test_a_storm_of_any_rule_is_only_counted(which, settings, monkeypatch):
    judged, match = [], Matcher.match
    monkeypatch.setattr(Matcher, "match", lambda *arguments: judged.append(1) or match(*arguments))
    bench, chance = Bench(**settings).normal(), random.Random(1)
    bench.health.read([LogRecord(written(OTHERS[which], chance), n, 1e5) for n in range(2000)], bench.now)
    assert len(judged) < 200


def test_a_storm_of_an_excluded_gpu_is_not_judged(monkeypatch):
    judged, match = [], Matcher.match
    monkeypatch.setattr(Matcher, "match", lambda *arguments: judged.append(1) or match(*arguments))
    bench = Bench().normal()
    bench.health.snapshot = replace(bench.health.snapshot, excluded=(GPUS[0],))
    lines = [f"NVRM: Xid (PCI:{GPUS[0][:-2]}): 48, pid={n}" for n in range(100)]
    bench.health.read([LogRecord(line, n, 1e5) for n, line in enumerate(lines)], bench.now)
    assert (len(judged), bench.health.incidents.open) == (1, [])
