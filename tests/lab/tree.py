"""A made-up host: the sys/, proc/, etc/ and dev/kmsg that smid reads, laid out as the kernel lays them out."""

import base64
import json
import os
import shutil
import uuid
from pathlib import Path

from smid.host.processes.pods import CHECKPOINT
from smid.host.root import Root

PCI = "sys/bus/pci/devices"
COUNTERS = (
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "port_rcv_errors",
    "port_xmit_discards",
    "excessive_buffer_overrun_errors",
    "local_link_integrity_errors",
)
HW_COUNTERS = ("rnr_nak_retry_err", "local_ack_timeout_err", "roce_slow_restart")
_STATES = {"DOWN": 1, "INIT": 2, "ARMED": 3, "ACTIVE": 4}
_PHYSICAL_STATES = {"Sleep": 1, "Polling": 2, "Disabled": 3, "LinkUp": 5, "LinkErrorRecovery": 6}
# The program and the systemd unit of each ServiceName.
_SERVICES = {
    "nvlsm": ("nvlsm", "nvidia-fabricmanager.service"),
    "fabric-manager": ("nv-fabricmanager", "nvidia-fabricmanager.service"),
    "persistenced": ("nvidia-persistenced", "nvidia-persistenced.service"),
    "imex": ("nvidia-imex", "nvidia-imex.service"),
    "container-runtime": ("containerd", "containerd.service"),
    "kubelet": ("kubelet", "kubelet.service"),
}


