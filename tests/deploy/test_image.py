"""The image, with the chart's mounts and settings, on a made-up host with the fake NVML and CUDA."""

import json
import re
import shutil
import subprocess
import tomllib
from urllib.request import urlopen

import pytest

from smid import __version__
from tests.deploy.chart import GPU_NODE, NAMESPACE, TOP, installed
from tests.lab.cuda import FakeCuda
from tests.lab.image import Image
from tests.lab.nvml import ADDRESSES, FakeNvml
from tests.lab.server import Server
from tests.lab.tree import Tree
from tests.lab.wait import free_port, until

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(1800)]
GKE = "home/kubernetes/bin/nvidia/lib64"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder)
    shutil.rmtree(folder)  # pytest would keep those of three runs


class Host:
    """Two GPUs, with the driver's libraries in one of the host's folders."""

    def __init__(self, folder, driver):
        self.tree, self.nvml = Tree(folder / "host"), FakeNvml(folder / "host" / driver, ADDRESSES[:2])
        self.tree.gpus(self.nvml.addresses)
        self.cuda = FakeCuda(self.nvml)
        inside = f"/host/{driver}"
        self.env = {"FAKE_NVML_STATE": f"{inside}/state", "FAKE_CUDA_STATE": f"{inside}/{self.cuda.state.name}"}


def run(command):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=400, check=False)


def mebibytes(folder):
    return int(subprocess.check_output(["du", "-sm", "--apparent-size", folder]).split()[0])


def test_it_is_built_from_every_folder_of_the_package_and_adds_little_to_its_base(image):
    folders = tomllib.loads((TOP / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    assert set(folders) <= set(re.findall(r"^COPY (\S+) \1$", (TOP / "Containerfile").read_text(), re.MULTILINE))
    assert 0 < mebibytes(image.root) - mebibytes(image.base) < 200


def test_the_user_of_the_scorer_can_run_it_and_the_base_has_the_libraries(image):
    version = run(image.command(*image.entrypoint, "--version", mounts={}, env={}, user=65534))
    assert version.stdout == f"smid {__version__}\n", version.stderr
    code = "import pyudev, re2, smid.placement.extender.service; pyudev.Context()"
    loaded = run(image.command("python", "-c", code, mounts={}, env={}, user=65534))
    assert loaded.returncode == 0, loaded.stderr


@pytest.mark.parametrize("driver", ["usr/lib64", "usr/lib/nvidia/tesla", "run/nvidia/driver/usr/lib/x86_64-linux-gnu"])
def test_it_finds_the_hosts_nvml_and_cuda(image, driver, tmp_path):
    host = Host(tmp_path, driver)
    host.tree.write("smid.toml", '[host]\nroot = "/host"\n')
    argv = [*image.entrypoint, "test", "--level=quick", "--config=/host/smid.toml"]
    tested = run(image.command(*argv, mounts={"/host": host.tree.path}, env=host.env))
    assert tested.returncode == 0, tested.stdout + tested.stderr
    assert all(host.cuda.count("opened", gpu) for gpu in (0, 1))


def test_the_charts_pod_publishes_is_scraped_and_takes_out_a_node_that_fails_its_test(image, tmp_path):
    host, port = Host(tmp_path, GKE), free_port()
    with installed(f'metrics.listen = "127.0.0.1:{port}"\ntest.automatic = false\n') as release:
        kube = release.kube
        node = kube.create_node(labels=GPU_NODE)
        pod, token = release.start_pod("smid", node)
        [container] = pod["spec"]["containers"]

        # As the kubelet would make them. /dev stays the container's, since the made-up one has no null.
        folders = {}
        for volume in pod["spec"]["volumes"]:
            if "hostPath" in volume:
                folder, files = host.tree.root / volume["hostPath"]["path"], {}
            elif "configMap" in volume:
                folder, files = tmp_path / "settings", {"smid.toml": release.settings(volume["configMap"]["name"])}
            else:
                folder = tmp_path / "account"
                files = {"token": token, "ca.crt": kube.ca.read_text(), "namespace": NAMESPACE}
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (folder / name).write_text(text)
            folders[volume["name"]] = folder
        mounts = {it["mountPath"]: folders[it["name"]] for it in container["volumeMounts"] if it["name"] != "dev"}
        env = host.env | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(kube.port)}
        env |= {it["name"]: node for it in container["env"] if "spec.nodeName" in str(it)}

        def smid(*argv):
            return image.command(*image.entrypoint, *argv, mounts=mounts, env=env)

        def labels():
            return kube.node(node)["metadata"]["labels"]

        def metrics():
            with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as answer:
                return answer.read().decode()

        with Server(smid(*container["args"]), tmp_path / "daemon.log") as daemon:
            daemon.wait_ready(lambda: labels().get("smid.io/health") == "healthy", 240)
            daemon.wait_ready(lambda: 'smid_node_verdict{verdict="healthy"} 1' in metrics())
            assert labels()["smid.io/gpu.count"] == "2"
            status = json.loads(run(smid("status", "--json")).stdout)
            assert (status["source"], status["node"], status["problems"]) == ("daemon", node, {})

            host.cuda.miscompute(1, "fp32")
            tested = run(smid("test", "--level=quick"))
            assert tested.returncode == 2, tested.stdout + tested.stderr
            until(lambda: labels()["smid.io/health"] == "faulty", 120, "the verdict")
            until(lambda: "smid.io/faulty" in str(kube.node(node)["spec"]), 120, "the taint")
        assert "Traceback" not in daemon.log.read_text()
    assert (host.tree.path / "var/lib/smid/smid.db").exists()
