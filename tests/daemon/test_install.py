"""The unit's text. Installing it is tested in the guest alone."""

import tomllib
from pathlib import Path

import msgspec
import pytest

from smid.daemon import install
from smid.daemon.install import remove_folder, remove_state, shipped, unit_text
from smid.model.errors import SmidError
from smid.model.settings import Mode, NfdSettings, Settings, decode_setting


def changed_lines(program, config=None, **settings):
    original = shipped("smid.service").splitlines()
    return [line for line in unit_text(program, config, Settings(**settings)).splitlines() if line not in original]


def test_only_the_command_differs_from_the_shipped_unit():
    assert changed_lines(["/opt/smid/bin/smid"]) == ["ExecStart=/opt/smid/bin/smid run"]


def test_paths_with_spaces_are_quoted():
    lines = changed_lines(["/opt/my tools/smid"], Path("/etc/gpu health.toml"))
    assert lines == ['ExecStart="/opt/my tools/smid" run --config "/etc/gpu health.toml"']


@pytest.mark.parametrize("config", [None, Path("/etc/gpu health.toml")])
def test_the_installed_unit_says_which_settings_it_was_given(config, tmp_path, monkeypatch):
    monkeypatch.setattr(install, "UNIT", tmp_path / "smid.service")
    assert (install.installed_command(), install.installed_config()) == ([], None)
    install.UNIT.write_text(unit_text(["/opt/my tools/smid"], config, Settings()))
    assert (install.installed_command()[0], install.installed_config()) == ("/opt/my tools/smid", config)


def test_folders_that_the_settings_move_become_writable():
    moved = {"state_dir": Path("/srv/smid"), "socket": Path("/run/other/smid.sock"), "nfd": NfdSettings(path="/a b/c")}
    assert changed_lines(["/bin/smid"], **moved)[1:] == ['ReadWritePaths="-/a b"', "ReadWritePaths=-/srv/smid"]


@pytest.mark.parametrize("program", ["/opt/100%/smid", "/opt/$HOME/smid", "/opt/a\nUser=x", "/opt/a\\1", "/tmp/v/smid"])
def test_a_path_that_systemd_would_misread_or_hide_is_refused(program):
    with pytest.raises(SmidError, match="choose"):
        changed_lines([program])


def test_the_first_settings_observe_and_their_examples_are_valid():
    text = shipped("smid.toml")
    assert tomllib.loads(text) == {"mode": Mode.OBSERVE}
    examples = [line[2:] for line in text.splitlines() if line.startswith("# [") or (line[:1] == "#" and " = " in line)]
    settings = msgspec.convert(tomllib.loads("\n".join(examples)), Settings, dec_hook=decode_setting)
    assert all((settings.kubernetes, settings.slurm, settings.elasticsearch, settings.alerts))


def test_removal_spares_the_files_of_others(tmp_path):
    state, link = tmp_path / "state", tmp_path / "link"
    state.mkdir()
    link.symlink_to(state)
    for name in ("smid.db", "smid.db-wal", "smid.db.corrupt-1", "lock", "theirs"):
        (state / name).touch()
    remove_folder(link)
    remove_state(state, "smid.db")
    assert sorted(tmp_path.rglob("*")) == [state, state / "theirs"]
