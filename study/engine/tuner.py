"""One Tuner runs all of a study's workers, and its callback feeds them the jobs."""

import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Generic

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback

from study.engine.cluster import cluster_nodes
from study.engine.contract import Ending, Halt, J, Payload, Work, halting, until_halted
from study.engine.dispatch import Dispatcher
from study.engine.resources import Limits, Reservation, Sizing
from study.engine.trainable import MESSAGES, StudyWorker, ship
from study.training.devices import release_memory
from study.training.proof import Card, prove_card

_RESIZE_SECONDS = 5.0


def run_work(
    work: Work[J],
    payload: Payload[J],
    limits: Limits,
    scratch: Path,
    prove: Callable[[bool], Card] = prove_card,
) -> Ending:
    """Needs a connected Ray. It leaves no worker behind."""
    sizing = Sizing.of(cluster_nodes(), limits)
    sizing.check_feasible()
    driver = _Driver(Dispatcher(work, sizing, limits.deadline), limits, ship(payload), prove)
    release_memory()
    scheduler = _Scheduler(driver.dispatcher)
    # Left to choose its reporter, Tune would open a display in a notebook.
    settings: Any = {"verbose": 0, "progress_reporter": tune.CLIReporter()}
    settings["checkpoint_config"] = tune.CheckpointConfig(checkpoint_at_end=False)
    tuner = tune.Tuner(
        StudyWorker,
        tune_config=tune.TuneConfig(
            search_alg=_WorkerSearcher(driver),
            scheduler=scheduler,
            num_samples=-1,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig("study", str(scratch), callbacks=[driver], **settings),
    )

    def fit() -> None:
        with halting():
            driver.dispatcher.tick()
        tuner.fit()

    try:
        return until_halted(fit, driver.interrupt)
    finally:
        scheduler.end_workers()


class _Scheduler(tune.schedulers.FIFOScheduler):
    """Ends the workers that are not needed, and at last all, since Ray may be the caller's."""

    def __init__(self, dispatcher: Dispatcher[Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dispatcher = dispatcher
        self._workers: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._workers = tune_controller._tune_controller._actor_manager

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._dispatcher.keeps_worker(trial.trial_id) else self.STOP

    def end_workers(self) -> None:
        if self._workers:
            self._workers.cleanup()


class _Driver(TrialProgressCallback, Generic[J]):
    """Stands in for Tune's own progress callback, which prints even with verbose=0."""

    def __init__(
        self, dispatcher: Dispatcher[J], limits: Limits, shipped: Any, prove: Callable[[bool], Card]
    ) -> None:
        super().__init__()
        self.dispatcher, self._limits, self._shipped, self._prove = (
            dispatcher,
            limits,
            shipped,
            prove,
        )
        self._actors: dict[str, Any] = {}
        self._calls: dict[Any, str] = {}
        """Those that have not returned, with their workers."""
        self._measured_at = time.monotonic()
        self._interrupted = False

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks and searcher for a restore that is never used."""
        return {}

    def interrupt(self) -> None:
        self._interrupted = True

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        actor: Any = trial.temporary_state.ray_actor
        self._actors[trial.trial_id] = actor
        proof = partial(self._prove, self.dispatcher.tries_replay)
        call = actor.start.remote(self._shipped, Reservation(**trial.config), proof)
        self._calls[call] = trial.trial_id

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        with halting():
            # Popped, since Tune keeps every trial's last report, weights and all.
            for message in result.pop(MESSAGES):
                self.dispatcher.on_message(trial.trial_id, message)
            # Now, so that the worker has its next job before Tune asks it for news again.
            self._assign()

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._actors.pop(trial.trial_id, None)
        with halting():
            self.dispatcher.on_death(trial.trial_id, _last_line(Path(trial.error_file).read_text()))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._actors.pop(trial.trial_id, None)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._interrupted:
            raise Halt(Ending.INTERRUPTED)
        with halting():
            self._check_calls()
            if time.monotonic() - self._measured_at > _RESIZE_SECONDS:
                self.dispatcher.resize(Sizing.of(cluster_nodes(), self._limits))
                self._measured_at = time.monotonic()
                release_memory()
            self.dispatcher.tick()

    def _assign(self) -> None:
        for name, assignment in self.dispatcher.assignments():
            self._calls[self._actors[name].take.remote(assignment)] = name
        for name, job in self.dispatcher.recalls():
            self._calls[self._actors[name].recall.remote(job)] = name

    def _check_calls(self) -> None:
        """Tune watches only its own calls. A worker that has missed one of ours is given up."""
        for call in ray.wait(list(self._calls), num_returns=len(self._calls) or 1, timeout=0)[0]:
            name = self._calls.pop(call)
            try:
                ray.get(call)
            except ray.exceptions.RayError as error:
                self.dispatcher.on_death(name, _last_line(str(error)))


class _WorkerSearcher(tune.search.Searcher):
    """Returns None while there are enough workers."""

    def __init__(self, driver: _Driver[Any]) -> None:
        super().__init__()
        self._driver = driver

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        with halting():
            reserved = self._driver.dispatcher.add_worker(trial_id)
        return asdict(reserved) if reserved else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The driver's callback has seen every report."""

    def save(self, checkpoint_path: str) -> None:
        """The journal is the only state."""
        Path(checkpoint_path).touch()


def _last_line(error: str) -> str:
    return error.strip().rpartition("\n")[2][:300]
