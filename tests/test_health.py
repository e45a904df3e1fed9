"""What a run says of its own logs."""

import numpy as np
import pytest

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.evaluation.rollouts import summarise
from tdjepa_ray.methods import method_class
from tdjepa_ray.training.health import alarms

STEPS = np.arange(100, 7001, 100)
GROWN = 1 - (1 - 0.04 * 0.01) ** STEPS  # the share of their final size that values have reached


def told(method="td-jepa", scores=(), **curves):
    settings = method_class(method).resolve(
        Situation(), {"target_rate": 0.04, "discount": 0.99, "checkpoint_every": 2000}
    )
    metrics = [{"step": step} | {name: curve[k] for name, curve in curves.items()} for k, step in enumerate(STEPS)]
    return alarms(settings, metrics, [summarise(1000 * k, {"task": each}) for k, each in enumerate(scores)])


def test_a_td_error_that_grows_with_the_values_is_healthy_and_one_that_outgrows_them_is_not():
    healthy = 1 + 300 * GROWN**2
    assert not told(td=healthy)
    assert not told(td=np.where(STEPS == 7000, 1e6, healthy))
    assert "lower learning_rate" in told(td=healthy * np.exp((STEPS / 1000 - 4).clip(0)))["td"]


def test_a_rank_that_falls_far_is_a_collapse_where_a_regulariser_should_hold_it():
    falling = np.linspace(9.7, 2.3, len(STEPS))
    assert "rank is 2.4 of" in told(feature_rank=falling)["rank"]
    assert not told(feature_rank=falling[::-1])
    assert not told(feature_rank=falling + 5)
    assert not told("icvf", feature_rank=falling)
    assert "ortho_weight" not in told("icvf", feature_rank=falling / 2)["rank"]


@pytest.mark.parametrize(
    ("means", "spread", "words"),
    [
        ([-1200, -600, -153, -1069], 50, "from -153 at step 2,000 to -1069 at step 3,000. Use --checkpoint 2000"),
        ([-1200, -153, -1069], 50, "at step 2,000. Train into"),
        ([-1200, -153, -1069, -160], 50, ""),
        ([-1200, -153, -250], 5, ""),
        ([100, 180, 90], 100, ""),
        ([990, 1000, 980], 0, ""),
    ],
)
def test_a_score_that_loses_most_of_its_gain_is_told_unless_chance_explains_it(means, spread, words):
    text = told(scores=[mean + spread * np.linspace(-1, 1, 4) for mean in means]).get("score", "")
    assert words in text
    assert bool(words) == bool(text)
