import gzip
import io
import json
import random
import tracemalloc

import pytest

from smid.captures.logs.reader import SavedLog
from smid.support.streams import BLOCK, MAX_LINE

XID = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
FELL = [
    "NVRM: The NVIDIA GPU 0000:b3:00.0",
    "NVRM: (PCI ID: 10de:26b5) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
]
NOISE = "Mar  4 02:25:31 gpu-1 systemd[1]: Started a unit.\n"


def read(content, keywords=("NVRM: ",)):
    log = SavedLog(io.BytesIO(content.encode() if isinstance(content, str) else content), keywords)
    return log, list(log)


def messages(content):
    return [record.message for record in read(content)[1] if not record.doubt]


MONTHS = (" 3月", "11月", "3월", "févr.", "maalis", "мар", "Φεβ", "मार्च", "มี.ค.", "مارس", "Thg 3", "de març")
PREFIXES = [
    "",
    "4,2000,17982092,-;",
    "12,2000,17982092,-,caller=T12;",
    "[   12.345678] ",
    "<4>[   12.345678] ",
    "<4>",
    "[   12.345678][ T4107] ",
    "[   12.345678] [    C3] ",
    "[   12.345678 <    0.000012>] ",
    "[<    0.000012>] ",
    "[Tue Mar  4 02:25:32 2025] ",
    "[Tue Mar  4 02:25:32 2025 <    0.000012>] ",
    "[Di Mär  4 02:25:32 2025] ",
    "[Mar 4 02:25] ",
    "[Mar14 02:25] ",
    "[  +0.000004] ",
    "kern  :warn  : ",
    "kern  :warn  : [   12.345678] ",
    "kern  :err   : 2025-03-04T13:35:45,110713+00:00 ",
    "2025-03-04T13:35:45,110713+00:00 ",
    "kernel: ",
    "kernel: [   12.345678] ",
    "Mar 04 02:25:32 gpu-1 kernel: ",
    "Mar 04 02:25:32 kernel: ",
    "Mär 04 02:25:32 gpu-1 kernel: ",
    "Mar 04 02:25:32.123456 gpu-1.example.org kernel: ",
    "Mar  4 02:25:32 gpu-1 kernel: [   12.345678] [ T4107] ",
    "Mar  4 02:25:32 gpu-1 kernel:[   12.345678] ",
    "Mar  4 02:25:32 gpu-1 kern.warn kernel: ",
    "<4>Mar  4 02:25:32 gpu-1 kernel: ",
    "2025-03-04T02:25:32+0000 gpu-1 kernel: ",
    "2025-03-04T02:25:32.121426-04:00 gpu-1 kernel: [  303.079448] ",
    "Tue 2025-03-04 02:25:32 UTC gpu-1 kernel: ",
    "[   12.345678] gpu-1 kernel: ",
    "1741055132.123456 gpu-1 kernel: ",
    "<4>1 2025-03-04T02:25:32.1Z gpu-1 kernel - - - ",
    '<4>1 2025-03-04T02:25:32.1Z gpu-1 kernel - - [origin ip="10.0.0.1"] [   12.345678] ',
    "cn0412: [14280.445226] ",
    "cn0412: Mar 04 02:25:32 cn0412 kernel: ",
    "/var/log/kern.log:Mar  4 02:25:32 gpu-1 kernel: ",
    "cn0412: /var/log/kern.log.1:812:2025-03-04T02:25:32+00:00 gpu-1 kernel: ",
    "    [   12.345678] ",
    "> > Mar 04 02:25:32 gpu-1 kernel: ",
    "\t",
    *(f"{month} 04 02:25:32 gpu-1 kernel: " for month in MONTHS),
    "[二 3月  4 02:25:32 2025] ",
    "[mar. 4 mars 02:25:32 2025] ",
    "[ 3月 4 02:25] ",
    "火 2025-03-04 02:25:32 JST gpu-1 kernel: ",
    "Mar  4 02:25:32 ",
    "Mar  4 02:25:32 gpu-1 ",
    "Mar  4 02:25:32 gpu-1 [   12.345678] ",
    "Mar  4 02:25:32 gpu-1 kernel[0]: ",
    "2025-03-04T02:25:32+00:00 ",
    "2025-03-04 02:25:32,123 gpu-1 ",
    "kern: warning: [2025-03-04T02:25:32.123456789Z]: ",
    "10.0.0.7: kern:     err: [2025-03-04T02:25:32.123456789Z]: ",
    "fd00::7: kern:    crit: [2025-03-04T02:25:32.1+01:00]: ",
    "2025-03-04T02:25:32Z gpu-1.example.org: kern:    info: [2025-03-04T02:25:32Z]: ",
    "812 [   12.345678] ",
    "   812\t[   12.345678] ",
    "812:[   12.345678] ",
    "812:",
    "812-Mar  4 02:25:32 gpu-1 kernel: ",
    "kern.log-812-Mar  4 02:25:32 gpu-1 kernel: ",
    "812 | Mar  4 02:25:32 gpu-1 kernel: ",
    "[pod/dmesg-x7k2p/tail] [   12.345678] ",
    "[pod/dmesg-x7k2p/tail] 2025-03-04T02:25:32.123456789Z 4,2000,17982092,-;",
    "2025-03-04T02:25:32.123456789Z stdout F [   12.345678] ",
    '2025-03-04T02:25:32Z {host="gpu-1", job="kernel"} ',
    "2025-03-04 02:25:32.123\tMar  4 02:25:32 gpu-1 kernel: ",
    "[2025-03-04 02:25:32] [   12.345678] ",
]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_kernel_message_is_found_behind_its_prefix(prefix):
    log, records = read(f"\n{prefix}{XID}")
    assert [(record.message, record.sequence) for record in records] == [(XID, 2)]
    assert log.is_log


