"""The outputs that tell people. Each has its own thread and place in the events, so a dead one delays no other."""

from collections.abc import Callable

from ...model.settings import AlertSettings, Settings
from ...store.outbox import Outbox
from ..base import Output
from .alertmanager import AlertmanagerOutput
from .webhook import WebhookOutput


def alert_outputs(settings: Settings, outbox: Callable[[str], Outbox]) -> list[Output]:
    alerts = settings.alerts
    if alerts is None:
        return []
    outputs: list[Output] = [
        AlertmanagerOutput(name, url, alerts.ca_file, outbox(name)) for name, url in alertmanagers(alerts).items()
    ]
    if alerts.webhook_url_file:
        outputs.append(WebhookOutput(alerts.webhook_url_file, alerts.ca_file, outbox("webhook")))
    return outputs


def alertmanagers(alerts: AlertSettings) -> dict[str, str]:
    """Each URL, by the name of its output."""
    urls = enumerate(dict.fromkeys(alerts.alertmanager), 1)
    return {"alertmanager" if number == 1 else f"alertmanager-{number}": url for number, url in urls}
