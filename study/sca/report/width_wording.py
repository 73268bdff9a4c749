"""What a width sweep shows, in sentences and tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from study.analysis.outcomes import is_width_sweep, tn_text
from study.analysis.peaks import Peak, Remedy
from study.analysis.trends import REGRESSED
from study.reporting.cells import Cell, Table, headed_table, number, records, right
from study.sca.report.findings import Findings, select
from study.sca.rows import BASELINE, TRIAL_COLUMNS
from study.words import listed

_NOT_HYPERPARAMETERS = {*TRIAL_COLUMNS, "regime", "fit", "run", "score", "protocol"}
_NO_CURVE = "Unknown: no training without remedies ended well. If they collapsed, lower the rate."


def summary(findings: Findings) -> str:
    """Whether each sweep has a peak, where, and what the remedies do to it."""
    peaks, texts = findings.tables["peaks"], {}
    for space in findings.trials.loc[is_width_sweep(findings.trials), "space"].unique():
        sentences = [*_sentences(select(peaks, space=space)), *_hurt_widths(findings, space)]
        texts[space] = " ".join(sentences) or _NO_CURVE
    return " ".join(f"{name}: {text}" if len(texts) > 1 else text for name, text in texts.items())


def configuration(trials: pd.DataFrame, space: str) -> str:
    """The hyperparameters that all baselines of the sweep share."""
    rows = select(trials, space=space, variant=BASELINE).dropna(axis="columns")
    shared = [n for n in rows.columns.difference([*_NOT_HYPERPARAMETERS]) if rows[n].nunique() == 1]
    values = {name: rows[name].iloc[0] for name in shared}
    return ", ".join(
        f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in values.items()
    )


def peak_table(findings: Findings, space: str) -> Table:
    def point(row: Mapping[str, Any], side: str = "") -> str:
        width = row[side or "width"]
        return "" if pd.isna(width) else f"{_tn(row, side)} at {width:,}"

    peaks = select(findings.tables["peaks"], space=space).fillna({"remedy": ""})
    rows = records(peaks)
    return headed_table(
        {
            "Profiling traces": number(row["profiling_size"]),
            "Variant": row["variant"],
            "Peak": Cell(row["peak"], "tight"),
            "TN at a narrower width": right(point(row, "narrower")),
            "At the peak": right(point(row)),
            "At a wider one": right(point(row, "wider")),
            "Interpolation point": right(_interpolation(row)),
            **({"To the baseline's peak": row["remedy"]} if peaks["remedy"].any() else {}),
        }
        for row in sorted(rows, key=lambda row: (row["profiling_size"], row["variant"] != BASELINE))
    )


def _tn(row: Mapping[str, Any], side: str = "") -> str:
    """That of the peak, or of the narrower or wider width."""
    suffix = side and f"_{side}"
    return tn_text(row[f"tn{suffix}"], row[f"at_least{suffix}"])


def _interpolation(row: Mapping[str, Any]) -> str:
    if pd.notna(row["interpolation_width"]):
        return f"about {row['interpolation_width']:,.0f}"
    if pd.notna(row["fits_from"]):
        return f"at most {row['fits_from']:,}"
    return "unknown" if pd.isna(row["widest_fit"]) else "not reached"


def _sentences(peaks: pd.DataFrame) -> Iterator[str]:
    plain = select(peaks, variant=BASELINE)
    if len(real := select(plain, peak=Peak.REAL)):
        yield "Yes, beyond seed noise."
        yield from map(_where, records(real))
    for kind, own in plain[plain["peak"] != Peak.REAL].groupby("peak"):
        yield f"With {_sizes(own)} profiling traces, {_without_peak(Peak(str(kind)), own)}"
    unfitted = plain[plain["fits_from"].isna() & ~plain["peak"].isin([Peak.REAL, Peak.TOO_FEW])]
    if len(unfitted := unfitted.dropna(subset="widest_fit")):
        yield (
            f"No width fits {_sizes(unfitted)} traces, so a peak may lie beyond: add larger"
            " --widths, or start a run with more --epochs."
        )
    yield from _remedies(peaks.dropna(subset="remedy"))
    rest = peaks[(peaks["variant"] != BASELINE) & peaks["remedy"].isna()]
    for variant, own in select(rest, peak=Peak.REAL).groupby("variant"):
        yield f"With {variant} there is a peak at {_sizes(own)} traces."


def _hurt_widths(findings: Findings, space: str) -> Iterator[str]:
    trends = select(findings.tables["trends"], space=space, variant=BASELINE)
    if len(hurt := trends[trends["trend"].isin(REGRESSED)]):
        yield f"More profiling traces hurt at width {listed(map(str, hurt['model']))}."


def _where(row: Mapping[str, Any]) -> str:
    return (
        f"With {row['profiling_size']:,} profiling traces, the attack traces needed rise from"
        f" {_tn(row, 'narrower')} at width {row['narrower']:,} to"
        f" {_tn(row)} at {row['width']:,}, and fall to"
        f" {_tn(row, 'wider')} at {row['wider']:,} (interpolation point:"
        f" {_interpolation(row)})."
    )


def _without_peak(kind: Peak, rows: pd.DataFrame) -> str:
    widths = listed(f"{width:,}" for width in rows["width"].dropna().unique())
    return {
        Peak.WITHIN_NOISE: f"a rise at width {widths} is within seed noise: raise --repeats.",
        Peak.UNMEASURED: f"a rise at width {widths} may be seed noise: add --repeats 3.",
        Peak.NONE: "there is no peak.",
        Peak.HIDDEN: "no peak shows, but the widest misses the key, which could hide one.",
        Peak.NO_KEY: "no width recovers the key.",
        Peak.TOO_FEW: "there are fewer than the three widths that a peak takes.",
    }[kind]


def _remedies(rows: pd.DataFrame) -> Iterator[str]:
    parts = []
    for variant, own in rows.groupby("variant"):
        effects = [f"{effect} at {_sizes(each)} traces" for effect, each in own.groupby("remedy")]
        text = listed(effects).replace(Remedy.UNDECIDED, "has no clear effect")
        is_gone = own["remedy"].isin([Remedy.REMOVES, Remedy.FLATTENS])
        if (is_gone & own["fits_from"].isna() & own["widest_fit"].notna()).any():
            text += " (but then no width fits, so it may only have moved)"
        parts.append(f"{variant} {text}")
    if parts:
        yield f"As for the peak, {'; '.join(parts)}."


def _sizes(rows: pd.DataFrame) -> str:
    return listed(f"{size:,}" for size in rows["profiling_size"])
