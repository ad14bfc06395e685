"""A fake libcuda that interprets the shipped PTX on tiny GPUs. Tests break them while smid runs."""

import hashlib
import platform
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

from .install import CACHE, _locked, _run, need_debian
from .nvml import is_running
from .ptx import WHEELS, need_tool

SOURCES = [Path(__file__).with_name(name) for name in ("cuda_fake.c", "cuda_ptx.h")]
TYPES = ("fp32", "fp64", "tensor-fp16", "tensor-bf16", "tensor-tf32", "tensor-int8")

SHAPE = {
    "architecture": 90,
    "sms": 3,
    "sm_spacing": 1,  # SMs' numbers may have gaps
    "memory": 1 << 20,
    "peers": 1,
    "integrated": 0,
    "hidden": 0,
    "real_time": 0,  # its clock is the host's, noise and all, so that the tests last as long as on a real GPU
}
FAULTS = dict.fromkeys(
    [
        *("stuck_offset", "stuck_bit", "stuck_at", "dead_line", "wrong_type", "wrong_sm", "wrong_launches"),
        *("speed", "host_speed", "peer_speed"),  # shares of the healthy speed
        "slow_downloads",  # how many of a process's first large copies to the host are slow
        "peer_corrupts",
        "idle",  # launches do nothing
        "absent_sms",  # how many never get a block
        "only_under_load",  # every fault of the GPU waits for the sustained test, in each process
    ]
)


def build():
    """The library's path. It is built for this CPU, whose vector instructions make it several times faster."""
    cpu = next((line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("flags")), "")
    recipe = "".join([WHEELS["cuda.h"], platform.machine(), cpu, *(source.read_text() for source in SOURCES)])
    library = CACHE / "cuda-fake" / f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        header, gcc, draft = need_tool("cuda.h").parent, need_debian("gcc"), library.with_suffix(".new")
        options = ["-shared", "-fPIC", "-O3", "-march=native", "-Wl,-soname,libcuda.so.1"]
        with _locked("cuda"):
            library.parent.mkdir(exist_ok=True)
            _run(gcc, *options, "-I", header, "-o", draft, SOURCES[0], "-lm")
            draft.replace(library)
    return library


class FakeCuda:
    """The GPUs of a FakeNvml, by the same numbers. It lies beside that library; add `env` to smid's."""

    def __init__(self, nvml):
        self._nvml = nvml
        self.library = nvml.folder / "libcuda.so.1"
        self.state = nvml.folder / "cuda-state"
        self.env = {"LD_LIBRARY_PATH": str(nvml.folder), "FAKE_CUDA_STATE": str(self.state)}
        self._gpus = [dict(SHAPE) for _ in nvml.addresses]
        shutil.copy(build(), self.library)
        self.write()

    def uninstall(self):
        self.library.unlink()

    def set(self, gpu, **values):
        """Change values named in SHAPE and FAULTS, of one GPU, or with None of all."""
        assert values.keys() <= {*SHAPE, *FAULTS}, f"the fake has no {values.keys() - {*SHAPE, *FAULTS}}"
        self._change(gpu, values)

    def stick_bit(self, gpu, offset, bit, at=1):
        """`offset` is a byte's, in the allocation that holds most of the memory."""
        self.set(gpu, stuck_offset=offset, stuck_bit=bit, stuck_at=at)

    def kill_address_line(self, gpu, line):
        self.set(gpu, dead_line=line)

    def miscompute(self, gpu, kind, sm=None, launches=None):
        """One lane of an SM, or of all, gets the last bit of one of TYPES wrong; in a process's first `launches`."""
        self.set(gpu, wrong_type=TYPES.index(kind) + 1, wrong_sm=sm, wrong_launches=launches)

    def fail(self, call, code, gpu=None):
        """`call` is the symbol, such as cuMemAlloc_v2."""
        self._change(gpu, {f"fail.{call}": code})

    def hang(self, call="cuCtxSynchronize", gpu=None):
        """The call blocks until `mend`."""
        self._change(gpu, {f"hang.{call}": 1})

    def crash(self, call="cuLaunchKernel", gpu=None):
        self._change(gpu, {f"crash.{call}": 1})

    def mend(self):
        self._gpus = [{key: gpu[key] for key in SHAPE} for gpu in self._gpus]
        self.write()

    def count(self, what, gpu=None):
        """How often a process has "opened" the GPU, put it under "load", or begun to "hang" on it."""
        return sum(event == what and gpu in (None, number) for _, number, event in self._journal())

    def holders(self):
        """The living processes that have opened a GPU."""
        return sorted({pid for pid, _, _ in self._journal() if is_running(pid)})

    @contextmanager
    def on_load(self, gpu, action):
        """Meanwhile, call `action` whenever a sustained test begins on the GPU: to raise an Xid, for one."""
        over = threading.Event()

        def watch(seen):
            while not over.wait(0.01):
                if seen < (seen := self.count("load", gpu)):
                    action()

        thread = threading.Thread(target=watch, args=(self.count("load", gpu),))
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def write(self):
        """Every change does this. Call it after changing a UUID in the FakeNvml."""
        lines = [f"gpus {len(self._gpus)}\n"]
        for i, gpu in enumerate(self._gpus):
            values = {**gpu, "uuid": self._nvml.uuid(i)}
            lines += [f"{i}.{key} {_spell(value)}\n" for key, value in values.items() if value is not None]
        draft = self.state.with_suffix(".new")
        draft.write_text("".join(lines))
        draft.replace(self.state)

    def _change(self, gpu, values):
        for one in self._gpus if gpu is None else [self._gpus[gpu]]:
            one.update(values)
        self.write()

    def _journal(self):
        path = self.state.with_suffix(".calls")
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(int(pid), int(gpu), event) for pid, gpu, event in map(str.split, lines)]


def _spell(value):
    return int(value) if isinstance(value, int) else value
