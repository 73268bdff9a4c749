"""The work of all spaces and stages in one queue."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from study.records.rows import Status
from study.runner.estimate import Outlook
from study.sca.planning.experiment import Experiment
from study.sca.planning.settings import Settings
from study.sca.planning.widths import WidthExperiment
from study.sca.rows import Row, RowKey, is_auxiliary, swept_space, width_space
from study.sca.scheduling.auxiliary import AuxiliarySchedule
from study.sca.scheduling.classical import ClassicalSchedule
from study.sca.scheduling.jobs import Job
from study.sca.scheduling.schedule import SpaceSchedule
from study.sca.scheduling.selection import pruning_bar
from study.sca.scheduling.widths import WidthSchedule
from study.sca.tweaks import TWEAKS

if TYPE_CHECKING:
    from study.engine.guided import OptunaGuide

_TYPICAL_MODELS = 32
"""Random draws whose mean cost stands for models that are not yet known."""
_GUIDED_AT_ONCE = 10
"""So many models of a guided search may always run at once, since its first are random."""
_NEW_SEEDS_PER_SWEEP, _TWEAKS_PER_SWEEP = 2, 1
"""A guess: one model in three seems hurt and gets six, and one in nine is hurt and gets nine."""


class JobQueue:
    """Hands out trainings that are ready: earlier stages first, and in each the longest first."""

    def __init__(
        self,
        experiments: Sequence[Experiment],
        settings: Settings,
        stored: Collection[Row],
        guides: Mapping[str, "OptunaGuide"] | None = None,
        auxiliary: Mapping[str, AuxiliarySchedule] | None = None,
        redo: Collection[RowKey] = (),
        begun: Iterable[Row] = (),
        found: ClassicalSchedule | None = None,
    ) -> None:
        """`guides` and `auxiliary` are by space. Without the latter, only trainings run.

        `redo` names the stored rows whose files are to be made again. `begun` holds the known
        columns of trainings that have a snapshot, and a guide proposes those models as they were.
        `found` has the attacks of the first look.
        """
        self._begun = {(row["space"], row["model"]): row for row in begun if row.get("screening")}
        self._auxiliary = auxiliary or {}
        self._found = found or ClassicalSchedule(())
        self._open_trainings: Counter[str] = Counter()
        self._settings = settings
        self._guides = guides or {}
        self._sweeps = {
            each.space.name: WidthSchedule(each, settings)
            for each in experiments
            if isinstance(each, WidthExperiment)
        }
        screened = (each for each in experiments if each.space.name not in self._sweeps)
        screens = {each.space.name: SpaceSchedule(each, settings) for each in screened}
        self._schedules: dict[str, SpaceSchedule] = {**screens, **self._sweeps}
        self._ready: list[tuple[int, float, RowKey, Job]] = []
        self._open: dict[RowKey, float] = {}
        self._open_cost = 0.0
        self._unproposed: dict[str, deque[int]] = {}
        self._guided_in_flight: set[RowKey] = set()
        self._most_guided = len(self._guides) * max(settings.models // 4, _GUIDED_AT_ONCE)
        self._typical = {name: self._typical_costs(each) for name, each in screens.items()}
        self._add(self._found.resume(filter(is_auxiliary, stored), redo))
        for name, schedule in self._schedules.items():
            own = [row for row in stored if row["space"] == name]
            trained = [row for row in own if not is_auxiliary(row)]
            self._add(schedule.resume(trained))
            self._add(schedule.again(row) for row in trained if RowKey.of(row) in redo)
            for row in trained:
                self._offer(row)
            missing = sorted(set(range(schedule.settings.models)) - schedule.screened.keys())
            if name in self._guides:
                self._unproposed[name] = deque(missing)
                for row in schedule.screened.values():
                    self._observe(row)
            else:
                self._add(schedule.screening(model, schedule.draw(model)) for model in missing)
            if name in self._auxiliary:
                self._add(self._auxiliary[name].resume(own, redo))
        self._begin_sweeps()
        for name in self._schedules:
            self._close(name)

    @property
    def finished(self) -> bool:
        return not self._open and not any(self._unproposed.values())

    @property
    def waiting(self) -> int:
        """How many trainings `take` could return now."""
        unproposed = sum(map(len, self._unproposed.values()))
        return len(self._ready) + min(unproposed, self._most_guided - len(self._guided_in_flight))

    def take(self, workers: int) -> Job | None:
        """The next training, or None until more results are in.

        A guide learns nothing from trainings in flight, so it has no more of them than `workers`,
        and on a large cluster no more than a quarter of its models.
        """
        most = min(workers, self._most_guided)
        if len(self._guided_in_flight) < most and any(self._unproposed.values()):
            self._propose(max(self._unproposed, key=lambda name: len(self._unproposed[name])))
        return heapq.heappop(self._ready)[-1] if self._ready else None

    def record(self, row: Row) -> None:
        """Takes the row of a job that `take` gave out, after the others that came with it."""
        key = RowKey.of(row)
        self._open_cost -= self._open.pop(key, 0.0)
        self._add(self._auxiliary.get(key.space, self._found).record(row))
        if is_auxiliary(row):
            return
        self._open_trainings[key.space] -= 1
        if key in self._guided_in_flight:
            self._guided_in_flight.remove(key)
            self._observe(row)
        self._add(self._schedules[key.space].record(row))
        self._offer(row)
        self._begin_sweeps()
        self._close(key.space)

    def outlook(self) -> Outlook:
        """Auxiliary attacks add to the cost once ready, and are not counted as trainings."""
        trainings, cost = self._open_trainings.total(), max(self._open_cost, 0.0)
        for waiting in (each.outlook() for each in self._sweeps.values()):
            trainings, cost = trainings + waiting.trainings, cost + waiting.cost
        for name, (screen, sweep) in self._typical.items():
            schedule = self._schedules[name]
            screens, sweeps = len(self._unproposed.get(name, ())), schedule.expected_sweeps()
            trainings += screens + sweeps * sweep.trainings
            cost += screens * screen.cost + sweeps * self._with_follow_ups(sweep)
            if name in self._auxiliary:
                cost += self._auxiliary[name].trainings_to_come * screen.cost
        return Outlook(trainings, cost)

    def largest_cost(self) -> float:
        """The cost of what is left, if every model that has yet to be screened turns out good."""
        cost = self.outlook().cost
        for name, (_, sweep) in self._typical.items():
            schedule = self._schedules[name]
            unscreened = schedule.settings.models - len(schedule.screened)
            more = max(unscreened - schedule.expected_sweeps(), 0)
            cost += more * self._with_follow_ups(sweep)
        return cost

    def _with_follow_ups(self, sweep: Outlook) -> float:
        if not self._settings.remedies or len(self._settings.sizes) == 1:
            return sweep.cost
        tweaks = _TWEAKS_PER_SWEEP if TWEAKS in self._settings.remedies else 0
        return sweep.cost * (1 + (_NEW_SEEDS_PER_SWEEP + tweaks) / sweep.trainings)

    def _propose(self, space: str) -> None:
        schedule, model = self._schedules[space], self._unproposed[space].popleft()
        bar = pruning_bar(schedule.screened.values()) if self._settings.prune else -math.inf
        begun = self._begun.get((space, model))
        drawn = schedule.experiment.space.drawn_in(begun) if begun else None
        training = schedule.screening(model, drawn or self._guides[space].propose(model), bar)
        self._guided_in_flight.add(training.key)
        self._add([training])

    def _observe(self, row: Row) -> None:
        """A guide maximises perceived information on the selection sets."""
        value = row.get("halfway_pi") if row["status"] == Status.PRUNED else row.get("val_pi")
        self._guides[row["space"]].observe(row["model"], row, value)

    def _offer(self, row: Row) -> None:
        if sweep := self._sweeps.get(width_space(row["space"])):
            sweep.consider(row)

    def _begin_sweeps(self) -> None:
        for name, sweep in self._sweeps.items():
            can_begin = sweep.knows_configuration or self._is_trained(swept_space(name))
            if can_begin and not sweep.has_begun:
                self._add(sweep.begin())

    def _is_trained(self, space: str) -> bool:
        return not self._open_trainings[space] and not self._unproposed.get(space)

    def _close(self, space: str) -> None:
        if self._is_trained(space) and space in self._auxiliary:
            self._add(self._auxiliary[space].closing())

    def _add(self, trainings: Iterable[Job]) -> None:
        for training in trainings:
            self._open_trainings[training.key.space] += training.is_trial
            self._open[training.key] = training.cost
            self._open_cost += training.cost
            heapq.heappush(self._ready, (training.stage, -training.cost, training.key, training))

    def _typical_costs(self, schedule: SpaceSchedule) -> tuple[Outlook, Outlook]:
        """The mean cost of screening one model, and of sweeping one."""
        draws = list(map(schedule.draw, range(min(_TYPICAL_MODELS, schedule.settings.models))))
        sweeps = [schedule.sweep_of(0, drawn) for drawn in draws]
        return (
            Outlook(1, fmean(schedule.screening(0, drawn).cost for drawn in draws)),
            Outlook(len(sweeps[0]), fmean(sum(each.cost for each in sweep) for sweep in sweeps)),
        )
