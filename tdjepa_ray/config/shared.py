"""The settings that a fair comparison of zero-shot methods holds equal."""

from tdjepa_ray.config.settings import FREE_ON_RESUME, TwoEncoderSettings

# Runs that differ only in these settings are repeats of one experiment.
INCIDENTAL = (FREE_ON_RESUME - {"steps", "eval_episodes", "inference", "inference_samples"}) | {"seed"}
# Whitening is part of a method's definition, as are the weights of its loss.
SHARED = frozenset(TwoEncoderSettings.model_fields) - INCIDENTAL - {"whiten_goal_z", "pixels"}
