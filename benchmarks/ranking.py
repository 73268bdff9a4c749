"""Times key ranking for the paper's evaluation: 10 sets × 100 attacks × 5,000 traces.

python -m benchmarks.ranking
"""

import time

import numpy as np

from study.sca.ranking import guess_scores, run_attacks
from study.sca.split import AttackSets


def main() -> None:
    sets, rng = AttackSets.fit(100_000, None, None), np.random.default_rng(0)
    log_probs = rng.standard_normal((sets.total, 256), np.float32)
    hypotheses = rng.integers(256, size=(sets.total, 256), dtype=np.uint8)
    draws = [sets.draws(0, index) for index in range(sets.sets)]
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        for index, drawn in enumerate(draws):
            rows = sets.rows(index)
            run_attacks(guess_scores(log_probs[rows], hypotheses[rows]), drawn)
        seconds.append(time.perf_counter() - started)
    print(f"{np.median(seconds[1:]):.2f} s per score, on one core")


if __name__ == "__main__":
    main()
