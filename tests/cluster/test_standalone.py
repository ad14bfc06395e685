import threading

from smid.cluster.standalone import Standalone
from smid.host.root import Root
from smid.model.repair import Isolation


def test_a_restored_cordon_is_posted_first_and_each_change_before_its_call_returns(tmp_path):
    cluster, views, stop = Standalone(Root(tmp_path), cordoned=True), [], threading.Event()
    stop.set()
    cluster.watch(views.append, stop)
    cluster.release()
    cluster.cordon("Xid 79", Isolation())
    cluster.cordon("root holds the node", Isolation(held=True))
    cluster.release()
    assert [view.ours for view in views] == [True, False, True, True, False]
    assert [view.slotless for view in views] == [False, False, False, True, False]
    assert not any(view.theirs for view in views)


def test_the_workloads_are_the_users_of_a_gpu(tmp_path):
    cluster = Standalone(Root(tmp_path))
    assert cluster.workloads() == []
    (tmp_path / "proc/500/fd").mkdir(parents=True)
    (tmp_path / "proc/500/comm").write_text("train\n")
    (tmp_path / "proc/500/fd/9").symlink_to("/dev/nvidia3")
    [work] = cluster.evict(cluster.workloads(), "Xid 79")
    assert (work.name, work.uses_gpu, work.stopping) == ("process train (pid 500)", True, False)
