"""`smid doctor`: whether each output gets through. A daemon knows; without one, each is tried, and sent nothing."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ..host.root import Root
from ..model.errors import SmidError
from ..model.settings import ElasticsearchSettings, MetricsSettings, Settings
from ..outputs.alerts.outputs import alertmanagers
from ..outputs.alerts.webhook import read_url
from ..support import urls
from ..support.client import BadStatus, call
from .doctor_case import Case, Grade, Item
from .doctor_host import can_write


class Output(NamedTuple):
    where: str  # with no secret in it
    mend: str
    probe: Callable[[], None] | None = None  # raises `SmidError`


def outputs_of(settings: Settings) -> dict[str, Output]:
    """By the names under which the daemon's status has their problems."""
    outputs = {}
    if settings.kubernetes:
        outputs["kubernetes"] = Output("labels, conditions and events", "See the permissions.")
    if settings.slurm:
        outputs["slurm"] = Output("the note for `smid fleet`", "Run the daemon as root.")
    if search := settings.elasticsearch:
        mend = "Check the address, the credentials and the CA in [elasticsearch]. Events wait in the store meanwhile."
        outputs["elasticsearch"] = Output(search.data_stream, mend, partial(_elasticsearch, search))
    if alerts := settings.alerts:
        for name, url in alertmanagers(alerts).items():
            mend = "Check alerts.alertmanager and alerts.ca_file."
            outputs[name] = Output(urls.shown(url), mend, partial(_alertmanager, url, alerts.ca_file))
        if file := alerts.webhook_url_file:
            probe = partial(_webhook, file, alerts.ca_file)
            outputs["webhook"] = Output("`smid drill` sends it a message", "Check the URL in its file.", probe)
    if nfd := settings.nfd:
        folder = (Root(settings.host.root) / nfd.path).parent
        outputs["nfd"] = Output(nfd.path, "Check nfd.path.", partial(_folder, folder))
    if listen := settings.metrics.listen:
        outputs["metrics"] = Output(listen, "Choose another metrics.listen.", partial(_port, settings.metrics))
    return outputs


def examine(case: Case, name: str, output: Output) -> list[Item]:
    label = f"output {name}"
    if problem := case.status.problems.get(name):
        return [Item(label, Grade.FAILING, problem, output.mend)]
    if case.has_daemon and name != "webhook":  # which the daemon calls only when it has news
        return [Item(label, Grade.OK, output.where)]
    if output.probe is None:
        return []
    try:
        output.probe()
    except _Unreadable as error:
        if not case.has_daemon:  # which may have the file as a systemd credential
            return [case.trouble(label, str(error), output.mend)]
    except SmidError as error:
        return [case.trouble(label, str(error), output.mend)]
    return [Item(label, Grade.OK, output.where)]


class _Unreadable(SmidError):
    pass


def _elasticsearch(settings: ElasticsearchSettings) -> None:
    from elasticsearch import ApiError, AuthorizationException, TransportError

    from ..outputs.elasticsearch.client import connect, failure

    try:
        with connect(settings) as client, suppress(AuthorizationException):  # a key that may only append is enough
            client.info()
    except (ApiError, TransportError) as error:
        raise failure(settings, error) from None


def _alertmanager(url: str, ca_file: Path | None) -> None:
    base, query = urls.split_query(url)
    call(urls.shown(url), urls.with_query(f"{base}/api/v2/status", query), ca_file)


def _webhook(file: Path, ca_file: Path | None) -> None:
    try:
        url = urlsplit(read_url(file))
    except SmidError as error:
        raise _Unreadable(str(error)) from None
    except ValueError:
        raise SmidError(f"{file} holds no valid URL") from None
    with suppress(BadStatus):  # only its server is asked, since any request to the URL itself might post
        call("the webhook", f"{url.scheme}://{url.netloc}/", ca_file)


def _folder(folder: Path) -> None:
    if not can_write(folder):
        raise SmidError(f"{folder} cannot be written")


def _port(settings: MetricsSettings) -> None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in settings.address[0] else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # so a daemon that starts now can bind it too
            probe.bind(settings.address)
    except OSError as error:
        raise SmidError(f"cannot listen on {settings.listen}: {error.strerror}") from None
