"""Generated trial tables with a known truth."""

import numpy as np
import pandas as pd

from study.analysis.schema import normalised
from study.analysis.setbacks import NEW_SEEDS, find_setback
from study.analysis.sizes import Seed

SIZES = (50_000, 100_000, 150_000, 200_000)
BUDGET = 5000


def table(rows):
    """As `load_trials` would give it."""
    return normalised(pd.DataFrame(rows)).assign(run="test", score="likelihood")


def generated(
    seed, models=12, effects=None, repeats=1, noise=0.4, typical=2500, screened=False, slope=0.0
):
    """Log TN is a model's own level, plus seed noise, plus the log of a variant's effect.

    If screened, a model is in the table only if its first run recovered the key.
    """
    rng, rows, model = np.random.default_rng(seed), [], 0
    variants = {"baseline": 1.0, **(effects or {"dropout": 1.0})}
    while model < models:
        level, own = np.log(typical) + rng.normal(0, 0.6), []
        for variant, effect in variants.items():
            # A remedy suits some models better than others.
            affinity = rng.normal(0, 0.15) + np.log(effect)
            for size, repeat in np.ndindex(len(SIZES), repeats):
                tn = np.exp(level + affinity + slope * size + rng.normal(0, noise))
                key = {
                    "model": model,
                    "variant": variant,
                    "repeat": repeat,
                    "profiling_size": SIZES[size],
                }
                own.append(key | {"attack_traces": BUDGET, "tn": tn if tn < BUDGET else np.nan})
        if not (screened and np.isnan(own[0]["tn"])):
            rows, model = rows + own, model + 1
    return table(rows)


def series(tns, **columns):
    """One model. Each entry is a size's TN, or a tuple of them by seed; None is unrecovered."""
    return [
        {
            "model": 0,
            "repeat": repeat,
            "profiling_size": size,
            "attack_traces": BUDGET,
            "tn": tn,
            "status": "ok",
            **columns,
        }
        for size, seeds in zip(SIZES, tns, strict=False)
        for repeat, tn in enumerate(seeds if isinstance(seeds, tuple) else [seeds])
    ]


def width_rows(tns, seed=0, seeds=3, noise=0.1, size=1000, variant="baseline", fits_from=32):
    """A curve of a width sweep: widths 2, 4, 8 and so on, with these typical TNs.

    `noise` is the standard deviation of log TN between seeds, one for all widths or one for each.
    """
    rng, rows = np.random.default_rng([seed, size, len(variant)]), []
    for index, (typical, spread) in enumerate(np.broadcast(tns, noise)):
        width = 2 << index
        for repeat in range(seeds):
            tn = max(round(typical * np.exp(rng.normal(0, spread))), 1)
            rows.append(
                {"search": "widths", "model": width, "params": 100 * width, "classes": 256}
                | {"variant": variant, "repeat": repeat, "profiling_size": size}
                | {"attack_traces": BUDGET, "tn": tn if tn < BUDGET else np.nan}
                | {"train_accuracy": 1.0 if width >= fits_from else 0.5, "screening": False}
            )
    return rows


NO_PEAK = {
    "flat": ([100] * 8, 0.3),
    "falling": (np.geomspace(3000, 100, 8), 0.3),
    "falling, then rising": ([900, 300, 100, 100, 100, 100, 300, 900], 0.3),
    "flat, then a drop": ([1000] * 7 + [50], 0.3),
    "the same, with one width five times as noisy": (
        [1000] * 7 + [50],
        [0.1] * 5 + [0.5, 0.1, 0.1],
    ),
    "noisier when narrow": ([1000] * 7 + [50], np.geomspace(0.6, 0.05, 8)),
    "around the budget": ([BUDGET] * 7 + [500], 0.5),
    "a few traces": ([2.5] * 8, 0.1),
}
"""Typical TNs and their seed noise, for `width_rows`."""


def without_peak(kind, seed, seeds=3):
    """Two sizes, with and without a remedy."""
    tns, noise = NO_PEAK[kind]
    lines = [(size, variant) for size in (1000, 2000) for variant in ("baseline", "l2")]
    return table([row for line in lines for row in width_rows(tns, seed, seeds, noise, *line)])


def setback(rng, typical, rise, repeats):
    """One model is judged at four sizes, the last of which needs `rise` times the traces."""

    def seed(size, screening=False):
        tn = typical * (rise if size == 3 else 1) * rng.lognormal(0, 0.4)
        is_found, ge = tn < BUDGET, np.clip(2 * (tn / BUDGET) ** 2, 1, 128)
        return Seed(size, screening, "ok", is_found, tn if is_found else np.inf, BUDGET, False, ge)

    while not (screen := seed(0, screening=True)).recovered:
        pass
    sweep = [screen, *(seed(size) for size in range(4) for _ in range(repeats - (size == 0)))]
    if not (found := find_setback(sweep, [])) or found.is_confirmed:
        return found
    return find_setback(sweep, [seed(size) for size in found.sizes for _ in range(NEW_SEEDS)])
