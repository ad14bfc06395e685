import gzip
import io
import json

import pytest

from smid.captures.snapshots import MAX_BYTES, dump_capture, load_capture
from smid.model.baseline import Baseline, Lanes, Part
from smid.model.capture import Capture
from smid.model.errors import SmidError
from smid.model.gpu import DriverState, Gpu, Nvidia
from smid.model.log import LogRecord
from smid.model.pci import Kind
from smid.model.reading import Unknown
from smid.model.settings import Expected
from smid.model.snapshot import Snapshot

XML = """<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
<gpu id="00000000:3B:00.0"><temperature><gpu_temp>41 C</gpu_temp></temperature></gpu>
</nvidia_smi_log>
"""
GPU = Gpu(pci="0000:3b:00.0", uuid="GPU-1", index=0, temperature=41, fan=Unknown("timed out"))
CAPTURE = Capture(
    snapshot=Snapshot(nvidia=Nvidia(state=DriverState.OK, gpus=(GPU,))),
    baseline=Baseline(parts={"n": Part("n", Kind.NIC, ports={1: Lanes(400, 4)})}, modules={"nvidia", "mlx5_ib"}),
    expected=Expected(gpus=8),
    log=[LogRecord("a line that quotes <nvidia_smi_log> and " + '"[' * 99, 7, 1.5)],
)
JSON = dump_capture(CAPTURE).decode()


def load(content):
    return load_capture(io.BytesIO(content.encode() if isinstance(content, str) else content), "saved")


def test_a_snapshot_comes_back_as_it_was_saved():
    assert load(JSON) == CAPTURE
    assert JSON.startswith('{\n  "format": "smid-snapshot",\n  "version": 1,')


@pytest.mark.parametrize("text", [XML, JSON], ids=["xml", "json"])
@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text.encode("utf-8-sig"), id="bom"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-16"), id="powershell"),
        pytest.param(lambda text: text.encode("utf-16-be"), id="utf-16 without a bom"),
        pytest.param(lambda text: gzip.compress(text.encode()), id="gzip"),
        pytest.param(lambda text: f"root@n1:~# sudo save <it>\nWARNING: old & slow\n{text}", id="prompt"),
        pytest.param(lambda text: text.replace(" ", "\u00a0"), id="web page"),
        pytest.param(lambda text: f"```text\n{text}```\n", id="markdown"),
    ],
)
def test_a_capture_is_read_however_it_was_saved(text, save):
    assert load(save(text)).snapshot.gpus[0].temperature == 41


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (b"\x7fELF\x00\xff\xfe", "not a capture"),
        (XML[:-30], "cut short"),
        (XML.replace("</temperature>", ""), "damaged .* line 4"),
        (XML + XML, "2 dumps"),
        (XML.replace("00000000:3B:00.0", "hidden"), "no PCI address"),
        (XML.replace('SYSTEM "nvsmi_device_v12.dtd"', '[<!ENTITY a "41">]'), "entities"),
        (XML.replace("41 C", "<a>" * 40 + "</a>" * 40), "nested deeper"),
        ("======NVSMI LOG======\nAttached GPUs   : 8\n", "lists no GPU"),
        ("| NVIDIA-SMI 570.86.15    Driver Version: 570.86.15 |\n", "run `nvidia-smi -q -x`"),
        (f"____\n\nStart of NVIDIA bug report log file.\n{XML}", "`smid scan`"),
        ("Failed to initialize NVML: Driver/library version mismatch\n", "version mismatch"),
        (JSON[:200], "cut short"),
        (JSON + JSON, "one snapshot"),
        (JSON.replace('"version": 1', '"version": 2'), "upgrade smid"),
        (JSON.replace('"temperature": 41', '"temperature": "\\u001b[2J"'), "temperature"),
        (JSON.replace('"temperature": 41', '"temperature": ' + "9" * 400), "a number"),
        (JSON.replace("1.5", "1e308"), "a number"),
        (json.dumps({"verdict": "healthy"}), "smid snapshot"),
        ('{"a":' + "[" * 100_000, "nested deeper"),
        (gzip.compress(XML.encode())[:-20], "gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 24 else "",
)
def test_bad_input_is_refused_in_one_line_that_names_the_file_and_the_cause(content, cause):
    with pytest.raises(SmidError, match=f"^saved: .*{cause}") as refusal:
        load(content)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_before_and_after_unpacking(pack):
    with pytest.raises(SmidError, match="32 MiB"):
        load(pack(b" " * (MAX_BYTES + 1)))
