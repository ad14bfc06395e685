"""Real hosts' `lspci` output and InfiniBand trees, laid out as the sysfs of the `smid` fixture's host."""

import re
import shutil

from tests.lab.nvml import FakeNvml
from tests.lab.tree import PCI

# `lspci -vvv` gives names, where sysfs gives numbers.
_CLASSES = {"3D controller": "0302", "Bridge": "0680", "Ethernet controller": "0200", "PCI bridge": "0604"}
_MODELS = {
    "NVIDIA Corporation Device 2330": "10de:2330",
    "NVIDIA Corporation Device 22a3": "10de:22a3",
    "[ConnectX-7]": "15b3:1021",
    "[ConnectX-6 Dx]": "15b3:101d",
}
_DRIVERS = {"10de:0302": "nvidia", "10de:0680": "nvidia-nvswitch", "15b3:0207": "mlx5_core", "15b3:0200": "mlx5_core"}


def h100_host(smid, data):
    """A server with eight H100s behind PCIe switches, four NVSwitches and eight rails."""
    devices = _lay_out(smid, data / "topology/gpud/lspci-vvv")
    # The recording has no links to the bus, so its devices go to the adapters in order.
    adapters = [*devices["15b3:1021"], devices["15b3:101d"][0]]
    recorded = sorted((data / "infiniband/gpud/sys-class-infiniband-h100.0").iterdir())
    for source, address in zip(recorded, adapters, strict=True):
        folder = f"{PCI}/{address}/infiniband/{source.name}"
        for file in filter(lambda it: it.is_file(), source.rglob("*")):
            smid.tree.write(f"{folder}/{file.relative_to(source)}", file.read_text())
        smid.tree.link(f"{folder}/device", f"{PCI}/{address}")
        smid.tree.link(f"sys/class/infiniband/{source.name}", folder)
    smid.tree.set_modules("nvidia", "nvidia_uvm", "mlx5_core", "mlx5_ib", "ib_core", "ib_uverbs")
    smid.tree.set_numa(0, "0-47")
    smid.tree.set_numa(1, "48-95")
    smid.tree.add_service("fabric-manager")


def a100_guest(smid, data):
    """A cloud's virtual machine with eight A100s and six NVSwitches, each in a PCI domain of its own."""
    _lay_out(smid, data / "nvlink/gpud/lspci.nn.a100")
    smid.nvml.set_all(name="NVIDIA A100-SXM4-80GB", nvlinks=12, fabric_state=None)
    smid.tree.add_service("fabric-manager")


def a10_guest(smid, data):
    _lay_out(smid, data / "nvlink/gpud/lspci.nn.a10")
    smid.nvml.set_all(name="NVIDIA A10", nvlinks=0, fabric_state=None)


def _lay_out(smid, recording):
    """Put every recorded function in place of the made-up bus, and its GPUs in NVML. Returns addresses by model."""
    shutil.rmtree(smid.tree.path / "sys")
    bridges, devices, gpus = {}, {}, []
    for block in re.split(r"\n+(?=\S)", recording.read_text().strip()):
        address, title = block.partition("\n")[0].split(" ", 1)
        address = address if address.count(":") == 2 else f"0000:{address}"
        if numbers := re.search(r"\[(\w{4})\]: .*\[(\w{4}:\w{4})\]", title):
            kind, model = numbers.groups()
        else:
            kind = _CLASSES.get(title.partition(":")[0], "0880")
            model = next((id for name, id in _MODELS.items() if name in title), "ffff:0000")
        folder = f"{bridges.get(address[:7], f'sys/devices/pci{address[:7]}')}/{address}"
        if below := re.search(r"secondary=(\w\w)", block):
            bridges[f"{address[:5]}{below[1]}"] = folder
        _function(smid.tree, folder, model, kind, block)
        devices.setdefault(model, []).append(address)
        gpus += [address] if model.startswith("10de") and kind.startswith("03") else []
    smid.gpus, smid.nvml = gpus, FakeNvml(smid.nvml.folder, gpus)
    return devices


def _function(tree, folder, model, kind, block):
    numa = re.search(r"NUMA node: (\d+)", block)
    files = {"vendor": f"0x{model[:4]}", "device": f"0x{model[5:]}", "class": f"0x{kind}00"}
    files["numa_node"] = numa[1] if numa else -1
    for which, register in (("max", "LnkCap"), ("current", "LnkSta")):
        if link := re.search(rf"{register}:.*Speed ([\d.]+)GT/s.*Width x(\d+)", block):
            files |= {f"{which}_link_speed": f"{float(link[1])} GT/s PCIe", f"{which}_link_width": link[2]}
    for name, text in files.items():
        tree.write(f"{folder}/{name}", text)
    if acs := re.search(r"ACSCtl:\s(.*)", block):  # its flags are the register's bits, from the lowest
        control = sum(flag.endswith("+") << bit for bit, flag in enumerate(acs[1].split()))
        (tree.path / folder / "config").write_bytes(bytes(0x100) + bytes([0x0D, 0, 1, 0, 0, 0, control, 0]))
    named = re.search(r"Kernel driver in use: (\S+)", block)
    if driver := named[1] if named else _DRIVERS.get(f"{model[:4]}:{kind}"):
        (tree.path / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
        tree.link(f"{folder}/driver", f"sys/bus/pci/drivers/{driver}")
    tree.link(f"{PCI}/{folder.rpartition('/')[2]}", folder)
