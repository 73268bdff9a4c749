"""How often the verdict and the remedy comparison claim something that is not there.

python -m benchmarks.error_rates
"""

import numpy as np

from study.analysis import compare_regularizers
from study.sca.evaluation import class_log_prior
from study.sca.leakage import AesTarget, Leakage
from study.sca.split import AttackSets
from study.sca.verdict import Finding, decide
from tests.analysis.tables import generated
from tests.builders import attack_on, log_softmax, random_fields, row

STUDIES = 500
MODELS = 20


def noise_study(seed: int) -> tuple[bool, bool]:
    """Whether any model put the key first, and whether the verdict claims anything."""
    rng = np.random.default_rng(seed)
    attack = attack_on(
        random_fields(rng, 100), AesTarget(Leakage.HW, 0), AttackSets(1, 100, 100, 1)
    )
    log_prior = class_log_prior(attack.hypotheses.ravel(), 9)
    outputs = (log_softmax(log_prior + rng.normal(size=(100, 9))) for _ in range(MODELS))
    rows = [
        row([None], model=model) | attack.evaluate(each, log_prior).columns
        for model, each in enumerate(outputs)
    ]
    return any(each["ge"] == 1 for each in rows), decide(rows).finding is not Finding.NO_EVIDENCE


def main() -> None:
    first, claims = np.sum([noise_study(seed) for seed in range(STUDIES)], axis=0)
    print(
        f"{STUDIES} studies of {MODELS} useless models: key first in {first}, a claim in {claims}"
    )
    for models, ratio in ((3, 1.0), (12, 1.0), (40, 1.0), (12, 0.5)):
        tables = (
            generated(seed, models, {"dropout": ratio}, typical=5000, screened=True)
            for seed in range(STUDIES)
        )
        results = [compare_regularizers(table).iloc[0] for table in tables]
        found = np.mean([each["effect"] != "undecided" for each in results])
        covered = np.mean([each["low"] <= ratio <= each["high"] for each in results])
        print(
            f"{models} screened models, true ratio {ratio}: effect in {found:.1%}, covered in"
            f" {covered:.1%}"
        )


if __name__ == "__main__":
    main()