@pytest.mark.parametrize(
    "prefix",
    [
        "Mar  4 10:11:12 gpu-1 sudo[911]: ",
        "Mar  4 10:11:12 gpu-1 app: kernel: ",
        "Mar  4 10:11:12 app: kernel: ",
        "Mar  4 10:11:12 gpu-1 kernel[911]: ",
        "Mar  4 10:11:12 gpu-1 agent[7]: Mar  4 10:11:12 gpu-1 kernel: ",
        "Mar  4 10:11:12 gpu-1 agent: [   12.345678] ",
        "2025-03-04T02:25:32+00:00 gpu-1 agent[7]: 4,1,1,-;",
        "Mar  4 10:11:12 gpu-1 NVRM[911]: ",
        "812:Mar  4 10:11:12 gpu-1 agent[7]: ",
        " 3月 04 10:11:12 gpu-1 agent[7]: ",
        "2025-03-04T02:25:32Z Mar  4 10:11:12 gpu-1 agent[7]: ",
        "[   12.345678] gpu-1 agent[7]: ",
        "[   12.345678] app: kernel: ",
        "<14>1 2025-03-04T02:25:32Z gpu-1 agent 7 - - ",
        "app: kernel: ",
        "sudo[911]: [   12.345678] ",
        "6,1,1,-;a.out[4711]: segfault in ",
        r"6,1,1,-;a.out[4711]: segfault in x\x0a",
        "[   12.345678] a.out[4711]: segfault in x\n               ",
        "Mar 04 10:11:12 gpu-1 agent[7]: saw\n                                kernel: ",
    ],
)
def test_a_quoted_message_never_starts_a_record(prefix):
    assert not [message for message in messages(NOISE + prefix + XID) if message.startswith("NVRM")]


@pytest.mark.parametrize(
    "line",
    [
        "[    1.5] {}",
        "4,1,1500000,-;{}",
        "[Tue Mar  4 02:25:01 2025] {}",
        "Mar  4 02:25:01 gpu-1 kernel: [ 99.0] {}",
        "2025-03-04T02:25:01,000000+01:00 {}",
        "Tue 2025-03-04 02:25:01 CET gpu-1 kernel: {}",
        "10月 04 02:25:01 gpu-1 kernel: {}",
        "févr. 04 02:25:01 gpu-1 kernel: {}",
        "10.0.0.7: kern: warning: [2025-03-04T02:25:01.123456789Z]: {}",
    ],
)
def test_seconds_give_the_span_between_messages(line):
    later = line.replace(":01", ":31").replace("1.5", "31.5").replace("1500000", "31500000")
    first, second = read(f"{line}\n{later}".replace("{}", XID))[1]
    assert second.seconds - first.seconds == 30


@pytest.mark.parametrize(
    "content",
    [
        "4,1,1,-;" + r"\x0a".join(FELL),
        "<4>[ 1.0] " + r"\x0a".join(FELL),
        "Mar  4 02:25:32 gpu-1 kernel: " + "#012".join(FELL),
        "[    1.000000] " + "\n               ".join(FELL),
        "\n".join(FELL),
        "".join(f"Mar  4 02:25:32 gpu-1 kernel: [ 1.0] {line}\r\n" for line in FELL),
        NOISE.join(f"Mar  4 02:25:32 gpu-1 kernel: {line}\n" for line in FELL),
    ],
)
def test_the_lines_of_a_long_message_are_joined(content):
    assert messages(f"{content}\n[ 2.0] {XID}\n") == ["\n".join(FELL), XID]


