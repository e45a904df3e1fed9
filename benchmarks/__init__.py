"""Measurements, each made side by side with what it is compared to. See docs/performance.md."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
