"""`scan` calls no file healthy that it half understood, and takes no user's words for a fault."""

import json
import textwrap

import pytest

from tests.captures.test_scan import scan as scan_with
from tests.captures.test_smi_text import VOLTA
from tests.cli.test_commands import plain
from tests.health.bench import catalog

CATALOG = catalog()
BOOT = "[    0.000000] Linux version 6.8.0\n"
GPU = "NVRM: Xid (PCI:0000:3b:00): "
FELL = f"{GPU}79, pid=7, name=train, GPU has fallen off the bus."
TOLD_BY_TEXT = [
    f"{GPU}154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
    f"{GPU}149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6 0x00000000 0x00000000 0x00000000 0x00000000)",
    f"{GPU}74, pid=7, name=train, NVLink: fatal error detected on link 2(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)",
    "nvidia-nvswitch3: SXid (PCI:0000:c3:00.0): 24007, Fatal, Link 30 sourcetrack timeout",
    FELL,
]
REPORT = "____\n\nStart of NVIDIA bug report log file.\n\n____\n\n{}\n____\n\ndmesg:\n\n" + BOOT
IDLE = VOLTA.partition("\nGPU 00000000:3B")[0].replace(": 2\n", ": 1\n")


def scan(text):
    return scan_with(text, CATALOG)


def reasons(result):
    return [(match.reason, match.severity, match.action) for match in result.matches]


