"""What a rule may look at. Reading through it keeps the account of what was judged and what was not."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..model.baseline import Baseline
from ..model.counters import Counters
from ..model.findings import Identified, Judgement
from ..model.gpu import DriverState, Gpu, Nvidia
from ..model.pci import Kind
from ..model.reading import GAPS, UNSUPPORTED, Reading, Unknown
from ..model.settings import Expected
from ..model.snapshot import Snapshot

T = TypeVar("T")
Item = TypeVar("Item", bound=Identified)


@dataclass
class Seen:
    snapshot: Snapshot
    baseline: Baseline
    expected: Expected
    settings: Any  # an instance of the check's own `settings`
    counters: Counters
    clock: float
    probed: Reading[Any] = UNSUPPORTED  # what a plug-in's probe returned
    judgement: Judgement = field(default_factory=Judgement)
    starting: bool = False  # links may be training, after a boot or a driver's rebuild
    scheduled: bool = False  # the settings name a scheduler
    testing: bool = False  # the site's test is running
    repaired: bool = False  # smid has run a disruptive remedy, and has not released the node since
    exhaustive: bool = False  # set by a rule: whatever subject it does not name is no longer its concern

    def need(self, reading: Reading[T], subject: str = "") -> T | None:
        """A value that the rule depends on, without judging anything by it yet."""
        if isinstance(reading, Unknown):
            self.judgement.unknown.setdefault(subject, reading.cause)
        return None if isinstance(reading, GAPS) else reading

    def judge(self, reading: Reading[T], subject: str = "") -> T | None:
        """A value by which `subject` is judged: if the rule finds nothing, its earlier findings there clear."""
        value = self.need(reading, subject)
        if value is not None:
            self.judgement.judged.add(subject)
        return value

    def each(self, items: Reading[tuple[Item, ...]], pick: Callable[[Item], Reading[T]]) -> Iterator[tuple[Item, T]]:
        """Judge each item by one of its readings, passing over those that lack it."""
        for item in self.need(items) or ():
            if (value := self.judge(pick(item), item.id)) is not None:
                yield item, value

    def each_gpu(self, pick: Callable[[Gpu], Reading[T]]) -> Iterator[tuple[Gpu, T]]:
        """As `each`, and the GPUs that should have answered and did not are unknown."""
        nvidia = self.snapshot.nvidia
        if isinstance(nvidia, Nvidia) and nvidia.state not in (DriverState.OK, DriverState.MISMATCH):
            # A library that does not match the driver is a finding of its own, and simply offers no readings.
            if self.drives_gpus:
                self.need(Unknown(nvidia.detail))
        elif isinstance(nvidia, Nvidia):
            for gpu in nvidia.unread:
                self.need(Unknown(f"GPU {gpu.index} does not answer: {gpu.error}"), gpu.pci or "")
        elif self.drives_gpus:
            self.need(nvidia)
        return self.each(self.snapshot.gpus, pick)

    @property
    def drives_gpus(self) -> bool:
        """Whether this host has NVIDIA GPUs of its own, which are not passed to virtual machines."""
        devices = self.snapshot.on_bus(Kind.GPU)
        if devices:
            return not all(device.passed_through for device in devices)
        return bool(self.snapshot.gpus or self.baseline.of_kind(Kind.GPU) or self.expected.gpus)

    def growth(self, subject: Identified, name: str, value: int, window: float) -> int:
        """How much a counter grew in the last `window` seconds. It is 0 at the first look."""
        grown = self.counters.growth(subject.id, name, value, window, self.clock)
        if grown is None:
            self.judgement.first_look.add(subject.id)
        return grown or 0

    def link_growth(self, subject: Identified, name: str, value: int, window: float) -> int:
        """As `growth`, less what comes while the host starts: links drop and err as they train and are configured."""
        if self.starting:
            self.counters.subjects.get(subject.id, {}).pop(name, None)
        return self.growth(subject, name, value, window)

    def unexplained(self, subject: Identified, errors: int, *, by: Collection[str], old: bool) -> int:
        """Of a total of uncorrected errors, those that came with no logged reason in `by`.

        `old` says that the errors are no fault of today, if this is smid's first look at them.
        """
        return self.counters.unexplained(subject.id, errors, by, old, self.clock)

    def logged(self, subject: Identified, reason: str) -> bool:
        """Whether the log has given the reason since the subject's last reset, and not as history."""
        note = self.counters.notes.get(subject.id, {}).get(reason)
        return note is not None and not note.history

    @property
    def first_boot(self) -> bool:
        """Whether smid first started in this boot, so that totals may be from before it."""
        return self.baseline.since is not None and self.baseline.since.boot == self.snapshot.machine.boot_id
