"""Optuna's TPE, through Tune's OptunaSearch, as the guide for one space."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from ray.tune.search.optuna import OptunaSearch

from study.seeds import stable_seed

RANDOM_MODELS = 10
"""The first models are those of the random search."""


class Drawable(Protocol):
    """A search space, whichever study's."""

    @property
    def name(self) -> str: ...

    def draw(self, suggest: Callable[[str, Sequence[Any]], Any]) -> dict[str, Any]: ...

    def draw_random(self, seed: int, model: int) -> dict[str, Any]: ...


class OptunaGuide:
    """Proposes the models that are likely to have the largest objective.

    Optuna sees each value's position in its sorted range, so that near numbers are near. Its only
    state is what it has observed, so the journal restores a killed search.
    """

    def __init__(self, space: Drawable, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._seed = space, seed
        self._storage = optuna.storages.InMemoryStorage()
        self._history = optuna.create_study(storage=self._storage, direction="maximize")
        self._searches: dict[int, OptunaSearch] = {}

    def propose(self, model: int) -> Mapping[str, Any]:
        if model < RANDOM_MODELS:
            return self._space.draw_random(self._seed, model)
        with warnings.catch_warnings(action="ignore"):
            # Seeded per model, so that a resumed search proposes what an unbroken one would.
            seed = stable_seed("optuna", self._seed, self._space.name, model) % 2**32
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=2, multivariate=True, group=True, constant_liar=True, seed=seed
            )
            self._searches[model] = OptunaSearch(
                self._define,
                metric="objective",
                mode="max",
                sampler=sampler,
                storage=self._storage,
                study_name=self._history.study_name,
            )
            drawn: Any = self._searches[model].suggest(str(model))
        return self._space.draw(lambda name, _: drawn[name])

    def observe(self, model: int, drawn: Mapping[str, Any], value: float | None) -> None:
        """`value` is None after a crash, which says nothing about the model."""
        if search := self._searches.pop(model, None):
            search.on_trial_complete(str(model), {"objective": value}, error=value is None)
        elif value is not None:
            positions, distributions = {}, {}

            def recall(name: str, values: Sequence[Any]) -> Any:
                positions[name] = values.index(drawn[name])
                distributions[name] = _distribution(values)
                return drawn[name]

            self._space.draw(recall)
            trial = optuna.create_trial(params=positions, distributions=distributions, value=value)
            self._history.add_trial(trial)

    def _define(self, trial: optuna.Trial) -> dict[str, Any]:
        def suggest(name: str, values: Sequence[Any]) -> Any:
            if isinstance(values[0], str):
                return values[trial.suggest_categorical(name, range(len(values)))]
            return values[trial.suggest_int(name, 0, len(values) - 1)]

        return self._space.draw(suggest)


def _distribution(values: Sequence[Any]) -> BaseDistribution:
    if isinstance(values[0], str):
        return CategoricalDistribution(range(len(values)))
    return IntDistribution(0, len(values) - 1)