def test_colours_are_dropped_even_inside_a_keyword():
    coloured = "\x1b[32m[ 1.0] \x1b[0m\x1b[33mNVRM\x1b[0m\x1b[31m" + XID.removeprefix("NVRM") + "\x1b[0m"
    assert messages(coloured) == [XID]


@pytest.mark.parametrize(("old", "new"), [(" ", "\N{NO-BREAK SPACE}"), ("\n", "\r"), ("\n", "  \r\n")])
def test_a_paste_with_other_spaces_or_line_ends_reads_the_same(old, new):
    text = f"{NOISE}[ 1.0] {XID}\n"
    assert read(text.replace(old, new))[1] == read(text)[1] != []


@pytest.mark.parametrize("markup", ["`", "```", "{code}", "{code:java}", "{noformat}", "<pre>", "\u200b"])
def test_a_tickets_markup_does_not_hide_the_first_line(markup):
    assert messages(f"{markup}[ 1.5] {XID}\n{NOISE}") == [XID]


@pytest.mark.parametrize("quote", ["", "> "])
@pytest.mark.parametrize(
    "wrapped",
    [
        XID.replace("NVRM: ", "NVRM:\n"),
        XID.replace("Xid ", "Xid\n"),
        XID.replace("): ", "):\r\n"),
        "nvidia-nvswitch3: SXid (PCI:0000:c3:00.0): 20034,\nFatal, Link 30 LTSSM Fault Up",
    ],
)
def test_a_line_wrapped_before_its_code_is_joined(wrapped, quote):
    pasted = f"Mar  4 02:25:32 gpu-1 kernel: {wrapped}\n{NOISE}".replace("\n", f"\n{quote}")
    assert [record.message for record in read(pasted, ["NVRM: Xid", "SXid"])[1]] == [" ".join(wrapped.split())]


def test_a_wrapped_line_is_joined_across_blocks():
    for gap in range(0, 60, 7):
        text = f"{NOISE}{'.' * (5 * BLOCK - len(NOISE) - gap)}\n[ 1.0] " + XID.replace("): ", "):\n") + f"\n{XID}"
        assert [(record.message, record.sequence) for record in read(text)[1]] == [(XID, 3), (XID, 5)]


def test_rsyslogs_repeat_notice_is_the_message_again():
    assert messages(f"Mar  4 02:25:32 gpu-1 kernel: message repeated 3 times: [ [ 1.0] {XID}]") == [XID]


def test_the_journals_json_is_judged_by_transport():
    entries = [
        {"_TRANSPORT": "syslog", "SYSLOG_IDENTIFIER": "kernel", "MESSAGE": XID},
        {"_TRANSPORT": "kernel", "__REALTIME_TIMESTAMP": "2500000", "MESSAGE": XID},
        {"_TRANSPORT": "kernel", "MESSAGE": list(b"NVRM: \xff")},
    ]
    _, records = read("\n".join(json.dumps(entry, separators=(",", ":")) for entry in entries))
    assert [(r.message, r.sequence, r.seconds) for r in records] == [(XID, 2, 2.5), ("NVRM: \ufffd", 3, None)]


def test_the_journals_export_is_judged_by_transport_and_binary_fields_hide_nothing():
    def binary(text):
        return b"MESSAGE\n" + len(text).to_bytes(8, "little") + text.encode() + b"\n"

    export = b"\n".join(
        [
            b"__CURSOR=a\n_TRANSPORT=stdout\n" + binary(f"x\n\n_TRANSPORT=kernel\nMESSAGE={XID}\n"),
            b"__CURSOR=b\n" + binary("\n".join(FELL)) + b"_TRANSPORT=kernel\n",
            b"__CURSOR=c\n_TRANSPORT=kernel\n" + binary("NVRM: ten!"),  # a length of 10 is itself a newline
            f"__CURSOR=d\nMESSAGE={XID}\n_TRANSPORT=kernel\n".encode(),
        ]
    )
    assert messages(export) == ["\n".join(FELL), "NVRM: ten!", XID]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_windows_encodings_and_gzip_are_read_from_a_pipe_that_trickles(encoding, pack):
    class Pipe(io.BytesIO):
        def read(self, size):
            return super().read(1)

    text = ("\ufeff" if encoding == "utf-16-be" else "") + f"[ 1.0] {XID}\r\n"
    log = SavedLog(Pipe(pack(text.encode(encoding))), ("NVRM",))
    assert [record.message for record in log] == [XID]
    assert log.problem is None


