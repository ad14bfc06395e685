import pytest
from msgspec.structs import replace

from smid.model.gpu import NvLink, Retired, UnreadGpu
from smid.model.repair import Target
from smid.remediations.reload_nvidia import REMEDIATION as RELOAD
from smid.remediations.reset_gpu import REMEDIATION as RESET
from smid.repair.remediation import Cancelled, Failed, Refused, Skipped, Wait

POD = "/kubepods.slice/kubepods-pod0f1e2d3c_4b5a_6978_8796_a5b4c3d2e1f0.slice/cri-containerd-ab.scope"
MODESET = "sys/module/nvidia_drm/parameters/modeset"
both = pytest.mark.parametrize("remedy", [RESET, RELOAD], ids=lambda remedy: remedy.name)


@pytest.mark.slow
def test_a_gpu_is_reset_by_uuid_and_its_holders_are_found_by_minor(host):
    host.process(500, "python", "nvidia0")  # on the other GPU
    assert host.run(RESET) == "reset GPU-aa"
    assert host.changes == ["nvidia-smi --gpu-reset -i GPU-aa"]
    assert host.nvml_closed
    with pytest.raises(Refused, match=r"python \(pid 500\)"):
        host.run(RESET, Target(kind="gpu", subject="0000:2a:00.0"))
    assert len(host.changes) == 1


@pytest.mark.slow
def test_persistence_is_ended_for_a_reset_and_restored_when_that_fails(host):
    host.see_driver(gpus=(replace(host.snapshot.gpus[0], persistence=True), host.snapshot.gpus[1]))
    host.service("nvidia-persistenced", 40, "nvidia-persistenced", "nvidia1")
    host.service("nvidia-fabricmanager", 41, "nv-fabricmanager", "nvidia1")
    host.commands.on("nvidia-smi --gpu-reset", status=255, output="Unknown Error")
    with pytest.raises(Failed, match="status 255: Unknown Error"):
        host.run(RESET)
    assert host.changes == [
        "nvidia-smi -i GPU-aa -pm 0",
        "systemctl stop nvidia-persistenced.service",
        "nvidia-smi --gpu-reset -i GPU-aa",
        "systemctl start nvidia-persistenced.service",
        "nvidia-smi -i GPU-bb -pm 0",
        "nvidia-smi -i GPU-aa -pm 1",
    ]


def test_a_gpu_whose_driver_asks_for_a_bus_reset_gets_one(host):
    host.see_driver(gpus=(replace(host.snapshot.gpus[0], recovery_action=6), host.snapshot.gpus[1]))
    host.run(RESET)
    assert host.changes == ["nvidia-smi -r bus -i GPU-aa"]


@pytest.mark.parametrize(("unit", "program"), [("nvsm", "nvsm_core"), ("cuda-dcgm", "nv-hostengine")])
def test_a_dgx_has_its_monitors_stopped_for_a_reset(host, unit, program):
    host.service(unit, 44, program, "nvidia1")
    host.run(RESET)
    assert host.changes == [
        f"systemctl stop {unit}.service",
        "nvidia-smi --gpu-reset -i GPU-aa",
        f"systemctl start {unit}.service",
    ]


def test_a_reset_stops_no_service_that_does_not_hold_its_gpu(host):
    host.see_driver(gpus=tuple(replace(gpu, persistence=True) for gpu in host.snapshot.gpus))
    host.service("nvidia-persistenced", 40, "nvidia-persistenced", "nvidia1")
    host.commands.on("nvidia-smi -i GPU-aa -pm 0", removes="/proc/40/fd/3")
    host.service("nvidia-imex", 43, "nvidia-imex", "nvidiactl")
    host.service("nvidia-mps", 44, "nvidia-cuda-mps-server", "nvidia0")
    host.run(RESET)
    assert host.changes == [
        "nvidia-smi -i GPU-aa -pm 0",
        "nvidia-smi --gpu-reset -i GPU-aa",
        "nvidia-smi -i GPU-aa -pm 1",
    ]


