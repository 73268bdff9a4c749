"""The report's sentences: its first screen, and the methods paragraph."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from study.analysis.outcomes import ALPHA
from study.analysis.regularization import ALL
from study.analysis.sources import Source
from study.analysis.trends import REGRESSED, Regression, Trend
from study.records.rows import BASELINE, Status
from study.report.findings import Findings, select
from study.sca.leakage import key_name
from study.sca.tweaks import Tweak
from study.sca.verdict import FALSE_CLAIM_RATE, Finding, Verdict, describe_training

_TREND_WORDS = {
    Trend.HELPED: "improved",
    Trend.SATURATED: "saturated",
    Trend.HURT: "got worse",
    Trend.LOST_KEY: "lost the key",
    Trend.COLLAPSED: "collapsed at a larger size",
    Trend.DIVERGED: "diverged at a larger size",
    Trend.INCONCLUSIVE: "showed no clear trend",
    Trend.NEVER_RECOVERED: "never recovered the key",
}


def notices(findings: Findings) -> list[str]:
    """What a reader must know before trusting anything else."""
    notes = []
    for source in findings.sources:
        name = f"{source.name}: " if len(findings.sources) > 1 else ""
        spaces = source.manifest.get("spaces", {})
        if source.manifest.get("data", {}).get("simulated"):
            notes.append(
                f"{name}These traces are simulated, and say nothing about a real device. For real "
                f"ones: python run_study.py --space {','.join(spaces)} --data FILE"
            )
        if not all(space["finished"] for space in spaces.values()):
            notes.append(
                f"{name}The study is unfinished. The trainings to come may break what these did"
                " not."
            )
        if failed := (source.trials["status"] == Status.FAILED).sum():
            notes.append(
                f"{name}{_count(failed, 'training')} crashed, and count neither for nor against the"
                " device. Repeat the study's command."
            )
        if (source.trials.get("search", source.trials["status"]) == "optuna").any():
            notes.append(
                f"{name}Optuna chose these models. A guided sample does not support the paper's"
                " statements about random models."
            )
    return notes


def attacked(source: Source) -> str:
    trials = source.trials
    models = len(trials[["space", "model"]].drop_duplicates())
    work = (
        f"{_count(len(trials), 'training')} of {_count(models, 'model')} from"
        f" {_listed(trials['space'].unique())}, on {_span(trials['profiling_size'])} profiling"
        " traces"
    )
    if not source.manifest:
        return f"The table {source.name} holds {work}."
    data = source.manifest["data"]
    targets = {
        key_name(space["leakage"], space["byte"]) for space in source.manifest["spaces"].values()
    }
    return (
        f"{_listed(sorted(targets)).capitalize()} of {data['name']} ({data['samples']:,} samples"
        f" per trace), with {work}."
    )


def quoted(verdict: Verdict) -> str:
    params = verdict.attack.get("params", math.nan)
    size = "" if math.isnan(params) else f"This model has {params:,.0f} parameters. "
    if verdict.single_set:
        return f"{size}Its figures are those of the single attack set."
    return f"{size}It was chosen on the selection sets, and is quoted on the confirmation sets."


def associations(findings: Findings, space: str) -> str:
    table = findings.tables["hyperparameters"]
    rows = table[(table["space"] == space) & table["significant"]]
    sentences = []
    for (outcome, name), own in rows.groupby(["outcome", "hyperparameter"], sort=False):
        top, bottom = (own.sort_values("share").iloc[index] for index in (-1, 0))
        sentences.append(
            f"With {name} {top['value']}, {top['share']:.0%} of models"
            f" {'are good' if outcome == 'good' else 'got worse'}; with {bottom['value']},"
            f" {bottom['share']:.0%}."
        )
    if table.loc[table["space"] == space, "p_value"].isna().all():
        return "The models of a guided search are not independent, so nothing is tested."
    return " ".join(sentences) or "No hyperparameter stands out beyond chance among these models."


def best_without_verdict(findings: Findings, source: Source) -> str:
    rows = findings.attacked[findings.attacked["run"] == source.name]
    if rows.empty:
        return f"{source.name} holds no attack results, so it says nothing about a key."
    lacking = "The table lacks the per-set results that a verdict needs."
    if not rows["recovered"].any():
        return f"{lacking} It shows no recovered key, which does not show that a device is safe."
    best: Any = rows[rows["recovered"]].sort_values("effort").iloc[0]
    figure = "" if math.isnan(best["effort"]) else f", with {best['effort']:,.0f} attack traces"
    return (
        f"{lacking} Its best row is {describe_training(best)}{figure} ({best['score']} score). The"
        " best of many flatters itself."
    )


def more_data(findings: Findings) -> str:
    trends = select(findings.tables["trends"], variant=BASELINE)
    if trends.empty:
        return "Unknown: no model has attack results at two profiling sizes."
    counts = trends["trend"].value_counts()
    parts = [f"{counts[trend]} {words}" for trend, words in _TREND_WORDS.items() if trend in counts]
    sentences = [f"Of {_count(len(trends), 'model')} trained at several sizes, {_listed(parts)}."]
    effects = findings.tables["data_effect"].dropna(subset="low")
    for effect in effects.to_dict("records") if len(findings.spaces) == 1 else ():
        change = "fell" if effect["tn_ratio"] < 1 else "rose"
        sentences.append(
            f"From {effect['from_size']:,} to {effect['to_size']:,} profiling traces, the attack "
            f"traces needed {change if effect['p_value'] <= ALPHA else 'show no clear change'}: "
            f"a ratio of {ratio_text(effect)}."
        )
    if not trends["seeds_measured"].any():
        sentences.append("Seed noise is unmeasured, so a single setback may be chance.")
    elif trends["trend"].isin(REGRESSED).any():
        sentences.append(
            f"Setbacks beyond seed noise: {(trends['regression'] == Regression.REAL).sum()}."
        )
    return " ".join(sentences)


def remedies(findings: Findings) -> str:
    table = findings.tables["regularization"]
    rows = table[
        (table["regime"] == ALL) & (table["space"] == next(iter(table["space"]), None))
    ].to_dict("records")
    sentences = [
        f"{row['variant']} {row['effect']}, with a TN ratio of {ratio_text(row)}."
        for row in rows
        if row["effect"] != "undecided"
    ][:3]
    if rows and not sentences:
        gained, lost = (sum(row[name] for row in rows) for name in ("keys_gained", "keys_lost"))
        names = (
            _listed([row["variant"] for row in rows])
            if len(rows) < 4
            else f"{len(rows)} regularizers"
        )
        sentences = [f"No clear effect of {names}: {_count(gained, 'key')} gained and {lost} lost."]
    tweaks = findings.tables["tweaks"]
    if len(tweaks):
        changes = tweaks[tweaks["variant"] != Tweak.CONTROL]
        repaired = changes[changes["repaired"] & changes["beats_control"]]
        hurt, mended = (
            len(each[["space", "model"]].drop_duplicates()) for each in (tweaks, repaired)
        )
        sentences.append(
            f"A small change repaired {mended} of {_count(hurt, 'hurt model')}, better than a new"
            " seed did."
        )
    return " ".join(sentences)


def next_steps(findings: Findings) -> str:
    verdicts = [verdict for _, verdict in findings.verdicts]
    reached = {verdict.finding for verdict in verdicts}
    steps = []
    if any(verdict.unconfirmed for verdict in verdicts):
        steps.append("Profile under other keys than the attacked one before you rely on this.")
    elif Finding.RECOVERED in reached and not any(
        source.manifest.get("data", {}).get("simulated") for source in findings.sources
    ):
        steps.append(
            "Treat the recovered byte as broken: a better attack may need fewer traces still."
        )
    if Finding.LEAKS in reached:
        steps.append("Do not call the device safe. More attack traces may finish the recovery.")
    if reached - {Finding.RECOVERED}:
        steps.append(
            "Extend the run with more --models and --remedies all; then try more --epochs, another"
            " --byte or leakage model, and more traces."
        )
    trends = findings.tables["trends"]
    if len(trends) and not trends["seeds_measured"].any():
        steps.append("Repeat the command with --repeats 3 to tell real effects from seed noise.")
    elif Finding.RECOVERED in reached and findings.trials["variant"].nunique() < 4:
        steps.append("Add --remedies all to look for a stronger attack.")
    if any(verdict.single_set for verdict in verdicts):
        steps.append(
            "A new run with --attack-sets 2 gives figures that the choice of model has not"
            " flattered."
        )
    return " ".join(steps)


def methods(source: Source) -> str:
    if not source.manifest:
        return f"{source.name} is a plain table, and how it was measured is not recorded."
    settings, split, data, versions = (
        source.manifest[key] for key in ("settings", "split", "data", "versions")
    )
    spaces = source.manifest["spaces"]
    search = "drawn at random" if settings["search"] == "random" else "proposed by Optuna's TPE"
    gate = (
        "with a mean posterior GE below 2"
        if settings["protocol"] == "paper"
        else (
            "that recovered the key on a selection set under either score, and the next best up to"
            " ten or a quarter of all,"
        )
    )
    strengths = {
        name: each["strength"]
        for space in spaces.values()
        for name, each in space["remedies"].items()
    }
    applied = [
        f"{name} ({strengths[name]:g})" if name in strengths else name
        for name in settings["remedies"]
    ]
    roles = (
        f"the first {split['sets'] // 2} for selection and the others for confirmation"
        if split["sets"] > 1
        else "for both selection and confirmation"
    )
    return (
        f"Traces: {data['name']} ({data['samples']:,} samples, fingerprint {data['fingerprint']}),"
        " standardised per sample on each profiling set. Labels:"
        f" {_listed(sorted({space['leakage'] for space in spaces.values()}))}. From each of"
        f" {_listed(spaces)}, {settings['models']:,} models were {search} (seed {settings['seed']})"
        f" and trained for {settings['epochs']} epochs on {settings['screen_size']:,} traces."
        f" Models {gate} were retrained from the same initial weights on"
        f" {_listed(f'{size:,}' for size in settings['sizes'])} nested traces, with"
        f" {_count(settings['repeats'], 'seed')} each. Remedies: {_listed(applied) or 'none'}."
        f" Attack traces, disjoint from these, form {_count(split['sets'], 'set')} of"
        f" {split['set_size']:,}, {roles}. Each set was attacked {split['attacks']} times with"
        f" {split['attack_traces']:,} traces drawn without replacement, the same for every model."
        " GE is the key's mean rank from 1, and TN the fewest traces from which it stays below 2."
        " A verdict needs a lead over the wrong guesses that luck gives in at most"
        f" {FALSE_CLAIM_RATE:.0%} of studies. Software:"
        f" {', '.join(f'{name} {version}' for name, version in versions.items())}."
    )


def ratio_text(row: Mapping[Any, Any]) -> str:
    """
    >>> ratio_text({"tn_ratio": 0.5, "low": 0.4, "high": 0.625, "bound": ""})
    '0.50 (0.40 to 0.62)'
    """
    if math.isnan(row["tn_ratio"]):
        return ""
    value = f"{row['bound']}{_factor(row['tn_ratio'])}"
    if row["bound"] or math.isnan(row["low"]):
        return value
    return f"{value} ({_factor(row['low'])} to {_factor(row['high'])})"


def _factor(value: float) -> str:
    return "<0.01" if value < 0.01 else ">100" if value > 100 else f"{value:.2f}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _listed(items: Iterable[str]) -> str:
    *first, last = [*items] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def _span(values: Any) -> str:
    low, high = values.min(), values.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