@pytest.mark.slow
def test_every_field_input_gets_its_answer(data):
    folder = data / "field-inputs"
    rows = [json.loads(line) for line in (folder / "index.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["command"][0] in ("scan", "check")]
    assert rows
    for row in rows:
        result = plain(*(word.format(folder / row["file"]) for word in row["command"]))
        assert result.returncode in row["exit"], row


def test_recorded_healthy_input_stays_healthy(data):
    assert scan((data / "kernel-logs/gpud/kmsg.1.log").read_text()).verdict == "healthy"
    assert scan((data / "kernel-logs/gpud/dmesg-with-xid-119.log").read_text()).skipped == []
    others = [*data.glob("nvidia-smi-text/*/*.txt"), *data.glob("nvlink/gpud/[fln]*"), *data.glob("topology/*/*lspci*")]
    assert len(others) > 8
    for file in others:
        result = scan(REPORT.format(file.read_text()))
        assert (result.verdict, result.skipped, result.matches) == ("healthy", [], []), file


@pytest.mark.parametrize(
    "message",
    [
        FELL,
        "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
        "nvidia-nvswitch3: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
        "mlx5_core 0000:19:00.0: poll_health:812:(pid 0): Fatal error 3 detected",
        "pcieport 0000:00:01.0: AER: Uncorrected (Fatal) error received: 0000:18:00.0",
        "EDAC MC0: 1 UE memory read error on DIMM_A1 (channel:0 slot:0)",
        "mce: Uncorrected hardware memory error in user-access at 3c8f1b400",
        "nvme nvme2: controller is down; will reset: CSTS=0xffffffff",
    ],
)
class TestEveryKindOfFault:
    @pytest.mark.parametrize(
        "form",
        [
            "04/03/2025 02:25:32 gpu-1 {}",
            "gpu-1: {}",
            "gpu-1,kern,4,{}",
            '{{"log":"{}\\n","stream":"stdout"}}',
            "    MESSAGE={}",
            "2025-03-04T02:25:32Z gpu-1: {}",
            "2025-03-04 02:25:32 gpu-1 warning: {}",
            "[   12.345678] gpu-1 {}",
            "                {}",
        ],
    )
    def test_behind_an_unknown_prefix_it_is_named_as_skipped(self, form, message):
        for start, line in ((BOOT, 2), ("", 1)):
            result = scan(start + form.format(message))
            assert (result.verdict, [it.lines for it in result.skipped], result.matches) == ("unknown", [[line]], [])

    def test_wrapped_in_its_text_it_is_judged(self, message):
        line = f"[ 1.0] {message}"
        for space in range(40, len(line)):
            if line[space] == " ":
                assert reasons(scan(f"{line[:space]}\n{line[space + 1 :]}")) == reasons(scan(line)), line[:space]

    @pytest.mark.parametrize("prefix", ["Mar  4 02:25:32 ", "Mar  4 02:25:32 gpu-1 ", "812:", " kernel:"])
    def test_without_the_kernels_tag_it_is_judged(self, prefix, message):
        assert reasons(scan(prefix + message)) == reasons(scan(f"[ 1.0] {message}")) != []

    @pytest.mark.parametrize(
        "form",
        [
            "Mar  4 02:25:32 gpu-1 watcher: saw {}",
            "Mar  4 02:25:32 gpu-1 watcher[7]: saw\n                                 {}",
            "04/03/2025 02:25:32 gpu-1 watcher[7]: {}",
            "[ 1.000001] systemd[1]: Started grep {}",
            '[ 1.000001] audit: type=1400 audit(1.1:2): apparmor="DENIED" name="/tmp/{}"',
            "[ 1.000001] a[9]: segfault at 0 ip 1 sp 2 error 4 in {}[55d1c0de1000+1000]",
            "gpu-1,kern,4,a[9]: segfault at 0 ip 1 sp 2 error 4 in {}[55d1c0de1000+1000]",
            "[ 1.000001] traps: a[9] general protection fault ip:1 sp:2 error:0 in x\n               {}\n",
            "[ 1.000001] a[9]: segfault at 0 ip 1 sp 2 error 4 in x\n[ 1.000001] y\n[ 1.000001] {}\n",
            "[ 1.000001] a[9]: segfault at 0 error 4 in x[1+1]\n[ 1.000001] {}\n[ 1.000001] [55d1c0de1000+1000]",
            "Mar  4 02:25:32 gpu-1 kernel: a[9]: segfault at 0 ip 1 sp 2 error 4 in x\n"
            "Mar  4 02:25:32 gpu-1 kernel: {}[55d1c0de1000+1000] likely on CPU 3 (core 3, socket 0)",
        ],
    )
    def test_in_a_users_words_it_is_nothing(self, form, message):
        result = scan(BOOT + form.format(message))
        assert (result.verdict, result.matches) == ("healthy", [])

    @pytest.mark.parametrize(
        "before",
        [
            "[ 1.000000] a[9]: segfault at 0 ip 1 sp 2 error 4 in libc.so.6",
            "[ 1.000001] a[9]: segfault at 0 ip 1 sp 2 error 4 in libc.so.6[7f00+1000]",
            "[ 1.000001] a invoked oom-killer: order=0",
            '[ 1.000001] audit: type=1400 audit(1.1:2): name="/tmp/a"',
            f"[ 1.000001] {GPU}13, name=a",
        ],
    )
    def test_after_a_users_words_it_counts(self, before, message):
        assert reasons(scan(f"{before}\n[ 1.000001] {message}"))[-1:] == reasons(scan(f"[ 1.0] {message}"))


@pytest.mark.parametrize(
    "text",
    [
        "[ 1.000001] Out of memory: Killed process 9 (\n[ 1.000001] EDAC MC0: UE ) total-vm:1kB",
        f"[ 1.000001] {GPU}13, pid=9, name=\n[ 1.000001] EDAC MC0: UE , Graphics Exception",
        "[ 1.000001] amdgpu: x[9]: segfault at 0 ip 1 sp 2 error 4",
        "[ 1.000001] Out of memory: Killed process 9 (amdgpu: x) total-vm:1kB",
        f"[ 1.000001] {GPU}13, pid=9, name=Xid (PCI:0), Graphics Exception",
        "[ 1.0] i915 0000:00:02.0: [drm] Finished loading DMC firmware",
        "[ 1.0] ast 0000:02:00.0: [drm] AST 2600 detected",
        "[ 1.0] r8169 0000:03:00.0 eth0: RTL8168h/8111h, XID 541, IRQ 130",
        "[ 1.0] I/O error, dev loop0, sector 0 op 0x0:(READ)",
        "[ 1.0] {1}[Hardware Error]: event severity: corrected",
        "[ 1.0] INFO: task a:9 blocked for more than 120 seconds.\n[ 1.0]  ? uvm_x+0x1/0x2 [nvidia_uvm]",
        "Mar  4 02:25:32 gpu-1 probe[7]: Unable to determine the device handle for GPU 0000:3B:00.0: Unknown Error",
    ],
)
def test_what_only_resembles_a_fault_is_not_skipped(text):
    result = scan(BOOT + text)
    assert (result.verdict, result.skipped) == ("healthy", [])


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("[ 1.0] amdgpu 0000:26:00.0: amdgpu: GPU reset begin!", "amdgpu"),
        ("[ 1.0] [drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout", "amdgpu"),
        ("[ 1.0] [drm] amdgpu kernel modesetting enabled.", "amdgpu"),
        ("[ 1.0] i915 0000:00:02.0: [drm] GPU HANG: ecode 9:1:85dffffb", "Intel"),
        ("[ 1.0] xe 0000:29:00.0: [drm] GT0: Engine reset", "Intel"),
        ("[ 1.0] habanalabs hl3: Device CPU is not responding", "Gaudi"),
        ("[ 1.0] nouveau 0000:3b:00.0: fifo: fault 00 [READ]", "nouveau"),
        ("[ 1.0] nvidia-modeset: ERROR: GPU:0: Idling display engine timed out", "NVIDIA's driver"),
        ("[ 1.0] NVRM: The NVIDIA probe routine failed for 1 device(s).", "NVIDIA's driver"),
        ("[ 1.0] NVRM: The NVIDIA GPU 0000:b3:00.0", "NVIDIA's driver"),
        ("[ 1.0] nvidia 0000:3b:00.0: Unable to change power state from D3cold to D0, device inaccessible", "PCIe"),
        ("[ 1.0] {1}[Hardware Error]: event severity: fatal", "hardware error"),
        ("[ 1.0] mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 4: be00000000800400", "hardware error"),
        ("[ 1.0] Kernel panic - not syncing: Fatal exception", "panic"),
        ("[ 1.0] critical medium error, dev nvme0n1, sector 4096", "disk"),
        ("[ 1.0] EXT4-fs error (device sda1): ext4_lookup:1: inode #2: comm a: deleted inode", "disk"),
        ("[ 1.0] NVRM: Xid (PCI:xxxx:xx:xx): 79, GPU has fallen off the bus.", "altered"),
        ("| NVIDIA-SMI 570.86.15    Driver Version: 570.86.15 |", "table"),
        ("Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.", "altered"),
        (f"[ 1.0] {GPU}13, Graphics Exception [ 2.0] {FELL}", "altered"),
        ("Failed to initialize NVML: Driver/library version mismatch", "nvidia-smi"),
        ("|ERR!   38C    P0    ERR! / 400W |", "nvidia-smi"),
        ("<nvidia_smi_log>", "check --from"),
        ("        Remapping Failure Occurred        : Yes", "check --from"),
        ("\t Link 3: <inactive>", "NVLink"),
        ("\t Link 3: Replay Errors: 12", "NVLink"),
        ("3b:00.0 3D controller [0302]: NVIDIA Corporation GH100 [10de:2330] (rev ff)", "lspci"),
        ("[Mar 04 2025 02:25:32] [ERROR] [tid 9] detected NVSwitch fatal error 20034 on fid 0", "Fabric Manager"),
    ],
)
def test_what_has_no_rule_is_named_as_skipped(line, word):
    result = scan(f"{BOOT}{line}\n")
    (skipped,) = result.skipped
    assert (result.verdict, skipped.lines, word in skipped.what) == ("unknown", [2], True)


