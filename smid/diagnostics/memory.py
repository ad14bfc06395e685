"""Patterns over nearly all of a GPU's free memory, and that memory's bandwidth."""

import struct
from ctypes import c_uint32, c_uint64
from functools import partial
from random import Random
from typing import NamedTuple

from .cuda import OUT_OF_MEMORY, CudaError
from .device import THREADS, Device, Pace
from .messages import Outcome, Task, Trouble, TroubleError
from .strikes import Strikes
from .timing import sample

TILE = THREADS * 4 * 16  # bytes
_ONES = 2**64 - 1
_RECORD = struct.Struct("<QQ")
_RECORDS = THREADS * _RECORD.size  # bytes for each block
_SHARES = (0.98, 0.95, 0.92)  # of the free memory; the driver needs some to map the rest
_COPY_TILES = (2 << 30) // TILE  # far more than any L2 cache


class Pattern(NamedTuple):
    factor: int
    flip: int

    @classmethod
    def draw(cls, random: Random) -> "Pattern":
        """One in which no two words are alike."""
        return cls(random.getrandbits(64) | 1, random.getrandbits(64))

    def word(self, index: int) -> int:
        return (index * self.factor & _ONES) ^ self.flip


class Memory:
    """Takes the free memory, as one range, so that any two addresses that share a cell are both in it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.records = device.allocate(device.blocks * _RECORDS)
        free = device.free_bytes()
        for share in _SHARES:
            self.tiles = int(free * share) // TILE
            if self.tiles < device.blocks:
                break
            try:
                self.address = device.allocate(self.tiles * TILE)
                return
            except CudaError as error:
                if error.code != OUT_OF_MEMORY:
                    raise
        raise TroubleError(Trouble.UNTESTED, "too little memory is free")

    def test_patterns(self, task: Task) -> Outcome:
        """Each pattern is followed by its complement, so that every bit is both 0 and 1."""
        random, strikes, until = Random(task.seed), Strikes(), self.device.spent + task.seconds
        patterns = [Pattern.draw(random), Pattern(0, 0), Pattern(0, _ONES // 3)]
        while patterns or self.device.spent < until:
            factor, flip = patterns.pop(0) if patterns else Pattern.draw(random)
            for pattern in (Pattern(factor, flip), Pattern(factor, flip ^ _ONES)):
                strikes.attempt(partial(self._pass, pattern, random))
        return Outcome(summary=strikes.note or f"{self.tiles * TILE / 2**20:,.1f} MiB")

    def test_bandwidth(self, task: Task) -> Outcome:
        """Counts the bytes read and those written."""
        random, strikes, tiles = Random(task.seed), Strikes(), min(self.tiles // 2, _COPY_TILES)
        start = (self.tiles - tiles) * TILE
        copy = partial(self.device.launch, "copy", tiles, c_uint64(self.address + start), c_uint64(self.address))

        def measure() -> list[float]:
            pattern = Pattern.draw(random)
            self.sweep("fill", pattern, 0, tiles)
            self._prove_check(pattern, tiles, random)
            times = sample(self.device, copy, task.seconds)
            self._check(pattern, 0, tiles, start)
            return times

        rates = tuple(2 * tiles * TILE / seconds / 1e9 for seconds in strikes.attempt(measure))
        return Outcome(summary=strikes.note, rates=rates, unit="GB/s")

    def sweep(self, kernel: str, pattern: Pattern, first: int, end: int, start: int = 0) -> None:
        """Run `fill` or `check` over a range of tiles, counted from byte `start`."""
        pace = Pace(self.device, self.device.blocks, self.tiles)
        records = [c_uint64(self.records)] if kernel == "check" else []
        while first < end:
            count = min(pace.amount, end - first)
            arguments = c_uint64(self.address + start), c_uint32(first), c_uint32(first + count)
            blocks = min(self.device.blocks, count)
            self.device.time(partial(self.device.launch, kernel, blocks, *arguments, *map(c_uint64, pattern), *records))
            pace.adjust()
            first += count

    def clear_records(self) -> None:
        self.device.write(self.records, bytes(self.device.blocks * _RECORDS))

    def judge_records(self, start: int = 0) -> None:
        if wrong := self._read_records():
            word, bits = min(wrong)
            offset, (byte, bit) = start + 8 * word, divmod(bits.bit_length() - 1, 8)
            what = (
                f"bit {bit} at offset {offset + byte:#x}"
                if bits.bit_count() == 1
                else f"the word at offset {offset:#x}"
            )
            others = f", and at least {len(wrong) - 1:,} more words" if len(wrong) > 1 else ""
            raise TroubleError(Trouble.WRONG, f"{what} is wrong{others}")

    def _read_records(self) -> list[tuple[int, int]]:
        """Each wrong word's index, and its wrong bits."""
        data = self.device.read(self.records, self.device.blocks * _RECORDS)
        return [] if data == bytes(len(data)) else [record for record in _RECORD.iter_unpack(data) if record[1]]

    def _pass(self, pattern: Pattern, random: Random) -> None:
        self.sweep("fill", pattern, 0, self.tiles)
        self._check(pattern, 0, self.tiles)
        self._prove_check(pattern, self.tiles, random)

    def _check(self, pattern: Pattern, first: int, end: int, start: int = 0) -> None:
        self.clear_records()
        self.sweep("check", pattern, first, end, start)
        self.judge_records(start)

    def _prove_check(self, pattern: Pattern, tiles: int, random: Random) -> None:
        """Plant an error in the last tile, where an offset cut to 32 bits would miss it, and see it found."""
        word, bit = (tiles - 1) * TILE // 8 + random.randrange(TILE // 8), 1 << random.randrange(64)
        self.device.write(self.address + 8 * word, struct.pack("<Q", pattern.word(word) ^ bit))
        self.clear_records()
        self.sweep("check", pattern, tiles - 1, tiles)
        self.device.write(self.address + 8 * word, struct.pack("<Q", pattern.word(word)))
        if self._read_records() != [(word, bit)]:
            self._check(pattern, tiles - 1, tiles)  # a real error may have hidden it
            raise TroubleError(Trouble.IDLE, "its kernels did not find a planted error")