def test_an_exporter_is_stopped_before_the_dcgm_that_it_needs_and_started_after(host):
    host.service("nvidia-dcgm", 42, "nv-hostengine", "nvidia1")
    host.commands.on("systemctl is-active dcgm-exporter.service", output="active")
    host.run(RESET)
    assert (host.changes[0], host.changes[-1]) == tuple(
        f"systemctl {it} dcgm-exporter.service" for it in ("stop", "start")
    )


def test_imex_is_not_stopped_under_work_on_another_gpu(host):
    host.service("nvidia-imex", 43, "nvidia-imex", "nvidia1")
    host.process(500, "python", "nvidia0")
    with pytest.raises(Wait, match="would break process python"):
        host.run(RESET)
    assert host.changes == []


@pytest.mark.parametrize("retired", [True, False], ids=["volta", "ampere"])
@pytest.mark.parametrize("linked", [True, False])
def test_before_ampere_a_gpu_with_nvlinks_is_not_reset_alone(host, retired, linked):
    pages = {"retired": Retired(single_bit=0, double_bit=0, pending=False)} if retired else {}
    host.see_driver(gpus=(replace(host.snapshot.gpus[0], nvlinks=(NvLink(index=0, up=linked),), **pages),))
    if retired and linked:
        with pytest.raises(Skipped, match="before Ampere"):
            host.preflight(RESET)
    else:
        assert host.run(RESET) == "reset GPU-aa"


def test_gkes_nvidia_smi_is_found(host):
    folder = host.root / "home/kubernetes/bin/nvidia/bin"
    folder.mkdir(parents=True)
    (host.root / "usr/bin/nvidia-smi").rename(folder / "nvidia-smi")
    host.run(RESET)
    assert host.changes == ["nvidia-smi --gpu-reset -i GPU-aa"]


def test_nvidia_drm_is_unloaded_for_a_reset_and_loaded_again_when_that_fails(host):
    host.write(MODESET, "Y\n")
    host.commands.on("nvidia-smi --gpu-reset", status=255)
    with pytest.raises(Failed):
        host.run(RESET)
    assert host.changes == ["rmmod nvidia_drm", "nvidia-smi --gpu-reset -i GPU-aa", "modprobe nvidia_drm"]


def test_a_driver_containers_nvidia_drm_is_loaded_from_there(host):
    host.write(MODESET, "Y\n")
    host.see_driver(containerized=True)
    host.run(RESET)
    assert host.changes[-1] == "chroot /run/nvidia/driver modprobe nvidia_drm"


def test_an_nvidia_drm_that_cannot_go_and_come_back_rules_out_a_reset(host):
    host.write(MODESET, "Y\n")
    host.commands.on("modprobe --show-depends nvidia_drm", status=1)
    with pytest.raises(Skipped, match="could not be loaded again"):
        host.preflight(RESET)
    host.modules(2, nvidia_drm=())
    with pytest.raises(Skipped, match="in use"):
        host.preflight(RESET)


def test_a_jobs_name_cannot_turn_a_reset_into_a_reboot(host):
    target = replace(host.gpu, reason="xid-109", summary="xid-109: The GPU timed out (fell-off xid 79, pid 7)")
    assert host.run(RESET, target) == "reset GPU-aa"


@pytest.mark.parametrize("uuid", ["0", "GPU-aa,GPU-bb", "GPU-replaced"])
def test_nothing_but_the_gpus_own_uuid_is_reset(host, uuid):
    with pytest.raises(Skipped):
        host.run(RESET, replace(host.gpu, uuid=uuid))
    assert host.changes == []


def test_a_driver_containers_gpu_is_reset_with_its_own_tool_and_never_reloaded(host):
    host.see_driver(containerized=True)
    host.write("run/nvidia/driver/usr/bin/nvidia-smi")
    with pytest.raises(Skipped, match="GPU Operator"):
        host.run(RELOAD)
    host.run(RESET)
    assert host.changes == ["chroot /run/nvidia/driver nvidia-smi --gpu-reset -i GPU-aa"]


