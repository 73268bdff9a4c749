"""The report's sentences, most of them for its first screen."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from study.analysis.outcomes import column, is_width_sweep, outcomes
from study.analysis.regimes import TRAIN_LONGER_REASONS
from study.analysis.sources import Source
from study.analysis.trends import REGRESSED, Regression, Trend
from study.records.rows import Status
from study.reporting.terms import ALPHA, Regime
from study.sca.explanation import describe_attack
from study.sca.first_look import FirstLook
from study.sca.leakage import key_name
from study.sca.metrics.scores import Score
from study.sca.migration import holds_key_bytes
from study.sca.report.findings import Findings, select
from study.sca.report.remedy_wording import (
    count_models,
    ratio_text,
    regularizer_summary,
    tweak_summary,
)
from study.sca.verdict import VERDICT_COLUMNS, Verdict
from study.traces.preprocessing.pipeline import Preprocessing
from study.words import counted, listed

_TREND_WORDS = {
    Trend.HELPED: "improved",
    Trend.SATURATED: "saturated",
    Trend.HURT: "got worse at some size",
    Trend.LOST_KEY: "lost the key at some size",
    Trend.COLLAPSED: "collapsed at a larger size",
    Trend.DIVERGED: "diverged at a larger size",
    Trend.INCONCLUSIVE: "showed no clear trend",
    Trend.NEVER_RECOVERED: "never recovered the key",
}


def notices(sources: Sequence[Source]) -> list[str]:
    """What a reader must know before trusting anything else."""
    return [
        f"{source.name}: {note}" if len(sources) > 1 else note
        for source in sources
        for note in _notices(source)
    ]


def _notices(source: Source) -> Iterator[str]:
    if source.is_simulated:
        yield (
            "These traces are simulated, and say nothing about a real device. For real ones, give"
            " the study --data FILE."
        )
    yield from source.manifest.get("data", {}).get("notes", ())
    if source.is_unfinished:
        yield "The study is unfinished. The trainings to come may break what these did not."
    yield from source.damage.notes()
    if source.run and holds_key_bytes(source.run.folder):
        yield (
            "This run's study.json holds the attacked key bytes. Repeat the study's command, which"
            " removes them, before you hand the run on."
        )
    statuses = [*source.trials["status"], *(row["status"] for row in source.auxiliary_rows)]
    if failed := statuses.count(Status.FAILED):
        yield (
            f"{counted(failed, 'training')} crashed. Crashes count neither for nor against the"
            " device. Repeat the study's command."
        )
    if (column(source.trials, "search") == "optuna").any():
        yield (
            "Optuna chose these models. A guided sample does not support the paper's statements"
            " about random models."
        )


def attacked(findings: Findings) -> str:
    """What each source attacked, and with how many trainings."""
    return _per_source(findings, lambda source, _: _attacked(source))


def _attacked(source: Source) -> str:
    trials = source.trials
    models, sizes = counted(count_models(trials), "model"), _span(trials["profiling_size"])
    work = f"{counted(len(trials), 'training')} of {models} from {listed(trials['space'].unique())}"
    work += f", on {sizes} profiling traces"
    if not source.manifest:
        return f"The table holds {work}."
    data, spaces = source.manifest["data"], source.manifest["spaces"].values()
    targets = listed(sorted({key_name(space["leakage"], space["byte"]) for space in spaces}))
    steps = Preprocessing.from_plain(data["preprocessing"])
    prepared = "" if steps.is_plain else f", {listed(steps.changes)}"
    traces = f"{data['name']} ({data['samples']:,} samples per trace){prepared}"
    return f"{targets.capitalize()} of {traces}, with {work}."


def first_look(findings: Findings) -> str:
    """What was done to the traces, and what leaks."""

    def describe(source: Source, _: list[str]) -> str:
        look = FirstLook.stored_in(source.manifest)
        return look.describe() if look else ""

    return _per_source(findings, describe)


def quoted(verdict: Verdict) -> str:
    """Which attack a verdict's figures belong to, and how it was chosen."""
    params = verdict.attack.get("params", math.nan)
    size = "" if math.isnan(params) or not params else f", with {params:,.0f} parameters"
    model = f"These figures are of {describe_attack(verdict.attack)}{size}."
    if verdict.attack["attack_sets"] == 1:
        return model
    return f"{model} It was chosen on the selection sets, and is quoted on the confirmation sets."


def associations(findings: Findings, space: str) -> str:
    """The hyperparameters that stand out, each with its two most different values."""
    table = select(findings.tables["hyperparameters"], space=space)
    if table["p_value"].isna().all():
        return "The models of a guided search are not independent, so nothing is tested."
    significant, sentences = table[table["significant"]], []
    for (outcome, name), own in significant.groupby(["outcome", "hyperparameter"], sort=False):
        top, bottom = (own.sort_values("share").iloc[index] for index in (-1, 0))
        verb = "are good" if outcome == "good" else "were hurt"
        most = f"With {name} {top['value']}, {top['share']:.0%} of models {verb}"
        sentences.append(f"{most}; with {bottom['value']}, {bottom['share']:.0%}.")
    return " ".join(sentences) or "No hyperparameter stands out beyond chance among these models."


