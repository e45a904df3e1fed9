"""The names by which controllers address a vector's entries."""

import pytest

from tdjepa_ray.datasets.manifest import Origin

STORED = {"kind": "csv", "self_collected": False, "domain": None, "details": {}}


@pytest.mark.parametrize(
    ("recorded", "size", "names"),
    [
        ({"original_names": {"observation": "T1, T2"}}, 2, ["T1", "T2"]),
        ({"original_names": {"observation": "Level, top"}}, 1, ["Level, top"]),
        ({"original_names": {"observation": "obs"}}, 3, None),
        ({"original_names": {"action": "valve"}}, 1, None),
        ({"original_names": {"observation": "state"}, "entries": {"observation": ["x", "y"]}}, 2, ["x", "y"]),
    ],
)
def test_entries_have_the_names_that_were_recorded(recorded, size, names):
    origin = Origin.model_validate(STORED | recorded)
    assert origin.entry_names("observation", size) == names
    assert origin.units == {}
