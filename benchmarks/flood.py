"""How late a fault is seen behind half a million kernel lines that come in five seconds."""

import fcntl
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from smid.demo.host import NICS
from tests.lab.wait import until

from .rig import made_up_host, report

LINES, SECONDS = 500_000, 5
_BURSTS = 500
_RING = 1 << 20  # bytes, as in the kernel's own buffer on a host with many CPUs

Writer = Callable[[random.Random, str], str]  # of one message, given a GPU's address


def _xid(code: int, text: Callable[[random.Random], str]) -> Writer:
    return lambda chance, gpu: f"NVRM: Xid (PCI:{gpu[:-2]}): {code}, {text(chance)}"


def _process(chance: random.Random) -> str:
    return f"pid={chance.randrange(1000, 4_000_000)}, name={chance.choice(('python3', 'pt_main_thread', 'nvidia-smi'))}"


def _words(chance: random.Random, count: int) -> str:
    return " ".join(f"0x{chance.getrandbits(32):08x}" for _ in range(count))


def _gsp_timeout(chance: random.Random) -> str:
    return (
        f"{_process(chance)}, Timeout after 6s of waiting for RPC response from GPU{chance.randrange(8)} GSP! "
        f"Expected function 76 (GSP_RM_CONTROL) sequence {chance.getrandbits(20)} ({_words(chance, 2)})."
    )


def _nvlink5(chance: random.Random) -> str:
    link, word = chance.randrange(18), chance.choice(("Nonfatal", "Nonfatal", "Nonfatal", "Fatal"))
    unit, info = chance.choice((("RLW_SRC_TRACK", 0x07), ("RLW_REMAP", 0x04), ("RLW_RXPIPE", 0x86)))
    status = f"0x{info | link << 26:08x} 0x{1 << chance.randrange(8):08x}"
    return f"{unit} {word} XC{chance.randrange(2)} i0 Link {link:02} ({status} {_words(chance, 4)})"


def _nvlink(chance: random.Random) -> str:
    registers = f"0x{1 << chance.randrange(31):x}, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0"
    return f"{_process(chance)}, NVLink: fatal error detected on link {chance.randrange(12)}({registers})"


def _recovery(chance: random.Random) -> str:
    action = chance.choice(("0x1 (GPU Reset Required)", "0x2 (Node Reboot Required)", "0x4 (Drain and Reset)"))
    return f"GPU recovery action changed from 0x0 (None) to {action}"


def _mlx5(chance: random.Random, _: str) -> str:
    said = chance.choice(
        (
            f"wait_func:1151:(pid {chance.getrandbits(20)}): ACCESS_REG(0x805) timeout. Will cause a leak of a command",
            f"mlx5_cmd_out_err:808:(pid {chance.getrandbits(20)}): CREATE_MKEY(0x200) op_mod(0x0) failed, status bad "
            f"parameter(0x3), syndrome ({_words(chance, 1)}), err(-22)",
        )
    )
    return f"mlx5_core {chance.choice(NICS)}: {said}"


def _aer(chance: random.Random, gpu: str) -> str:
    layer = chance.choice(("Physical Layer, (Receiver ID)", "Data Link Layer, (Transmitter ID)"))
    return chance.choice(
        (
            f"pcieport 0000:00:01.0: AER: Correctable error message received from {gpu}",
            f"nvidia {gpu}: PCIe Bus Error: severity=Correctable, type={layer}",
            f"nvidia {gpu}:   device [10de:2330] error status/mask={1 << chance.randrange(13):08x}/0000a000",
            f"nvidia {gpu}:    [ 0] RxErr                  (First)",
        )
    )


def _lustre(chance: random.Random, _: str) -> str:
    return (
        f"LustreError: {chance.getrandbits(20)}:0:(import.c:1315:ptlrpc_connect_interpret()) "
        f"scratch-OST{chance.randrange(64):04x}-osc-ffff{chance.getrandbits(48):012x}: this client was evicted"
    )


