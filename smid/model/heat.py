"""What the T.Limit scale of Ada and later GPUs says about their memory.

Such a GPU states no limit in degrees. It gives one distance, that of whichever sensor is nearest to its own limit.
Recorded H100s, for one, give the lesser of 87 °C less the core's temperature and 95 °C less the memory's.
"""

from .reading import UNSUPPORTED, Reading

_CORE_LIMIT = 85  # °C; recorded GPUs of these generations have 86 to 89
_MEMORY_LIMIT = 95  # °C; the lowest known for their HBM
_ROUNDING = 1
_CLOSE = 5


def memory_is_nearest(distance: int, core: int, memory: int) -> bool:
    """Whether the memory is hot enough to explain the distance, and the core is not."""
    return memory + distance >= _MEMORY_LIMIT - _ROUNDING and core + distance < _CORE_LIMIT


def memory_margin(distance: int, core: int, memory: int) -> Reading[int]:
    """The °C that the memory has left at least. Close to a limit that may be another sensor's, there is no telling."""
    if memory_is_nearest(distance, core, memory):
        return distance
    least = max(distance, _MEMORY_LIMIT - memory)
    return least if least > _CLOSE else UNSUPPORTED
