"""The settings, as typed values. docs/settings.md describes each."""

import math
import os
import re
import socket
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, field

from .diagnosis import Level
from .findings import Action, Severity
from .paths import DEFAULT_SOCKET

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 3650 * 86400

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
HostPath = Annotated[str, Meta(pattern=r"^/[^\x00]*$", max_length=4096)]
Name = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_-]{0,47}$")]
Url = Annotated[str, Meta(pattern=r"^https?://[^/?#@\s]+(/\S*)?$")]  # with no password in it
Command = Annotated[tuple[str, ...], Meta(min_length=1)]


class Seconds(float):
    """A duration, written as a number of seconds or as `90s`, `10m`, `2h` or `7d`."""

    @classmethod
    def parse(cls, value: object) -> Self:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", str(value).strip())
        if not match or float(match[1]) * _UNITS[match[2]] > _LONGEST:
            raise ValueError(f'{value!r} is no duration; write seconds, or "90s", "10m", "2h" or "7d", up to ten years')
        return cls(float(match[1]) * _UNITS[match[2]])


class Limit(str):
    """A number of nodes, or a share of them such as `10%`."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).replace(" ", "")
        if not re.fullmatch(r"\d{1,6}|(100|\d{1,2}(\.\d+)?)%", text):
            raise ValueError(f'{value!r} is no limit; write a count, or a share such as "10%"')
        return cls(text)

    def of(self, nodes: int | None) -> int:
        """A share rounds down, to a floor, which is also the limit while the nodes are uncounted."""
        if not self.endswith("%"):
            return int(self)
        return max(self._floor(nodes or 1), math.floor(float(self[:-1]) * (nodes or 0) / 100))

    def _floor(self, nodes: int) -> int:
        return 1


class CordonLimit(Limit):
    def of(self, nodes: int | None, *, suspected: bool = False) -> int:
        """A fault that may be a switch's leaves the last third to those that are certain."""
        limit = super().of(nodes)
        return limit - math.ceil(limit / 3) if suspected and limit > 1 else limit

    def _floor(self, nodes: int) -> int:
        """Or one node that awaits a part would use up a small cluster's budget."""
        return 3 if nodes >= 6 else 2 if nodes >= 3 else 1


class HourlyLimit(Limit):
    def _floor(self, nodes: int) -> int:
        return 3  # or a small cluster could mend only one node an hour


