import gzip
import io
import json
import random
import re

import msgspec
import pytest
import yaml

from smid.fabric import manifests, report, slurm
from smid.fabric.ibnetdiscover import MAX_BYTES, MAX_LINES, read_dump
from smid.model.errors import SmidError
from tests.fabric.plans import fabric_of, output, refusal, two_racks

DUMP = two_racks().dump()
SLURM_LINE = re.compile(r"SwitchName=[a-z0-9-]{1,63} (Nodes=[\w.,\[\]-]+|Switches=[a-z0-9,-]+)", re.ASCII)


@pytest.mark.parametrize(
    "saved",
    [
        DUMP.replace("\n", "\r\n").encode("utf-8-sig"),
        DUMP.encode("utf-16"),
        gzip.compress(DUMP.encode()),
        "".join(f"    {line}  \n" for line in DUMP.expandtabs().splitlines()).encode(),
        f"[root@ufm ~]# ibnetdiscover\nibwarn: [71] mad_rpc: timeout\n{DUMP}[root@ufm ~]# ".encode(),
        "".join(f"> > {line}\n" for line in DUMP.splitlines()).encode(),
        (DUMP * 2).encode(),
        f"Switch1# ibnetdiscover\n{DUMP}Switch1# ".replace("\t", "").encode(),
        re.sub(r"(?m)^([^#\n]*)", lambda before: "".join(before[1].split()), DUMP).encode(),
        DUMP.replace("\t", "^I").encode(),
        DUMP.replace("\t", "#011").encode(),
        DUMP.replace("\t", "\x1b[3C").replace("\n", "\x1b[K\r\n\x1b[0m").encode(),
    ],
    ids=[
        "windows",
        "powershell",
        "gzip",
        "pasted",
        "prompts",
        "quoted",
        "twice",
        "no-tabs",
        "no-blanks",
        "cat",
        "syslog",
        "escapes",
    ],
)
def test_a_dump_reads_the_same_however_it_was_saved(saved):
    assert fabric_of(saved) == two_racks().fabric()


def test_a_dump_cut_at_any_line_is_refused_or_whole():
    lines, expected, refused = DUMP.encode().splitlines(keepends=True), two_racks().fabric(), 0
    for end in range(len(lines)):
        try:
            assert fabric_of(b"".join(lines[:end])) == expected
        except SmidError:
            refused += 1
    assert 0 < refused < len(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no switch"),
        ('{"nodes": []}', "found no switch"),
        ('Switch 4 "S-12"\n', "line 1: this is not how"),
        (re.sub("Switch.*\n", "", DUMP, count=1), "line 6: a port comes before"),
        (DUMP + two_racks().move("a1 mlx5_0", "b-rail0").dump(), "leads to two devices"),
    ],
    ids=["empty", "json", "short-guid", "no-record", "mixed"],
)
def test_a_bad_dump_is_refused_in_one_line(text, message):
    assert message in refusal("--from", "-", stdin=text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "count"), [(b"#" * 65535 + b"\n", MAX_BYTES // 65536 + 1), (b"\n", MAX_LINES + 1)], ids=["bytes", "lines"]
)
def test_a_dump_past_the_limits_is_refused_even_when_compressed(line, count):
    with pytest.raises(SmidError, match="at most 64 MiB"):
        read_dump(io.BytesIO(gzip.compress(line * count, 1)), "dump")


@pytest.mark.parametrize("form", ["table", "json", "slurm-tree", "volcano"])
def test_names_in_a_dump_stay_text(form):
    plan = two_racks()
    plan.descriptions = {
        "a-rail0": 'x Nodes=ALL # "\x1b[2J: {[red]}\\',
        "spine1": "!!python/object \u202e\x9b" + "s" * 200,
        "a1 mlx5_0": "gpu[1-999] mlx5_0",
        "a2 mlx5_0": "\x1b]0;title\x07 HCA-1",
    }
    shown = output("--from", "-", "--format", form, stdin=plan.dump())
    assert shown.replace("\n", "").isprintable()
    if form == "slurm-tree":
        assert all(map(SLURM_LINE.fullmatch, shown.splitlines()[1:]))
    elif form == "volcano":
        assert [it["spec"]["tier"] for it in yaml.safe_load_all(shown)] == [1, 1, 2]
    elif form == "json":
        assert len(json.loads(shown)["unmatched"]) == 2
    else:
        assert "Left out 2 adapters" in shown


def mutated(rng, lines):
    lines = list(lines)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(lines))
        line, cut = lines[at], rng.randint(0, len(lines[at]))
        junk = rng.choice(
            [b'"', b"[", b"]", b"#", b"=", b",", b"\0", b"\x1b", b"9" * 5000, "٣²".encode(), rng.randbytes(3)]
        )
        lines[at : at + 1] = rng.choice(
            [
                [],
                [line, rng.choice(lines)],
                [line[:cut]],
                [line[:cut] + junk + line[cut:]],
                [line.replace(b'"S-', b'"H-')],
                [line.replace(b'"H-', rng.choice([b'"S-', b'"R-']))],
            ]
        )
    return b"\n".join(lines)


@pytest.mark.slow
def test_a_damaged_dump_gives_a_sound_tree_or_one_clear_line():
    rng, lines, trees = random.Random(5), DUMP.encode().splitlines(), 0
    for _ in range(1500):
        try:
            fabric = fabric_of(mutated(rng, lines))
        except SmidError as error:
            assert str(error).isprintable()
            continue
        trees += 1
        hosts = [host for leaf in fabric.leaves for host in leaf.hosts]
        children = [child for spine in fabric.spines for child in spine.children]
        names = [it.name for it in fabric.leaves + fabric.spines]
        assert len(set(hosts)) == len(hosts)
        assert sorted(children + fabric.roots()) == sorted(set(names)) == sorted(names)
        assert all(map(SLURM_LINE.fullmatch, slurm.tree_conf(fabric).splitlines()[1:]))
        assert all(line.isprintable() for line in report.flaws(fabric))
        assert msgspec.json.encode([fabric, manifests.hyper_nodes(fabric, {})]).decode().isprintable()
    assert 300 < trees < 1400
