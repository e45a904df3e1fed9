"""What we rely on in Ray's private parts, and that no other module reaches into them."""

import os
import re
from pathlib import Path

import psutil
import ray
from support import wait_until

import tdjepa_ray
from tdjepa_ray.runtime.cluster import ray_internals


def test_no_other_module_uses_rays_private_parts():
    private = re.compile(r"\bray(\.\w+)*\._|from ray\S* import _|__ray_|_internal\(|_system_config=|_execute_to|_uuid")
    files = Path(tdjepa_ray.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["ray_internals.py"]


def test_a_containers_limits_lie_within_the_machines():
    free, installed = ray_internals.container_memory()
    assert 0 < free <= installed <= psutil.virtual_memory().total
    assert 1 <= ray_internals.container_cpus() <= os.cpu_count()


def test_the_private_cluster_is_on_loopback_and_cannot_grow(cluster):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert ray_internals.autoscaler_node_groups() == []


def test_leaving_a_pipeline_frees_its_actors_cpus(cluster):
    class Echo:
        def __call__(self, batch):
            return batch

    numbers = ray.data.from_items(list(range(50)), override_num_blocks=50)
    pool = ray.data.ActorPoolStrategy(size=1)
    pipeline = ray_internals.map_without_restarts(numbers, Echo, batch_size=1, compute=pool, num_cpus=1)
    with ray_internals.executing(pipeline) as bundles:
        assert next(bundles).num_rows() == 1
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 60)
