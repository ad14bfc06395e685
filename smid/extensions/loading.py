"""Finds the checks: smid's own and other packages' by their entry points, and the site's in its settings."""

from collections.abc import Iterable
from functools import partial
from importlib.metadata import EntryPoint, entry_points

import msgspec

from ..health.catalog import Catalog
from ..health.check import Check, CheckSettings
from ..model.errors import SmidError
from ..model.settings import Settings, decode_setting
from ..support.settings_file import in_plain_words
from .checks import Plugin, PluginSettings, plugin_check, plugin_reasons
from .patterns import pattern_check
from .probes import Probe
from .scripts import run_script, script_check

# The order in which an operator reads them. Entry points have none.
_ORDER = "gpu xid ecc thermal nvlink nic modules pcie numa services kubelet host npu".split()  # noqa: SIM905


def registered(group: str) -> tuple[list[EntryPoint], list[EntryPoint]]:
    """smid's own entry points of a group, and other packages'. The second are never loaded in this process."""
    points = sorted(entry_points(group=group))
    own = [point for point in points if point.dist and point.dist.name == "smid"]
    taken = {point.name for point in own}
    return own, [point for point in points if point.name not in taken]


def load_catalog(settings: Settings, only: Iterable[str] = ()) -> Catalog:
    own, plugins = registered("smid.checks")
    checks: list[Check] = sorted((point.load() for point in own), key=lambda check: _ORDER.index(check.name))
    checks += [plugin_check(point, settings) for point in plugins]
    checks += map(script_check, settings.scripts)
    if settings.patterns:
        checks.append(pattern_check(settings.patterns))
    points = {point.name: point for point in plugins}
    return Catalog(settings, [(check, _settings_of(check, settings, points)) for check in checks], only)


def _settings_of(check: Check, settings: Settings, plugins: dict[str, EntryPoint]) -> CheckSettings:
    table = settings.checks.get(check.name, {})
    if check.settings is PluginSettings:
        shared = {key: value for key, value in table.items() if key in PluginSettings.__struct_fields__}
        if shared != table:  # only the plug-in knows its own keys, and asking it raises for a wrong one
            plugin_reasons(plugins[check.name], settings)
        table = shared
    try:
        return msgspec.convert(table, check.settings, dec_hook=decode_setting)
    except msgspec.ValidationError as error:
        raise SmidError(in_plain_words(error, f"checks.{check.name}")) from error


def probes_of(catalog: Catalog) -> dict[str, Probe]:
    """Each plug-in and script in force."""
    probes = {}
    checks = {check.name: catalog.settings_of(check) for check in catalog.checks}
    for point in (
        registered("smid.checks")[1] if any(isinstance(own, PluginSettings) for own in checks.values()) else ()
    ):
        if isinstance(own := checks.get(point.name), PluginSettings):
            probes[point.name] = Probe(Plugin(point, catalog.settings, own.timeout).run, own.interval, own.timeout)
    for script in catalog.settings.scripts:
        if script.name in checks:
            run = partial(lambda script, *_: run_script(script), script)
            probes[script.name] = Probe(run, script.interval, script.timeout)
    return probes
