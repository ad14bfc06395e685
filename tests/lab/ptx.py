"""NVIDIA's compiler, assembler and header, from its wheels. `python -m tests.lab.ptx FOLDER` builds the PTX."""

import ctypes
import platform
import sys
from pathlib import Path

from .install import CACHE, InstallError, _locked, _run, unavailable

KERNELS = Path(__file__).parents[2] / "smid/diagnostics/kernels"
TARGETS = (70, 75, 80)
WHEELS = {
    "libnvrtc.so.11.2": "nvidia-cuda-nvrtc-cu11==11.8.89",  # writes ISA 7.8, which driver 525 loads
    "ptxas": "nvidia-cuda-nvcc-cu12==12.9.86",  # the last that knows sm_70, and it knows sm_120
    "cuda.h": "nvidia-cuda-runtime-cu12==12.9.79",
}


def need_tool(name):
    """The path of a file named in WHEELS, installed if need be."""
    wheel = WHEELS[name]
    folder = CACHE / f"{wheel.replace('==', '-')}-{platform.machine()}"
    try:
        with _locked("cuda"):
            if not any(folder.rglob(name)):
                _run(sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target", folder, wheel)
    except (InstallError, OSError) as error:
        unavailable(f"no {name} ({error}): run `pip install --target {folder} {wheel}`")
    return next(folder.rglob(name))


def compile_kernels(target):
    """The PTX of kernels.cu for one of TARGETS. NVRTC changes the locale, so call this in a process of its own."""
    path = need_tool("libnvrtc.so.11.2")
    ctypes.CDLL(str(path.with_name("libnvrtc-builtins.so.11.8")))  # NVRTC opens it by its bare name
    nvrtc, program = ctypes.CDLL(str(path)), ctypes.c_void_p()

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    source = (KERNELS / "kernels.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--std=c++17", f"--gpu-architecture=compute_{target}".encode())
    assert not nvrtc.nvrtcCompileProgram(program, len(options), options), fetch("ProgramLog")
    return fetch("PTX").rstrip() + "\n"


if __name__ == "__main__":
    for target in TARGETS:
        Path(sys.argv[1], f"sm_{target}.ptx").write_text(compile_kernels(target))
