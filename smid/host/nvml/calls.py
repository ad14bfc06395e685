"""NVML calls on one GPU, with each error turned into the reading that it means."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

import pynvml as nv

from ...model.gpu import GpuError
from ...model.reading import UNSUPPORTED, Reading, Unknown, Unsupported

T = TypeVar("T")
Field = tuple[int, int]  # a field's id and its scope, which is the link for NVLink's

ABSENT = (
    nv.NVML_ERROR_NOT_SUPPORTED,
    nv.NVML_ERROR_FUNCTION_NOT_FOUND,
    nv.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    nv.NVML_ERROR_DEPRECATED,
)
# Only the calls for a handle give these.
HANDLE_FAULTS = (nv.NVML_ERROR_INSUFFICIENT_POWER, nv.NVML_ERROR_IRQ_ISSUE)
# A handle that gave one of these stays dead until NVML starts again, even if its GPU recovers.
STALE = (
    *HANDLE_FAULTS,
    nv.NVML_ERROR_GPU_IS_LOST,
    nv.NVML_ERROR_UNKNOWN,
    nv.NVML_ERROR_UNINITIALIZED,
    nv.NVML_ERROR_INVALID_ARGUMENT,
    nv.NVML_ERROR_NOT_FOUND,
    nv.NVML_ERROR_GPU_NOT_FOUND,
    nv.NVML_ERROR_DRIVER_NOT_LOADED,
    nv.NVML_ERROR_RESET_REQUIRED,
)
_GPU_ERRORS = {
    nv.NVML_ERROR_RESET_REQUIRED: GpuError.RESET_REQUIRED,
    nv.NVML_ERROR_CORRUPTED_INFOROM: GpuError.CORRUPTED_INFOROM,
    nv.NVML_ERROR_INSUFFICIENT_POWER: GpuError.INSUFFICIENT_POWER,
    nv.NVML_ERROR_IRQ_ISSUE: GpuError.IRQ_ISSUE,
}
_NAMES: dict[int, str] = {
    **{
        code: name.removeprefix("NVML_ERROR_").replace("_", " ").lower()
        for name, code in vars(nv).items()
        if name.startswith("NVML_ERROR_")
    },
    **{code: error.value for code, error in _GPU_ERRORS.items()},
    nv.NVML_ERROR_GPU_IS_LOST: "GPU is lost",
    nv.NVML_ERROR_UNKNOWN: "unknown error",
}
# nvmlFieldValue_t, and its union by nvmlValueType_t. The binding's structs cost ten times as much to fill and read.
_FIELD, _ANSWER = struct.Struct("=II16xII8s"), struct.Struct("=II8s")
_VALUES = {kind: struct.Struct(f"={layout}") for kind, layout in enumerate(("d", "I4x", "Q", "Q", "q", "i4x", "H6x"))}


class LostError(Exception):
    """The GPU is off the bus, so nothing more is asked of it."""


def describe(code: int) -> str:
    return _NAMES.get(code, f"error {code}")


def optional(function: Callable[..., Any], *args: object) -> Any:
    """The result of a call that nothing is judged by, or None."""
    try:
        return function(*args)
    except (nv.NVMLError, UnicodeDecodeError):
        return None


def derive(make: Callable[..., Reading[T]], *readings: object) -> Reading[T]:
    """`make(*readings)` if all are values. Otherwise the gap, where unknown outweighs unsupported."""
    gap: Unsupported | None = None
    for reading in readings:
        if isinstance(reading, Unknown):
            return reading
        if isinstance(reading, Unsupported):
            gap = reading
    return gap or make(*readings)


def call_directly(name: str, *args: object) -> None:
    """Call the library itself, where the binding's wrapper is wrong or slow."""
    function = getattr(nv.nvmlLib, name, None)
    if code := function(*args) if function else nv.NVML_ERROR_FUNCTION_NOT_FOUND:
        raise nv.NVMLError(code)


@cache
def _request(fields: tuple[Field, ...]) -> tuple[bytes, struct.Struct]:
    """What to send, and how to take from the answer each field's type, code and value, without its timestamps."""
    # A field that the library leaves untouched must not read as a healthy 0.
    request = b"".join(_FIELD.pack(*field, 0, nv.NVML_ERROR_NOT_SUPPORTED, b"") for field in fields)
    return request, struct.Struct("=" + "24x16s" * len(fields))


@lru_cache(maxsize=64)  # the links' states and counters are nearly always as they were
def _decode(answers: tuple[bytes, ...]) -> tuple[tuple[Reading[int], ...], tuple[tuple[int, int], ...]]:
    """The values, and the place and code of each field that failed."""
    fields = [_ANSWER.unpack(answer) for answer in answers]
    values = (
        int(_VALUES[kind].unpack(value)[0]) if kind in _VALUES and not code else UNSUPPORTED
        for kind, code, value in fields
    )
    return tuple(values), tuple((at, code) for at, (_, code, _) in enumerate(fields) if code and code not in ABSENT)


class Device:
    """A handle for the length of one read, and what its calls gave away about the GPU."""

    def __init__(self, handle: object) -> None:
        self.handle = handle
        self.errors: set[GpuError] = set()
        self.stale = False

    def get(self, function: Callable[..., Any], *args: object, probing: bool = False) -> Any:
        """A reading. When `probing`, an argument may be one that this GPU lacks, such as a link past its last."""
        try:
            return function(self.handle, *args)
        except nv.NVMLError as error:
            return self._gap(error.value, probing)
        except UnicodeDecodeError:
            return Unknown("NVML gave unreadable text")

    def first(self, *functions: Callable[..., Any]) -> Any:
        """The reading of the first call that this driver has."""
        for function in functions:
            if not isinstance(reading := self.get(function), Unsupported):
                return reading
        return UNSUPPORTED

    def fields(self, fields: tuple[Field, ...]) -> list[Reading[int]]:
        """Many values in one call. It succeeds even when every field fails, so each has its own code."""
        request, answers = _request(fields)
        buffer = ctypes.create_string_buffer(request, len(request))
        try:
            call_directly("nvmlDeviceGetFieldValues", self.handle, len(fields), buffer)
        except nv.NVMLError as error:
            if error.value == nv.NVML_ERROR_INVALID_ARGUMENT and len(fields) > 1:  # one new id spoiled the batch
                return [self.fields((field,))[0] for field in fields]
            return [self._gap(error.value, probing=True)] * len(fields)
        values, failures = _decode(answers.unpack(buffer))
        readings = list(values)
        for at, code in failures:
            readings[at] = self._gap(code, probing=True)
        return readings

    def _gap(self, code: int, probing: bool) -> Unsupported | Unknown:
        if code in ABSENT or (probing and code == nv.NVML_ERROR_INVALID_ARGUMENT):
            return UNSUPPORTED
        if code == nv.NVML_ERROR_GPU_IS_LOST:
            raise LostError
        if code in _GPU_ERRORS:
            self.errors.add(_GPU_ERRORS[code])
        self.stale |= code in (nv.NVML_ERROR_UNINITIALIZED, nv.NVML_ERROR_GPU_NOT_FOUND, nv.NVML_ERROR_RESET_REQUIRED)
        return Unknown(f"NVML: {describe(code)}")
