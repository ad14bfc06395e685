"""Checked arithmetic on every SM: by type, and as a sustained load."""

import hashlib
from collections.abc import Callable, Sequence
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import harmonic_mean

from .device import LAUNCH_SECONDS, TARGETS, THREADS, Device, Pace
from .memory import TILE, Memory, Pattern
from .messages import Outcome, Task, Trouble, TroubleError
from .problems import INPUT_BYTES, PROBLEMS, Chains, Products
from .strikes import Strikes
from .votes import BLOCK_BYTES, Votes

_NOBODY = 2**32 - 1
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 2**30
_SAMPLES = 3
_LONG_LAUNCH_SECONDS = 0.2  # the GPU idles for a few milliseconds while the host checks a launch
_LAUNCHES_PER_INPUT = 8
_LAUNCHES_TO_REACH_ALL = 20


@dataclass(frozen=True)
class _Kernel:
    name: str
    problem: Chains | Products
    more: Sequence[c_uint64] = ()  # arguments
    after: Callable[[], None] = lambda: None  # judges what else a launch wrote


class Arithmetic:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._in = device.allocate(INPUT_BYTES)
        self._out = device.allocate(device.blocks * BLOCK_BYTES)
        self._seen: set[int] = set()  # the SMs that have run the test in hand

    def test_type(self, task: Task) -> Outcome:
        name = task.test.replace("-", "_")
        if self._device.architecture < TARGETS[name]:
            return Outcome(Trouble.UNSUPPORTED, "the GPU lacks this type")
        return self._test(_Kernel(name, PROBLEMS[task.test]), task)

    def test_sustained(self, task: Task, memory: Memory) -> Outcome:
        pattern = Pattern.draw(Random(task.seed))

        def prepare() -> None:
            memory.sweep("fill", pattern, 0, memory.tiles)
            memory.clear_records()

        def after() -> None:
            try:
                memory.judge_records()
            except TroubleError:
                prepare()  # or the repeat would only find the same flipped bit again
                raise

        prepare()
        more = [c_uint64(value) for value in (memory.address, memory.tiles * TILE // 16, *pattern, memory.records)]
        return self._test(_Kernel("sustained", PROBLEMS["tensor-fp16"], more, after), task)

    def _test(self, kernel: _Kernel, task: Task) -> Outcome:
        random, strikes, until = Random(task.seed), Strikes(), self._device.spent + task.seconds
        self._seen.clear()
        known = kernel.problem.known(random)
        self._device.write(self._in, known.inputs)
        strikes.attempt(partial(self._check_known, kernel, known.sums, random))

        # Whole numbers never set the lowest bits of a mantissa. From here on, SMs vote on random ones.
        self._device.write(self._in, kernel.problem.random(random))
        digests, _ = strikes.attempt(partial(self._vote, kernel, _LEAST_ROUNDS))
        rates = self._load(kernel, until, strikes, random)
        signature = task.seed, hashlib.sha256(digests).hexdigest()
        return Outcome(summary=strikes.note, rates=rates, unit=kernel.problem.unit, signature=signature)

    def _load(self, kernel: _Kernel, until: float, strikes: Strikes, random: Random) -> tuple[float, ...]:
        """Keep every SM busy, and return the speeds of the later launches, when the GPU is at its warmest."""
        device = self._device
        # What a launch costs besides its rounds is left out, so that a speed does not depend on their number.
        overhead = min(self._launch(kernel, 0) for _ in range(2))
        length = max(LAUNCH_SECONDS, min((until - device.spent) / 20, _LONG_LAUNCH_SECONDS))
        pace = Pace(device, _LEAST_ROUNDS, _MOST_ROUNDS, length)
        rates: list[float] = []
        while len(rates) < _SAMPLES or device.spent < until or len(self._seen) < device.sms:
            if len(rates) >= _LAUNCHES_TO_REACH_ALL and len(self._seen) < device.sms:
                raise TroubleError(Trouble.IDLE, f"only {len(self._seen)} of its {device.sms} SMs ran")
            rounds = pace.amount
            _, seconds = strikes.attempt(partial(self._vote, kernel, rounds))
            pace.adjust()
            if pace.settled:
                seconds = max(seconds - overhead, seconds / 4)
                rates.append(device.blocks * rounds * kernel.problem.operations / seconds / 1e12)
                if len(rates) % _LAUNCHES_PER_INPUT == 0:
                    device.write(self._in, kernel.problem.random(random))
        # In spans, since a GPU that throttles in bursts still has fast launches.
        span = max(1, len(rates) // (2 * _SAMPLES))
        return tuple(
            harmonic_mean(rates[at : at + span]) for at in range(len(rates) - _SAMPLES * span, len(rates), span)
        )

    def _check_known(self, kernel: _Kernel, sums: list[int], random: Random) -> None:
        planted = random.randrange(self._device.blocks * THREADS)
        self._launch(kernel, 1, planted)
        votes = self._votes(kernel)
        votes.remove_planted(planted)
        votes.compare(sums)

    def _vote(self, kernel: _Kernel, rounds: int) -> tuple[bytes, float]:
        seconds = self._launch(kernel, rounds)
        votes = self._votes(kernel)
        self._seen.update(votes.sms)
        return votes.agreed(), seconds

    def _launch(self, kernel: _Kernel, rounds: int, planted: int = _NOBODY) -> float:
        device = self._device
        device.write(self._out, bytes(device.blocks * BLOCK_BYTES))
        arguments = c_uint64(self._in), c_uint64(self._out), c_uint32(rounds), c_uint32(planted)
        return device.time(partial(device.launch, kernel.name, device.blocks, *arguments, *kernel.more))

    def _votes(self, kernel: _Kernel) -> Votes:
        kernel.after()
        return Votes(self._device.read(self._out, self._device.blocks * BLOCK_BYTES))
