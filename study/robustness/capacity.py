"""What capacity does to robustness, from the rows of one robustness space.

"The paper" is Chen et al., "Over-parameterization and Adversarial Robustness in Neural Networks: An
Overview and Empirical Analysis".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from study.records.rows import picked
from study.reporting.terms import ALPHA, Regime, Support
from study.robustness.curves import WORST, area, broken, epsilons, unresolved
from study.robustness.rows import Row

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

INTERPOLATES_BELOW = 0.005
"""A training error this low counts as none: Adam's last epoch leaves a few images wrong."""
FEWEST_IMAGES = 20


@dataclass(frozen=True)
class Difference:
    """The mean area under the worst-case curve of the `narrow` and of the `wide` networks.

    `low` and `high` are the 95% interval of wide − narrow, which is negative if the wider networks
    are more robust.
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
        if self.hinges_on_failures or self.images < FEWEST_IMAGES or self.low <= 0 <= self.high:
            return Support.UNDECIDED
        return Support.SUPPORTED if self.high < 0 else Support.CONTRADICTED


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
        """A row per width: its regime, errors and areas, with 95% intervals across seeds.

        The measures are `train_error`, `test_error`, `area_<attack>`, and the worst case's `area`
        and `area_among_correct`: see `curves.area`. A width whose training error exceeds
        `INTERPOLATES_BELOW` is under-parameterized. The narrowest that fits is critical, if a
        narrower one fails, and the others that fit are over-parameterized.
        """
        records = []
        for row in self.rows:
            record = picked(row, "space", "width", "params", "train_error", "test_error")
            record |= {f"area_{name}": area(row, broken(row, name)).mean() for name in self.attacks}
            areas = self._areas(row)
            among_correct = _mean(areas[self.always_correct])
            records.append(record | {"area": areas.mean(), "area_among_correct": among_correct})
        table = _over_seeds(pd.DataFrame(records), ["space", "width", "params"])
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

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The security evaluation curves, as in the paper's Figures 3 and 4.

        A row per width, `attack` (or `WORST`) and `epsilon`: `error_rate` and `error_among_correct`
        with 95% intervals across seeds, and the number of `unreliable_seeds`, on which an indicator
        of attack failure still fires.
        """
        records = []
        for row in self.rows:
            for name in (*self.attacks, WORST):
                is_broken, doubted = self._broken(row, name), unresolved(row, name).any(axis=(0, 2))
                for step, epsilon in enumerate(epsilons(row)):
                    point = picked(row, "space", "width", "params") | {"attack": name}
                    point |= {"epsilon": epsilon, "error_rate": is_broken[step].mean()}
                    point["error_among_correct"] = _mean(is_broken[step, self.always_correct])
                    records.append(point | {"unreliable_seeds": np.asarray(doubted)[step]})
        keys, frame = ["space", "width", "params", "attack", "epsilon"], pd.DataFrame(records)
        doubts = frame.groupby(keys)["unreliable_seeds"].sum().reset_index()
        return _over_seeds(frame.drop(columns="unreliable_seeds"), keys).merge(doubts)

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
        seeds = max(len(self._seeds(width)) for width in narrow + wide)
        overall = self._difference(narrow, wide, np.ones_like(self.always_correct))
        among_correct = self._difference(narrow, wide, self.always_correct)
        return CapacityClaim(narrow, wide, by_regime, seeds, overall, among_correct)

    @property
    def standing(self) -> Support:
        """How the paper's claim stands. One width leaves it undecided."""
        return self.claim.standing if self.claim else Support.UNDECIDED

    def _seeds(self, width: int) -> list[Row]:
        return [row for row in self.rows if row["width"] == width]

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
            return Difference(math.nan, math.nan, -math.inf, math.inf, count)

        def areas(widths: list[int], with_doubted: bool = False) -> list[Floats]:
            return [
                np.array([self._areas(row, with_doubted)[images] for row in self._seeds(width)])
                for width in widths
            ]

        found = _compare(areas(narrow), areas(wide))
        hinges = found.high < 0 <= _compare(areas(narrow), areas(wide, with_doubted=True)).high
        hinges |= found.low > 0 >= _compare(areas(narrow, with_doubted=True), areas(wide)).low
        return replace(found, hinges_on_failures=hinges)


def _compare(narrow_areas: list[Floats], wide_areas: list[Floats]) -> Difference:
    """The difference in mean area, with an interval that allows for both images and seeds.

    Each side has an array per width, shaped (seeds, images). An image's area is averaged over the
    seeds and then the widths, and d = wide − narrow is paired by image:

        variance = var(d) / images + Σ over widths of var(its seeds' means) / (seeds × k²)
        interval = mean(d) ± t × √variance

    Here k is the number of widths on that side, and Student's t has Welch and Satterthwaite's
    degrees of freedom. If no width has several seeds, the sum is left out.
    """
    sides = narrow_areas, wide_areas
    narrow, wide = (np.mean([width.mean(axis=0) for width in side], axis=0) for side in sides)
    # Each part is a variance and its degrees of freedom.
    parts = [((wide - narrow).var(ddof=1) / len(wide), len(wide) - 1)]
    by_seed = [(width.mean(axis=1), len(side)) for side in sides for width in side]
    if scatter := [means.var(ddof=1) for means, _ in by_seed if len(means) > 1]:
        for means, widths in by_seed:
            # A width that has lost its other seeds is taken to vary as the worst of the rest.
            spread = means.var(ddof=1) if len(means) > 1 else max(scatter)
            parts.append((spread / len(means) / widths**2, max(len(means) - 1, 1)))
    variance = sum(part for part, _ in parts)
    # Welch and Satterthwaite's degrees of freedom.
    freedom = variance**2 / sum(part**2 / own for part, own in parts) if variance else 1
    reach = stats.t.isf(ALPHA / 2, freedom) * math.sqrt(variance)
    middle = wide.mean() - narrow.mean()
    return Difference(narrow.mean(), wide.mean(), middle - reach, middle + reach, len(wide))


def _mean(values: NDArray[np.generic]) -> float:
    return float(np.mean(values.astype(float))) if len(values) else math.nan


def _over_seeds(records: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Per group of `keys`: its `seeds`, and the mean of each other column with a 95% interval.

    `<name>_low` and `<name>_high` are mean ∓ t(seeds − 1) × s / √seeds, kept within [0, 1]. They
    are null with one seed.
    """
    grouped = records.groupby(keys)
    means, seeds = grouped.mean(), grouped.size()
    reach = grouped.sem().mul(stats.t.isf(ALPHA / 2, seeds - 1), axis=0)
    table = seeds.to_frame("seeds")
    for name in means:
        table[name] = means[name]
        table[f"{name}_low"] = (means[name] - reach[name]).clip(0, 1)
        table[f"{name}_high"] = (means[name] + reach[name]).clip(0, 1)
    return table.reset_index()
