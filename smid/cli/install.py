"""`smid install` and `smid uninstall`."""

import os
import shutil
from pathlib import Path

import click

from .. import __version__
from ..daemon import install as service
from ..daemon.install import DROP_INS, UNIT, systemctl
from ..model.errors import SmidError
from ..model.paths import DEFAULT_PATH
from ..model.settings import Settings
from ..model.text import printable
from ..store import spare, unsaved
from ..store.reader import FILE_NAME
from ..support.settings_file import load_settings
from .common import config_path_option, confirmed

# For the scripts of the deb and the rpm, which ask nothing and may run where systemd does not.
_for_package_option = click.option("--for-package", is_flag=True, hidden=True)


@click.command()
@config_path_option
@click.option("--dry-run", is_flag=True, help="Only print the unit.")
@_for_package_option
def install(config: Path | None, dry_run: bool, for_package: bool) -> None:
    """Install the systemd service, and start it.

    Settings, history and an earlier --config are kept, so run it after an upgrade too.
    """
    from ..extensions.loading import load_catalog

    if not (dry_run or for_package):
        service.need_root_and_systemd()
    config, program = config or service.installed_config(), service.this_program()
    if for_package:
        _need_old_plugins(Path(program[0]).parents[1])
    # Bad settings must not take down a daemon that runs.
    settings = load_catalog(load_settings(config)).settings
    unit = service.unit_text(program, config, settings)
    if dry_run:
        click.echo(unit, nl=False)
        return
    if for_package and (UNIT.is_symlink() or not shutil.which("systemctl")):
        click.echo("smid is not started: its service is masked, or there is no systemd.")
        return
    os.umask(0o022)  # reading needs no root
    # An upgrade of the package leaves a service off that someone has stopped or disabled.
    switch_on = not (for_package and UNIT.exists())
    service.write_unit(unit)
    click.echo(f"Wrote {UNIT}, which runs {' '.join(program)}.")
    if config is None:
        click.echo(f"{'Wrote' if service.write_first_settings() else 'Kept'} {DEFAULT_PATH}.")
    settings.state_dir.mkdir(parents=True, exist_ok=True)
    if switch_on:
        systemctl("enable", UNIT.name)
    if service.systemd_runs() and not systemctl("restart" if switch_on else "try-restart", UNIT.name, check=False):
        raise SmidError("the service is installed, but did not start; `journalctl -u smid` says why")
    at_boot = "starts at boot" if systemctl("is-enabled", UNIT.name, check=False) else "does not start at boot"
    if service.systemd_runs() and systemctl("is-active", UNIT.name, check=False):
        click.echo(f"smid {__version__} is running in {settings.mode} mode, and {at_boot}. `smid` shows what it sees.")
    else:
        click.echo(f"smid {__version__} is not running now, and {at_boot}.")
    if Path(__file__).stat().st_uid != 0:
        click.echo("Warning: this installation is not root's, so its owner can now run anything as root.", err=True)


def _need_old_plugins(folder: Path) -> None:
    """A package takes the place of a venv in its folder. That must not end a site's checks unnoticed."""
    if lacking := service.plugins_left_behind(folder):
        raise SmidError(
            f"the venv that was in {folder} has plug-ins that this package lacks ({', '.join(lacking)}), so the service"
            f" was left as it is; add each with `{folder}/bin/pip install WHEEL`, or remove {folder}/lib to do without"
            " them, and install the package again"
        )


@click.command()
@config_path_option
@click.option("--keep-data", is_flag=True, help="Keep the settings and the history.")
@click.option("--force", is_flag=True, help="Go on even if smid's marks cannot be taken off the node.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@_for_package_option
def uninstall(config: Path | None, keep_data: bool, force: bool, yes: bool, for_package: bool) -> None:
    """Remove the service, and smid's marks on the node.

    A node that is out for a fault or a hold stays cordoned or drained, for you to put back.
    """
    config = config or service.installed_config()
    if for_package:
        _uninstall_with_package(config)
        return
    service.need_root_and_systemd()
    settings = load_settings(config)
    data = "" if keep_data else f", all of {DEFAULT_PATH.parent} and the history in {settings.state_dir}"
    question = f"Take smid's marks off {settings.node_name}, and remove the service{data}?"
    if not (yes or confirmed(printable(question))):
        raise SmidError("nothing was done")
    was_running = systemctl("is-active", UNIT.name, check=False)
    if was_running or UNIT.exists():
        systemctl("stop", UNIT.name)
    try:
        _leave(config, force)
    except SmidError as error:
        if was_running:
            systemctl("start", UNIT.name, check=False)
        raise SmidError(f"{error}; nothing was removed (--force goes on without this)") from error
    service.remove_unit()
    if keep_data:
        click.echo(f"Removed the service. The settings and the history in {settings.state_dir} are kept.")
        return
    service.remove_folder(DROP_INS)
    for folder in {settings.state_dir, Settings().state_dir}:  # systemd makes the usual one in any case
        service.remove_state(folder, FILE_NAME, spare.FILE_NAME)
    unsaved.refuge_of(settings.socket).unlink(missing_ok=True)
    service.remove_folder(Settings().socket.parent)
    service.remove_folder(DEFAULT_PATH.parent)
    click.echo(f"Removed the service{data}.")


def _uninstall_with_package(config: Path | None) -> None:
    """Keeps the data. Neither bad settings nor a dead scheduler may keep a package from being removed."""
    if service.installed_command()[:1] != service.this_program():
        return  # there is no service, or it is another installation's
    if service.systemd_runs():
        systemctl("stop", UNIT.name)
        _leave(config, force=True)
    service.remove_unit()


def _leave(config: Path | None, force: bool) -> None:
    from .leave import leave_cluster

    try:
        for line in leave_cluster(load_settings(config)):
            click.echo(printable(line))
    except SmidError as error:
        if not force:
            raise
        click.echo(printable(f"smid's marks may still be on the node: {error}"), err=True)
