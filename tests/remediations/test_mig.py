import pytest
from msgspec.structs import replace

from smid.model.snapshot import Operators
from smid.remediations.reload_nvidia import REMEDIATION as RELOAD
from smid.remediations.reset_gpu import REMEDIATION as RESET
from smid.remediations.restore_mig import REMEDIATION as RESTORE
from smid.repair.remediation import Refused, Skipped

LAYOUT = ("1g.10gb", "3g.40gb", "1g.20gb")
BROKEN, SOUND = "0000:18:00.0", "0000:2a:00.0"


def made(uuid, profiles="3g.40gb,1g.20gb,1g.10gb"):
    return [f"nvidia-smi -i {uuid} -mig 1", f"nvidia-smi mig -i {uuid} -cgi {profiles} -C"]


def see_layouts(host, *layouts):
    gpus = zip(host.snapshot.gpus, layouts, strict=True)
    host.see_driver(gpus=tuple(replace(gpu, mig=bool(layout), mig_profiles=layout) for gpu, layout in gpus))


def listing(*layouts):
    """As `nvidia-smi -L` prints it, but on one line."""
    return " ".join(
        f"GPU {index}: NVIDIA H100 80GB HBM3 (UUID: {uuid})"
        + "".join(f"  MIG {name}     Device  {at}: (UUID: MIG-{at})" for at, name in enumerate(layout))
        for index, (uuid, layout) in enumerate(zip(("GPU-aa", "GPU-bb"), layouts, strict=True))
    )


def test_a_reset_gpu_alone_gets_its_layout_back_before_its_clients_start(host):
    see_layouts(host, LAYOUT, LAYOUT)
    host.commands.on("nvidia-smi -L", output=listing((), LAYOUT))
    host.service("nvidia-dcgm", 42, "nv-hostengine", "nvidia1")
    assert host.run(RESET) == "reset GPU-aa, and put back the MIG layout of GPU-aa"
    assert host.changes[1:] == [
        "nvidia-smi --gpu-reset -i GPU-aa",
        *made("GPU-aa"),
        "systemctl start nvidia-dcgm.service",
    ]


def test_a_layout_that_survived_is_not_made_twice(host):
    see_layouts(host, LAYOUT, ())
    host.commands.on("nvidia-smi -L", output=listing(LAYOUT[::-1], ()))
    host.run(RESET)
    assert host.changes == ["nvidia-smi --gpu-reset -i GPU-aa"]


def test_a_gpu_that_no_longer_answers_gets_the_layout_that_smid_remembers(host):
    host.see_driver(gpus=host.snapshot.gpus[1:])
    host.mig = {BROKEN: LAYOUT}
    host.run(RESET)
    assert host.changes[1:] == made("GPU-aa")


def test_a_reload_puts_back_every_layout_and_one_that_fails_stops_the_repair_but_not_the_others(host):
    see_layouts(host, LAYOUT, ("7g.80gb",))
    host.commands.on("nvidia-smi mig -i GPU-aa", status=1, output="Insufficient Resources")
    with pytest.raises(Refused, match=r"GPU-aa \(1g.10gb, 3g.40gb, 1g.20gb\).*Insufficient Resources"):
        host.run(RELOAD)
    assert [it for it in host.changes if it.startswith("nvidia-smi")] == [*made("GPU-aa"), *made("GPU-bb", "7g.80gb")]


def test_divided_instances_are_left_to_a_person(host):
    see_layouts(host, ("1c.3g.40gb", "2c.3g.40gb"), ())
    with pytest.raises(Refused, match=r"1c\.3g\.40gb"):
        host.run(RESET)
    assert host.changes == ["nvidia-smi --gpu-reset -i GPU-aa"]


def test_under_dra_instances_that_went_with_their_claims_are_not_made_again(host):
    see_layouts(host, LAYOUT, ())
    host.see(operators=Operators(dra=True))
    host.commands.on("nvidia-smi -L", output=listing((), ()))
    assert host.run(RESET) == "reset GPU-aa"


def test_under_dra_instances_that_outlast_the_drain_are_made_again(host):
    see_layouts(host, LAYOUT, ())
    host.see(operators=Operators(dra=True))
    host.commands.on("nvidia-smi -L", output=listing(LAYOUT, ()))
    host.commands.on("nvidia-smi --gpu-reset", removes="/usr/bin/nvidia-smi")
    with pytest.raises(Refused, match=r"GPU-aa \(1g.10gb, 3g.40gb, 1g.20gb\)"):
        host.run(RESET)


def test_after_a_reboot_one_remedy_puts_back_every_lost_layout(host):
    see_layouts(host, (), ())
    host.mig = {BROKEN: LAYOUT, SOUND: ("7g.80gb",)}
    host.run(RESTORE)
    assert host.changes == [*made("GPU-aa"), *made("GPU-bb", "7g.80gb")]


def test_a_gpu_that_has_instances_or_never_had_any_is_left_alone(host):
    see_layouts(host, ("7g.80gb",), ())
    host.mig = {BROKEN: LAYOUT}
    with pytest.raises(Skipped, match="no GPU has lost"):
        host.run(RESTORE)


def test_a_layout_that_cannot_be_made_is_no_reason_to_climb(host):
    see_layouts(host, (), ())
    host.mig, host.nvml_closes = {BROKEN: LAYOUT}, False
    with pytest.raises(Refused, match="NVML"):
        host.run(RESTORE)
    (host.root / "usr/bin/nvidia-smi").unlink()
    with pytest.raises(Refused, match="not installed"):
        host.preflight(RESTORE)
