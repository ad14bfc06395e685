"""The deb, the rpm and the tar file, unpacked. They are installed in the guest alone."""

import json
import os
import re
import ssl
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from smid import __version__
from smid.cli.group import COMMANDS
from tests.lab.install import need_debian
from tests.lab.packages import need_package
from tests.lab.plugin import build_plugin
from tests.lab.smid import Smid
from tests.lab.wait import until

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(1200)]
NAMES = [name for section in COMMANDS.values() for name in section]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """The tar file's one folder."""
    folder = tmp_path_factory.mktemp("tar") / "any place"
    folder.mkdir()
    run("tar", "-xf", need_package("tar.gz"), "-C", folder)
    [only] = folder.iterdir()
    return only


def test_each_is_under_100_mb_and_numbered_by_its_build():
    deb, rpm, tar = map(need_package, ("deb", "rpm", "tar.gz"))
    assert max(file.stat().st_size for file in (deb, rpm, tar)) < 100e6
    version = run("dpkg-deb", "--field", deb, "Version").strip()
    assert re.fullmatch(rf"{re.escape(__version__)}-20\d{{12}}", version)
    assert (run("rpm", "-qp", "--queryformat=%{version}-%{release}", rpm), version in tar.name) == (version, True)


def test_the_rpm_has_the_debs_files_all_roots_and_runs_the_same_commands():
    deb, rpm = need_package("deb"), need_package("rpm")
    listed = re.findall(r"(?m)^(\S+) (\S+) .*? \.(/.*?)(?: -> .*)?$", run("dpkg-deb", "--contents", deb))
    assert {owner for _, owner, _ in listed} == {"root/root"}
    assert [path for mode, _, path in listed if mode[0] != "l" and mode[4:] not in ("r--r--", "r-xr-x")] == []
    in_deb = {(mode, owner, path.replace("vendor-completions", "site-functions")) for mode, owner, path in listed}
    form = "--queryformat=[%{filemodes:perms} %{fileusername}/%{filegroupname} %{filenames}\n]"
    in_rpm = {tuple(line.split(" ", 2)) for line in run("rpm", "-qp", form, rpm).splitlines()}
    assert {file for file in in_deb ^ in_rpm if file[0][0] != "d"} == set()

    scripts = "".join(run("dpkg-deb", "--info", deb, name) for name in ("postinst", "prerm"))
    commands = [sorted(re.findall(r"/opt/smid/.*", text)) for text in (scripts, run("rpm", "-qp", "--scripts", rpm))]
    assert commands[0] == commands[1] != []


def test_it_asks_no_more_of_a_host_than_rocky_8_has(top):
    binaries = [*top.rglob("*.so"), *top.rglob("*.so.*"), top / "libexec/python/bin/python3"]
    said = run("readelf", "--version-info", "--dynamic", *binaries)
    for library, newest in (("GLIBC", (2, 28)), ("GLIBCXX", (3, 4, 25))):
        assert max(tuple(map(int, it.split("."))) for it in re.findall(rf"Name: {library}_([\d.]+)", said)) <= newest
    needed = set(re.findall(r"Shared library: \[(.*)\]", said)) - {file.name for file in binaries}
    assert [
        name for name in needed if not re.match(r"(lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)\.|ld-linux)", name)
    ] == []


def test_the_daemon_and_a_plug_in_added_offline_run_through_a_link_whatever_python_the_user_has(top, tmp_path):
    wheel = build_plugin(tmp_path)
    run("unshare", "--map-root-user", "--net", top / "bin/pip", "install", "--no-index", wheel, umask=0o077)
    with zipfile.ZipFile(wheel) as files:
        assert all(next(top.glob(f"**/site-packages/{name}")).stat().st_mode & 0o004 for name in files.namelist())
    before = set(top.rglob("*"))

    (tmp_path / "link").symlink_to(top / "bin/smid")
    (tmp_path / "msgspec.py").write_text("raise SystemExit('the user has a package of this name')")
    smid = Smid(tmp_path / "host", tmp_path / "link")
    smid.env = smid.nvml.env | {"PYTHONPATH": str(tmp_path), "PYTHONHOME": "/nowhere", "PATH": "/nowhere"}
    smid.tree.write("proc/sys/vm/nr_hugepages", 1)
    try:
        status = smid.start("faulty")
        assert [incident["reason"] for incident in status["incidents"]] == ["hugepages-too-few"]
        until(lambda: [gpu["verdict"] for gpu in smid.status()["gpus"]] == ["healthy"] * 8)
    finally:
        smid.stop()
        assert set(top.rglob("*")) == before  # or removing the package would leave files behind
        run(top / "bin/pip", "uninstall", "--yes", "smid-hugepages")


