"""Takes the workers through a level's tests, in step."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from itertools import permutations

from msgspec.structs import replace

from ..host.root import Root
from ..model.diagnosis import Past
from ..model.gpu import Gpu
from .child import Child, ask_all, end_all
from .levels import HOST_COPIES, PEERS, START, Lengths
from .messages import Outcome, Task, Trouble
from .speeds import Key, judge_speeds

_REMEASUREMENTS = 3
_REMEASURE_SECONDS = 15.0  # at most; the GPU is still hot
# Guesses, for the progress alone.
_START_SECONDS = 4.0
_PEER_SECONDS = 0.05


class Session:
    def __init__(
        self, root: Root, gpus: Sequence[Gpu], past: Past, cancel: threading.Event, show: Callable[[float, str], None]
    ) -> None:
        self.outcomes: dict[Key, Outcome] = {}
        self._root, self._gpus, self._past, self._cancel, self._show = root, gpus, past, cancel, show
        self._children: list[Child] = []
        self._workers: dict[Gpu, Child] = {}
        self._slow: set[Key] = set()  # every time that they were measured
        self._done = self._total = 0.0

    def run(self, lengths: Lengths, seconds: float | None) -> None:
        """With `seconds`, the loads are repeated until that time is up."""
        until, count = time.monotonic() + (seconds or 0), len(self._gpus)
        loads = sum(lengths.loads().values()) if seconds is None else seconds
        peers = _START_SECONDS + count * (count - 1) * (lengths.copy + _PEER_SECONDS) if count > 1 else 0
        self._total = _START_SECONDS + loads + count * len(HOST_COPIES) * lengths.copy + peers
        self._start()
        if seconds is None:
            self._load(lengths)
        else:
            self._burn(lengths, until)
        for test in HOST_COPIES:
            # In turn, since GPUs share switches and the host's memory.
            self._measure([[Key(gpu, test)] for gpu in self._working()], lengths.copy, self._ask_workers)
        self.close()
        self._copy_between_peers(lengths.copy)

    def close(self) -> None:
        children, self._children = self._children, []
        if not end_all(children, self._cancel):
            for gpu, child in self._workers.items():
                if child.process.poll() is None:
                    stuck = Outcome(Trouble.HUNG, "the test's process is stuck in the driver, and cannot be killed")
                    self._record(Key(gpu, "exit"), stuck)
        self._workers = {}

    def _start(self) -> None:
        for gpu in self._gpus:
            if gpu.mig is True:
                self.outcomes[Key(gpu, START)] = Outcome(Trouble.UNTESTED, "the GPU is partitioned by MIG")
            else:
                self._workers[gpu] = self._spawn([gpu])
        answers = self._ask(list(self._workers.values()), Task(START, _START_SECONDS, 0))
        for gpu, child in self._workers.items():
            if answers[child].trouble:
                self.outcomes[Key(gpu, START)] = answers[child]

    def _burn(self, lengths: Lengths, until: float) -> None:
        start = self._done
        length = max(0.0, until - time.monotonic())
        while True:
            self._load(lengths.scaled(until - time.monotonic()))
            self._done = start + length - max(0.0, until - time.monotonic())
            if time.monotonic() >= until or not self._sound(self._working()):
                return

    def _load(self, lengths: Lengths) -> None:
        for test, seconds in lengths.loads().items():
            self._measure([[Key(gpu, test) for gpu in self._working()]], seconds, self._ask_workers)

    def _copy_between_peers(self, seconds: float) -> None:
        gpus = self._sound(self._gpus)
        if len(gpus) < 2:
            return
        child = self._spawn(gpus)
        failure = self._ask([child], Task(START, _START_SECONDS, 0))[child]

        def ask(keys: Sequence[Key], task: Task) -> dict[Key, Outcome]:
            (key,) = keys
            assert key.peer
            if child.spent:
                reason = failure.summary or "an earlier copy ended the test's process"
                return {} if key in self.outcomes else {key: Outcome(Trouble.UNTESTED, reason)}
            outcome = self._ask([child], replace(task, pair=(key.gpu.uuid, key.peer.uuid)), _PEER_SECONDS)[child]
            # Nothing says which end stopped a copy.
            return dict.fromkeys([key, Key(key.peer, PEERS, key.gpu)] if outcome.last else [key], outcome)

        self._measure([[Key(gpu, PEERS, peer)] for gpu, peer in permutations(gpus, 2)], seconds, ask)

    def _measure(
        self, turns: list[list[Key]], seconds: float, ask: Callable[[Sequence[Key], Task], dict[Key, Outcome]]
    ) -> None:
        """Run one test, for the keys of each turn at once, and again for those that seem slow."""
        seed, keys = random.getrandbits(64), [key for turn in turns for key in turn]
        done = None
        for _ in range(1 + _REMEASUREMENTS):
            for turn in filter(None, turns):
                for key, outcome in ask(turn, Task(turn[0].test, seconds, seed)).items():
                    self._record(key, outcome)
            done = self._done = self._done if done is None else done
            speeds = judge_speeds({key: self.outcomes[key] for key in keys if key in self.outcomes}, self._past)
            turns = [[key for key in turn if key in speeds and speeds[key].slow] for turn in turns]
            seconds = min(seconds, _REMEASURE_SECONDS)
        self._slow.update(*turns)

    def _record(self, key: Key, outcome: Outcome) -> None:
        """A later answer replaces an earlier one, but a pass erases no fault, slow result or note."""
        before = self.outcomes.get(key, Outcome())
        if not (before.trouble and before.trouble.is_fault) and (outcome.trouble or key not in self._slow):
            self.outcomes[key] = replace(outcome, summary=outcome.summary or before.summary)

    def _ask_workers(self, keys: Sequence[Key], task: Task) -> dict[Key, Outcome]:
        children = {key: self._workers[key.gpu] for key in keys if not self._workers[key.gpu].spent}
        answers = self._ask(list(children.values()), task)
        return {key: answers[child] for key, child in children.items()}

    def _ask(self, children: Sequence[Child], task: Task, extra: float = 0) -> dict[Child, Outcome]:
        began, length = time.monotonic(), task.seconds + extra

        def tick() -> None:
            self._show((self._done + min(time.monotonic() - began, length)) / self._total, task.test)

        answers = ask_all(children, task, self._cancel, tick)
        self._done += length
        return answers

    def _spawn(self, gpus: Sequence[Gpu]) -> Child:
        self._children.append(Child(self._root, gpus))
        return self._children[-1]

    def _working(self) -> list[Gpu]:
        return [gpu for gpu, child in self._workers.items() if not child.spent]

    def _sound(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        troubled = {key.gpu for key, o in self.outcomes.items() if o.trouble not in (None, Trouble.UNSUPPORTED)}
        return [gpu for gpu in gpus if gpu not in troubled]
