"""Makes a deprecated call of ours an error in each process that a test starts, Ray's workers included."""

import warnings

for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
    warnings.filterwarnings("error", category=category, module="tdjepa_ray")
warnings.filterwarnings("error", message=".*deprecat", module="tdjepa_ray")