def best_without_verdict(findings: Findings, source: Source) -> str:
    """Why a source has no verdict, and the best result that it does show."""
    own = select(findings.trials, run=source.name)
    if select(findings.attacked, run=source.name).empty:
        return f"{source.name} holds no attack results, so it says nothing about a key."
    missing = [name for name in VERDICT_COLUMNS if column(own, name).isna().all()]
    lacking = f"A verdict needs columns that the table lacks, such as {listed(missing[-2:])}."
    rows = pd.concat([outcomes(own.assign(score=score.value)) for score in Score])
    if not rows["recovered"].any():
        return f"{lacking} It shows no recovered key, which does not show that a device is safe."
    best: Any = rows[rows["recovered"]].sort_values("effort").iloc[0]
    figure = "" if math.isnan(best["effort"]) else f", with {best['effort']:,.0f} attack traces"
    return (
        f"{lacking} Its best row is {describe_attack(best.drop('method', errors='ignore'))}{figure}"
        f" ({best['score']} score). The best of many flatters itself."
    )


def more_data(findings: Findings) -> str:
    """The answer to whether more profiling traces help."""
    return _per_source(findings, lambda _, spaces: _more_data(findings, spaces))


def remedies(findings: Findings) -> str:
    """What the regularizers and the tweaks achieved."""
    return _per_source(findings, lambda _, spaces: _remedies(findings, spaces))


def regimes(findings: Findings) -> str:
    """The number of trainings in each regime, as a sentence or two. Empty without regimes."""
    counts = findings.trials["regime"].value_counts()
    text = listed(f"{counts[regime]:,} {regime}" for regime in Regime if regime in counts)
    if not text:
        return ""
    answers = findings.tables["regimes"]["train_longer"].value_counts()
    remarks = (
        f"Of the under-parameterized, {answers[answer]:,}"
        f" {'is' if answers[answer] == 1 else 'are'} {why}."
        for answer, why in TRAIN_LONGER_REASONS.items()
        if answer in answers
    )
    return " ".join([f"Of the trainings, {text}.", *remarks])


def data_effect(findings: Findings, space: str) -> str:
    effects = select(findings.tables["data_effect"], space=space).dropna(subset="low")
    return " ".join(
        f"From {effect['from_size']:,} to {effect['to_size']:,} profiling traces, the attack "
        f"traces needed {_direction(effect)}"
        + (f": a ratio of {ratio}." if (ratio := ratio_text(effect)) else ".")
        for effect in effects.to_dict("records")
    )


def _per_source(findings: Findings, describe: Callable[[Source, list[str]], str]) -> str:
    """Joins what `describe` says of each source, given the source and its spaces.

    Sources may be different devices, so they are never described together.
    """
    spaces = findings.trials.groupby("run")["space"].unique()
    texts = {each.name: describe(each, list(spaces[each.name])) for each in findings.sources}
    return " ".join(
        f"{name}: {text}" if len(texts) > 1 else text for name, text in texts.items() if text
    )


def _of_spaces(findings: Findings, table: str, spaces: list[str]) -> pd.DataFrame:
    return findings.tables[table][findings.tables[table]["space"].isin(spaces)]


def _direction(effect: Mapping[Any, Any]) -> str:
    direction = "fall" if effect["tn_ratio"] < 1 else "rise"
    if effect["p_value"] <= ALPHA:
        return direction
    if effect["low"] <= 1 <= effect["high"]:
        return "show no clear change"
    return f"seem to {direction}, on too few models to be sure"


def _more_data(findings: Findings, spaces: list[str]) -> str:
    trends = findings.model_trends[findings.model_trends["space"].isin(spaces)]
    trials = findings.trials[findings.trials["space"].isin(spaces)]
    spaces = list(trials.loc[~is_width_sweep(trials), "space"].unique())
    if not spaces:
        return ""
    if trends.empty:
        return (
            "Unknown: no model has attack results of the variant baseline at two profiling sizes."
        )
    counts = trends["trend"].value_counts()
    parts = [f"{counts[each]:,} {words}" for each, words in _TREND_WORDS.items() if each in counts]
    sentences = [f"Of {counted(len(trends), 'model')} trained at several sizes, {listed(parts)}."]
    if passing := int((trends["trend"].isin(REGRESSED) & trends["ends_better"]).sum()):
        models = counted(passing, "model")
        sentences.append(f"Despite a setback, {models} ended better than at the smallest size.")
    effects = _of_spaces(findings, "data_effect", spaces).dropna(subset="low")
    if len(spaces) == 1:
        sentences.append(data_effect(findings, spaces[0]))
    elif len(effects):
        clear = effects.loc[effects["p_value"] <= ALPHA, "tn_ratio"]
        sentences.append(
            f"Overall, the attack traces needed fall in {(clear < 1).sum()} of {len(spaces)} spaces"
            f" and rise in {(clear > 1).sum()}."
        )
    return " ".join(filter(None, [*sentences, _doubts(trends)]))


def _doubts(trends: pd.DataFrame) -> str:
    """What became of the setbacks that do not count, and what one seed leaves open."""
    kinds, sentences = trends["regression"], []
    if dismissed := int((kinds == Regression.WITHIN_NOISE).sum()):
        models = counted(dismissed, "model")
        sentences.append(f"In {models}, other seeds did not confirm a seeming setback.")
    if unmeasured := int((kinds == Regression.UNMEASURED).sum()):
        models = counted(unmeasured, "model")
        sentences.append(f"In {models}, a seeming setback awaits more seeds.")
    if (trends["trend"].isin([Trend.HELPED, Trend.SATURATED]) & ~trends["seeds_measured"]).any():
        sentences.append("With one seed, a single model's gain may be chance.")
    return " ".join(sentences)


def _remedies(findings: Findings, spaces: list[str]) -> str:
    trends = findings.model_trends
    hurt = int((trends["space"].isin(spaces) & trends["trend"].isin(REGRESSED)).sum())
    tweaks = tweak_summary(_of_spaces(findings, "tweaks", spaces), hurt)
    return " ".join(regularizer_summary(findings, spaces) + tweaks)


def _span(values: Any) -> str:
    low, high = values.min(), values.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
