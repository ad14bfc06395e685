"""`smid scan` of a large syslog beside `grep -cE` for the same keywords, and how its memory and time grow."""

import io
import os
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from smid.captures.scan import scan_log
from smid.extensions.loading import load_catalog
from smid.model.settings import Settings
from tests.lab.smid import PROGRAM

from .rig import report

MEGABYTES = 400
DEVICES = 1000
_LINES = (
    'kubelet[2211]: I0304 10:11:12.{n:06} 2211 reconciler.go:{n} "Volume detached" pod="ml/train-{n}"',
    'containerd[1802]: time="2025-03-04T10:11:12.{n}Z" level=info msg="StartContainer for {n:x} returns successfully"',
    "systemd[1]: Started Session {n} of User ops.",
    "kernel: [{n}.120034] IPv6: ADDRCONF(NETDEV_CHANGE): cali{n:x}: link becomes ready",
)
_XID = "kernel: [{n}.120034] NVRM: Xid (PCI:0000:3b:00): 13, pid={n}, name=train, Graphics Exception"
_FAILURE = (
    "NVRM: Xid (PCI:{pci}): 79, GPU has fallen off the bus.",
    "NVRM: Xid (PCI:{pci}): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
    "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15",
)


def megabyte() -> bytes:
    """One line in a thousand is an Xid."""
    chance, text = random.Random(1), bytearray()
    while len(text) < 1_000_000:
        line = _XID if chance.random() < 0.001 else chance.choice(_LINES)
        text += f"Mar  4 10:11:12 gpu-17 {line.format(n=chance.randrange(10**6))}\n".encode()
    return bytes(text)


def seconds(*argv: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(argv, capture_output=True, check=True)
    return time.perf_counter() - start


def peak_mib(block: bytes, blocks: int) -> float:
    with subprocess.Popen([PROGRAM, "scan", "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as scan:
        assert scan.stdin
        for _ in range(blocks):
            scan.stdin.write(block)
        status = Path(f"/proc/{scan.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def fleet_seconds(devices: int) -> float:
    """The CPU time for a log in which that many GPUs fail, each with a symptom and a reboot. Start-up is left out."""
    lines = (
        f"Mar  4 10:11:12 gpu-{n} kernel: {line.format(pci=f'{n:04x}:3b:00')}\n"
        for n in range(devices)
        for line in _FAILURE
    )
    log, catalog = io.BytesIO("".join(lines).encode()), load_catalog(Settings())
    start = time.process_time()
    scan = scan_log("fleet", log, catalog)
    assert len({match.pci for match in scan.matches}) == devices
    return time.process_time() - start


def main() -> None:
    block, pattern = (
        megabyte(),
        "|".join(re.sub(r"([][().*+?|])", r"\\\1", keyword) for keyword in load_catalog(Settings()).keywords),
    )
    os.environ["LC_ALL"] = "C"  # grep at its fastest
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as log:
        log.writelines([block] * MEGABYTES)
        log.flush()
        pairs = [(seconds(PROGRAM, "scan", log.name), seconds("grep", "-cE", pattern, log.name)) for _ in range(5)]
    ours, theirs = (median(times) for times in zip(*pairs, strict=True))
    report(f"scan of {MEGABYTES} MB", f"{ours:.2f} s, grep {theirs:.2f} s", ours / theirs, 1.5)
    small, large = peak_mib(block, MEGABYTES), peak_mib(block, 10 * MEGABYTES)
    report("its memory at ten times the size", f"{large:.1f} MiB against {small:.1f}", large / small, 1.1)
    few, many = (min(fleet_seconds(count) for _ in range(5)) for count in (DEVICES, 4 * DEVICES))
    report(f"{4 * DEVICES:,} faulty devices", f"{many:.2f} s, {DEVICES:,} take {few:.2f} s", many / few, 5)


if __name__ == "__main__":
    main()
