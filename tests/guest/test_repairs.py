"""Repairs by the installed service, on a real kernel."""

from tests.guest.daemon import NOBODY, story
from tests.guest.qemu import GPUS
from tests.lab.wait import stays

STACK = ["nvidia", "nvidia_modeset", "nvidia_uvm"]


def modules(guest):
    return sorted(guest.run("grep -o '^nvidia[a-z_]*' /proc/modules", check=False).output.split())


def loads(guest):
    """How often each module of the stack has been loaded."""
    log = guest.run("dmesg").output
    return [log.count(line) for line in ("NVRM: loading", "nvidia-modeset: Loaded", "nvidia-uvm: Loaded")]


def tainted(kube, node):
    return any(taint["key"] == "smid.io/faulty" for taint in kube.node(node)["spec"].get("taints", ()))


def test_a_dead_runtime_is_restarted_without_a_drain(daemon):
    daemon.guest.run("systemctl kill --signal KILL containerd")
    daemon.until_logged("back into service")
    assert daemon.unit("ActiveState", "containerd") == "active"
    assert story(daemon.events()) == ["node-cordoned", "restart-service done", "repair-verified", "node-released"]


def test_a_missing_module_is_loaded(daemon):
    daemon.reload(reasons={"module-missing": {"after": 1}})
    daemon.guest.run("rmmod nvidia_uvm")
    daemon.until_logged("load-module worked")
    assert modules(daemon.guest) == STACK
    assert story(daemon.events()) == ["load-module done", "repair-verified"]


def test_the_driver_is_reloaded_and_its_clients_come_back(daemon):
    guest, persistenced = daemon.guest, daemon.unit("MainPID", "nvidia-persistenced")
    daemon.xid(1, 119)
    daemon.until_logged("back into service")

    assert (modules(guest), loads(guest)) == (STACK, [2, 2, 2])
    assert daemon.unit("MainPID", "nvidia-persistenced") not in ("0", persistenced)
    assert [call for _, call in daemon.nvml_calls()] == ["opened", "closed", "opened"]
    events = daemon.events()
    steps = [step for step in story(events) if step != "reset-gpu skipped"]  # the guest has no nvidia-smi
    assert steps == [
        *("node-cordoned", "drain done", "take-slot done", "reload-nvidia done"),
        *("gpu-test skipped", "repair-verified", "node-released"),
    ]
    assert "not tested: libcuda.so.1 was not found" in events[-1]["message"]
    assert len({event["smid"]["incident"] for event in events if "incident" in event["smid"]}) == 1
    daemon.until("healthy")


def test_a_holder_is_named_and_nothing_is_unloaded(daemon):
    guest = daemon.guest
    guest.run(f"systemd-run --unit squatter --service-type exec {NOBODY} sh -c 'exec sleep infinity < /dev/nvidia-uvm'")
    holder, persistenced = daemon.unit("MainPID", "squatter"), daemon.unit("MainPID", "nvidia-persistenced")
    daemon.xid(0, 119)
    daemon.until_logged("Left to a person")

    refusal = f"Cannot reload NVIDIA's driver: the device is held by sleep (pid {holder}, unit squatter.service)."
    assert refusal in daemon.journal()
    assert (modules(guest), loads(guest)) == (STACK, [1, 1, 1])
    assert daemon.unit("MainPID", "squatter") == holder
    assert daemon.unit("MainPID", "nvidia-persistenced") == persistenced
    daemon.wait(lambda: daemon.nvml_calls()[-1][1] == "opened", "NVML to be opened again")
    status = daemon.status()
    assert (status["verdict"], status["repair"]["out_of_service"], status["repair"]["held"]) == ("faulty", True, True)


