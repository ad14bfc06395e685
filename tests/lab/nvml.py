"""A fake libnvidia-ml under the real pynvml. Tests change its GPUs while smid runs."""

import hashlib
import re
import shutil
import sys
import time
from enum import IntEnum
from os import utime
from pathlib import Path

from .install import CACHE, InstallError, _locked, _run, enter, need_debian, unavailable

SOURCE = Path(__file__).with_name("nvml_fake.c")
HEADER_WHEEL = "nvidia-nvml-dev==13.5.79"
DEFAULT_STATE = "/etc/fake-nvml/state"  # where the library looks when FAKE_NVML_STATE is not set
DRIVER = "580.65.06"
ADDRESSES = [f"0000:{bus}:00.0" for bus in ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")]
CALLS = re.findall(r"^(?:nvmlReturn_t |GETTER\(|TEXT\()(nvml\w+)", SOURCE.read_text(), re.MULTILINE)
MIB = 1 << 20

# A healthy, idle H100. None is "not supported".
H100 = {
    "name": "NVIDIA H100 80GB HBM3",
    "vbios": "96.00.99.00.01",
    "recovery_action": 0,
    "mig": 0,
    "mig_profiles": [],  # "-" leaves a gap
    "pids": [],
    "graphics_pids": [],
    "gpm": 1,
    "sm_occupancy": None,  # the same as the utilization, unless it is set
    **dict.fromkeys(["memory_bandwidth", "pcie_tx_mib", "pcie_rx_mib", "pcie_tx_bytes", "pcie_rx_bytes"], 0),
    "persistence": 1,
    "pstate": 0,
    "utilization": 0,
    "memory_utilization": 0,
    "memory_total": 81559 * MIB,
    "memory_reserved": 480 * MIB,
    "memory_used": 0,
    "power_mw": 71_500,
    "power_limit_mw": 700_000,
    "fan": None,
    "sm_clock": 1980,
    "sm_clock_max": 1980,
    "memory_clock": 2619,
    "clock_events": 0,
    "temperature": 34,
    "temperature_max": 87,
    "tlimit": 0,  # where the maximum lies on the T.Limit scale; None for a GPU with absolute thresholds
    "memory_tlimit": 0,
    "memory_temperature": 40,
    "memory_temperature_max": 95,
    "ecc": 1,
    **dict.fromkeys(["volatile_corrected", "volatile_uncorrected", "aggregate_corrected", "aggregate_uncorrected"], 0),
    **dict.fromkeys(["remap_correctable", "remap_uncorrectable", "remap_pending", "remap_failed"], 0),
    **dict.fromkeys(["retired_single_bit", "retired_double_bit", "retired_pending"]),
    "sram_threshold_exceeded": 0,
    "unrepairable_memory": 0,
    "channel_repair_pending": 0,
    "tpc_repair_pending": 0,
    "nvlinks": 18,
    "links_down": (),  # link indexes
    "links_asleep": (),
    "bridges": [],  # the addresses of the GPUs that its links lead to; with none, they lead to a switch
    "past_last_link": 2,  # the error for a link that the GPU lacks
    **dict.fromkeys(["nvlink_crc", "nvlink_replay", "nvlink_recovery"], 0),
    # Giving nvlink_symbol a value switches to Blackwell's counters.
    **dict.fromkeys(["nvlink_symbol", "nvlink_packet", "nvlink_integrity", "nvlink_recovery_failed"]),
    "fabric_state": 3,
    "fabric_status": 0,
    "fabric_mask": 0x1AA,
    "fabric_summary": 1,  # None for a driver without version 3 of the call
    "cluster_uuid": None,  # 32 hex digits
    "clique": 0,
    "pcie_generation": 5,
    "pcie_max_generation": 5,
    "pcie_width": 16,
    "pcie_max_width": 16,
    "pcie_replays": 0,
    "inforom_corrupted": 0,
    "cable_loose": None,
    "interrupts_lost": None,
    "lost": None,
    "hidden": None,
}


class Code(IntEnum):
    UNINITIALIZED = 1
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    INSUFFICIENT_POWER = 8
    DRIVER_NOT_LOADED = 9
    TIMEOUT = 10
    IRQ_ISSUE = 11
    CORRUPTED_INFOROM = 14
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    OPERATING_SYSTEM = 17
    LIB_RM_VERSION_MISMATCH = 18
    ARGUMENT_VERSION_MISMATCH = 25
    DEPRECATED = 26
    UNKNOWN = 999


def need_header():
    """The folder of NVIDIA's nvml.h, installed if need be."""
    enter()
    wheel = CACHE / HEADER_WHEEL.replace("==", "-")
    try:
        with _locked("nvml"):
            if not any(wheel.rglob("nvml.h")):
                _run(sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target", wheel, HEADER_WHEEL)
    except (InstallError, OSError) as error:
        unavailable(f"no nvml.h ({error}): run `pip install --target {wheel} {HEADER_WHEEL}`")
    return next(wheel.rglob("nvml.h")).parent


def build(without=()):
    """The path of a library that lacks the calls in `without`, as an old driver's does."""
    enter()
    exported = sorted(set(CALLS) - {symbol for call in without for symbol in _symbols(call)})
    script = "{ global: " + "".join(f"{call}; " for call in exported) + "local: *; };"
    digest = hashlib.sha256(f"{HEADER_WHEEL}{script}{SOURCE.read_text()}".encode()).hexdigest()[:16]
    library = CACHE / "nvml-fake" / f"{digest}.so"
    if not library.exists():
        header, gcc = need_header(), need_debian("gcc", ["gcc", "libc6-dev"])
        exports, draft = library.with_suffix(".map"), library.with_suffix(".new")
        with _locked("nvml"):
            library.parent.mkdir(exist_ok=True)
            exports.write_text(script)
            link = f"-Wl,-soname,libnvidia-ml.so.1,--version-script,{exports}"
            _run(gcc, "-shared", "-fPIC", "-O1", "-pthread", "-I", header, link, "-o", draft, SOURCE)
            draft.replace(library)
    return library


def _symbols(call):
    """A call by its symbol, or by its name without the version: `nvmlInit`, `nvmlDeviceGetCount`."""
    found = [call] if call in CALLS else [name for name in CALLS if re.fullmatch(rf"{call}(_v\d|WithFlags)", name)]
    assert found, f"the fake has no {call}"
    return found


class FakeNvml:
    """GPUs are numbered as in `addresses`, whatever NVML index they have at the time.

    `hold` is a device file to keep open while initialised, such as /dev/nvidiactl. On another machine, install
    `library` as libnvidia-ml.so.1 and write `text()` to DEFAULT_STATE after each change.
    """

    def __init__(self, folder, addresses=ADDRESSES, *, without=(), version=DRIVER, hold=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.addresses = list(addresses)
        self.state = self.folder / "state"
        self.env = {"LD_LIBRARY_PATH": str(self.folder), "FAKE_NVML_STATE": str(self.state)}
        self._built = build(without)
        self._system = {"gpus": len(addresses), "driver": version, "nvml": f"13.{version}", "cuda": 13000, "hold": hold}
        self._gpus = [
            {
                **H100,
                "pci": pci,
                "uuid": f"GPU-{i:08x}-5a1d-4c0d-9e57-00000000f00d",
                "serial": f"16500{i:08}",
                "minor": i,
            }
            for i, pci in enumerate(addresses)
        ]
        self._orders = {}
        self._xids = []
        self.install(version)
        self._write()

    def install(self, version=DRIVER):
        """Put the library in place under this version's name, as a package upgrade does."""
        self.library = self.folder / f"libnvidia-ml.so.{version}"
        draft = self.folder / "library.new"
        shutil.copy(self._built, draft)
        draft.replace(self.library)
        draft.symlink_to(self.library.name)
        draft.replace(self.folder / "libnvidia-ml.so.1")

    def uninstall(self):
        (self.folder / "libnvidia-ml.so.1").unlink()

    def uuid(self, gpu):
        return self._gpus[gpu]["uuid"]

    def set(self, gpu, **values):
        """Change values named in H100, or `uuid`, `serial` and `minor`."""
        self._change([self._gpus[gpu]], values)

    def set_all(self, **values):
        self._change(self._gpus, values)

    def lose(self, gpu):
        """Off the bus: still counted, and every call on it fails."""
        self.set(gpu, lost=1)

    def hide(self, gpu):
        """No longer counted, so later GPUs move down one index."""
        self.set(gpu, hidden=1)

    def fail(self, call, code, gpu=None):
        self._order("fail", call, gpu, code)

    def hang(self, call, gpu=None):
        """The call blocks until `mend`."""
        self._order("hang", call, gpu, 1)

    def crash(self, call, gpu=None):
        self._order("crash", call, gpu, 1)

    def mend(self):
        """Undo `fail`, `hang`, `crash`, `lose` and `hide`."""
        self._orders.clear()
        self.set_all(lost=None, hidden=None)

    def xid(self, gpu, code, count=1):
        self._xids += [f"{gpu} {code}"] * count
        self._write()

    def trace(self):
        """Record every call from now on."""
        self._system["trace"] = 1
        self._write()

    def calls(self, pid=None):
        """Has "opened" for each nvmlInit that worked, "closed" for each nvmlShutdown, and all calls since `trace`."""
        return [call for caller, call in self._journal() if pid in (None, caller)]

    def holders(self):
        """The living processes that have the library initialised."""
        last = {pid: call for pid, call in self._journal() if call in ("opened", "closed")}
        return [pid for pid, call in last.items() if call == "opened" and is_running(pid)]

    def text(self):
        values = {
            **self._system,
            **self._orders,
            "orders": len(self._orders) or None,
            "xids": len(self._xids),
            **{f"xid.{n}": xid for n, xid in enumerate(self._xids)},
            **{f"{i}.{key}": value for i, gpu in enumerate(self._gpus) for key, value in gpu.items()},
        }
        return "".join(f"{key} {_spell(key, value)}\n" for key, value in values.items() if value is not None)

    def _journal(self):
        path = self.folder / "state.calls"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(int(pid), call) for pid, call in map(str.split, lines)]

    def _change(self, gpus, values):
        for gpu in gpus:
            assert values.keys() <= gpu.keys(), f"the fake has no {values.keys() - gpu.keys()}"
            gpu.update(values)
        self._write()

    def _order(self, kind, call, gpu, value):
        for symbol in _symbols(call):
            self._orders[f"{kind}.{symbol}" + ("" if gpu is None else f".{gpu}")] = value
        self._write()

    def _write(self):
        draft = self.folder / "state.new"
        draft.write_text(self.text(), errors="surrogateescape")
        utime(draft, ns=(time.time_ns(),) * 2)  # inodes are reused, and the file system's own clock is coarse
        draft.replace(self.state)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def _spell(key, value):
    if key.endswith(("pids", "mig_profiles", "bridges")):
        return " ".join(map(str, value)) or "-"
    if isinstance(value, int):
        return int(value)
    return value if isinstance(value, str | Path) else sum(1 << link for link in value)