def test_a_line_that_was_not_read_outweighs_a_degraded_finding_and_its_echo_does_not():
    down = "[ 1.0] nvme nvme2: controller is down; will reset\n"
    rests = ("[ 2.0] I/O error, dev nvme2n1, sector 8", f"gpu-1,{FELL}", f"gpu-1,{FELL}\n[ 3.0] {FELL}")
    assert [scan(down + rest).verdict for rest in rests] == ["degraded", "unknown", "faulty"]


@pytest.mark.slow
@pytest.mark.parametrize("message", TOLD_BY_TEXT)
def test_a_grave_line_cut_anywhere_is_never_healthy(message):
    for end in range(message.index("Xid") + 3, len(message)):
        result = scan(f"{BOOT}[ 1.0] {message[:end]}\n[ 2.0] usb 1-1: new device\n")
        assert result.verdict in ("unknown", "faulty"), message[:end]


@pytest.mark.slow
@pytest.mark.parametrize("message", TOLD_BY_TEXT)
def test_a_line_wrapped_at_any_width_reads_the_same(message):
    line = f"[ 1.0] {message}"
    expected = reasons(scan(line))
    for width in range(40, len(line)):
        by_mail = textwrap.wrap(line, width, initial_indent="> ", subsequent_indent="> ", break_on_hyphens=False)
        by_terminal = [line[at : at + width] for at in range(0, len(line), width)]
        for parts in (by_mail, by_terminal):
            assert reasons(scan("\n".join(parts))) == expected, parts


