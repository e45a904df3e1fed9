"""The files in cluster/, against their schemas and linters, and against what the manual promises of them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config
from support import need

ROOT = Path(__file__).parents[1]
CLUSTER = ROOT / "cluster"
MONITORING = CLUSTER / "monitoring"
LAUNCHERS = ["aws.yaml", "gcp.yaml", "on-premises.yaml"]
PRIVATE = {"RAY_AUTH_MODE=token", "RAY_USAGE_STATS_ENABLED=0", "RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/"}


def read(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def lint(program, *arguments):
    found = shutil.which(ROOT / "build/linters/bin" / program) or shutil.which(program)
    need(found, f"{program} (see .ci/run)")
    done = subprocess.run([found, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_scales_to_zero(config):
    workers = [kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]]
    assert sorted(kind["resources"].get("GPU", 0) for kind in workers) == [0, 1]
    assert all(kind["min_workers"] == 0 < kind["max_workers"] for kind in workers)
    assert config["max_workers"] >= sum(kind["max_workers"] for kind in workers)


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_launcher_file_fits_rays_schema_and_installs_only_pinned_versions(name):
    config = prepare_config(read(name))  # with Ray's defaults, which would install a nightly build
    validate_config(config)
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    shared, *for_head = config["head_setup_commands"]
    assert [shared] == config["worker_setup_commands"] == ["bash ~/tdjepa-ray/cluster/setup.sh --login"]
    assert all(re.fullmatch(r"pip install --quiet( \S+==\S+)+", command) for command in for_head)


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_a_cloud_starts_as_the_tested_file_does_and_scales_to_zero(name):
    config, tested = read(name), read("on-premises.yaml")
    for key in ("auth_mode", "file_mounts", "rsync_exclude", "worker_start_ray_commands"):
        assert config[key] == tested[key]
    assert tested["head_start_ray_commands"][-1].endswith(config["head_start_ray_commands"][-1])
    assert_scales_to_zero(config)


@pytest.mark.parametrize(("name", "key"), [("aws.yaml", "SecurityGroupIds"), ("gcp.yaml", "networkInterfaces")])
def test_no_node_gets_the_default_network_rules_which_open_ssh_to_everyone(name, key):
    assert all(kind["node_config"][key] for kind in read(name)["available_node_types"].values())


def test_the_scripts_pass_shellcheck():
    lint("shellcheck", "--external-sources", ROOT / ".ci" / "run", ROOT / "install" / "venv.sh", *CLUSTER.glob("*.sh"))


def test_the_environment_silences_ray_and_keeps_the_launchers_own_file(tmp_path):
    def source():
        command = ["bash", "-ec", 'source "$0"; env', CLUSTER / "environment.sh"]
        return subprocess.check_output(command, env={"HOME": str(tmp_path), "PATH": os.defpath}, text=True)

    assert set(source().splitlines()) > PRIVATE
    bootstrap = tmp_path / "ray_bootstrap_config.yaml"
    assert yaml.safe_load(bootstrap.read_text())["provider"]["type"] == "local"
    bootstrap.write_text("the launcher's")
    source()
    assert bootstrap.read_text() == "the launcher's"


def test_the_dockerfile_passes_hadolint_and_silences_ray():
    text = (CLUSTER / "Dockerfile").read_text()
    assert set(text.split()) > PRIVATE
    sources = [source for line in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE) for source in line.split()]
    assert sources
    assert all((ROOT / source).exists() for source in sources)
    lint("hadolint", CLUSTER / "Dockerfile")


def test_rays_autoscaler_reads_the_rayjob():
    spec = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": spec})
    assert_scales_to_zero(config)
    assert f"ray=={spec['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert (spec["authOptions"]["mode"], spec["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")


def test_the_rayjobs_pods_fit_the_schema_of_kubernetes(tmp_path):
    spec = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    groups = [spec["headGroupSpec"], *spec["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}} | group["template"] for group in groups]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(pods))
    lint("kubernetes-validate", "--strict", tmp_path / "pods.yaml")


def test_prometheus_accepts_its_configuration_and_every_panels_query(tmp_path):
    lint("promtool", "check", "config", "--syntax-only", MONITORING / "prometheus.yml")
    dashboard = json.loads((MONITORING / "grafana" / "dashboards" / "tdjepa.json").read_text())
    [source] = read("monitoring/grafana/datasources/prometheus.yml")["datasources"]
    [variable] = dashboard["templating"]["list"]
    assert {each["datasource"]["uid"] for each in (variable, *dashboard["panels"])} == {source["uid"]}
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert all(f'run=~"${variable["name"]}"' in query for query in queries)
    rules = [{"record": f"q{k}", "expr": query.replace("$__rate_interval", "1m")} for k, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    lint("promtool", "check", "rules", tmp_path / "rules.yml")
