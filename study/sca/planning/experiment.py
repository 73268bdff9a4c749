"""An experiment: a space of networks, the target that they attack, and the traces that they see."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from study.sca.first_look import MaskedLeak
from study.sca.leakage import Target
from study.sca.methods.method import Method
from study.sca.networks.configuration import Configuration
from study.sca.planning.settings import Settings
from study.sca.planning.space import Space
from study.sca.rows import Row, RowKey
from study.sca.variants import remedy_of, variant_at
from study.traces.preprocessing.pipeline import Preprocessing
from study.training.regularizers import REGULARIZERS, Regularizer


@dataclass(frozen=True)
class Experiment:
    space: Space
    target: Target
    preprocessing: Preprocessing
    samples: int
    """After preprocessing."""
    custom_network: Callable[..., nn.Module] | None = None
    own_settings: Mapping[str, int] = field(default_factory=dict)
    """Its `epochs` and `models`, where its space has a default of its own."""
    stored_strengths: Mapping[str, float | None] = field(default_factory=dict)
    """By variant, of the run that goes on. Its variants keep their names when a list grows."""

    def settings(self, of_run: Settings) -> Settings:
        own: Mapping[str, Any] = self.own_settings
        return replace(of_run, **own)

    @property
    def name(self) -> tuple[str, int]:
        return self.space.name, self.target.byte

    @property
    def shape(self) -> tuple[int, int]:
        """A network's inputs and outputs."""
        return self.samples, self.target.classes

    @property
    def source(self) -> Preprocessing:
        """Of the traces that workers hold for it."""
        return self.preprocessing

    def configuration(self, drawn: Mapping[str, Any], epochs: int) -> Configuration:
        return Configuration({**drawn, "epochs": epochs}, custom_network=self.custom_network)

    def configuration_of(self, row: Row) -> Configuration:
        """The one that a network's row was trained with."""
        plain = self.configuration(self.space.drawn_in(row), row["epochs"])
        variant = RowKey.of(row).origin.variant
        regularizer = self.regularizers([remedy_of(variant)]).get(variant)
        return replace(plain, regularizer=regularizer) if regularizer else plain

    def regularizers(self, remedies: Iterable[str]) -> dict[str, Regularizer]:
        """By variant: each regularizer among the remedies, at each of its strengths."""
        variants = {}
        for name in (name for name in remedies if name in REGULARIZERS):
            kind, strengths = REGULARIZERS[name], self.space.strengths.get(name, ())
            if len(strengths) <= 1:
                variants[name] = kind(*strengths)
                continue
            for strength in strengths:
                keeps_name = self.stored_strengths.get(name) == strength
                variants[name if keeps_name else variant_at(name, strength)] = kind(strength)
        return variants


@dataclass(frozen=True, kw_only=True)
class LookExperiment(Experiment):
    """A target of the first look. It has no networks, and its space is only a name."""

    whole: Preprocessing
    """The first look's. Its targets share these traces, and the correlation attack reads all."""
    spans: Sequence[Sequence[int]]
    """The samples of `whole` that `preprocessing` keeps, for the profiled attacks."""
    methods: tuple[Method, ...]
    masked: MaskedLeak | None = None

    @property
    def source(self) -> Preprocessing:
        return self.whole

    @property
    def columns(self) -> NDArray[np.int64]:
        return np.concatenate([np.arange(start, stop) for start, stop in self.spans])
