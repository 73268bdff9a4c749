"""Times `analyze.py report` on a generated table of the paper's size: 6 spaces of 500 models.

python -m benchmarks.report [--swept SHARE] [--out DIR]
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from study.sca.planning.space_file import load_space

BUDGET = 5000


def campaign_table(swept_share: float) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), []
    for space in map(load_space, [f"{n}_{k}" for n in ("cnn", "mlp") for k in ("hd", "hw", "id")]):
        sizes = range(50_000, (400_000 if space.leakage == "hd" else 200_000) + 1, 50_000)
        classes = 256 if space.leakage == "id" else 9
        for model in range(500):
            drawn = space.draw_random(0, model)
            params = 1400 * drawn["neurons"] + drawn["dense_layers"] * drawn["neurons"] ** 2
            level = rng.lognormal(8 + 0.3 * abs(np.log10(drawn["learning_rate"]) + 3), 0.5)
            cells = list(itertools.product(("baseline", "dropout"), sizes))
            for variant, size in cells if rng.random() < swept_share else cells[:1]:
                tn = level * (50_000 / size) ** 0.6 * rng.lognormal(0, 0.2, 2)
                capacity = params / size * (0.05 if variant == "dropout" else 1) * rng.lognormal()
                fit = 1 - np.exp(-capacity / 3)
                key = {
                    "space": space.name,
                    "model": model,
                    "variant": variant,
                    "profiling_size": size,
                }
                accuracy = fit + (1 - fit) * (0.27 if classes == 9 else 0.004)
                measured = {
                    "params": params,
                    "train_accuracy": accuracy,
                    "val_loss": np.log(classes) + 3 * fit,
                }
                measured |= dict(
                    zip(("tn", "tn_posterior"), np.where(tn < BUDGET, tn, np.nan), strict=True)
                )
                rows.append(key | drawn | measured | {"classes": classes, "attack_traces": BUDGET})
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--swept", type=float, default=1.0, help="the share of models swept")
    parser.add_argument("--out", type=Path, help="keep the report here")
    arguments = parser.parse_args()
    table = campaign_table(arguments.swept)
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(f"{folder}/campaign.parquet")
        command = [sys.executable, "analyze.py", "report", f"{folder}/campaign.parquet"]
        started = time.perf_counter()
        subprocess.run(
            [*command, "--out", arguments.out or f"{folder}/report"],
            check=True,
            capture_output=True,
        )
    print(f"3,000 models, {len(table):,} rows: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
