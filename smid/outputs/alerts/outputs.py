"""The outputs that tell people. Each has its own thread and place in the events, so a dead one delays no other."""

from collections.abc import Callable

from ...model.settings import Settings
from ...store.outbox import Outbox
from ..base import Output
from .alertmanager import AlertmanagerOutput
from .webhook import WebhookOutput


def alert_outputs(settings: Settings, outbox: Callable[[str], Outbox]) -> list[Output]:
    alerts = settings.alerts
    if alerts is None:
        return []
    outputs: list[Output] = []
    for number, url in enumerate(dict.fromkeys(alerts.alertmanager), 1):
        name = "alertmanager" if number == 1 else f"alertmanager-{number}"
        outputs.append(AlertmanagerOutput(name, url, alerts.ca_file, outbox(name)))
    if alerts.webhook_url_file:
        outputs.append(WebhookOutput(alerts.webhook_url_file, alerts.ca_file, outbox("webhook")))
    return outputs
