"""smid as a systemd service: its unit, its settings and its state folder."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import distributions
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from ..model.errors import SmidError
from ..model.paths import DEFAULT_PATH
from ..model.settings import Settings
from ..support.commands import CommandError, run_command

UNIT = Path("/etc/systemd/system/smid.service")
DROP_INS = UNIT.with_name("smid.service.d")
_PRIVATE = ("/tmp", "/var/tmp")  # the service has its own
_SYSTEMCTL_TIMEOUT = 240  # longer than the unit may take to stop and to start


def shipped(name: str) -> str:
    return files("smid.systemd").joinpath(name).read_text()


def this_program() -> list[str]:
    """The command that runs this installation, whatever the PATH."""
    script = Path(sys.argv[0]).resolve()
    return [sys.executable, "-P", "-m", "smid"] if script.name == "__main__.py" else [str(script)]


def unit_text(program: Sequence[str], config: Path | None, settings: Settings) -> str:
    command = [*program, "run", *(["--config", str(config.absolute())] if config else [])]
    text = re.sub(r"(?m)^ExecStart=.*", f"ExecStart={_words(command)}", shipped("smid.service"))
    # The unit's file system is read-only but for the usual places.
    moved = {settings.state_dir, settings.socket.parent} - {Settings().state_dir}
    moved |= {Path(settings.nfd.path).parent} if settings.nfd else set()
    for folder in sorted(folder for folder in moved if not folder.is_relative_to("/run")):
        text = text.replace("ProtectHome=", f"ReadWritePaths={_words([str(folder)], '-')}\nProtectHome=")
    return text


def _words(words: Iterable[str], prefix: str = "") -> str:
    written = []
    for word in words:
        if odd := re.search(r"[^\w @+,.:=/~-]", word):
            raise SmidError(f"a unit cannot name {word}, which has {odd[0]!r} in it; choose a plainer path")
        if any(map(Path(word).is_relative_to, _PRIVATE)):
            raise SmidError(f"the service would not see {word}, since it has a /tmp of its own; choose another folder")
        written.append(f'"{prefix}{word}"' if " " in word else prefix + word)
    return " ".join(written)


def installed_command() -> list[str]:
    """What the installed unit runs, if there is one."""
    found = re.search(r"(?m)^ExecStart=(.*)", UNIT.read_text()) if UNIT.is_file() else None
    return shlex.split(found[1]) if found else []


def installed_config() -> Path | None:
    """The --config that the service was installed with."""
    return next((Path(word) for before, word in pairwise(installed_command()) if before == "--config"), None)


def plugins_left_behind(venv: Path) -> list[str]:
    """Those that a venv of smid's has, and this installation lacks."""
    theirs = distributions(path=[str(folder) for folder in venv.glob("lib/python3*/site-packages")])
    plugins = {it.name for it in theirs if any(point.group.startswith("smid.") for point in it.entry_points)}
    return sorted(plugins - {it.name for it in distributions()})


def systemd_runs() -> bool:
    """Not so where a node's image is built, in a container or a chroot."""
    with suppress(OSError):
        return Path("/run/systemd/system").is_dir() and Path("/proc/1/root").samefile("/")
    return False


def need_root_and_systemd() -> None:
    if os.geteuid() != 0:
        raise SmidError("only root may install or remove the service; try again with sudo")
    if not systemd_runs():
        raise SmidError("systemd is not running here; have your init system start `smid run`")


def systemctl(*arguments: str, check: bool = True) -> bool:
    try:
        done = run_command(["systemctl", *arguments], _SYSTEMCTL_TIMEOUT)
    except CommandError as error:
        raise SmidError(str(error)) from error
    if done.status and check:
        raise SmidError(f"`systemctl {' '.join(arguments)}` failed: {done.output.strip()}")
    return done.status == 0


def write_first_settings() -> bool:
    """False if there are some already."""
    if os.path.lexists(DEFAULT_PATH):
        return False
    DEFAULT_PATH.parent.mkdir(exist_ok=True)
    DEFAULT_PATH.write_text(shipped("smid.toml"))
    return True


def write_unit(text: str) -> None:
    if UNIT.is_symlink():
        raise SmidError(f"{UNIT} is masked or linked by someone; remove that link first")
    UNIT.write_text(text)
    _reload_units()


def remove_unit() -> None:
    if UNIT.exists():
        systemctl("disable", UNIT.name)
        systemctl("reset-failed", UNIT.name, check=False)
        UNIT.unlink()
        _reload_units()


def _reload_units() -> None:
    if systemd_runs():
        systemctl("daemon-reload")


def remove_folder(folder: Path) -> None:
    """One that is smid's alone. Of a link, only the link."""
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)


def remove_state(folder: Path, *names: str) -> None:
    """Only smid's own files, since the settings may name a folder that holds others."""
    for file in [*(file for name in names for file in folder.glob(f"{name}*")), folder / "lock"]:
        file.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
