import threading

import pytest

from smid.host.root import Root
from smid.host.sensors import SensorReader, parse_sdr
from smid.model.reading import UNSUPPORTED
from smid.support.commands import Finished
from tests.lab.tree import Tree

SDR = """\
Inlet Temp       | 04h | ucr |  7.1 | 51 degrees C
FAN1             | 41h | ok  | 29.1 | 8400 RPM
FAN2             | 42h | lcr | 29.2 | 0 RPM
FAN3             | 43h | ns  | 29.3 | No Reading
Status           | 85h | ok  | 10.1 | Presence detected
Status           | 86h | ok  | 10.2 | Presence detected, Power Supply AC lost
PS3 Status       | C8h | ok  | 19.1 | Presence detected, Failure detected
"""


class Bmc(Root):
    """A root whose ipmitool answers when it is allowed to."""

    def __init__(self, path):
        super().__init__(path)
        self.answer, self.calls, self.ready = Finished(0, SDR), 0, threading.Event()
        self.ready.set()

    def run(self, argv, timeout):
        self.calls += 1
        self.ready.wait(timeout)
        return self.answer


@pytest.fixture
def bmc(tmp_path):
    tree = Tree(tmp_path)
    tree.write("dev/ipmi0", "")
    tree.write("usr/bin/ipmitool", "")
    return Bmc(tmp_path)


def settle():
    for thread in threading.enumerate():
        if thread.name == "ipmi":
            thread.join()


def states(sensors):
    return {sensor.id: sensor.ok for sensor in sensors}


def test_hwmon_fans_and_supplies_are_named_for_their_chips(tmp_path):
    tree = Tree(tmp_path)
    chips = [
        {"name": "nct6775", "fan1_input": 900, "fan2_input": 0, "fan3_input": 900, "fan3_alarm": 1, "in0_alarm": 1},
        {"name": "pmbus", "in1_alarm": 0, "temp1_max_alarm": 1},
        {"name": "pmbus", "in1_alarm": 1},
    ]
    for number, files in enumerate(chips):
        tree.link(f"sys/class/hwmon/hwmon{number}/device", f"sys/devices/7-005{number}")
        for name, text in files.items():
            tree.write(f"sys/class/hwmon/hwmon{number}/{name}", text)
    assert states(SensorReader(tree.root).read()) == {
        "nct6775 fan1": True,
        "nct6775 fan2": False,
        "nct6775 fan3": False,
        "pmbus 7-0051": True,
        "pmbus 7-0052": False,
    }


def test_a_supplys_state_is_in_its_text_and_an_absent_fan_is_left_out():
    assert states(parse_sdr(SDR)) == {
        "ipmi FAN1": True,
        "ipmi FAN2": False,
        "ipmi Status 85h": True,
        "ipmi Status 86h": False,
        "ipmi PS3 Status": False,
    }


@pytest.mark.parametrize(
    ("state", "ok"),
    [
        ("Fully Redundant", True),
        ("Device Present", True),
        ("Predictive Failure Deasserted", True),
        ("Transition to Non-critical from more severe", True),
        ("Redundancy Degraded", False),
        ("Non-Redundant: Sufficient from Redundant", False),
        ("Non-Redundant: Insufficient Resources", False),
        ("Presence detected, AC out-of-range, but present", False),
        ("Device Absent", False),
    ],
)
def test_a_discrete_sensor_reads_ok_whatever_its_state(state, ok):
    assert states(parse_sdr(f"Supplies         | 77h | ok  | 10.3 | {state}")) == {"ipmi Supplies": ok}


def test_without_the_device_ipmitool_is_not_run(bmc):
    (bmc / "dev/ipmi0").unlink()
    assert (SensorReader(bmc).read(), bmc.calls) == (UNSUPPORTED, 0)


def test_the_bmc_is_asked_once_a_minute_and_a_slow_one_holds_nothing_up(bmc):
    now = 0
    reader = SensorReader(bmc, lambda: now)
    first = reader.read()
    bmc.ready.clear()
    bmc.answer = Finished(0, "FAN2 | 42h | ok | 29.2 | 8000 RPM")
    now = 59
    assert (reader.read(), bmc.calls) == (first, 1)
    for now in (61, 200):  # noqa: B007
        assert reader.read() == first
    bmc.ready.set()
    settle()
    assert bmc.calls == 2
    assert states(reader.read()) == {"ipmi FAN2": True}
    settle()


def test_a_bmc_that_keeps_failing_becomes_unknown(bmc):
    now = 0
    reader = SensorReader(bmc, lambda: now)
    first = reader.read()
    bmc.answer = Finished(1, "Get SDR command failed")
    readings = []
    for _ in range(3):
        now += 60
        reader.read()
        settle()
        readings.append(reader.read())
    assert readings[:2] == [first, first]
    assert "Get SDR command failed" in readings[2].cause


def test_a_bmc_that_is_locked_against_its_host_is_unsupported(bmc):
    bmc.answer = Finished(1, "Get Device ID command failed: 0xd4 Insufficient privilege level\nUnable to open SDR")
    reader = SensorReader(bmc)
    reader.read()
    settle()
    assert reader.read() == UNSUPPORTED
