"""Key ranking for the paper's evaluation, on one core: 10 sets × 100 attacks × 5,000 traces.

python -m benchmarks.ranking [--keras PYTHON]
"""

import os
import tempfile
import time

import numpy as np

from benchmarks.rival import ask_keras, parser_with_keras
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.ranking import guess_scores, run_attacks

SETS = AttackSets.fit(100_000, None, None)


def main():
    arguments = parser_with_keras(__doc__).parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rng = np.random.default_rng(0)
    log_probs = rng.standard_normal((SETS.total, 256), np.float32)
    hypotheses = rng.permuted(np.tile(np.arange(256, dtype=np.uint8), (SETS.total, 1)), axis=1)
    log_probs[np.arange(SETS.total), hypotheses[:, 0]] += 0.1
    draws = [SETS.draws(0, index) for index in range(SETS.sets)]
    seconds = []
    for _ in range(6):
        started = time.perf_counter()
        curves = [
            run_attacks(guess_scores(log_probs[SETS.rows(i)], hypotheses[SETS.rows(i)]), drawn)[0]
            for i, drawn in enumerate(draws)
        ]
        seconds.append(time.perf_counter() - started)
    ours = np.median(seconds[1:])
    print(f"Ours: {ours:.2f} s. GE after 100 traces: {np.mean(curves, axis=0)[99]:.1f}")
    if arguments.keras:
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: f"{folder}/{name}.npy" for name in ("log_probs", "hypotheses")}
            np.save(paths["log_probs"], log_probs)
            np.save(paths["hypotheses"], hypotheses)
            shape = {"sets": SETS.sets, "attack_traces": SETS.attack_traces}
            theirs = ask_keras(arguments.keras, task="ranking", **paths, **shape)
        print(
            f"aisy-sca: {theirs['seconds']:.1f} s, {theirs['seconds'] / ours:.0f}× as long."
            f" GE after 100 traces of other draws: {theirs['ge'][99]:.1f}"
        )


if __name__ == "__main__":
    main()
