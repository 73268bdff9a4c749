"""What capacity does to robustness, from the rows of one robustness space.

"The paper" is Chen et al., "Over-parameterization and Adversarial Robustness in Neural Networks: An
Overview and Empirical Analysis".
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.records.rows import picked
from study.reporting.terms import Regime, Support
from study.robustness.curves import WORST, area, broken, epsilons, unresolved
from study.robustness.intervals import (
    Floats,
    difference,
    share_over_seeds,
    share_over_seeds_and_images,
)
from study.robustness.rows import Row

Mask = NDArray[np.bool_]

INTERPOLATES_BELOW = 0.005
"""A training error this low counts as none: Adam's last epoch leaves a few images wrong."""
FEWEST_IMAGES = 20


@dataclass(frozen=True)
class Difference:
    """The mean area under the worst-case curve of the `narrow` and of the `wide` networks.

    `low` and `high` are the 95% interval of wide − narrow, which is negative if the wider networks
    are more robust. They are NaN if a side has a single seed.
    """

    narrow: float
    wide: float
    low: float
    high: float
    images: int
    hinges_on_failures: bool = False
    """The sign is in doubt if the images on which an indicator still fires can be broken."""

    @property
    def standing(self) -> Support:
        if self.hinges_on_failures or self.images < FEWEST_IMAGES:
            return Support.UNDECIDED
        if self.high < 0:
            return Support.SUPPORTED
        return Support.CONTRADICTED if self.low > 0 else Support.UNDECIDED


@dataclass(frozen=True)
class CapacityClaim:
    """The paper's claim: over-parameterized networks are more robust than under-parameterized.

    The `narrow` and `wide` widths are compared on all test images (`overall`), and on those that
    every network gets right (`among_correct`).
    """

    narrow: Sequence[int]
    wide: Sequence[int]
    by_regime: bool
    """If the widths do not span both regimes, the narrowest and the widest are compared."""
    seeds: int
    """Of the compared width that has the fewest."""
    left_out: Sequence[int]
    """Widths with a single seed, on a side where others have several."""
    overall: Difference
    among_correct: Difference

    @property
    def standing(self) -> Support:
        """Both comparisons must agree, since a gain in clean accuracy alone is no robustness."""
        agree = self.overall.standing is self.among_correct.standing
        return self.overall.standing if agree and self.by_regime else Support.UNDECIDED


