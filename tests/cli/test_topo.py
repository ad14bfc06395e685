"""`smid topo`, as installed, on made-up hosts."""

import pytest

from smid.captures.snapshots import dump_capture
from smid.model.capture import Capture
from smid.model.snapshot import Npu, Snapshot
from tests.lab.smid import smid as smid


def cells(text):
    """The matrix by (row, column), however it was split."""
    found = {}
    for block in text.split("\n\n"):
        heading, *rows = block.splitlines()
        if heading.startswith(" "):
            columns = heading.replace(" Affinity", "").split()
            for label, *values in map(str.split, rows):
                found |= {(label, column): value for column, value in zip(columns, values, strict=False)}
    return found


@pytest.fixture
def hgx(smid):
    """Two NUMA nodes, with PCIe switches on the first."""
    tree, gpus = smid.tree, smid.gpus
    smid.env["COLUMNS"] = "80"
    tree.set_numa(0, "0-55,112-167")
    tree.set_numa(1, "56-111,168-223")
    switch = ["0000:10:01.0", "0000:11:00.0"]
    paths = [
        [*switch, "0000:12:00.0"],
        [*switch, "0000:12:01.0"],
        [*switch, "0000:12:02.0", "0000:30:00.0", "0000:31:00.0"],
        ["0000:10:02.0"],
        *([f"0000:80:0{port}.0"] for port in range(4)),
    ]
    for index, (gpu, path) in enumerate(zip(gpus, paths, strict=True)):
        tree.remove(gpu)
        tree.add_behind(path, gpu, numa=index // 4)
        tree.add_nic(f"mlx5_{index + 5}", f"0000:e{index}:00.0")
    return smid


def test_eight_gpus_and_eight_nics_fit_eighty_columns(hgx):
    text = hgx.do("topo")
    matrix = cells(text)
    assert max(map(len, text.splitlines())) <= 80
    assert [matrix["GPU0", f"GPU{n}"] for n in range(8)] == ["X", *["NV18"] * 7]
    assert (matrix["GPU0", "NIC7"], matrix["GPU7", "NIC0"], matrix["NIC0", "NIC1"]) == ("NODE", "SYS", "PHB")
    assert (matrix["GPU7", "CPU"], matrix["GPU7", "NUMA"]) == ("56-111,168-223", "1")
    assert "NIC7: mlx5_12" in text
    assert "!" not in text
    hgx.env["COLUMNS"] = "200"
    wide = hgx.do("topo", "-m")
    assert matrix.items() <= cells(wide).items()
    assert wide.splitlines()[0].split()[:16] == [f"{kind}{n}" for kind in ("GPU", "NIC") for n in range(8)]


def test_without_nvlink_the_pcie_distance_shows(hgx):
    hgx.nvml.set_all(links_down=range(18), fabric_state=None)
    text = hgx.do("topo")
    assert [cells(text)["GPU0", f"GPU{n}"] for n in range(5)] == ["X", "PIX", "PXB", "PHB", "SYS"]
    assert "Broken" not in text
    tree = hgx.do("topo", "--tree").splitlines()
    assert tree[0] == "NUMA node 0 (CPUs 0-55,112-167)"
    place = tree.index("   │  └─ switch 0000:11:00.0")
    assert tree[place + 1] == "   │     ├─ GPU0 0000:18:00.0 NVIDIA H100 80GB HBM3"


def test_broken_links_are_marked_and_named(hgx):
    hgx.nvml.set(2, links_down=[3, 4])
    hgx.nvml.lose(5)
    hgx.tree.set_port("mlx5_6", "DOWN")
    hgx.tree.set_link("0000:e3:00.0", width=8)
    text = hgx.do("topo")
    matrix = cells(text)
    assert (matrix["GPU0", "GPU2"], matrix["GPU2", "GPU0"], matrix["GPU0", "GPU1"]) == ("NV16!", "NV16!", "NV18")
    assert [matrix["GPU2", f"NIC{n}"] for n in range(4)] == ["NODE", "NODE!", "NODE", "NODE!"]
    assert text.partition("Broken:\n")[2].splitlines() == [
        "  GPU2: 2 NVLinks down, 16 up",
        "  GPU5: it does not answer",
        "  NIC1: port 1 is DOWN",
        "  NIC3: the PCIe link of 0000:e3:00.0 is x8 of x16",
    ]


def test_bridges_join_pairs_and_an_unbridged_gpu_is_not_broken(smid):
    smid.nvml.set_all(nvlinks=12, fabric_state=None, links_down=range(12))
    for gpu in range(4):
        smid.nvml.set(gpu, bridges=[smid.gpus[gpu ^ 1]], links_down=range(4) if gpu >= 2 else ())
    devices = smid.json("topo")["devices"]
    assert [device["link_group"] for device in devices] == [0, 0, 1, 1, None, None, None, None]
    assert [devices[0]["links"]["GPU1"], devices[2]["links"]["GPU3"], devices[0]["links"]["GPU2"]] == [
        "NV12",
        "NV8",
        "PHB",
    ]
    assert [device["broken"] for device in devices] == [[], [], ["GPU3"], ["GPU2"], [], [], [], []]


def test_the_daemon_a_look_and_a_capture_agree(smid):
    alone = smid.json("topo")
    (capture := smid.folder / "capture.json").write_text(smid.do("snapshot"))
    smid.start()
    answers = [alone, smid.json("topo"), smid.json("topo", "--from", capture)]
    assert [answer["source"] for answer in answers] == ["host", "daemon", "file"]
    assert all(answer["devices"] == alone["devices"] for answer in answers)


def test_without_nvml_the_bus_still_shows_and_the_gap_is_named(smid):
    smid.nvml.uninstall()
    text = smid.do("topo")
    assert cells(text)["GPU0", "GPU7"] == "PHB"
    assert "NVLink: libnvidia-ml.so.1 was not found" in text


def test_an_ascend_host_shows_its_rings(smid):
    npus = [Npu(pci=f"0000:c{n}:00.0", card=n, chip=0, index=n, name="910A", hccs_ok=n != 5) for n in range(8)]
    (capture := smid.folder / "capture.json").write_bytes(dump_capture(Capture(snapshot=Snapshot(npus=tuple(npus)))))
    text = smid.do("topo", "--from", capture)
    assert [cells(text)["NPU4", f"NPU{n}"] for n in range(3, 7)] == ["N/A", "X", "HCCS!", "HCCS"]
    assert "1:  NPU4 NPU5 NPU6 NPU7" in text


def test_a_capture_with_no_device_is_one_line_of_error(smid):
    (capture := smid.folder / "capture.json").write_bytes(dump_capture(Capture(snapshot=Snapshot())))
    result = smid.run("topo", "--from", capture)
    assert (result.returncode, result.stderr) == (3, "smid: no GPU, NPU or RDMA adapter was found\n")
