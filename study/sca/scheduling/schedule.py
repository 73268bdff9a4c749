"""One space's way through the protocol: screen, select, sweep, remedies."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from study.records.rows import Status
from study.sca.methods.network import Network
from study.sca.networks.configuration import Configuration
from study.sca.planning.experiment import Experiment
from study.sca.planning.settings import Settings
from study.sca.rows import BASELINE, Row, RowKey
from study.sca.scheduling.jobs import Job, Stage, training_seed
from study.sca.scheduling.selection import hurt_size, is_good, promoted, sweep_quota
from study.sca.tweaks import TWEAKS, tweak_changes


class SpaceSchedule:
    """Takes rows one by one, and returns the trainings that each makes ready."""

    def __init__(self, experiment: Experiment, settings: Settings) -> None:
        self.experiment = experiment
        self.settings = experiment.settings(settings)
        self.screened: dict[int, Row] = {}
        self._swept: set[int] = set()
        self._baselines: dict[int, dict[RowKey, Row]] = defaultdict(dict)
        self._known: set[RowKey] = set()

    def resume(self, rows: Iterable[Row]) -> list[Job]:
        """The trainings that these stored rows call for and lack, the screen aside."""
        rows = list(rows)
        done = [row for row in rows if row["status"] != Status.FAILED]
        self._known.update(RowKey.of(row) for row in done)
        ready = [training for row in done for training in self.record(row)]
        # A model that has been swept stays so, even if added models would now outrank it.
        for model in sorted({row["model"] for row in rows if not row["screening"]}):
            ready += self._sweep(model) if model in self.screened else []
        return ready

    def record(self, row: Row) -> list[Job]:
        key, ready = RowKey.of(row), []
        if row["screening"]:
            self.screened[key.model] = row
            if is_good(row, self.settings.protocol):
                ready += self._sweep(key.model)
            if len(self.screened) == self.settings.models:
                for model in promoted(self.screened, self.settings.protocol):
                    ready += self._sweep(model)
        if key.variant == BASELINE and row["status"] != Status.FAILED:
            self._baselines[key.model][key] = row
            ready += self._tweaks(key.model)
        return ready

    def draw(self, model: int) -> dict[str, Any]:
        return self.experiment.space.draw_random(self.settings.seed, model)

    def screening(
        self, model: int, drawn: Mapping[str, Any], prune_below: float = -math.inf
    ) -> Job:
        key = self._key(model, BASELINE, 0, self.settings.screen_size)
        return self._job(key, Stage.SCREEN, self._configuration(drawn), prune_below)

    def again(self, row: Row) -> Job:
        """The training that gave this row."""
        stage = Stage.SCREEN if row["screening"] else Stage.SWEEP
        bar = math.inf if row["status"] == Status.PRUNED else -math.inf
        return self._job(RowKey.of(row), stage, self.experiment.configuration_of(row), bar)

    def expected_sweeps(self) -> int:
        """How many more models the rest of the screen is likely to send on."""
        models, screened = self.settings.models, len(self.screened)
        if screened == models:
            return 0
        likely = round(len(self._swept) / (screened + 2) * models)
        return max(max(likely, sweep_quota(models, self.settings.protocol)) - len(self._swept), 0)

    def sweep_of(self, model: int, drawn: Mapping[str, Any]) -> list[Job]:
        """Every size and repeat, plain and with each regularizer, but for the screening row."""
        settings, baseline = self.settings, self._configuration(drawn)
        variants = [(Stage.SWEEP, BASELINE, baseline)]
        for name, regularizer in self.experiment.regularizers(settings.remedies).items():
            variants.append((Stage.REGULARIZE, name, replace(baseline, regularizer=regularizer)))
        return [
            self._job(self._key(model, variant, repeat, size), stage, configuration)
            for stage, variant, configuration in variants
            for repeat in range(settings.repeats)
            for size in settings.sizes
            if (variant, repeat, size) != (BASELINE, 0, settings.screen_size)
        ]

    def _sweep(self, model: int) -> list[Job]:
        if model in self._swept:
            return []
        self._swept.add(model)
        return self._new(self.sweep_of(model, self.experiment.space.drawn_in(self.screened[model])))

    def _tweaks(self, model: int) -> list[Job]:
        settings, baselines = self.settings, self._baselines[model]
        is_due = (
            TWEAKS in settings.remedies and len(baselines) >= len(settings.sizes) * settings.repeats
        )
        if not is_due or (size := hurt_size(baselines.values(), settings.protocol)) is None:
            return []
        baseline = self._configuration(self.experiment.space.drawn_in(self.screened[model]))
        return self._new(
            self._job(
                self._key(model, tweak.value, repeat, size), Stage.TWEAK, baseline.changed(**change)
            )
            for tweak, change in tweak_changes(baseline.hyperparameters).items()
            for repeat in range(settings.repeats)
        )

    def _configuration(self, drawn: Mapping[str, Any]) -> Configuration:
        return self.experiment.configuration(drawn, self.settings.epochs)

    def _key(self, model: int, variant: str, repeat: int, size: int) -> RowKey:
        return RowKey(*self.experiment.name, model, variant, repeat, size)

    def _job(
        self, key: RowKey, stage: Stage, configuration: Configuration, bar: float = -math.inf
    ) -> Job:
        network = Network(configuration, training_seed(self.settings.seed, key), prune_below=bar)
        return Job.of(self.experiment, key, stage, network)

    def _new(self, trainings: Iterable[Job]) -> list[Job]:
        new = [training for training in trainings if training.key not in self._known]
        self._known.update(training.key for training in new)
        return new