class Tree:
    def __init__(self, path):
        self.path = Path(path)
        self.root = Root(self.path)
        self._ports = {}  # device address -> its root port's
        self._pids = {}
        self._allocations = []
        self._last_pid = 1000
        (self.path / PCI).mkdir(parents=True, exist_ok=True)
        self.write("etc/machine-id", uuid.uuid4().hex)
        self.write("proc/sys/kernel/hostname", "gpu-17")
        self.write("proc/sys/kernel/osrelease", "6.8.0")
        self.add_process("systemd", pid=1, cgroup="/init.scope")
        self.add_process("kthreadd", pid=2, cgroup="/")
        self.set_modules("nvidia", "nvidia_uvm")
        self.reboot(uptime=100_000)

    def write(self, relative, text):
        """Replace a file in one step, so that a running daemon never reads half of it."""
        path = self.path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path / ".draft"
        draft.write_text(f"{text}".removesuffix("\n") + "\n" if text != "" else "")
        draft.replace(path)
        return path

    def link(self, relative, target):
        """A relative symbolic link, as sysfs makes them."""
        path = self.path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        target = (self.path / target).resolve()
        path.symlink_to(Path(os.path.relpath(target.parent, path.parent.resolve()), target.name))

    def reboot(self, uptime=1000):
        self.boot_id = str(uuid.uuid4())
        self._sequence = 0
        self.write("dev/kmsg", "")
        self.set_uptime(uptime)
        self.write("proc/sys/kernel/random/boot_id", self.boot_id)

    def set_uptime(self, seconds):
        self._uptime = seconds
        self.write("proc/uptime", f"{seconds:.2f} 0.00")

    def kmsg(self, message, priority=4):
        self._sequence += 1
        with (self.path / "dev/kmsg").open("a") as log:
            log.write(f"{priority},{self._sequence},{int(self._uptime * 1e6) + self._sequence},-;{message}\n")

    def gpus(self, addresses):
        for address in addresses:
            self.add_gpu(address)
        return self

    def add_gpu(self, address, numa=0, driver="nvidia", width=16, speed=32.0):
        self.add_device(address, "10de:2330", 0x030200, numa, driver, width, speed)

    def add_nvswitch(self, address, numa=0, driver="nvidia-nvswitch"):
        self.add_device(address, "10de:22a3", 0x068000, numa, driver, 2, 8.0)

    def add_npu(self, address, numa=0, driver="devdrv_device_driver"):
        self.add_device(address, "19e5:d802", 0x120000, numa, driver)

    def add_device(self, address, model, pci_class, numa=0, driver=None, width=16, speed=32.0):
        """A PCI function behind a root port of its own."""
        number = len(self._ports)
        port = self._ports.setdefault(address, f"0000:00:{1 + number // 8:02x}.{number % 8}")
        above = f"sys/devices/pci0000:00/{port}"
        self._function(above, "8086:352a", 0x060400, numa, "pcieport", width, speed)
        self._function(f"{above}/{address}", model, pci_class, numa, driver, width, speed)

    def add_behind(self, bridges, address, model="10de:2330", pci_class=0x030200, numa=0, driver="nvidia"):
        """A PCI function below these bridges, the first of which is a root port."""
        folder = f"sys/devices/pci{bridges[0][:7]}"
        for bridge in bridges:
            folder = f"{folder}/{bridge}"
            self._function(folder, "1000:c030", 0x060400, numa, "pcieport", 16, 32.0)
        self._function(f"{folder}/{address}", model, pci_class, numa, driver, 16, 32.0)

    def root_port(self, address):
        return self._ports[address]

    def _function(self, folder, model, pci_class, numa, driver, width, speed):
        vendor, device = model.split(":")
        files = {
            "vendor": f"0x{vendor}",
            "device": f"0x{device}",
            "class": f"0x{pci_class:06x}",
            "numa_node": numa,
            "power/runtime_status": "active",
            "aer_dev_correctable": "RxErr 0\nTOTAL_ERR_COR 0",
            "aer_dev_nonfatal": "DLP 0\nTOTAL_ERR_NONFATAL 0",
            "aer_dev_fatal": "DLP 0\nTOTAL_ERR_FATAL 0",
        }
        for which in ("current", "max"):
            files |= {f"{which}_link_width": width, f"{which}_link_speed": f"{speed:.1f} GT/s PCIe"}
        for name, text in files.items():
            self.write(f"{folder}/{name}", text)
        if driver:
            (self.path / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
            self.link(f"{folder}/driver", f"sys/bus/pci/drivers/{driver}")
        self.link(f"{PCI}/{Path(folder).name}", folder)

    def set_link(self, address, width=None, speed=None):
        """Retrain a device's link. Both of its ends show the change."""
        for end in (address, self._ports[address]):
            if width is not None:
                self.write(f"{PCI}/{end}/current_link_width", width)
            if speed is not None:
                self.write(f"{PCI}/{end}/current_link_speed", f"{speed:.1f} GT/s PCIe")

    def set_aer(self, address, correctable=0, nonfatal=0, fatal=0):
        self.write(f"{PCI}/{address}/aer_dev_correctable", f"RxErr {correctable}\nTOTAL_ERR_COR {correctable}")
        self.write(f"{PCI}/{address}/aer_dev_nonfatal", f"DLP {nonfatal}\nTOTAL_ERR_NONFATAL {nonfatal}")
        self.write(f"{PCI}/{address}/aer_dev_fatal", f"DLP {fatal}\nTOTAL_ERR_FATAL {fatal}")

    def remove(self, address):
        """Take a device off the bus, with its RDMA device and interfaces."""
        folder = (self.path / PCI / address).resolve()
        (self.path / PCI / address).unlink()
        for child in (*folder.glob("infiniband/*"), *folder.glob("net/*")):
            (self.path / "sys/class" / child.parent.name / child.name).unlink()
        shutil.rmtree(folder)

    def add_nic(
        self, name, address, numa=0, link_layer="InfiniBand", netdev=None, firmware="28.41.1000", physical=None, **port
    ):
        """A ConnectX-7 with one port, as `set_port` takes it. With `physical`, a virtual function of that address."""
        self.add_device(address, "15b3:1021", 0x020700 if link_layer == "InfiniBand" else 0x020000, numa, "mlx5_core")
        device, folder = f"{PCI}/{address}", f"{PCI}/{address}/infiniband/{name}"
        if physical:
            self.link(f"{device}/physfn", f"{PCI}/{physical}")
        self.write(f"{folder}/fw_ver", firmware)
        self.write(f"{folder}/board_id", "MT_0000000838")
        self.write(f"{folder}/node_guid", f"a088:c203:00{address[-7:-5]}:{address[-4:-2]}0{address[-1]}")
        self.write(f"{folder}/ports/1/link_layer", link_layer)
        for group, counters in (("counters", COUNTERS), ("hw_counters", HW_COUNTERS)):
            for counter in counters:
                self.write(f"{folder}/ports/1/{group}/{counter}", 0)
        self._port(f"{folder}/ports/1", **port)
        if netdev:
            self.write(f"{device}/net/{netdev}/carrier_down_count", 0)
            self.link(f"{device}/net/{netdev}/device", device)
            self.link(f"sys/class/net/{netdev}", f"{device}/net/{netdev}")
        self.link(f"{folder}/device", device)
        self.link(f"sys/class/infiniband/{name}", folder)

    def set_port(self, name, state="ACTIVE", physical_state=None, rate=400, width=4, port=1):
        self._port(f"sys/class/infiniband/{name}/ports/{port}", state, physical_state, rate, width)

    def _port(self, folder, state="ACTIVE", physical_state=None, rate=400, width=4):
        physical_state = physical_state or ("Polling" if state == "DOWN" else "LinkUp")
        self.write(f"{folder}/rate", f"{rate:g} Gb/sec ({width}X NDR)")
        self.write(f"{folder}/phys_state", f"{_PHYSICAL_STATES[physical_state]}: {physical_state}")
        self.write(f"{folder}/state", f"{_STATES[state]}: {state}")

    def set_counter(self, name, counter, value, port=1):
        group = "hw_counters" if counter in HW_COUNTERS else "counters"
        return self.write(f"sys/class/infiniband/{name}/ports/{port}/{group}/{counter}", value)

    def set_default_routes(self, **metrics):
        """IPv4 default routes, as interface=metric."""
        rows = [f"{name}\t00000000\t0100000A\t0003\t0\t0\t{cost}\t00000000\t0\t0\t0" for name, cost in metrics.items()]
        header = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT"
        self.write("proc/1/net/route", "\n".join([header, *rows]))

    def set_modules(self, *names, **users):
        """The loaded modules: plain names, or name=[the modules that use it]."""
        modules = dict.fromkeys(names, ()) | users
        lines = [
            f"{name} 4096 {len(used_by)} {''.join(f'{user},' for user in used_by) or '-'} Live 0x0000000000000000"
            for name, used_by in modules.items()
        ]
        self.write("proc/modules", "\n".join(lines))

    def set_numa(self, number, cpus="0-31", memory=512 << 30):
        folder = f"sys/devices/system/node/node{number}"
        self.write(f"{folder}/meminfo", f"Node {number} MemTotal:       {memory >> 10} kB")
        self.write(f"{folder}/cpulist", cpus)

    def add_process(self, program, pid=None, uid=0, state="S", cgroup="/user.slice", privileged=True):
        if pid is None:
            pid = self._last_pid = self._last_pid + 1
        capabilities = "000001ffffffffff" if privileged else "00000000a80425fb"
        fields = {"Name": program[:15], "State": state, "Uid": "\t".join([str(uid)] * 4), "CapEff": capabilities}
        self.write(f"proc/{pid}/status", "\n".join(f"{name}:\t{value}" for name, value in fields.items()))
        self.write(f"proc/{pid}/cgroup", f"0::{cgroup}")
        self.write(f"proc/{pid}/comm", program[:15])
        return pid

    def add_gpu_process(self, program, *files, **process):
        """A process with these files under dev/ open, such as "nvidia3". Give its pid to the fake NVML's `pids`."""
        pid = self.add_process(program, **process)
        (self.path / f"proc/{pid}/fd").mkdir()
        for number, file in enumerate(files):
            (self.path / f"proc/{pid}/fd/{number}").symlink_to(f"/dev/{file}")
        return pid

    def end_process(self, pid):
        shutil.rmtree(self.path / f"proc/{pid}")

    def add_pod(self, name, *devices, resource="nvidia.com/gpu", response=b"", uid=None):
        """A running pod, `namespace/name`, that the kubelet gave these device ids. Returns its cgroup."""
        uid = uid or str(uuid.uuid4())
        cgroup = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid.replace('-', '_')}.slice"
        (self.path / f"sys/fs/cgroup{cgroup}").mkdir(parents=True)
        (self.path / f"var/log/pods/{name.replace('/', '_')}_{uid}").mkdir(parents=True)
        entry = {"PodUID": uid, "ContainerName": "main", "ResourceName": resource, "DeviceIDs": {"0": devices}}
        self._allocations.append(entry | {"AllocResp": base64.b64encode(response).decode()})
        registered = {resource: [device for entry in self._allocations for device in entry["DeviceIDs"]["0"]]}
        data = {"PodDeviceEntries": self._allocations, "RegisteredDevices": registered}
        self.write(CHECKPOINT, json.dumps({"Data": data, "Checksum": 1}))
        return cgroup

    def end_pod(self, cgroup):
        """Its logs and its entry in the checkpoint stay behind."""
        shutil.rmtree(self.path / f"sys/fs/cgroup{cgroup}")

    def add_job(self, job, gpus, more=""):
        """A Slurm batch job that was given the GPUs "0,1". Returns the cgroup of its task."""
        cgroup = f"/system.slice/slurmstepd.scope/job_{job}/step_batch/user/task_0"
        pid = self.add_process("slurm_script", cgroup=cgroup)
        self.write(f"proc/{pid}/environ", f"SLURM_JOB_ID={job}\0SLURM_JOB_GPUS={gpus}\0HOME=/\0{more}")
        self.write(f"sys/fs/cgroup{cgroup}/cgroup.procs", pid)
        return cgroup

    def set_pressure(self, cpu, io):
        for name, value in (("cpu", cpu), ("io", io)):
            rows = (
                f"{kind} avg10=0.00 avg60={share:.2f} avg300=0.00 total=1"
                for kind, share in (("some", value), ("full", 0))
            )
            self.write(f"proc/pressure/{name}", "\n".join(rows))

    def add_service(self, name, running=True, enabled=True, containerized=False):
        """Install and start a service, by its ServiceName. In the driver container it has no unit."""
        program, unit = _SERVICES[name]
        if not containerized:
            self.write(f"usr/lib/systemd/system/{unit}", f"[Service]\nExecStart=/usr/bin/{program}")
            if enabled:
                self.link(f"etc/systemd/system/multi-user.target.wants/{unit}", f"usr/lib/systemd/system/{unit}")
        if running and name not in self._pids:
            cgroup = f"/kubepods.slice/cri-containerd-{'ab' * 32}.scope" if containerized else f"/system.slice/{unit}"
            self._pids[name] = self.add_process(program, cgroup=cgroup)
            if containerized:
                (self.path / "run/nvidia/driver").mkdir(parents=True, exist_ok=True)
                self.link(f"proc/{self._pids[name]}/root", "run/nvidia/driver")

    def stop_service(self, name):
        shutil.rmtree(self.path / f"proc/{self._pids.pop(name)}")