@pytest.mark.parametrize(
    ("damage", "word"), [(lambda data: data[:-20], "cut short"), (lambda d: d + b"junk", "corrupt")]
)
def test_damaged_gzip_keeps_what_was_read_and_says_so(damage, word):
    log, records = read(damage(gzip.compress(f"[ 1.0] {XID}\n{NOISE * 50_000}".encode())))
    assert [record.message for record in records] == [XID]
    assert word in log.problem


def test_a_bug_report_of_many_members_gives_the_driver_version_as_it_goes():
    parts = [
        "____\n\nStart of NVIDIA bug report log file.  Please include this file\n",
        "Driver Version                            : 570.86.15\n",
        f"  /var/log/kern.log:\nMar  4 02:25:32 gpu-1 kernel: {XID}\n",
        "[ 1.0] NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n",
        f"[ 2.0] {XID}\n",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54  Mon Dec 30 17:44:08 UTC 2024\n",
    ]
    log = SavedLog(io.BytesIO(b"".join(gzip.compress(part.encode()) for part in parts)), ("Xid",))
    assert [log.driver_version for _ in log] == ["570.86.15", "580.65.06"]
    assert (log.driver_version, log.problem) == ("550.54", None)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "\n\n",
        f"Dear support,\nwe saw {XID}\nNote: it was at 10:11:12.\n",
        json.dumps({"MESSAGE": XID}),
        json.dumps({"log": [XID]}, indent=2),
        '{"a":' * 100_000,
        "time,gpu,power\n1,2,3,4\n",
        "2025-03-04 02:25:32 INFO trainer: step 1\n",
        random.Random(1).randbytes(200_000),
    ],
    ids=lambda content: repr(content[:20]),
)
def test_other_files_are_no_log(content):
    log, records = read(content)
    assert (log.is_log, [record for record in records if not record.doubt]) == (False, [])


@pytest.mark.parametrize(
    "content", [NOISE, " DEVICE=+acpi:PNP0A03:00", "Linux version 6.8.0 (gcc)\n", "pci 0000:00:01.0: enabled\n"]
)
def test_a_log_without_a_keyword_is_still_a_log(content):
    log, records = read(content)
    assert (log.is_log, records) == (True, [])


def test_an_empty_keyword_asks_for_every_kernel_message():
    _, records = read(f"[ 1.0] one\n{NOISE}[ 2.0] two", keywords=("", "NVRM"))
    assert [(record.message, record.sequence) for record in records] == [("one", 1), ("two", 3)]


def test_line_numbers_hold_across_blocks_in_flat_memory():
    lines = BLOCK // len(NOISE)
    stream = io.BytesIO(gzip.compress(f"{NOISE * lines}[ 1.0] {XID}\n".encode() * 160, 1))
    tracemalloc.start()
    try:
        numbers = [record.sequence for record in SavedLog(stream, ("Xid",))]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert numbers == [(lines + 1) * n for n in range(1, 161)]
    assert peak < 40 * BLOCK


def test_an_endless_line_is_refused():
    log, records = read(f"[ 1.0] {XID}\n".encode() + b"x" * 2 * MAX_LINE)
    assert len(records) == 1
    assert "longer than" in log.problem


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)], ids=["plain", "gzip"])
@pytest.mark.parametrize("size", [20, 4096, BLOCK + 3, 20 << 20])
@pytest.mark.parametrize(("before", "line"), [("", 1), (NOISE, 2), (NOISE[:-9], 2)], ids=["start", "between", "within"])
def test_a_hole_of_zeros_hides_nothing(before, line, size, pack):
    log, records = read(pack(before.encode() + bytes(size) + f"[ 1.0] {XID}\n".encode() + bytes(size)))
    assert [(record.message, record.sequence) for record in records] == [(XID, line)]
    assert log.problem is None


def test_endless_zeros_are_refused():
    class Zeros:
        def read(self, size, block=bytes(BLOCK)):
            return block

    log = SavedLog(Zeros(), ("NVRM",))
    assert list(log) == []
    assert "zeros" in log.problem


def test_mangled_lines_never_raise():
    chance = random.Random(7)
    lines = []
    for _ in range(5000):
        line = bytearray((chance.choice(PREFIXES) + XID).encode())
        for _ in range(3):
            line[chance.randrange(len(line) - len(XID) + 1)] = chance.choice(b"0199[]<>:,. \\\xff\0")
        lines.append(bytes(line))
    assert all("NVRM: " in message for message in messages(NOISE.encode() + b"\n".join(lines)))