class Mode(StrEnum):
    OBSERVE = "observe"
    CORDON = "cordon"
    REPAIR = "repair"


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of settings."""


def _at_least(least: float, **values: float) -> None:
    for name, value in values.items():
        if value < least:
            raise ValueError(f"{name} must be at least {least:g}s")


class HostSettings(Table, frozen=True):
    root: Path = Path("/")
    interval: Seconds = Seconds(15)
    deadline: Seconds = Seconds(10)
    boot_grace: Seconds = Seconds(300)
    maintenance_limit: Seconds = Seconds(7200)
    idle_after: Seconds = Seconds(1800)
    exclude: tuple[str, ...] = ()
    disks: tuple[str, ...] = ("/", "/var", "/var/lib/kubelet", "/var/lib/containerd", "/var/lib/docker")
    kubelet_healthz: str | None = None

    def __post_init__(self) -> None:
        _at_least(0.05, interval=self.interval, deadline=self.deadline)


class Expected(Table, frozen=True):
    gpus: Count = 0
    npus: Count = 0
    nics: Count = 0
    ports: Count = 0
    modules: tuple[str, ...] = ()
    cpus: Count = 0
    memory_gib: Amount = 0.0
    port_gbps: Amount = 0.0
    driver: Annotated[str, Meta(pattern=r"^\d+(\.\d+){0,2}$")] | None = None
    mounts: Annotated[tuple[HostPath, ...], Meta(max_length=64)] = ()
    free_gib: Annotated[dict[HostPath, Amount], Meta(max_length=64)] = {}


class Override(Table, frozen=True):
    severity: Severity | None = None
    action: Action | None = None
    advice: str | None = None
    after: Seconds | None = None
    count: Annotated[int, Meta(ge=1, le=10_000)] = 1
    window: Seconds = Seconds(600)


class SitePattern(Table, frozen=True):
    name: Name
    match: Annotated[str, Meta(min_length=1, max_length=1000)]
    severity: Severity = Severity.DEGRADED
    action: Action = Action.NONE
    summary: str = ""
    advice: str = ""


class SiteScript(Table, frozen=True):
    name: Name
    command: Command
    interval: Seconds = Seconds(60)
    timeout: Seconds = Seconds(10)
    critical: tuple[Annotated[int, Meta(ge=1, le=255)], ...] = (2,)  # exit statuses
    action: Action = Action.INSPECT
    advice: str = ""

    def __post_init__(self) -> None:
        _at_least(0.05, interval=self.interval, timeout=self.timeout)


class Budget(Table, frozen=True):
    cordoned: CordonLimit = CordonLimit("10%")
    repairing: Limit = Limit("2%")
    repairs_per_hour: HourlyLimit = HourlyLimit("5%")
    group_label: str | None = None


class RepairSettings(Table, frozen=True):
    allow_reboot: bool = False
    standalone: bool = False
    settle: Seconds = Seconds(10)
    attempts: Positive = 3
    attempt_window: Seconds = Seconds(3 * 86400)
    cooldown: Seconds = Seconds(60)
    job_grace: Seconds = Seconds(0)
    drain_timeout: Seconds = Seconds(3600)
    verify_timeout: Seconds = Seconds(120)
    outage_wait: Seconds = Seconds(60)
    test: Command | None = None
    test_timeout: Seconds = Seconds(1800)
    command: Command | None = None


class GpuTestSettings(Table, frozen=True):
    automatic: bool = True
    level: Level = Level.QUICK
    schedule: Annotated[str, Meta(max_length=200)] | None = None

    def __post_init__(self) -> None:
        if self.level is Level.BURN_IN:
            raise ValueError('a burn-in is run by hand; write level = "quick" or "standard"')


class KubernetesSettings(Table, frozen=True):
    kubeconfig: Path | None = None
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] = "smid"
    taint: bool = False
    startup_taint: str = "smid.io/starting"


class SlurmSettings(Table, frozen=True):
    scontrol: str = "scontrol"


class ElasticsearchSettings(Table, frozen=True):
    url: Url = "https://localhost:9200"
    data_stream: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,99}$")] = "logs-smid-default"
    api_key_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cloud_id: str | None = None
    retention: Seconds | None = None


class AlertSettings(Table, frozen=True):
    alertmanager: tuple[Url, ...] = ()
    webhook_url_file: Path | None = None  # in a file, since a Slack URL is a secret
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        if not (self.alertmanager or self.webhook_url_file):
            raise ValueError("set alertmanager or webhook_url_file, or leave the table out")


class NfdSettings(Table, frozen=True):
    path: str = "/etc/kubernetes/node-feature-discovery/features.d/smid"  # under the host's root


class MetricsSettings(Table, frozen=True):
    listen: str = "127.0.0.1:9835"
    holders: bool = True  # name the pods, jobs and users that have GPUs

    def __post_init__(self) -> None:
        if self.listen and not (re.fullmatch(r".+:\d{1,5}", self.listen) and self.address[1] < 65536):
            raise ValueError(f'listen = {self.listen!r} is no address; write "HOST:PORT", or "" for no metrics')

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)


class StoreSettings(Table, frozen=True):
    max_age: Seconds = Seconds(90 * 86400)
    max_mib: Positive = 256


class Settings(Table, frozen=True):
    mode: Mode = Mode.OBSERVE
    node_name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$")] = field(
        default_factory=lambda: os.environ.get("SMID_NODE_NAME") or socket.gethostname()
    )
    state_dir: Path = Path("/var/lib/smid")
    socket: Path = DEFAULT_SOCKET
    host: HostSettings = HostSettings()
    expect: Expected = Expected()
    checks: dict[str, dict[str, Any]] = {}  # each check validates its own table
    reasons: dict[str, Override] = {}
    patterns: tuple[SitePattern, ...] = ()
    scripts: tuple[SiteScript, ...] = ()
    budget: Budget = Budget()
    repair: RepairSettings = RepairSettings()
    test: GpuTestSettings = GpuTestSettings()
    kubernetes: KubernetesSettings | None = None
    slurm: SlurmSettings | None = None
    elasticsearch: ElasticsearchSettings | None = None
    alerts: AlertSettings | None = None
    nfd: NfdSettings | None = None
    metrics: MetricsSettings = MetricsSettings()
    store: StoreSettings = StoreSettings()


def decode_setting(kind: type, value: object) -> object:
    """msgspec's `dec_hook` for the types above that it does not know."""
    if issubclass(kind, Seconds | Limit):
        return kind.parse(value)
    if kind is Path and isinstance(value, str) and value and "\0" not in value:
        return Path(value)
    raise ValueError(f"{value!r} is no path")


def encode_setting(value: object) -> object:
    """The `enc_hook` that goes with `decode_setting`."""
    return float(value) if isinstance(value, Seconds) else "".join(str(value))