def test_the_wrapped_cause_of_a_teardown_is_read():
    result = scan(f"[ 1.0] {GPU}45, pid=7, name=train, Ch 00000004\ncaused by previous Xid 149")
    assert reasons(result) == [("xid-45", "degraded", "none")]


@pytest.mark.parametrize("prefix", ["Mar  4 02:25:32 gpu-1 kernel: ", " " * 30])
def test_a_line_that_the_log_itself_split_is_joined(prefix):
    first, _, rest = TOLD_BY_TEXT[0].partition(" to ")
    assert reasons(scan(f"Mar  4 02:25:32 gpu-1 kernel: {first}\n{prefix}to {rest}")) == [
        ("xid-154", "faulty", "reboot")
    ]


def test_a_bug_reports_readings_are_judged_beside_its_log():
    units = "\n=====NVSMI LOG=====\n\nHIC Info                  : N/A\nAttached Units            : 0\n"
    healthy = scan(REPORT.format(IDLE + units))
    assert (healthy.verdict, healthy.gpus) == ("healthy", ["0000:1a:00.0"])
    result = scan(REPORT.format(VOLTA + VOLTA) + f"[ 1.0] {FELL}")
    found = {it.reason: (it.kind, it.line, it.count) for it in result.matches}
    assert found["retirement-pending"] == ("nvidia-smi", 8, 2)
    assert found["xid-79"] == ("xid", 13 + 2 * VOLTA.count("\n"), 1)
    assert [it.pci for it in result.incidents] == ["0000:3b:00", "0000:3b:00.0"]


def test_a_gpu_that_nvidia_smi_cannot_reach_is_lost():
    result = scan(REPORT.format("Unable to determine the device handle for GPU3: 0000:3B:00.0: Unknown Error"))
    assert [(it.reason, it.pci) for it in result.incidents] == [("gpu-lost", "0000:3b:00.0")]


@pytest.mark.parametrize(
    ("dump", "text"),
    [
        (IDLE.replace(": 1\n", ": 8\n"), "leaves out 7 GPUs"),
        (IDLE.partition("    Processes")[0], "stops within"),
        (IDLE.partition("GPU 0")[0], "lists no GPU"),
        (IDLE.replace("    Processes", "    Remapped Rows : Unknown Error\n    Processes"), "Unknown Error"),
    ],
    ids=["few", "cut", "empty", "unread"],
)
def test_readings_that_are_missing_are_named_as_skipped(dump, text):
    result = scan(REPORT.format(dump))
    assert (result.verdict, result.skipped[0].lines) == ("unknown", [8])
    assert text in result.skipped[0].text


def test_the_command_says_what_it_skipped_and_prints_it_as_text():
    log = BOOT + "[ 1.0] amdgpu 0000:26:00.0: \x1b]0;x\x07[bold]\n" * 30
    result = plain("scan", "-", input=log)
    assert result.returncode == 3
    assert all(part in result.stdout for part in ("AMD GPU", "lines 2, 3, 4", "and 22 more", r"\x1b]0;x\x07[bold]"))
    (skipped,) = json.loads(plain("scan", "--json", "-", input=log).stdout)["skipped"]
    assert (skipped["lines"], skipped["count"]) == (list(range(2, 22)), 30)
