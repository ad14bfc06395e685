"""Finds the checks: smid's own and other packages' by their entry points, and the site's in its settings."""

from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points

import msgspec

from ..health.catalog import Catalog
from ..health.check import Check, CheckSettings
from ..model.errors import SmidError
from ..model.settings import Settings, decode_setting
from ..support.settings_file import in_plain_words
from .checks import PluginSettings, plugin_check, plugin_probe, plugin_reasons
from .patterns import pattern_check
from .probes import Probe
from .scripts import script_check, script_probe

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
    checks = {check.name: catalog.settings_of(check) for check in catalog.checks}
    plugins = {name: own for name, own in checks.items() if isinstance(own, PluginSettings)}
    points = [point for point in registered("smid.checks")[1] if point.name in plugins] if plugins else []
    probes = {point.name: plugin_probe(point, catalog.settings, plugins[point.name]) for point in points}
    return probes | {script.name: script_probe(script) for script in catalog.settings.scripts if script.name in checks}