@dataclass(frozen=True)
class Capacity:
    """The analyses of one space, whose networks differ in width and seed."""

    rows: Sequence[Row]
    """Of one space, each of them attacked."""

    @cached_property
    def attacks(self) -> list[str]:
        """The attacks that have run on every network."""
        first = self.rows[0]["attacks"]
        return [name for name in first if all(name in row["attacks"] for row in self.rows)]

    @cached_property
    def always_correct(self) -> Mask:
        """Shaped (images,): whether every width and seed gets it right without an attack."""
        return np.asarray(~np.any([broken(row, WORST)[0] for row in self.rows], axis=0))

    @cached_property
    def widths(self) -> pd.DataFrame:
        """A row per width: its regime, errors and areas, as means with `intervals`.

        The measures are `train_error`, `test_error`, `area_<attack>`, and the worst case's `area`
        and `area_among_correct`: see `curves.area`. A width whose mean training error exceeds
        `INTERPOLATES_BELOW` is under-parameterized. The narrowest that fits is critical, if a
        narrower one fails, and the others that fit are over-parameterized.
        """
        records = []
        for rows in self._by_width.values():
            record = picked(rows[0], "space", "width", "params") | {"seeds": len(rows)}
            training = np.array([row["train_error"] for row in rows])
            record |= share_over_seeds(training).columns("train_error")
            measures: dict[str, Any] = {"test_error": [self._broken(row, WORST)[0] for row in rows]}
            for name in self.attacks:
                measures[f"area_{name}"] = [area(row, broken(row, name)) for row in rows]
            measures["area"] = areas = [self._areas(row) for row in rows]
            measures["area_among_correct"] = [each[self.always_correct] for each in areas]
            records.append(record | _with_intervals(measures))
        table = pd.DataFrame(records)
        fits = table["train_error"] <= INTERPOLATES_BELOW
        regimes = np.where(fits, Regime.OVER.value, Regime.UNDER.value).astype(object)
        if fits.any() and not fits.iloc[0]:
            regimes[fits.argmax()] = Regime.CRITICAL.value
        table.insert(3, "regime", regimes)
        return table

    @property
    def interpolation_point(self) -> float | None:
        """The parameters of the narrowest width that fits its training set, if a narrower fails."""
        critical = self.widths.loc[self.widths["regime"] == Regime.CRITICAL, "params"]
        return float(critical.iloc[0]) if len(critical) else None

    @property
    def borderline_widths(self) -> list[int]:
        """Those at which some seeds fit the training set, and others do not."""
        return [
            width
            for width, rows in self._by_width.items()
            if len({row["train_error"] <= INTERPOLATES_BELOW for row in rows}) > 1
        ]

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The security evaluation curves, as in the paper's Figures 3 and 4.

        A row per width, `attack` (or `WORST`) and `epsilon`: `error_rate` and `error_among_correct`
        as means with `intervals`, and the number of `unreliable_seeds`, on which an indicator
        of attack failure still fires.
        """
        records = []
        for rows in self._by_width.values():
            for name in sorted((*self.attacks, WORST)):
                is_broken = np.array([self._broken(row, name) for row in rows])
                doubted = np.sum([unresolved(row, name).any(axis=(0, 2)) for row in rows], axis=0)
                for step, epsilon in enumerate(epsilons(rows[0])):
                    point = picked(rows[0], "space", "width", "params")
                    point |= {"attack": name, "epsilon": epsilon, "seeds": len(rows)}
                    errors = {"error_rate": is_broken[:, step]}
                    errors["error_among_correct"] = is_broken[:, step, self.always_correct]
                    point |= _with_intervals(errors)
                    records.append(point | {"unreliable_seeds": doubted[step]})
        return pd.DataFrame(records)

    @cached_property
    def claim(self) -> CapacityClaim | None:
        """The under- against the over-parameterized widths, or else the narrowest and the widest.

        None with a single width.
        """
        widths, regimes = self.widths["width"], self.widths["regime"]
        under, wide = (widths[regimes == each].tolist() for each in (Regime.UNDER, Regime.OVER))
        # A wide network that happens not to fit is no small one.
        narrow = [width for width in under if width < min(wide, default=0)]
        by_regime = bool(narrow and wide)
        if not by_regime:
            narrow, wide = widths.head(1).tolist(), widths.tail(1).tolist()
        if narrow == wide:
            return None
        candidates = narrow + wide
        # How much a width varies cannot be told from the others: the narrowest vary most by far.
        narrow, wide = (
            [width for width in side if len(self._by_width[width]) > 1] or side
            for side in (narrow, wide)
        )
        left_out = [width for width in candidates if width not in narrow + wide]
        seeds = min(len(self._by_width[width]) for width in narrow + wide)
        overall = self._difference(narrow, wide, np.ones_like(self.always_correct))
        among_correct = self._difference(narrow, wide, self.always_correct)
        return CapacityClaim(narrow, wide, by_regime, seeds, left_out, overall, among_correct)

    @property
    def standing(self) -> Support:
        """How the paper's claim stands. One width leaves it undecided."""
        return self.claim.standing if self.claim else Support.UNDECIDED

    def mean_error(self, row: Row) -> float:
        """Of one of the networks, under the attacks that all have had."""
        return float(self._areas(row).mean())

    @cached_property
    def _by_width(self) -> dict[int, list[Row]]:
        """A row per seed, from the narrowest to the widest."""
        widths = sorted({row["width"] for row in self.rows})
        return {width: [row for row in self.rows if row["width"] == width] for width in widths}

    def _broken(self, row: Row, name: str) -> Mask:
        """`curves.broken`, under only the attacks that every network has had.

        While a run gains an attack, some rows have it already. They must not look weaker.
        """
        return broken({**row, "attacks": self.attacks}, name)

    def _areas(self, row: Row, with_doubted: bool = False) -> Floats:
        """Per image, the worst case's area. `with_doubted` counts unresolved images as broken."""
        is_broken = self._broken(row, WORST)
        if with_doubted:
            is_broken |= np.logical_or.accumulate(unresolved(row, WORST).any(axis=0))
        return area(row, is_broken)

    def _difference(self, narrow: list[int], wide: list[int], images: Mask) -> Difference:
        """Compares two groups of widths on the chosen images.

        A clear difference is then tried again with the winner's doubted images counted as broken.
        """
        if (count := int(images.sum())) < 2:
            return Difference(math.nan, math.nan, math.nan, math.nan, count)

        def areas(widths: list[int], with_doubted: bool = False) -> list[Floats]:
            return [
                np.array([self._areas(row, with_doubted)[images] for row in self._by_width[width]])
                for width in widths
            ]

        narrow_areas, wide_areas = areas(narrow), areas(wide)
        _, low, high = difference(narrow_areas, wide_areas)
        hinges = high < 0 <= difference(narrow_areas, areas(wide, with_doubted=True)).high
        hinges |= low > 0 >= difference(areas(narrow, with_doubted=True), wide_areas).low
        means = (np.mean([each.mean() for each in side]) for side in (narrow_areas, wide_areas))
        narrow_mean, wide_mean = map(float, means)
        return Difference(narrow_mean, wide_mean, low, high, count, hinges)


def _with_intervals(measures: Mapping[str, Any]) -> dict[str, float]:
    """Three columns for each measure, whose values are shaped (seeds, images)."""
    columns: dict[str, float] = {}
    for name, values in measures.items():
        columns |= share_over_seeds_and_images(np.array(values, float)).columns(name)
    return columns
