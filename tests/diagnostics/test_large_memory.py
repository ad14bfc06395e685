"""Offsets that do not fit in 32 bits, on a fake of which only a few pages are ever touched."""

import ctypes

import pytest

from smid.diagnostics.cuda import Cuda
from smid.diagnostics.device import Device
from smid.diagnostics.memory import TILE, Memory, Pattern
from smid.diagnostics.messages import TroubleError

PATTERN = Pattern(0x9E3779B97F4A7C15, 0x0123456789ABCDEF)
FAR = 65 << 30  # even the index of a 16-byte vector needs 33 bits


@pytest.fixture
def large(bench):
    host = bench(1)
    host.cuda.set(0, memory=70 << 30)
    device = Device(Cuda(ctypes.CDLL(str(host.cuda.library))), host.gpus[0].uuid)
    device.load_kernels()
    return host.cuda, Memory(device)


def check(memory, *offsets):
    memory.clear_records()
    for kernel in ("fill", "check"):
        for offset in offsets:
            memory.sweep(kernel, PATTERN, offset // TILE, offset // TILE + 1)
    memory.judge_records()


def test_a_far_word_holds_its_own_pattern_and_a_stuck_bit_there_is_named(large):
    fake, memory = large
    check(memory, FAR)
    byte = memory.device.read(memory.address + FAR + 8, 1)[0]
    assert byte == PATTERN.word(FAR // 8 + 1) & 0xFF
    fake.stick_bit(0, FAR + 8, 0, at=~byte & 1)
    with pytest.raises(TroubleError, match=f"bit 0 at offset {FAR + 8:#x}"):
        check(memory, FAR)


@pytest.mark.parametrize("line", [32, 36])
def test_a_high_address_line_that_is_dead_shows(large, line):
    fake, memory = large
    check(memory, 0, 1 << line)
    fake.kill_address_line(0, line)
    with pytest.raises(TroubleError, match=r"the word at offset 0x[0-3]000 is wrong"):
        check(memory, 0, 1 << line)
