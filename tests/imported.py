"""The import's results, without Ray."""

import numpy as np
import pytest

from tdjepa_ray.api.data.importing import source_of
from tdjepa_ray.datasets.rows import digest, joined
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location


def source(data, on_arrival=False, valid=None, as_logged=False, **columns):
    data = Location.of(data) if hasattr(data, "is_dir") else data
    return source_of(data, Location.of("/nowhere"), columns, on_arrival, valid, as_logged)


def imported(data, **options):
    """The dataset's rows, and what its manifest would say of the log. Every row must be accounted for."""
    found = source(data, **options)
    counts = found.findings["rows"]
    assert counts.read == counts.kept + sum(counts.left_out.values())
    return joined([rows for job in found.jobs for rows in job.produce()]), found.findings


def converted(data, **options):
    return imported(data, **options)[0]


def transitions(rows):
    """Each as the tuple of its observation, action and next observation."""
    table = np.hstack([rows["observation"][:-1], rows["action"][:-1], rows["observation"][1:]])
    return list(map(tuple, table[np.diff(rows["episode"]) == 0].tolist()))


def lengths(rows):
    return np.bincount(rows["episode"]).tolist()


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name, strict=True)
    assert digest(found) == digest(expected)


def refused(data, *words, **options):
    with pytest.raises(UserError) as caught:
        source(data, **options)
    assert "\n" not in str(caught.value)
    for word in words:
        assert word in str(caught.value)
