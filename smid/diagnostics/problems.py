"""Inputs for the arithmetic kernels, and the answers that the host can work out exactly."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import mul
from random import Random

from .device import THREADS

WARP = 32
INPUT_BYTES = 7 * THREADS * 8  # the most that any kernel reads
_CHAINS, _DEPTH, _MATRIX_BYTES, _MIX = 4, 5, 512, 0x9E3779B1
_MASK = 2**32 - 1


@dataclass(frozen=True)
class Known:
    """Whole numbers, so small that nothing is rounded in one round."""

    inputs: bytes
    sums: list[int]  # of each warp's digests


def warp_sums(digests: Sequence[int]) -> list[int]:
    return [sum(digests[at : at + WARP]) & _MASK for at in range(0, THREADS, WARP)]


def _pack(code: str, values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}{code}", *values)


def _bits(code: str, values: Sequence[float]) -> int:
    return sum(memoryview(_pack(code, values)).cast("I"))


@dataclass(frozen=True)
class Chains:
    """x = (a x + b) x + c, twice a round."""

    code: str
    largest: int  # whose seventh power is still exact, with room to spare
    unit = "TFLOPS"
    operations = THREADS * _CHAINS * 2 * 4  # for a block, in a round

    def known(self, random: Random) -> Known:
        threads = [[random.randint(1, self.largest) for _ in range(3 + _CHAINS)] for _ in range(THREADS)]
        digests = []
        for a, b, c, *xs in threads:
            digest = 0
            for _ in range(2):
                for i, x in enumerate(xs):
                    y = a * x + b
                    xs[i] = y * x + c
                    digest = digest * _MIX + _bits(self.code, [y, xs[i]]) & _MASK
            digests.append(digest)
        return Known(self._columns(threads), warp_sums(digests))

    def random(self, random: Random) -> bytes:
        """With z = a x + b / 2, a step is z = z² + k, which for these k is chaotic and bounded, at any scale of x."""
        threads = []
        for _ in range(THREADS):
            a = random.choice((-1, 1)) * 2 ** random.uniform(-40, 40)
            b, k = random.uniform(-1, 1), random.uniform(-1.99, -1.8)
            xs = [(random.uniform(-1, 1) - b / 2) / a for _ in range(_CHAINS)]
            threads.append([a, b, (k - b / 2 + b * b / 4) / a, *xs])
        return self._columns(threads)

    def _columns(self, threads: Sequence[Sequence[float]]) -> bytes:
        return b"".join(_pack(self.code, column) for column in zip(*threads, strict=True))


@dataclass(frozen=True)
class Products:
    """Sums of products of 16 by `k` matrices. The left ones are stored by row, and the right ones by column."""

    k: int
    encode: Callable[[Sequence[float]], bytes]
    whole: bool = False

    @property
    def unit(self) -> str:
        return "TOPS" if self.whole else "TFLOPS"

    @property
    def operations(self) -> int:
        return THREADS // WARP * _CHAINS * _DEPTH * 16 * 16 * self.k * 2

    def known(self, random: Random) -> Known:
        matrices = self._draw(lambda: random.randint(-128, 127) if self.whole else random.randint(1, 31))
        if not self.whole:
            # Each sum then starts at 2^18 and stays under 2^19, so no later step rounds a wrong last bit away.
            for i, matrix in enumerate(matrices[: _CHAINS + 1]):
                matrix[:: self.k] = [256 if i < _CHAINS else 1024] * 16
        lines = [[matrix[at : at + self.k] for at in range(0, len(matrix), self.k)] for matrix in matrices]
        digest = 0
        for i in range(_CHAINS):
            pairs = [(lines[(i + step) % _CHAINS], lines[_CHAINS + step]) for step in range(_DEPTH)]
            sums = [sum(sum(map(mul, a[m], b[n])) for a, b in pairs) for m in range(16) for n in range(16)]
            digest = digest * _MIX + _bits("i" if self.whole else "f", sums) & _MASK
        return Known(self._lay_out(matrices), [digest] * (THREADS // WARP))

    def random(self, random: Random) -> bytes:
        if self.whole:
            return self._lay_out(self._draw(lambda: random.randint(-128, 127)))
        scale = 2 ** random.uniform(0, 10)
        return self._lay_out(self._draw(lambda: random.gauss(0, scale)))

    def _draw(self, value: Callable[[], float]) -> list[list[float]]:
        return [[value() for _ in range(16 * self.k)] for _ in range(_CHAINS + _DEPTH)]

    def _lay_out(self, matrices: list[list[float]]) -> bytes:
        return b"".join(self.encode(matrix).ljust(_MATRIX_BYTES, b"\0") for matrix in matrices)


def _bf16(values: Sequence[float]) -> bytes:
    return memoryview(_pack("f", values)).cast("H")[1::2].tobytes()


def _tf32(values: Sequence[float]) -> bytes:
    return _pack("I", [word & 0xFFFFE000 for word in memoryview(_pack("f", values)).cast("I")])


PROBLEMS: dict[str, Chains | Products] = {
    "fp32": Chains("f", 9),
    "fp64": Chains("d", 150),
    "tensor-fp16": Products(16, lambda values: _pack("e", values)),
    "tensor-bf16": Products(16, _bf16),
    "tensor-tf32": Products(8, _tf32),
    "tensor-int8": Products(16, lambda values: _pack("b", values), whole=True),
}
