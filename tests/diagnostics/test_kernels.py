"""The shipped PTX and the driver's calls, against NVIDIA's own tools."""

import ctypes
import re
import subprocess
import sys

import pytest

from smid.diagnostics import cuda
from smid.model.findings import Verdict
from tests.lab.install import need_conda
from tests.lab.ptx import KERNELS, TARGETS, need_tool

ARCHITECTURES = (70, 75, 80, 86, 89, 90, 100, 120)


@pytest.fixture
def real_library():
    return next(need_conda("cuda-compat").rglob("libcuda.so.1"))


def test_the_ptx_is_what_the_source_builds(tmp_path):
    need_tool("libnvrtc.so.11.2")
    subprocess.run([sys.executable, "-m", "tests.lab.ptx", tmp_path], cwd=KERNELS.parents[2], check=True)
    built, shipped = ({path.name: path.read_text() for path in folder.glob("*.ptx")} for folder in (tmp_path, KERNELS))
    assert built == shipped, "run `make ptx`"


def test_driver_525_knows_the_ptxs_version():
    versions = [re.search(r"^\.version (\d+)\.(\d+)", path.read_text(), re.M) for path in KERNELS.glob("*.ptx")]
    assert len(versions) == len(TARGETS)
    assert all((int(version[1]), int(version[2])) <= (8, 0) for version in versions)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_ptx_assembles_and_stays_in_registers(architecture, tmp_path):
    for target in (target for target in TARGETS if target <= architecture):
        options = [f"-arch=sm_{architecture}", "--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"]
        argv = [need_tool("ptxas"), *options, "-o", tmp_path / "cubin", KERNELS / f"sm_{target}.ptx"]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


def test_each_call_has_the_headers_arguments():
    header = need_tool("cuda.h").read_text()
    for name, arguments in cuda.CALLS.items():
        # The header declares the current version first, under the plain name.
        declared = re.search(rf"^CUresult CUDAAPI {name.removesuffix('_v2')}\((.*?)\);", header, re.M | re.S)[1]
        wide = r"\*|size_t|CU(deviceptr|context|module|function|stream|event) "
        sizes = [8 if re.search(wide, one) else 4 for one in declared.split(",") if one != "void"]
        assert [ctypes.sizeof(argument) for argument in arguments] == sizes, name
        if name not in ("cuDeviceGetUuid", "cuEventElapsedTime"):  # whose first versions every driver has
            current = re.search(rf"#define {name.removesuffix('_v2')} +\S*?(cu\w+_v\d)", header)
            assert not current or current[1] == name


def test_the_real_library_has_every_call(real_library):
    library = ctypes.CDLL(str(real_library))
    assert [name for name in cuda.CALLS if not hasattr(library, name)] == []


def test_the_real_library_without_the_gpu_tests_nothing_and_says_why(bench, real_library, monkeypatch):
    host = bench(1)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(real_library.parent))
    found = host.run()
    assert found.verdict is Verdict.UNKNOWN
    assert "(cuInit: CUDA_ERROR_" in found.summary
