"""Running a sweep's trials on Ray Tune. Its own restore is not used: that unpickles, and forbids a changed grid."""

import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import ray
from ray import tune
from ray.tune.search import ConcurrencyLimiter, Searcher

from tdjepa_ray import progress
from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.jobs import Resources, TrialSpec
from tdjepa_ray.runs.sweep import SweepFolder
from tdjepa_ray.runtime.cluster.actors import start_actor
from tdjepa_ray.runtime.cluster.nodes import this_node
from tdjepa_ray.runtime.cluster.placement import held, reserve
from tdjepa_ray.runtime.cluster.private_cluster import environment
from tdjepa_ray.runtime.cluster.signals import deferred_stop
from tdjepa_ray.runtime.data.dataset_cache import DatasetCache
from tdjepa_ray.runtime.learners.allocator import LearnerAllocator
from tdjepa_ray.runtime.tune.capacity import TrialCapacity
from tdjepa_ray.runtime.tune.monitor import HEADER, TrialMonitor
from tdjepa_ray.runtime.tune.searching import GroupedAsha, Scores
from tdjepa_ray.runtime.tune.trial import TrialActor
from tdjepa_ray.storage import Location
from tdjepa_ray.storage.outages import waiting_out_outages

# The run folders are the record, and the monitor is the display.
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _InOrder(Searcher):
    """Hands out trials as they are needed, so that Tune never holds thousands."""

    def __init__(self, specs: Sequence[TrialSpec]) -> None:
        super().__init__()
        self._waiting = [{"trial": spec.name} | spec.shown for spec in reversed(specs)]

    def suggest(self, trial_id: str) -> Any:
        return self._waiting.pop() if self._waiting else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """The order does not depend on results."""

    def get_state(self) -> dict:
        return {}


class _OnSignal(tune.Stopper):
    def __init__(self, signals: list[int]) -> None:
        self._signals = signals

    def __call__(self, trial_id: str, result: dict) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self._signals)


def run_trials(
    specs: Sequence[TrialSpec],
    past: Sequence[tuple[TrialSpec, Scores]],
    sweep: SweepFolder,
    inputs: Iterable[Location],
    capacity: TrialCapacity,
    resources: Resources,
    callbacks: Sequence[Any],
) -> None:
    """The caller is connected, and holds the sweep's folder. `inputs` are what the trials' drivers open."""
    with reserve(capacity.bundles.flat()):
        pass  # refuses what other work holds
    by_name, owner = {spec.name: spec for spec in specs}, sweep.folder.name
    # A local path may mean nothing on another node, so then the drivers stay on this one.
    home = this_node() if any(place.is_local for place in (sweep.folder, *inputs)) else {}
    with ExitStack() as stack:
        cache = start_actor(DatasetCache, "dataset cache", owner, resources=this_node())
        stack.callback(ray.kill, cache)
        allocator = None
        if (slots := resources.trials_per_learner) > 1:
            allocator = start_actor(LearnerAllocator, "learner allocator", owner, slots, owner, resources=this_node())
            stack.callback(ray.kill, allocator)
        stack.enter_context(environment(_TUNE_SETTINGS))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(waiting_out_outages())
        signals = stack.enter_context(deferred_stop())
        monitor = TrialMonitor(by_name, sweep, cache, stack.enter_context(progress.table(HEADER)))
        # Waiting trials are what makes an autoscaler start nodes, and what a finished trial's actors are kept for.
        at_once = resources.concurrent or 2 * capacity.count
        trainable = tune.with_parameters(
            TrialActor, specs=by_name, bundles=capacity.bundles, cache=cache, allocator=allocator, owner=owner
        )
        trainable.__qualname__ = TrialActor.__qualname__  # as the dashboard shows it
        try:
            tune.run(
                trainable,
                name="sweep",
                storage_path=stack.enter_context(tempfile.TemporaryDirectory(prefix="tdjepa-tune-")),
                resources_per_trial=tune.PlacementGroupFactory([home, *held(capacity.bundles.flat())]),
                search_alg=ConcurrencyLimiter(_InOrder(specs), max_concurrent=at_once),
                num_samples=len(specs),
                scheduler=GroupedAsha(by_name, past),
                stop=_OnSignal(signals),
                callbacks=[monitor, *callbacks],
                reuse_actors=True,
                max_failures=resources.retries,
                raise_on_failed_trial=False,
                trial_name_creator=lambda trial: trial.config["trial"],
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        except tune.TuneError as error:
            raise TdjepaError(f"Ray Tune stopped: {str(error).strip().splitlines()[-1]}") from error
