"""`smid config`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from ..extensions.loading import load_catalog
from ..model.errors import SmidError
from ..model.paths import DEFAULT_PATH
from ..model.settings import Settings, encode_setting
from ..model.text import printable
from ..support import urls
from ..support.commands import missing_file
from ..support.secrets import is_url
from ..support.settings_file import load_settings
from .common import config_path_option, json_option, print_json


def _set_only(value: Any) -> Any:
    """Leave out what is None, since TOML has no null."""
    if isinstance(value, dict):
        return {key: _set_only(item) for key, item in value.items() if item is not None}
    return [_set_only(item) for item in value] if isinstance(value, list | tuple) else value


def _find_programs(settings: Settings) -> None:
    """Raise for a missing program. The daemon does not, since one may be on a filesystem that comes later."""
    commands = {f"script {script.name}": script.command for script in settings.scripts}
    named = commands | {"repair.test": settings.repair.test, "repair.command": settings.repair.command}
    if missing := [f"{name}: {file}" for name, argv in named.items() if argv and (file := missing_file(argv))]:
        raise SmidError(printable(f"not found here, or not executable: {'; '.join(missing)}"))


@click.command()
@config_path_option
@json_option
@click.argument("verb", type=click.Choice(["show", "validate"]), default="show")
def config(config: Path | None, as_json: bool, verb: str) -> None:
    """Show the settings in force, or only validate them."""
    catalog = load_catalog(load_settings(config))
    if verb == "validate":
        _find_programs(catalog.settings)
        path = config or (DEFAULT_PATH if DEFAULT_PATH.exists() else None)
        said = f"{click.format_filename(path)} is valid." if path else f"There is no {DEFAULT_PATH}; the defaults hold."
        print_json({"valid": True}) if as_json else click.echo(said)
        return
    shown = msgspec.to_builtins(catalog.settings, enc_hook=encode_setting)
    if alerts := shown["alerts"]:
        alerts["alertmanager"] = [urls.shown(url) for url in alerts["alertmanager"]]
        if is_url(Path(alerts["webhook_url_file"] or "")):
            alerts["webhook_url_file"] = urls.HIDDEN
    if search := shown["elasticsearch"]:
        search["url"] = urls.shown(search["url"])
    for check in catalog.known:
        table = msgspec.to_builtins(catalog.settings_of(check), enc_hook=encode_setting)
        shown["checks"][check.name] = shown["checks"].get(check.name, {}) | table
    if as_json:
        print_json(shown)
    else:
        click.echo(msgspec.toml.encode(_set_only(shown)), nl=False)
