"""Generated trial tables with a known truth."""

import numpy as np
import pandas as pd

from study.analysis.schema import normalised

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