def test_someone_else_can_unload_the_driver_during_maintenance(daemon):
    guest = daemon.guest
    daemon.reload(reasons={name: {"after": 0} for name in ("nvidia-module-missing", "persistenced-down")})
    daemon.smid("maintenance on")
    guest.run("systemctl stop nvidia-persistenced && rmmod nvidia_uvm nvidia_modeset nvidia")
    guest.run("sleep 8")  # longer than a poll
    assert modules(guest) == []
    guest.run("modprobe -a nvidia_uvm nvidia_modeset && systemctl start nvidia-persistenced")
    daemon.smid("maintenance off")
    daemon.wait(lambda: daemon.nvml_calls()[-1][1] == "opened", "NVML to be opened again")
    daemon.until("healthy")
    assert [event["message"] for event in daemon.events() if "incident" in event["smid"]] == []


def test_a_vanished_gpu_is_noticed_without_a_poll(daemon):
    daemon.restart(mode="cordon", host={"interval": "1d"})
    readings = []
    daemon.wait(lambda: readings.append(daemon.status()["time"]) or readings[-3:].count(readings[-1]) == 3, "quiet")
    daemon.guest.run(f"echo 1 > /sys/bus/pci/devices/{GPUS[1]}/remove")
    daemon.until_logged("out of service")
    assert daemon.reasons() == [("gpu-missing", GPUS[1])]

    daemon.guest.run("echo 1 > /sys/bus/pci/rescan")
    daemon.until("healthy")


def test_a_port_that_goes_down_is_only_cordoned_and_released_once_steady(daemon, kube, node):
    guest, namespace = daemon.guest, kube.create_namespace()
    kube.create_pod(namespace, "train", node, owner_kind="Job", gpus=2)
    daemon.join(kube, node, repair={"allow_reboot": True})
    guest.run("ip link set switch0 down")
    daemon.wait(lambda: tainted(kube, node), "the cordon")
    assert daemon.reasons() == [("port-down", "rxe0")]

    guest.run("ip link set switch0 up")
    stays(lambda: tainted(kube, node), 15, "the cordon to outlast a link that has only just come up")
    daemon.until_logged("back into service")
    assert not tainted(kube, node)
    assert "deletionTimestamp" not in kube.pods(namespace)["train"]["metadata"]
    assert story(daemon.events()) == ["node-cordoned", "node-released"]


def test_a_gpu_off_the_bus_gets_a_drain_one_reboot_and_a_release(daemon, kube, node):
    guest, namespace = daemon.guest, kube.create_namespace()
    kube.create_pod(namespace, "train", node, owner_kind="Job", gpus=2)
    # The site's test runs inside the unit, and holds the release until this test has seen the cordon.
    proof = ["sh", "-c", "touch /tmp/scratch && until test -e /run/proceed; do sleep 1; done"]
    daemon.join(kube, node, repair={"allow_reboot": True, "standalone": False, "test": proof})
    first = guest.boot_id
    daemon.xid(0, 79)
    daemon.wait(lambda: kube.finish_evicted(namespace), "the eviction")
    second = guest.wait_for_reboot(first)
    daemon.wait(lambda: "'testing'" in str(daemon.status()), "the site's test")
    assert tainted(kube, node)

    guest.run("touch /run/proceed")
    daemon.until_logged("back into service")
    assert not tainted(kube, node)
    daemon.wait(lambda: kube.node(node)["metadata"]["labels"]["smid.io/health"] == "healthy", "the label")
    leases = kube.get("/apis/coordination.k8s.io/v1/namespaces/smid/leases")["items"]
    held = [it["metadata"]["name"] for it in leases if it["spec"].get("holderIdentity") == node]
    assert not [name for name in held if name.startswith(("cordon-", "repair-"))]
    # The host may go down before smid has heard that its request was taken.
    assert [step for step in story(daemon.events()) if step != "reboot done"] == [
        *("node-cordoned", "take-slot done", "drain done", "host-booted"),
        *("gpu-test skipped", "site-test done", "repair-verified", "node-released"),
    ]
    assert guest.boot_id == second
