"""How often the verdict, the survey, the remedies and the trends claim something that is not there.

python -m benchmarks.error_rates [--studies 200] [PART ...]
"""

import argparse
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from study.analysis import compare_regularizers
from study.analysis.peaks import Peak, find_peaks
from study.analysis.regularization import BY_KEYS, BY_RATIO
from study.sca.intake.masking import find_masking
from study.sca.intake.survey import survey
from study.sca.leakage import AesTarget, Leakage
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import class_log_prior
from study.sca.verdict import Finding, Verdict, decide, decide_per_target, strongest_first
from tests.analysis.tables import NO_PEAK, generated, setback, table, width_rows, without_peak
from tests.attack.devices import save
from tests.builders import attack_on, log_softmax, random_fields, row
from tests.captures import BYTE, DRIFTING, KINDS, MASKED, PROFILING, capture, group_of
from tests.studies import tiny_study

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


def useless_models(_: int) -> None:
    first, claims = np.sum([noise_study(seed) for seed in range(STUDIES)], axis=0)
    print(
        f"{STUDIES} studies of {MODELS} useless models: key first in {first}, a claim in {claims}"
    )


def capture_study(kind: str, seed: int, leak: float, first_look: str = "on") -> Verdict:
    """A whole study, with `hw` or `id` labels in turn. The verdict is its strongest on any byte."""
    with tempfile.TemporaryDirectory() as name:
        data = save(Path(name, "capture.npz"), capture(kind, seed, leak))
        size = PROFILING * 2 // 3 if kind == "short_replay" else PROFILING  # as by default
        options = {"data": data, "sizes": (size,), "epochs": 6, "seed": seed}
        leakage = ("hw", "id")[seed % 2]
        run, _ = tiny_study(Path(name), leakage, first_look=first_look, byte=BYTE, **options)
        return strongest_first(decide_per_target(run.all_rows().values()))[0]


def capture_rates(studies: int, first_look: str, kind: str) -> str:
    """Without a leak, a lead beyond luck shows that some model has really learnt the text."""
    verdicts = [capture_study(kind, seed, 0, first_look) for seed in range(studies)]
    led = sum(each.finding is not Finding.NO_EVIDENCE for each in verdicts)
    claims = sum(each.label in (Finding.RECOVERED, Finding.LEAKS) for each in verdicts)
    real = Counter(capture_study(kind, seed, 1, first_look).label for seed in range(studies // 10))
    return (
        f"{kind}: of {studies} studies, a lead beyond luck in {led} and a claim in {claims};"
        f" with a real leak, {dict(real)}"
    )


def captures(studies: int, first_look: str = "on") -> None:
    kinds = (*KINDS, *MASKED) if first_look == "on" else KINDS
    with ProcessPoolExecutor() as pool:
        for line in pool.map(partial(capture_rates, studies, first_look), kinds):
            print(line, flush=True)


def without_first_look(studies: int) -> None:
    captures(studies, "off")


def alarms(kind: str, seed: int, leak: float) -> tuple[set[int | None], set[int]]:
    """The bytes that leak at first order, and those that are masked."""
    arrays = capture(kind, seed, leak, text=kind not in DRIFTING)
    found = survey(traces := group_of(arrays.pop("traces"), arrays))
    # Under few keys, a text that leaks is rightly among the doubtful.
    tests = found.leaks + (found.doubtful if kind in DRIFTING else [])
    return {test.byte for test in tests}, {each.byte for each in find_masking(traces, found).values}


def survey_rates(studies: int, kind: str) -> str:
    false = np.array([list(map(bool, alarms(kind, seed, 0))) for seed in range(studies)])
    true = sum(BYTE in alarms(kind, seed, 1)[kind in MASKED] for seed in range(studies // 10))
    return (
        f"{kind}: a false alarm in {false.any(axis=1).sum()} of {studies} surveys, of which"
        f" {false[:, 1].sum()} at second order; a real leak found in {true} of {studies // 10}"
    )


def surveys(studies: int) -> None:
    kinds = ("one_key", "two_keys", "replay", *DRIFTING, *MASKED)
    with ProcessPoolExecutor() as pool:
        for line in pool.map(partial(survey_rates, studies), kinds):
            print(line, flush=True)


def remedies(_: int) -> None:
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


def lost_keys(_: int) -> None:
    """Most keys lie near or beyond the budget, where the test of the keys comes in."""
    for models, ratio in ((8, 1.0), (12, 1.0), (40, 1.0), (8, 8.0), (12, 8.0)):
        tables = (
            generated(seed, models, {"dropout": ratio}, noise=0.7, typical=6000, screened=True)
            for seed in range(STUDIES)
        )
        tests = Counter(compare_regularizers(table)["decided_by"][0] for table in tables)
        by_ratio, by_keys = tests[BY_RATIO] / STUDIES, tests[BY_KEYS] / STUDIES
        print(
            f"{models} screened models, true ratio {ratio}: effect by the ratio in {by_ratio:.1%},"
            f" and by the keys alone in {by_keys:.1%}"
        )


def setbacks(_: int) -> None:
    rng = np.random.default_rng(0)
    cases = ((500, 1), (4000, 1), (500, 2), (500, 4), (500, 100), (4000, 100))
    for repeats, (typical, rise) in product((1, 3), cases):
        found = [setback(rng, typical, rise, repeats) for _ in range(4 * STUDIES)]
        seeming = np.mean([each is not None for each in found])
        hurt = np.mean([each is not None and each.is_confirmed for each in found])
        print(
            f"{repeats} seeds, TN {typical}, true rise {rise}: seems hurt in {seeming:.1%}, is"
            f" called hurt in {hurt:.1%}"
        )


def peaks(studies: int) -> None:
    """Width sweeps of eight widths at two sizes, with and without a remedy."""
    for kind in NO_PEAK:
        tables = (find_peaks(without_peak(kind, seed)) for seed in range(studies))
        found = sum((each["peak"] == Peak.REAL).any() for each in tables)
        print(f"{kind}: a peak in {found} of {studies} tables", flush=True)
    for seeds, height in product((2, 3, 5), (1.5, 2)):
        tns = [70, 90, 100, 100 * height, 100, 100, 100, 100]
        tables = (find_peaks(table(width_rows(tns, s, seeds, 0.15))) for s in range(studies))
        found = sum(each["peak"].item() == Peak.REAL for each in tables)
        print(f"{seeds} seeds, a true peak of {height} times: found in {found} of {studies}")


PARTS = {
    part.__name__: part
    for part in (
        useless_models,
        captures,
        without_first_look,
        surveys,
        peaks,
        remedies,
        lost_keys,
        setbacks,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--studies", type=int, default=200, help="per kind of capture")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.studies)
