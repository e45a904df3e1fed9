"""An online run on a cluster, watched through Prometheus, Ray's state API and its dashboard."""

import json
import shutil
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
from nodes import DASHBOARD, HOME, ROOT, Network
from support import need, wait_until

MONITORING = ROOT / "cluster" / "monitoring"
GET = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
LOOK = """
import sys
from browser import visit
url, token, picture = sys.argv[1:]
with visit(url + "/#/actors", 1500, 820) as (page, errors, requests):
    page.locator("input[type=password]").fill(token)
    page.keyboard.press("Enter")
    page.get_by_text("rollout worker 0 of runs/tuned").first.wait_for(timeout=120_000)
    page.screenshot(path=picture)
    print(page.inner_text("body"))
"""


@pytest.mark.slow
def test_every_panel_has_data_and_the_dashboard_names_the_actors(cheetah_data, cheetah_run, tmp_path):
    need(shutil.which("prometheus") and shutil.which("chromium"), "prometheus and chromium")
    panels = json.loads((MONITORING / "grafana" / "dashboards" / "tdjepa.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    assert len(queries) >= 9
    with Network(tmp_path) as network:
        head, _ = network.cluster({"CPU": 1}, {"CPU": 5}, dashboard=True)
        shutil.copytree(cheetah_data, head.home / "data")
        shutil.copytree(cheetah_run, head.home / "runs" / "cheetah")
        shutil.copy(MONITORING / "prometheus.yml", head.home)
        head.run("ln", "-s", HOME / ".ray" / "auth_token", "auth_token")
        head.start(
            "prometheus",
            "--config.file=prometheus.yml",
            "--web.listen-address=127.0.0.1:9090",
            "--storage.tsdb.path=metrics",
        )
        training = head.start(
            "tdjepa",
            "train",
            "--data",
            "data",
            "--out",
            "runs/cheetah",
            "--steps",
            10**6,
            "--eval-every",
            0,
            "--cpus",
            1,
            "--checkpoint-every",
            5000,
        )
        options = [
            "--task",
            "run",
            "--mode",
            "online",
            "--data",
            "data",
            "--checkpoint",
            60,
            "--set",
            "warmup_steps=100",
            "--eval-every",
            5000,
            "--cpus",
            1,
        ]
        tuning = head.start("tdjepa", "finetune", "runs/cheetah", "--out", "runs/tuned", "--steps", 10**6, *options)

        def answer(query):
            assert (training.status, tuning.status) == (None, None), training.output + tuning.output
            time.sleep(1)
            query = query.replace("$run", "runs/.*").replace("$__rate_interval", "1m")
            asking = head.start(
                "python", "-c", GET, f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}"
            )
            return asking.wait() == 0 and json.loads(asking.output)["data"]["result"]

        for query in queries:
            wait_until(lambda: answer(query), 400)  # noqa: B023
        assert {each["metric"]["run"] for each in answer("ray_tdjepa_step")} == {"runs/cheetah", "runs/tuned"}
        assert {each["metric"]["task"] for each in answer("ray_tdjepa_score")} == {"run"}
        assert all(float(each["value"][1]) > 0 for each in answer("ray_tdjepa_updates_per_second"))
        assert "Ray dashboard: http://127.0.0.1:8265" in tuning.output

        tasks = head.run("ray", "list", "tasks", "--address", DASHBOARD, "--format", "json", "--limit", 10_000)
        for doing in (
            "LearnerActor.advance runs/tuned",
            "EvaluatorActor.run score step 0 of runs/tuned",
            "RolloutWorker.collect",
        ):
            assert doing in tasks
        page = head.run(
            "python", "-c", LOOK, DASHBOARD, network.token, HOME / "dashboard.png", PYTHONPATH=Path(__file__).parent
        )
        assert all(f"{role} 0 of runs/tuned" in page for role in ("learner", "evaluator", "rollout worker"))
        shutil.copy(head.home / "dashboard.png", tmp_path)