def _lost_gpu(chance: random.Random, _: str) -> str:
    return chance.choice(
        (
            "NVRM: _issueRpcAndWait: rpcSendMessage failed with status 0x0000000f for fn 76 "
            f"sequence {chance.getrandbits(24)}!",
            "NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F) "
            f"returned from pRmApi->Control() @ kernel_gsp.c:{chance.randrange(5000)}",
        )
    )


def _edac(chance: random.Random, _: str) -> str:
    return (
        f"EDAC MC{chance.randrange(4)}: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#{chance.randrange(2)}_DIMM#0 "
        f"(channel:0 slot:0 page:0x{chance.getrandbits(26):x} offset:0x{chance.getrandbits(12):x} grain:32)"
    )


_PATTERNS = {"patterns": [{"name": "lustre", "match": "LustreError: .*evicted"}]}
_XID_13 = _xid(13, lambda chance: f"{_process(chance)}, Graphics Exception: ESR 0x504648={_words(chance, 1)}")
FLOODS: dict[str, tuple[Writer, dict[str, Any]]] = {
    "Xid 119": (_xid(119, _gsp_timeout), {}),
    "Xid 145": (_xid(145, _nvlink5), {}),
    "Xid 13": (_XID_13, {}),
    "Xid 48": (_xid(48, lambda chance: f"{_process(chance)}, Ch {chance.getrandbits(8):08x}"), {}),
    "Xid 74": (_xid(74, _nvlink), {}),
    "Xid 95": (_xid(95, lambda chance: f"{_process(chance)}, Uncontained: FBHUB. RST: Yes, D-RST: No"), {}),
    "Xid 154": (_xid(154, _recovery), {}),
    "mlx5": (_mlx5, {}),
    "AER": (_aer, {}),
    "NVRM": (_lost_gpu, {}),
    "EDAC": (_edac, {}),
    "Xid 13 with a count": (_XID_13, {"reasons": {"xid-13": {"severity": "degraded", "count": 5}}}),
    "Xid 13 with a pattern": (_XID_13, _PATTERNS),
    "mlx5 with a pattern": (_mlx5, _PATTERNS),
    "what a pattern matches": (_lustre, _PATTERNS),
}


def records(write: Writer, gpus: list[str], count: int) -> list[bytes]:
    chance = random.Random(1)
    return [f"4,{n},{n * 10},-;{write(chance, chance.choice(gpus))}\n".encode() for n in range(1, count + 1)]


def measure(write: Writer, settings: dict[str, Any]) -> tuple[float, float]:
    """The seconds from the flood's start until the fault is seen, and the daemon's CPU seconds."""
    with made_up_host() as smid:
        *others, last = smid.gpus
        lines, size = records(write, others, LINES), LINES // _BURSTS
        bursts = [b"".join(lines[start : start + size]) for start in range(0, LINES, size)]
        bursts.append(f"4,{LINES + 1},{LINES * 10},-;NVRM: Xid (PCI:{last[:-2]}): 79, pid=0, fallen off\n".encode())
        smid.configure(mode="cordon", **settings)
        smid.start()
        daemon = psutil.Process(smid.process.pid)
        start, cpu = time.monotonic(), sum(daemon.cpu_times()[:2])
        # A full pipe holds the writer up, so the fault is late from when it was due.
        with (smid.folder / "host/dev/kmsg").open("wb") as log:
            fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, _RING)
            for number, burst in enumerate(bursts):
                time.sleep(max(0, start + SECONDS * number / _BURSTS - time.monotonic()))
                log.write(burst)
        until(lambda: any("xid-79" in incident["reasons"] for incident in smid.status()["incidents"]), 300)
        return time.monotonic() - start, sum(daemon.cpu_times()[:2]) - cpu


def main() -> None:
    for name in sys.argv[1:] or FLOODS:
        seen, cpu = measure(*FLOODS[name])
        said = f"seen {seen - SECONDS:.2f} s late, for {cpu:.1f} s of CPU"
        report(f"a fault behind {LINES:,} lines of {name} in {SECONDS} s", said, seen / SECONDS, 1 + 1 / SECONDS)


if __name__ == "__main__":
    main()
