"""The rules and the dashboard, on a real Prometheus that scrapes a real daemon."""

import json
import re
import subprocess

import yaml

from tests.lab.prometheus import DEPLOY, scraping
from tests.lab.wait import free_port, until

BOARD = json.loads((DEPLOY / "grafana/smid.json").read_text())
RULES = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"][0]["rules"]
JOB = "/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0"


def test_the_rules_pass_their_tests_and_each_has_one(promtool):
    tests = DEPLOY / "prometheus/rules_test.yml"
    done = subprocess.run([promtool, "test", "rules", tests], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = [it for test in yaml.safe_load(tests.read_text())["tests"] for it in test["alert_rule_test"]]
    assert {it["alertname"] for it in cases if it.get("exp_alerts")} == {it["alert"] for it in RULES if "alert" in it}


def test_every_panel_has_data_and_every_rule_has_its_metrics(smid, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    smid.configure(metrics={"listen": address}, host={"idle_after": 1})
    smid.configure(elasticsearch={"url": f"http://127.0.0.1:{free_port()}"})  # a failing part, with a backlog
    smid.nvml.set(1, pids=[smid.tree.add_gpu_process("train", "nvidia1", cgroup=JOB)])
    smid.start()
    smid.xid(0, 48)
    with scraping(tmp_path / "prometheus", address) as prometheus:
        values = {}
        for panel in BOARD["panels"]:
            [target] = panel["targets"]
            query = target["expr"].replace("$instance", address)
            rows = until(lambda query=query: prometheus.query(query), 60, panel["title"])
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= rows[0]["metric"].keys()
            values[panel["title"]] = rows
        assert [values[it][0]["value"][1] for it in ("Healthy nodes", "Faulty nodes")] == ["0", "1"]
        [incident], [idle] = values["Open incidents"], values["GPUs held and idle"]
        assert (incident["metric"]["node"], incident["metric"]["subject"]) == ("gpu-17", smid.gpus[0])
        assert (idle["metric"]["gpu"], idle["metric"]["holder"]) == (smid.gpus[1], "job 4711")

        for metric in {name for rule in RULES for name in re.findall(r"(?<!:)\bsmid_\w+", rule["expr"])}:
            assert prometheus.query(metric), metric
        [pending] = until(lambda: prometheus.query('ALERTS{alertname="SmidNodeFaulty"}'))
        assert pending["metric"]["node"] == "gpu-17"
