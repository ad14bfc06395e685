from datetime import datetime, timedelta

import pytest

from smid.support.cron import trigger_of

TUESDAY = datetime(2030, 1, 1, 12).astimezone()


def days(expression, count=3):
    trigger, now, found = trigger_of(expression), TUESDAY, []
    for _ in range(count):
        now = trigger.get_next_fire_time(None, now + timedelta(hours=1))
        found.append(now.day)
    return found


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 3 * * 0", [6, 13, 20]),
        ("0 3 * * 7", [6, 13, 20]),
        ("0  3 * * SUN", [6, 13, 20]),
        ("0 3 * * 1-5", [2, 3, 4]),
        ("0 3 * * fri-sun", [4, 5, 6]),
        ("0 3 * * */3", [2, 5, 6]),
        ("0 3 3 * 0", [3, 6, 13]),
        ("0 3 */10 * *", [11, 21, 31]),
    ],
)
def test_days_mean_what_they_do_in_cron(expression, expected):
    assert days(expression) == expected


@pytest.mark.parametrize(("expression", "most"), [("0 3 * * *", 600), ("*/10 * * * *", 60)])
def test_nodes_do_not_start_at_once(expression, most):
    start = TUESDAY + timedelta(seconds=1)
    times = {trigger_of(expression).get_next_fire_time(None, start) for _ in range(10)}
    assert len(times) > 1 and (max(times) - min(times)).total_seconds() <= most


@pytest.mark.parametrize("expression", ["daily", "0 3 * *", "61 * * * *", "0 3 * * 8", "0 3 * * someday", "0 3 30 2 *"])
def test_a_bad_expression_is_refused(expression):
    with pytest.raises(ValueError):
        trigger_of(expression)
