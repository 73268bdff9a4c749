"""One space's way through the protocol: screen, select, sweep, remedies, setbacks."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from study.analysis.setbacks import NEW_SEEDS, configuration_key, find_setback, selection_seed
from study.analysis.sizes import Seed
from study.records.rows import Status
from study.sca.methods.network import Network
from study.sca.metrics.scores import is_attacked
from study.sca.networks.configuration import Configuration
from study.sca.planning.experiment import Experiment
from study.sca.planning.settings import ProtocolName, Settings
from study.sca.rows import BASELINE, Row, RowKey
from study.sca.scheduling.jobs import Job, Stage, training_seed
from study.sca.scheduling.selection import is_good, promoted, sweep_quota
from study.sca.tweaks import TWEAKS, tweak_changes
from study.sca.variants import NEW_SEED


class SpaceSchedule:
    """Takes rows one by one, and returns the trainings that each makes ready."""

    def __init__(self, experiment: Experiment, settings: Settings) -> None:
        self.experiment = experiment
        self.settings = experiment.settings(settings)
        self.screened: dict[int, Row] = {}
        self._swept: set[int] = set()
        self._swept_before: set[int] = set()
        self._seeds: dict[tuple[int, str], dict[RowKey, Seed]] = defaultdict(dict)
        """By model and variant, for the baseline and the new seeds."""
        self._configuration_keys: dict[int, Hashable] = {}
        self._known: set[RowKey] = set()

    def resume(self, rows: Iterable[Row]) -> list[Job]:
        """The trainings that these stored rows call for and lack, the screen aside."""
        rows = list(rows)
        done = [row for row in rows if row["status"] != Status.FAILED]
        self._known.update(RowKey.of(row) for row in done)
        # A setback is judged on all stored rows, whatever their order.
        for row in done:
            self._keep_seed(row)
        self._swept_before = {row["model"] for row in rows if not row["screening"]}
        ready = [training for row in done for training in self.record(row)]
        # A model that has been swept stays so, even if added models would now outrank it.
        for model in sorted(self._swept_before):
            ready += self._sweep(model) if model in self.screened else []
        return ready

    def record(self, row: Row) -> list[Job]:
        key, ready = RowKey.of(row), []
        self._keep_seed(row)
        if row["screening"]:
            self.screened[key.model] = row
            self._configuration_keys[key.model] = configuration_key(row)
            if is_good(row, self.settings.protocol):
                ready += self._sweep(key.model)
            if len(self.screened) == self.settings.models:
                for model in promoted(self.screened, self.settings.protocol):
                    ready += self._sweep(model)
                ready += self._follow_ups(self.screened)
        elif key.variant in (BASELINE, NEW_SEED) and key.model in self.screened:
            ready += self._follow_ups([key.model])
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

    def _keep_seed(self, row: Row) -> None:
        if row["variant"] in (BASELINE, NEW_SEED) and is_attacked(row):
            seed = selection_seed(row, is_paper=self.settings.protocol is ProtocolName.PAPER)
            self._seeds[row["model"], row["variant"]][RowKey.of(row)] = seed

    def _follow_ups(self, models: Iterable[int]) -> list[Job]:
        """For these models' configurations. Only a whole screen shows which models share one."""
        if not self.settings.remedies or len(self.screened) < self.settings.models:
            return []
        wanted, twins = {self._configuration_keys[model] for model in models}, defaultdict(list)
        for model in sorted((self._swept | self._swept_before) & self.screened.keys()):
            if self._configuration_keys[model] in wanted:
                twins[self._configuration_keys[model]].append(model)
        return [job for each in twins.values() for job in self._follow_up(each)]

    def _follow_up(self, twins: Sequence[int]) -> list[Job]:
        """New seeds for a configuration that seems hurt, and tweaks for one that is."""
        sweep, new = (
            {key: seed for model in twins for key, seed in self._seeds[model, variant].items()}
            for variant in (BASELINE, NEW_SEED)
        )
        is_swept = len(sweep) >= len(twins) * len(self.settings.sizes) * self.settings.repeats
        if not is_swept or not (setback := find_setback(sweep.values(), list(new.values()))):
            return []
        if not setback.is_confirmed:
            # They stay with one model, even if an extension sweeps a twin with a lower number.
            return self._new_seeds(min(new).model if new else twins[0], setback.sizes)
        if TWEAKS not in self.settings.remedies:
            return []
        return [job for model in twins for job in self._tweaks(model, setback.sizes[1])]

    def _new_seeds(self, model: int, sizes: Iterable[int]) -> list[Job]:
        baseline = self._baseline(model)
        return self._new(
            self._job(self._key(model, NEW_SEED, repeat, size), Stage.SWEEP, baseline)
            for size in sizes
            for repeat in range(NEW_SEEDS)
        )

    def _tweaks(self, model: int, size: int) -> list[Job]:
        baseline = self._baseline(model)
        return self._new(
            self._job(
                self._key(model, tweak.value, repeat, size), Stage.TWEAK, baseline.changed(**change)
            )
            for tweak, change in tweak_changes(baseline.hyperparameters).items()
            for repeat in range(self.settings.repeats)
        )

    def _baseline(self, model: int) -> Configuration:
        return self._configuration(self.experiment.space.drawn_in(self.screened[model]))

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
