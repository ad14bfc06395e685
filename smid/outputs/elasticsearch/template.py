"""The index template of smid's data stream."""

import math
from typing import Any

_PRIORITY = 250  # Elasticsearch's own logs-*-* template has 100, and its integrations have 200
_KEYWORD = {"type": "keyword", "ignore_above": 1024}


def _keywords(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, _KEYWORD)


def _longs(*names: str) -> dict[str, Any]:
    return {name: {"type": "long"} for name in names}


_OWN_FIELDS = {
    **_keywords("incident", "check", "reason", "subject", "pci", "uuid", "serial", "severity", "action"),
    **_keywords("verdict", "step", "outcome", "mode", "level", "occasion"),
    **_keywords("driver", "firmware", "workloads", "evicted", "repaired", "signal", "leaf", "spine", "nvlink_domain"),
    **_keywords("steps", "boot", "tried", "user", "old_uuid", "old_serial", "command"),
    **_keywords("model", "kernel", "chassis", "vbios", "nic_firmware", "ecc", "power_limit", "port_rate", "sharing"),
    **_keywords("namespaces", "owners", "queues", "accounts", "teams"),
    **_longs("code", "count", "relapses", "index", "gpus", "memory_gib", "gpu_memory_mib"),
    **_longs("gpu_seconds", "idle_gpu_seconds", "peak_memory_mib", "peak_busy"),
    "parts": {"type": "object", "enabled": False},
    **{name: {"type": "float"} for name in ("detect_seconds", "isolate_seconds", "recover_seconds", "lasted_seconds")},
    "drill": {"type": "boolean"},
    "lines": {"type": "text"},
}
_MAPPINGS = {
    "date_detection": False,
    "dynamic_templates": [{"strings": {"match_mapping_type": "string", "mapping": _KEYWORD}}],
    "properties": {
        "@timestamp": {"type": "date"},
        "message": {"type": "text"},
        "event": {"properties": _keywords("id", "action", "kind", "dataset") | _longs("sequence")},
        "host": {"properties": _keywords("name")},
        "agent": {"properties": _keywords("type", "version")},
        "ecs": {"properties": _keywords("version")},
        "smid": {"properties": _OWN_FIELDS},
    },
}


def lifecycle(retention: float) -> dict[str, Any]:
    """A data stream lifecycle. Its duration is a whole number of one unit."""
    seconds = math.ceil(retention)
    return {"data_retention": f"{seconds}s" if seconds % 86400 else f"{seconds // 86400}d"}


def index_template(data_stream: str, retention: float | None = None) -> dict[str, Any]:
    return {
        "index_patterns": [data_stream],
        "data_stream": {},
        "priority": _PRIORITY,
        "template": {"mappings": _MAPPINGS} | ({"lifecycle": lifecycle(retention)} if retention else {}),
    }
