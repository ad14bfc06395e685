"""`smid install` and `smid uninstall`."""

import os
from pathlib import Path

import click

from ..daemon import install as service
from ..daemon.install import DROP_INS, UNIT, systemctl
from ..model.errors import SmidError
from ..model.settings import Settings
from ..model.text import printable
from ..store import spare, unsaved
from ..store.reader import FILE_NAME
from ..support.settings_file import DEFAULT_PATH, load_settings
from .common import config_path_option, confirmed


@click.command()
@config_path_option
@click.option("--dry-run", is_flag=True, help="Only print the unit.")
def install(config: Path | None, dry_run: bool) -> None:
    """Install the systemd service, and start it.

    Settings and history that are there are kept, so run it after an upgrade too.
    """
    from ..extensions.loading import load_catalog

    if not dry_run:
        service.need_root_and_systemd()
    # Bad settings must not take down a daemon that runs.
    settings = load_catalog(load_settings(config)).settings
    program = service.this_program()
    unit = service.unit_text(program, config, settings)
    if dry_run:
        click.echo(unit, nl=False)
        return
    os.umask(0o022)  # reading needs no root
    service.write_unit(unit)
    click.echo(f"Wrote {UNIT}, which runs {' '.join(program)}.")
    if config is None:
        click.echo(f"{'Wrote' if service.write_first_settings() else 'Kept'} {DEFAULT_PATH}.")
    settings.state_dir.mkdir(parents=True, exist_ok=True)
    systemctl("enable", UNIT.name)
    if not systemctl("restart", UNIT.name, check=False):
        raise SmidError("the service is installed, but did not start; `journalctl -u smid` says why")
    click.echo(f"smid is running in {settings.mode} mode, and starts at boot. `smid` shows what it sees.")
    if Path(__file__).stat().st_uid != 0:
        click.echo("Warning: this installation is not root's, so its owner can now run anything as root.", err=True)


@click.command()
@config_path_option
@click.option("--keep-data", is_flag=True, help="Keep the settings and the history.")
@click.option("--force", is_flag=True, help="Go on even if smid's marks cannot be taken off the node.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def uninstall(config: Path | None, keep_data: bool, force: bool, yes: bool) -> None:
    """Remove the service, and smid's marks on the node.

    A node that is out for a fault or a hold stays cordoned or drained, for you to put back.
    """
    from .leave import leave_cluster

    service.need_root_and_systemd()
    if config is None and UNIT.exists() and " --config " in UNIT.read_text():
        raise SmidError("the service was installed with --config; give the same here (`systemctl cat smid` shows it)")
    settings = load_settings(config)
    data = "" if keep_data else f", all of {DEFAULT_PATH.parent} and the history in {settings.state_dir}"
    question = f"Take smid's marks off {settings.node_name}, and remove the service{data}?"
    if not (yes or confirmed(printable(question))):
        raise SmidError("nothing was done")
    was_running = systemctl("is-active", UNIT.name, check=False)
    if was_running or UNIT.exists():
        systemctl("stop", UNIT.name)
    try:
        for line in leave_cluster(settings):
            click.echo(printable(line))
    except SmidError as error:
        if not force:
            if was_running:
                systemctl("start", UNIT.name, check=False)
            raise SmidError(f"{error}; nothing was removed (--force goes on without this)") from error
        click.echo(printable(f"smid's marks may still be on the node: {error}"), err=True)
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
