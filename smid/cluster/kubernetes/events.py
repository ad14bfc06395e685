"""Kubernetes' Events, as smid writes them about a Node or a pod."""

from ...model.text import printable
from .api import Object


def event_about(subject: Object, *, id: str, node: str, reason: str, message: str, time: str, warning: bool) -> Object:
    """`subject` has the kind, name and uid. The same `id` names the same Event, so a second try makes no twin."""
    return {
        "metadata": {"name": f"smid.{id}"},
        "involvedObject": {"apiVersion": "v1", **subject},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": printable(message),
        "source": {"component": "smid", "host": node},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