class Refuse(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_error(403)

    do_POST = do_GET


@pytest.fixture
def server(tmp_path):
    """Behind TLS, with a certificate of its own in `ca`."""
    ca, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=site -days 1 -addext subjectAltName=IP:127.0.0.1"
    run(need_debian("openssl"), *request.split(), "-out", ca, "-keyout", key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as made:
        made.socket = tls.wrap_socket(made.socket, server_side=True)
        made.asked, made.ca, made.url = [], ca, f"https://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.05]).start()
        yield made
        made.shutdown()


@pytest.mark.parametrize(
    ("bundle", "trusted"),
    [("ssl/certs/ca-certificates.crt", True), ("pki/ca-trust/extracted/pem/tls-ca-bundle.pem", True), ("other", False)],
)
@pytest.mark.parametrize("client", ["elasticsearch", "kubernetes", "ufm"])
def test_every_client_trusts_the_hosts_authorities(top, server, client, bundle, trusted, tmp_path):
    (tmp_path / "etc" / bundle).parent.mkdir(parents=True)
    (tmp_path / "etc" / bundle).write_bytes(server.ca.read_bytes())
    (tmp_path / "smid.toml").write_text(f'[elasticsearch]\nurl = "{server.url}"\n')
    kubeconfig = {
        "clusters": [{"name": "a", "cluster": {"server": server.url}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "current-context": "a",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    argv = {
        "elasticsearch": ["events", "--cluster", "--config=smid.toml"],
        "kubernetes": ["fleet", "--kubeconfig=kubeconfig"],
        "ufm": ["fabric", f"--ufm={server.url}"],
    }[client]
    with_own_etc = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind etc /etc && exec "$@"', "sh"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "SMID_UFM_TOKEN": "token"}
    done = subprocess.run(
        [*with_own_etc, top / "bin/smid", *argv], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert (bool(server.asked), "certificate" in done.stderr.lower()) == (trusted, not trusted), done.stderr


@pytest.mark.parametrize(("line", "offered"), [("smid ''", NAMES), ("smid test --level b", ["burn-in"])])
def test_bash_completes_commands_and_their_values(top, line, offered):
    script = f"""
        source "$1"
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $(complete -p smid | sed 's/.*-F //')
        echo "${{COMPREPLY[@]}}"
    """
    env = {"PATH": f"{top}/bin:{os.environ['PATH']}"}
    assert run("bash", "-c", script, "bash", top / "share/bash-completion/completions/smid", env=env).split() == offered


def test_the_man_page_has_every_command_and_its_options(top):
    argv = [need_debian("man"), "--warnings", "--local-file", top / "share/man/man1/smid.1.gz"]
    shown = subprocess.run(argv, env=os.environ | {"LC_ALL": "C.UTF-8"}, capture_output=True, text=True, check=True)
    assert shown.stderr == ""
    sections = dict(re.findall(r"(?ms)^   smid (\S+)(.*?)(?=^ {0,3}\S)", shown.stdout))
    assert list(sections) == NAMES
    assert "--level [quick|standard|burn-in]" in sections["test"]
    assert "--for-package" not in shown.stdout


def test_the_manual_and_the_chart_come_along(top):
    for name in ("README.md", "docs/install.md", "deploy/rbac.yaml", "deploy/helm/smid/Chart.yaml"):
        assert (top / "share/doc/smid" / name).is_file()
