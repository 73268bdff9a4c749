"""One Tuner runs all of a study's work, as it becomes ready."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Generic

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback

from study.engine.cluster import GpuProbe, cluster_nodes, probe_gpus
from study.engine.contract import Ending, Halt, J, Payload, Work, halting, until_halted
from study.engine.dispatch import Dispatcher
from study.engine.resources import Limits, Sizing, check_feasible
from study.engine.worker import MESSAGE, Batch, run_batch, ship
from study.training.devices import release_memory, smallest_gpu_memory

_RESIZE_SECONDS = 5.0
_AUTOSCALER_DEMAND = 32
_STRANDED = (
    "Ray has lost every node that can train. The results so far are saved, and the study goes on"
    " when one joins. Mend the link and, unless a loop does so, repeat `ray start` on the workers."
)


def run_work(
    work: Work[J],
    payload: Payload[J],
    limits: Limits,
    scratch: Path,
    probe: GpuProbe = smallest_gpu_memory,
) -> Ending:
    """Needs a connected Ray. It leaves no worker behind."""
    gpu_memory = None if limits.gpus_per_training == 0 else probe_gpus(probe)

    def measure() -> Sizing | None:
        """None while no node can train."""
        nodes = cluster_nodes()
        sizing = Sizing.of(nodes, limits, gpu_memory, payload.nbytes)
        return sizing if any(map(sizing.tiers[0].slots, nodes)) else None

    nodes = cluster_nodes()
    sizing = Sizing.of(nodes, limits, gpu_memory, payload.nbytes)
    check_feasible(nodes, sizing.tiers[0])
    # Enough waiting trials to hand each worker on, and few enough to keep the order of work.
    # An autoscaler adds nodes only for what it sees waiting.
    waiting = max(sizing.workers, 2 if all(node.present for node in nodes) else _AUTOSCALER_DEMAND)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(waiting)
    driver = _Driver(work, Dispatcher(work, sizing, limits), measure)
    trainable = partial(run_batch, shipped=[ship(payload)], probe=probe)
    release_memory()
    scheduler = _Scheduler()  # type: ignore[no-untyped-call]
    # Left to choose its reporter, Tune would open a display in a notebook.
    silent: Any = {"verbose": 0, "progress_reporter": tune.CLIReporter()}
    tuner = tune.Tuner(
        tune.with_resources(lambda config: trainable(config), _placement),
        tune_config=tune.TuneConfig(
            search_alg=_WorkSearcher(driver),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig("study", str(scratch), callbacks=[driver], **silent),
    )
    try:
        return until_halted(tuner.fit, driver.interrupt)
    finally:
        scheduler.end_workers()


class _Scheduler(tune.schedulers.FIFOScheduler):
    """Tune ends its workers only if it gets to the end itself, and Ray may be the caller's."""

    _workers: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._workers = tune_controller._tune_controller._actor_manager

    def end_workers(self) -> None:
        if self._workers:
            self._workers.cleanup()


class _Driver(TrialProgressCallback, Generic[J]):
    """Stands in for Tune's own progress callback, which prints even with verbose=0."""

    def __init__(
        self, work: Work[J], dispatcher: Dispatcher[J], measure: Callable[[], Sizing | None]
    ) -> None:
        super().__init__()
        self.work, self.dispatcher, self._measure = work, dispatcher, measure
        self._measured_at = time.monotonic()
        self._interrupted = self._stranded = False

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks and searcher for a restore that is never used."""
        return {}

    def interrupt(self) -> None:
        self._interrupted = True

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        # Popped, since Tune keeps every trial's last report, weights and all.
        with halting():
            self.dispatcher.on_message(trial.trial_id, result.pop(MESSAGE))

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        with halting():
            reason = Path(trial.error_file).read_text().strip().rpartition("\n")[2]
            self.dispatcher.on_death(trial.trial_id, reason[:300])

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """Every report has been dealt with."""

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        now = time.monotonic()
        if self._interrupted:
            raise Halt(Ending.INTERRUPTED)
        self.dispatcher.halt_if_late()
        with halting():
            if now - self._measured_at > _RESIZE_SECONDS:
                self._resize()
                self._measured_at = now
                release_memory()
            self.work.on_tick(self.dispatcher.sizing.workers)

    def _resize(self) -> None:
        sizing = self._measure()
        if sizing is None and not self._stranded:
            print(_STRANDED, file=sys.stderr, flush=True)
        self._stranded = sizing is None
        # Sized for no node, the waiting trainings would run without a GPU once theirs is back.
        self.dispatcher.sizing = sizing or self.dispatcher.sizing


class _WorkSearcher(tune.search.Searcher):
    """Returns None while it waits for results."""

    def __init__(self, driver: _Driver[Any]) -> None:
        super().__init__()
        self._driver = driver

    def suggest(self, trial_id: str) -> Any:
        if self._driver.work.queue.finished:
            return self.FINISHED
        with halting():
            opened = self._driver.dispatcher.open_trial(trial_id)
        if opened is None:
            return None
        jobs, reserved = opened
        return {"batch": Batch(ray.put(jobs)), "cpus": reserved.cpus, "gpus": reserved.gpus}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The driver's callback has seen every report."""

    def save(self, checkpoint_path: str) -> None:
        """The journal is the only state."""
        Path(checkpoint_path).touch()


def _placement(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])