def test_a_reload_goes_down_and_up_in_dependency_order_with_services_outermost(host):
    host.modules(nvidia=("nvidia_modeset",), nvidia_modeset=("nvidia_drm",), nvidia_drm=(), drm=("nvidia_drm",))
    host.service("nvidia-fabricmanager", 41, "nv-fabricmanager", "nvidia-nvswitch0")
    host.service("nvidia-dcgm", 42, "nv-hostengine", "nvidiactl")
    host.run(RELOAD)
    loads = ["modprobe nvidia", "modprobe nvidia_modeset", "modprobe nvidia_drm"]
    assert host.changes == [
        "systemctl stop nvidia-dcgm.service",
        "systemctl stop nvidia-fabricmanager.service",
        "modprobe -r nvidia_drm",
        "modprobe -r nvidia_modeset",
        "modprobe -r nvidia",
        *loads,
        *loads,  # the undo, which finds them loaded
        "systemctl start nvidia-fabricmanager.service",
        "systemctl start nvidia-dcgm.service",
    ]


@pytest.mark.slow
def test_a_holder_is_named_before_anything_is_unloaded(host):
    host.service("nvidia-imex", 43, "nvidia-imex", "nvidiactl")
    host.process(900, "train", "nvidia-uvm", POD)
    with pytest.raises(Refused, match=r"held by train \(pid 900, pod 0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0\)$"):
        host.run(RELOAD)
    assert host.changes == []


@pytest.mark.slow
def test_a_service_that_does_not_let_go_is_started_again_and_the_ladder_climbs(host):
    host.service("nvidia-imex", 43, "nvidia-imex", "nvidiactl")
    host.commands.on("systemctl stop")
    with pytest.raises(Skipped, match="held by nvidia-imex"):
        host.run(RELOAD)
    assert host.changes == ["systemctl stop nvidia-imex.service", "systemctl start nvidia-imex.service"]


def test_references_that_no_process_explains_stop_a_reload(host):
    host.modules(350, nvidia=())
    with pytest.raises(Refused, match=r"nvidia \(350\)"):
        host.run(RELOAD)
    assert host.changes == []


def test_an_unload_that_fails_leaves_no_half_stack(host):
    host.modules(nvidia=("nvidia_uvm",), nvidia_uvm=(), gdrdrv=())
    host.commands.on("modprobe -r gdrdrv", status=1, output="FATAL: Module gdrdrv is in use.")
    with pytest.raises(Failed, match="in use"):
        host.run(RELOAD)
    assert host.changes == [
        "modprobe -r nvidia_uvm",
        "modprobe -r gdrdrv",
        "modprobe nvidia",
        "modprobe gdrdrv",
        "modprobe nvidia_uvm",
    ]


def test_a_module_that_could_not_be_loaded_again_is_not_unloaded(host):
    host.commands.on("modprobe --show-depends nvidia_uvm", status=1)
    with pytest.raises(Skipped, match="nvidia_uvm"):
        host.run(RELOAD)
    assert host.changes == []


def test_another_vendors_module_is_not_reloaded(host):
    with pytest.raises(Skipped, match="no NVIDIA module"):
        host.run(RELOAD, Target(kind="module", subject="mlx5_ib"))


def test_another_gpu_that_is_lost_rules_out_a_reload(host):
    host.see_driver(unread=(UnreadGpu(index=2, error="GPU is lost", lost=True),))
    with pytest.raises(Skipped, match="off the bus"):
        host.run(RELOAD)


@both
@pytest.mark.parametrize("change", [{"reason": "xid-79"}, {"reason": "nvrm-fell-off-bus"}, {"subject": "0000:99:00.0"}])
def test_a_gpu_off_the_bus_is_left_for_a_reboot(host, remedy, change):
    with pytest.raises(Skipped, match="off the bus"):
        host.run(remedy, replace(host.gpu, **change))


@both
def test_nothing_is_touched_while_smids_own_nvml_process_is_stuck(host, remedy):
    host.nvml_closes = False
    with pytest.raises(Failed, match="NVML"):
        host.run(remedy)
    assert host.changes == []


@both
def test_a_cancelled_step_changes_nothing(host, remedy):
    host.cancel.set()
    with pytest.raises(Cancelled):
        host.run(remedy)
    assert host.changes == []


@both
def test_a_tree_without_commands_is_skipped(bare, remedy):
    with pytest.raises(Skipped, match="not installed"):
        bare.run(remedy)
