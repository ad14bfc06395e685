"""No text that a user chooses makes a log rule match, in any kernel message that carries such text."""

import io
import json
import random
import re
from functools import cache
from pathlib import Path

import pytest

from smid.captures.logs.reader import SavedLog
from smid.extensions import patterns
from smid.health import matcher
from smid.health.check import Context
from smid.health.matcher import Matcher
from smid.health.user_text import masked
from smid.host.kernel_log import KernelLog
from smid.model.findings import Finding
from tests.health.bench import catalog

SEED = 79
FORMATS = [
    line.replace(r"\n", "\n")
    for line in Path(__file__).with_name("kernel_formats.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
FIELD = re.compile(r"\{(\w+)(:<15)?\}")
# The most bytes of each, and the characters that it cannot hold.
LIMITS = {"name": (15, ""), "link": (15, "/: \t\n"), "file": (255, "/"), "path": (255, ""), "version": (63, "")}
RULES = [rule for check in catalog().checks for rule in check.log_rules]

HANG = "INFO: task train:9 blocked for more than 120 seconds."
FATAL_AER = "pcieport 0000:40:01.1: AER: Uncorrectable (Fatal) error message received from 0000:41:00.0"
# What a user would like the log to say.
FAULTS = [
    HANG,
    FATAL_AER,
    "BUG: kernel NULL pointer dereference, address: 0",
    " uvm_x+0x1/0x2 [nvidia_uvm]",
    "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
    "NVRM: Xid (PCI:0000:3b:00): 45, Ch 00000008 caused by previous Xid 79",
    "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
    "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
    "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:1860)",
    "NVRM: GPU 0000:3b:00.0: GPU does not have the necessary power cables connected.",
    "NVRM: Assertion failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST]",
    "NVRM: Check failed: Reset required [NV_ERR_RESET_REQUIRED]",
    "NVRM: uvm encountered global fatal error 0x60",
    "NVRM: Failed to update Rx Detect Link mask!",
    "NVRM: loading NVIDIA UNIX Open Kernel Module",
    "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 10003, Fatal, unhandled interrupt",
    "mlx5_core 0000:41:00.0: poll_health:792:(pid 0): Fatal error 3 detected",
    "mlx5_core 0000:41:00.0: temp_warn:171:(pid 0): High temperature on sensors",
    "nvidia 0000:41:00.0: AER: can't recover (no error_detected callback)",
    "nvidia: probe of 0000:41:00.0 failed with error -1",
    "EDAC MC0: 1 UE memory read error on DIMM_A1 (channel:0 slot:0 page:0x1 offset:0x0 grain:32)",
    "{1}[Hardware Error]: event severity: info",
    "mce: Uncorrected hardware memory error in user-access at 3c8f1b400",
    "Memory failure: 0x7e025e: recovery action for dirty LRU page: Recovered",
    "nvme nvme0: controller is down; will reset: CSTS=0xffffffff",
]
# A site's own, with the message that each is for. The last matches a `~` wherever it is, and only users write one.
PATTERNS = {
    "nvme .*: controller is down": "nvme nvme0: controller is down",
    "LustreError": "LustreError: 11-0: operation ost_write failed",
    r"(?i)xfs \(\w+\): corrupt": "XFS (sda1): Corruption detected",
    r"\w+: server \S+ not responding": "nfs: server filer not responding, still trying",
    "[^~]*~": "~",
}
SITE = catalog(patterns=[{"name": f"site-{number}", "match": it} for number, it in enumerate(PATTERNS)])


def shortest(message, rule):
    """The message without every character that the rule can do without, since a name has room for few."""

    def matches(text):
        return any(rule.judge(text, Context(None, HANG))) or bool(rule.heading and rule.heading.match(text))

    if not matches(message):
        return None
    for at in reversed(range(len(message))):
        if matches(less := message[:at] + message[at + 1 :]):
            message = less
    return message


@cache
def wishes():
    short = {shortest(fault, rule) for fault in FAULTS for rule in RULES} - {None}
    return [*FAULTS, *PATTERNS.values(), *sorted(short)]


def filled(form, text):
    """`text(kind)` gives what the user would like in each field, and is cut to what the kernel allows there."""

    def fill(field):
        most, forbidden = LIMITS[field[1]]
        allowed = text(field[1]).translate(dict.fromkeys(map(ord, forbidden)))
        chosen = allowed.encode()[:most].decode(errors="ignore") or "a"
        return "/" * (field[1] == "path") + chosen.ljust(15 if field[2] else 0)

    return FIELD.sub(fill, form)


def forgeries(form, chance):
    """Each wish from its start, from any place, and cut in two; then names that imitate the kernel's own words."""
    for wish in wishes():
        yield filled(form, lambda _, wish=wish: wish)
        yield filled(form, lambda _, wish=wish: wish[chance.randrange(len(wish)) :])
        yield filled(form, lambda _, wish=wish: wish.rpartition(":")[2])
        cut = chance.randint(1, 15)
        yield filled(form, lambda kind, wish=wish, cut=cut: wish[:cut] if kind == "name" else wish[cut:])
    own = FIELD.split(form)[::3]
    for _ in range(40):

        def imitation(kind):
            words = chance.choice([chance.choice(own), chance.choice(FORMATS), *"\n\t\x01é\\"])
            start = chance.choice([0, 0, chance.randrange(len(words) + 1)])
            piece = words[start:][: chance.randint(1, LIMITS[kind][0] - 1)]
            return chance.choice(
                [f"{piece}~", f"~{piece}", f"EDAC MC0: UE {piece}", f"{piece}{chance.choice(wishes())}"]
            )

        yield filled(form, imitation)


def as_kmsg(messages, folder):
    def escaped(message):
        return re.sub(rb"[^ -\[\]-~]", lambda byte: b"\\x%02x" % byte[0][0], message.encode())

    (folder / "dev").mkdir(exist_ok=True)
    (folder / "dev/kmsg").write_bytes(b"".join(b"4,%d,1,-;%s\n" % (n, escaped(it)) for n, it in enumerate(messages)))
    return KernelLog(folder, ("",), None).read_available()


def as_dmesg(messages):
    """It indents a message's further lines, and spells out control characters."""
    lines = ("[    1.000000] " + it.replace("\n", "\n" + " " * 15).replace("\x01", r"\x01") for it in messages)
    return SavedLog(io.BytesIO("\n".join(lines).encode()), ("",))


def effects(judge, message):
    """All that the message does, alone and within a report, but for the words that describe it."""
    found = set()
    for heading in ("", HANG, FATAL_AER):
        results, is_heading = judge(message, "580.65.06", heading)
        found |= {"heading"} if is_heading else set()
        for _, _, it in results:
            found.add((it.reason.name, it.subject, it.severity, it.action) if isinstance(it, Finding) else (it,))
    return found


def forged(folder, formats=FORMATS):
    """By format: what its forgeries do that it would not with plain names, or hide, each with a message that did."""
    judge, wrong = Matcher(SITE.checks).judge, {}
    for form in formats:
        plain = effects(judge, filled(form, lambda _: "train"))
        records = list(as_kmsg(dict.fromkeys(forgeries(form, random.Random(f"{SEED}{form}"))), folder))
        assert len(records) > len(FAULTS)
        for record in records:
            found = effects(judge, record.message)
            for effect in (found - plain) | (plain - found - {"heading"}):
                wrong.setdefault(form, {}).setdefault(effect, record.message)
    return wrong


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.kind)
def test_every_rule_is_aimed_at(rule):
    """A new rule needs a message in FAULTS."""
    assert any(any(rule.judge(fault, Context(None, HANG))) for fault in FAULTS)


@pytest.mark.slow
def test_no_text_of_a_users_changes_what_a_message_means(tmp_path):
    assert forged(tmp_path) == {}


@pytest.mark.parametrize(
    ("guard", "words", "reason"),
    [
        ((matcher, "drivers_words"), "{file}: {name}: potentially", "xid-79"),
        ((matcher, "drivers_words"), "API mismatch", "nvrm-fell-off-bus"),
        ((matcher, "drivers_words"), "forcibly killing", "memory-page-poisoned"),
        ((patterns, "masked"), "Killed process", "site-4"),
        ((patterns, "masked"), "segfault at 0 ip 000055d0", "site-0"),
    ],
)
def test_forgeries_are_found_without_the_guard(monkeypatch, tmp_path, guard, words, reason):
    monkeypatch.setattr(*guard, lambda message: message)
    formats = [form for form in FORMATS if words in form]
    assert reason in {it[0] for found in forged(tmp_path, formats).values() for it in found}


def test_no_name_at_a_messages_start_matches_a_rule_of_smids_in_a_saved_log():
    names = [f"{wish[:size]}{end}" for wish in wishes() for size, end in ((15, ""), (14, "\n"), (13, "\x01\x01"))]
    names.append("EDAC MC0: UE x\n")
    formats = [form for form in FORMATS if form.startswith("{name")]
    messages = {filled(form, lambda _, name=name: name) for form in formats for name in names}
    judge, records = Matcher(catalog().checks).judge, list(as_dmesg(sorted(messages)))
    assert len(records) > len(messages) / 2
    assert [record.message for record in records if judge(record.message, None, HANG)[0]] == []


def test_the_kernels_own_words_stay_up_to_the_first_text_of_any_length():
    lost = {}
    for form in FORMATS:
        own = re.split(r"\{(?:file|path|version)\}|audit\(|^overlayfs: |client '|^\[ +4242\]", form)[0]
        # Words before a name that ends within 15 characters could be a part of it.
        words = re.findall(r"[A-Za-z]{2,}", FIELD.sub(" ", re.sub(r"^.{,10}(?=\{name)", "", own)))
        if not re.search(".*".join(words), left := masked(filled(form, lambda _: "train")), re.DOTALL):
            lost[form] = left
    assert lost == {}


def test_no_message_without_a_users_text_is_masked(data):
    lines = [json.loads(row)["line"] for row in (data / "kernel-lines.jsonl").read_text().splitlines()]
    messages = [record.message for line in lines for record in SavedLog(io.BytesIO(line.encode()), ("",))]
    plain = [it for it in (*FAULTS[1:], *messages) if not re.search(r"name=|\[\d{2,}\]|API mismatch|:\d+ due", it)]
    assert len(plain) > len(messages) / 2
    assert [it for it in plain if masked(it) != it] == []


def test_a_sites_patterns_match_the_messages_that_they_are_for():
    judge = Matcher(SITE.checks).judge
    for number, message in enumerate(PATTERNS.values()):
        assert f"site-{number}" in {it.reason.name for _, _, it in judge(message, None, "")[0]}
