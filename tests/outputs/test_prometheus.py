import socket
import subprocess
import threading
from contextlib import ExitStack, closing

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from smid.model.findings import Verdict
from smid.model.settings import MetricsSettings
from smid.model.status import GpuStatus, RepairStatus
from smid.outputs.prometheus import MOST_CLIENTS, MetricsOutput
from smid.store.outbox import Outbox
from tests.lab import rest
from tests.lab.wait import free_port, until
from tests.outputs.samples import LOST_GPU, record, status_of
from tests.outputs.samples import store as store

VITALS = {"temperature": 40, "power": 70.5, "power_limit": 700, "memory_used": 1, "memory_total": 8, "utilization": 50}
STATUS = status_of(
    "faulty",
    {"xid": "faulty"},
    gpus=[
        GpuStatus(id="a", index=0, pci="a", uuid="GPU-0", name='H100 "SXM"\n', verdict=Verdict.HEALTHY, **VITALS),
        GpuStatus(id="b", index=None, pci="b", uuid=None, name="H100", verdict=Verdict.FAULTY),
    ],
    incidents=[LOST_GPU, LOST_GPU],
    repair=RepairStatus(out_of_service=True),
    problems={"elasticsearch": "down"},
)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def output(store, port):
    outboxes = {"elasticsearch": Outbox(store, "elasticsearch")}
    output = MetricsOutput(MetricsSettings(listen=f"127.0.0.1:{port}"), outboxes, {"kernel-records": 3})
    output.status = STATUS
    with closing(output):
        yield output


def values(port, name, **labels):
    families = text_string_to_metric_families(rest.call(port, "GET", "/metrics"))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return [sample.value for sample in samples if labels.items() <= sample.labels.items()]


def test_a_scrape_shows_the_status_in_base_units(output, port, store):
    record(store, "one", "two")
    output.converge(STATUS)
    assert values(port, "smid_node_verdict", verdict="faulty") == [1]
    assert values(port, "smid_node_verdict", verdict="healthy") == [0]
    assert values(port, "smid_check_verdict", check="xid", verdict="faulty") == [1]
    assert values(port, "smid_gpu_verdict", verdict="faulty") == [0, 1]
    assert values(port, "smid_gpu_utilization_ratio") == [0.5]  # none for the GPU that was not read
    assert values(port, "smid_incidents", reason="xid-79", severity="faulty") == [2]
    assert values(port, "smid_repair_out_of_service") == [1]
    assert values(port, "smid_problem", part="elasticsearch") == [1]
    assert values(port, "smid_outbox_backlog_events") == [2]
    assert values(port, "smid_kernel_records_total") == [3]
    assert values(port, "process_resident_memory_bytes")


def test_promtool_finds_nothing_wrong(output, port, promtool):
    output.converge(STATUS)
    text = rest.call(port, "GET", "/metrics")
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_busy_port_is_a_problem_until_it_is_free(output, port):
    with socket.create_server(("127.0.0.1", port)):
        output.status = None  # as in a daemon that has just started
        output.start()
        output.publish(STATUS)
        assert f"cannot listen on 127.0.0.1:{port}" in until(lambda: output.problem)
    until(lambda: not output.problem)
    assert values(port, "smid_info") == [1]
    output.stop(10)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_idle_clients_neither_pile_up_nor_block_a_scrape(output, port):
    output.converge(STATUS)
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).send(b"GET /met")
        assert values(port, "smid_info") == [1]
        assert sum(thread.name == "metrics-client" for thread in threading.enumerate()) <= MOST_CLIENTS


def test_holders_can_go_unnamed(port):
    status = replace(STATUS, gpus=[replace(STATUS.gpus[0], holders=["pod ml/secret-0"])])
    with closing(MetricsOutput(MetricsSettings(listen=f"127.0.0.1:{port}", holders=False), {}, {})) as output:
        output.status = status
        output.converge(status)
        assert (values(port, "smid_gpu_allocated"), "secret" in rest.call(port, "GET", "/metrics")) == ([1], False)


def test_allocation_shows_beside_real_use(output, port):
    held = replace(STATUS.gpus[0], holders=["pod ml/train-0", "job 7"], processes=2, busy=3, idle_seconds=1900)
    output.status = status = replace(STATUS, gpus=[held, STATUS.gpus[1]])
    output.converge(status)
    assert values(port, "smid_gpu_allocated") == [1, 0]
    assert values(port, "smid_gpu_holder", gpu="a", holder="pod ml/train-0") == [1]
    assert values(port, "smid_gpu_busy_ratio") == [0.03]
    assert values(port, "smid_gpu_processes") == [2, 0]
    assert values(port, "smid_gpu_idle_seconds") == [1900, 0]
