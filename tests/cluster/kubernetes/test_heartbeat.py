import statistics

from smid.cluster.kubernetes.heartbeat import Heartbeat
from smid.cluster.kubernetes.mailbox import Mailbox
from smid.cluster.kubernetes.node_cache import NodeFollower, SwitchFollower
from smid.model.vitals import GpuVitals, Vitals


class Beats(list):
    def beat(self, node, vitals):
        self.append(vitals)


def beats_in_an_hour(vitals_at):
    heartbeat = Heartbeat(Beats())
    times = []
    for now in range(3600):
        heartbeat.vitals = Vitals(gpus=(vitals_at(now),))
        times += [now] * heartbeat.tend({}, now)
    return times


def test_changing_loads_wait_for_the_next_beat():
    assert 50 <= len(beats_in_an_hour(lambda now: GpuVitals(busy=now % 100))) <= 75


def test_new_holders_go_out_at_once_but_three_times_a_minute_at_most():
    times = beats_in_an_hour(lambda now: GpuVitals(holders=(f"job {now}",)))
    assert times[:6] == [0, 1, 2, 3, 21, 41]
    assert len(times) <= 184


def test_only_news_brings_the_next_beat_forward():
    heartbeat = Heartbeat(Beats())
    heartbeat.vitals = Vitals(gpus=(GpuVitals(busy=1),))
    heartbeat.tend({}, 0)
    heartbeat.vitals = Vitals(gpus=(GpuVitals(busy=2),))
    assert heartbeat.next_beat >= 48
    heartbeat.vitals = Vitals(gpus=(GpuVitals(holders=("job 1",)),))
    assert heartbeat.next_beat <= 0


def test_the_three_watches_of_an_idle_daemon_cost_at_most_three_requests_a_minute():
    assert sum(60 / statistics.mean(follower.seconds) for follower in (NodeFollower, SwitchFollower, Mailbox)) <= 3
