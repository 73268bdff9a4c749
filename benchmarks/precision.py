"""Whether TF32 shifts TN or regime: the same models and seeds in both, beside another seed.

python -m benchmarks.precision --rows rows.json

Training needs only torch, NumPy and numba. If the file exists, it is only compared.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks import one_card
from study.training.precision import Precision

ARMS = {
    "float32": (Precision.FLOAT32, 0),
    "TF32": (Precision.TF32, 0),
    "Another seed": (Precision.FLOAT32, 1),
}
_KEPT = ("status", "params", "tn", "train_accuracy", "majority_rate", "precision")


def train(arguments):
    capture = one_card.Capture.simulated(arguments)
    models, arms = one_card.drawn_models(arguments, arguments.epochs), {}
    for name, (precision, seed) in ARMS.items():
        rows, _ = one_card.train_all(capture, models, arguments.device, precision, seed=seed)
        arms[name] = [
            {"classes": classes, "profiling_size": arguments.traces, **{k: row[k] for k in _KEPT}}
            for (classes, _), row in zip(models, rows, strict=True)
        ]
    return arms


def compare(arms):
    import pandas as pd
    from scipy import stats

    from study.analysis.regimes import DEFAULT_RULE, regime_of

    plain, *others = (pd.DataFrame(arms[name]).astype({"tn": float}) for name in ARMS)
    for name, other in zip(list(ARMS)[1:], others, strict=True):
        logs = np.log(other["tn"] / plain["tn"]).dropna()
        low, high = np.exp(logs.mean() + logs.sem() * stats.t.ppf([0.025, 0.975], len(logs) - 1))
        lost, gained = (
            int((a["tn"].isna() & b["tn"].notna()).sum())
            for a, b in ((other, plain), (plain, other))
        )
        regimes = [regime_of(each, DEFAULT_RULE).fillna("none") for each in (plain, other)]
        print(
            f"{name} (rows in {other['precision'][0]}): TN × {np.exp(logs.mean()):.3f}, 95%:"
            f" {low:.3f} to {high:.3f}, over {len(logs)} models. {lost} lose the key and {gained}"
            f" gain it. {(regimes[0] != regimes[1]).sum()} of {len(plain)} change their regime."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=Path, required=True)
    if not (rows := parser.parse_known_args()[0].rows).exists():
        rows.write_text(json.dumps(train(one_card.parse_arguments(parser, epochs=200))))
    compare(json.loads(rows.read_text()))


if __name__ == "__main__":
    main()
