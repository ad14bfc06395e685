"""A GPU's NVLinks and their error counters."""

from collections import Counter
from collections.abc import Iterable
from functools import cache

import pynvml as nv

from ...model.gpu import SWITCH, NvLink, NvLinkErrors
from ...model.pci import pci_address
from ...model.reading import UNSUPPORTED, Reading, Unknown, Unsupported
from .calls import Device, Field, optional

_MOST_LINKS = 64  # bounds the walk; NVML_NVLINK_MAX_LINKS has changed before

# Each source maps a field or counter id to the total that it adds to.
_HOPPER_FIELDS = {
    nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY: "replay",
    nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY: "recovery",
    nv.NVML_FI_DEV_NVLINK_ERROR_DL_CRC: "crc",
}
_BLACKWELL_FIELDS = {
    nv.NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS: "packet",
    nv.NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS: "packet",
    nv.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS: "packet",
    nv.NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS: "integrity",
    nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS: "recovery",
    nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS: "recovery_failed",
    nv.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS: "symbol",
}
_OLD_COUNTERS = {
    nv.NVML_NVLINK_ERROR_DL_REPLAY: "replay",
    nv.NVML_NVLINK_ERROR_DL_RECOVERY: "recovery",
    nv.NVML_NVLINK_ERROR_DL_CRC_FLIT: "crc",
    nv.NVML_NVLINK_ERROR_DL_CRC_DATA: "crc",
}


def _remote(handle: object, link: int) -> str | None:
    """Where a link that is up leads: a GPU's address, or a switch."""
    kind = optional(nv.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
    if kind == nv.NVML_NVLINK_DEVICE_TYPE_GPU:
        info = optional(nv.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)
        return pci_address(optional(getattr, info, "busId") or "") if info else None
    return SWITCH if kind == nv.NVML_NVLINK_DEVICE_TYPE_SWITCH else None


@cache
def _each_link(ids: tuple[int, ...], links: Iterable[int]) -> tuple[Field, ...]:
    return tuple((field, link) for field in ids for link in links)


class Links:
    """Each link's state. Its other end is asked for once, and kept for when it goes down."""

    def __init__(self) -> None:
        self._remotes: dict[int, str | None] = {}
        self._last: tuple[list[Reading[int]], tuple[NvLink, ...]] | None = None

    def read(self, device: Device, count: Reading[int]) -> Reading[tuple[NvLink, ...]]:
        states: list[Reading[int]] = [UNSUPPORTED] * _MOST_LINKS
        if isinstance(count, int):
            # Only the field tells a sleeping link from one that is down.
            fields = _each_link((nv.NVML_FI_DEV_NVLINK_GET_STATE,), range(min(count, _MOST_LINKS)))
            states = device.fields(fields) if fields else []
        if self._last and self._last[0] == states:
            return self._last[1]
        links = []
        for index, state in enumerate(states):
            if isinstance(state, Unsupported):
                state = device.get(nv.nvmlDeviceGetNvLinkState, index, probing=True)
            if isinstance(state, Unknown):
                return state
            if not isinstance(state, Unsupported):
                up = state != nv.NVML_NVLINK_STATE_INACTIVE
                if up and index not in self._remotes:
                    self._remotes[index] = _remote(device.handle, index)
                links.append(NvLink(index=index, up=up, remote=self._remotes.get(index)))
            elif not isinstance(count, int):
                break
        if links and UNSUPPORTED not in states:
            self._last = states, tuple(links)
        return tuple(links) or UNSUPPORTED


class LinkErrors:
    """A link that is down may not answer. Its last counts stay in the totals, or its return would look like growth."""

    def __init__(self) -> None:
        self._source: dict[int, str] | None = None  # the one that answered; they count differently
        self._counts: dict[tuple[int, int], int] = {}
        self._last: tuple[object, NvLinkErrors] | None = None  # what was asked and answered, and its totals

    def read(self, device: Device, links: tuple[NvLink, ...]) -> Reading[NvLinkErrors]:
        for source in [self._source] if self._source else [_HOPPER_FIELDS, _BLACKWELL_FIELDS, _OLD_COUNTERS]:
            keys = _each_link(tuple(source), tuple([link.index for link in links]))
            if source is _OLD_COUNTERS:
                call = nv.nvmlDeviceGetNvLinkErrorCounter
                readings = [device.get(call, link, counter, probing=True) for counter, link in keys]
            else:
                readings = device.fields(keys)
            if self._last and self._last[0] == (links, readings):  # as nearly always
                return self._last[1]
            counts, up = {}, {link.index for link in links if link.up}
            for key, reading in zip(keys, readings, strict=True):
                if isinstance(reading, int):
                    counts[key] = reading
                elif isinstance(reading, Unknown) and key[1] in up:
                    return reading
            if counts:
                self._source = source
                self._counts.update(counts)
                totals: Counter[str] = Counter()
                for (counter, _), count in self._counts.items():
                    totals[source[counter]] += count
                self._last = (links, readings), NvLinkErrors(**totals)
                return self._last[1]
        return UNSUPPORTED
