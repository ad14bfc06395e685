import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from smid.extensions.loading import load_catalog
from smid.model.errors import SmidError
from smid.model.settings import Limit, Settings, Table
from smid.support.settings_file import load_settings

CLEAN = 'mode = "cordon"\n\n[budget]\ncordoned = "5%"\n\n[reasons.xid-43]\ncount = 3\nwindow = "10m"\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "smid.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_catalog(load_settings(path)).settings

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "  \n    "),
        CLEAN.replace(" = ", "\u00a0=\u00a0"),
        CLEAN.replace("\n", "\n\u200b"),
        CLEAN.rstrip(),
        CLEAN.replace('"10m"', "600"),
        CLEAN.replace("5%", "5 %"),
    ],
)
def test_settings_as_people_save_them_read_as_clean_ones(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('mdoe = "cordon"', "unknown key mdoe"),
        ("[host]\nrot = '/'", "unknown key host.rot"),
        ("[checks.ecc]\nenbled = false", "unknown key checks.ecc.enbled"),
        ("[checks.kublet]\nenabled = false", "did you mean 'kubelet'"),
        ("[reasons.remap-pendng]\nseverity = 'info'", "did you mean 'remap-pending'"),
        ("[reasons.remap-pending]\ncount = 2", "set `after`"),
        ('mode = "fix"', "mode: it cannot be 'fix'; write one of observe, cordon, repair"),
        ("[reasons.xid-43]\ncount = '3'", "reasons.xid-43.count: Expected `int`"),
        ("[budget]\ncordoned = 0.1", "is no limit"),
        ("[budget]\ncordoned = '150%'", "is no limit"),
        ("[host]\ninterval = 0", "at least"),
        ("[host]\ninterval = '5 weeks'", "is no duration"),
        ("[metrics]\nlisten = '9835'", "HOST:PORT"),
        ("[elasticsearch]\nurl = 'https://me:secret@es:9200'", "elasticsearch.url: write an address"),
        ("[alerts]\nalertmanager = ['am:9093']", "alertmanager[0]: write an address"),
        ("node_name = 'gpu 17'", "node_name: write a host name"),
        ("[repair]\ntest = 'nccl-test -g 8'", "repair.test: write a list"),
        ("[kubernetes]\n[slurm]", "one scheduler"),
        ("[[patterns]]\nname = 'x'\nmatch = '('", "no RE2"),
        ("mode = \u201ccordon\u201d", "curly quotes"),
        ("mode = cordon", "line 1"),
        (f"# Zürich\n{CLEAN}".encode("cp1252"), "save it as UTF-8"),
        ("x = " + "[" * 100_000, "nested too deeply"),
        ("a . 'b'." * 20 + "c = 1", "more than 32 parts"),
        ("#" * (2 << 20), "larger than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_settings_name_their_cause(load, content, cause):
    with pytest.raises(SmidError, match=re.escape(cause)) as caught:
        load(content)
    assert "secret" not in str(caught.value)


def test_relative_paths_start_from_the_file(load, tmp_path):
    settings = load('state_dir = "state"\n[kubernetes]\nkubeconfig = "kube"')
    assert (settings.state_dir, settings.kubernetes.kubeconfig) == (tmp_path / "state", tmp_path / "kube")


@pytest.mark.parametrize(
    ("limit", "nodes", "most"), [("10%", 59, 5), ("2%", 10, 1), ("10%", None, 1), ("0", 9, 0), ("7", 3, 7)]
)
def test_a_share_rounds_down_to_at_least_one(limit, nodes, most):
    assert Limit.parse(limit).of(nodes) == most


def test_what_config_shows_reads_back_the_same(smid):
    smid.configure(budget={"cordoned": 3}, scripts=[{"name": "raid", "command": ["/bin/true"]}], elasticsearch={})
    shown = smid.do("config", "show")
    assert tomllib.loads(shown)["checks"]["ecc"]["enabled"] is True
    smid.config.write_text(shown)
    assert smid.do("config") == shown
    assert "is valid" in smid.do("config", "validate")


def keys_of(table):
    for field in msgspec.structs.fields(table):
        yield field.name
        for kind in (field.type, *getattr(field.type, "__args__", ())):
            if isinstance(kind, type) and issubclass(kind, Table):
                yield from keys_of(kind)


def test_the_manual_names_every_key():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    tables = [Settings, *(check.settings for check in load_catalog(Settings()).known)]
    assert [key for table in tables for key in keys_of(table) if not re.search(rf"[`\[.]{key}[`\].]", manual)] == []


@pytest.mark.parametrize("expect", [{"driver": "R570"}, {"mounts": ["home"]}, {"free_gib": {"scratch": 5}}])
def test_a_bad_expectation_says_what_to_write(smid, expect):
    smid.configure(expect=expect)
    assert re.search(rf"expect\.{next(iter(expect))}\S*: write a ", smid.run("config", "validate").stderr)
