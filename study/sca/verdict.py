"""What a study may claim about one key byte. Every claim comes from `decide`."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from study.records.rows import BASELINE, Row, RowKey, Status
from study.sca.leakage import Leakage, key_name
from study.sca.scores import (
    Score,
    SetResults,
    better_score,
    confirmation_sets,
    is_attacked,
    selection_merit,
    selection_sets,
)
from study.words import counted

FALSE_CLAIM_RATE = 0.01
"""At most this share of studies on traces that reveal nothing end in a claim."""


class Finding(StrEnum):
    RECOVERED = "recovered"
    LEAKS = "leaks"
    NO_EVIDENCE = "no evidence"


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    attack: Row
    """The training that is quoted: the best on the selection sets among those that support it."""
    score: Score
    luck: float
    """An upper bound on the chance of such a lead without leakage, allowing for all `tried`."""
    tried: int
    working: int
    """Trainings that neither collapsed nor diverged."""
    largest_size: int

    @property
    def target(self) -> str:
        return _target(self.attack)

    @property
    def rank(self) -> float:
        """The key's rank on the confirmation traces pooled."""
        return float(self.attack[self.score.column("pooled_rank")])

    @property
    def bits_left(self) -> float:
        return math.log2(self.rank)

    @property
    def confirmation(self) -> SetResults:
        return confirmation_sets(self.attack, self.score)

    @property
    def single_set(self) -> bool:
        return bool(self.attack["attack_sets"] == 1)

    @property
    def unconfirmed(self) -> bool:
        """Whether leakage of the text alone could give the same finding."""
        return self.finding is not Finding.NO_EVIDENCE and _text_suffices(self.attack)

    @property
    def label(self) -> str:
        return f"{self.finding}, unconfirmed" if self.unconfirmed else str(self.finding)


def decide_per_target(rows: Iterable[Row]) -> list[Verdict]:
    """A verdict for each key byte that has an evaluated training. Rows are of one data set."""
    by_target = defaultdict(list)
    for row in filter(is_attacked, rows):
        by_target[_target(row)].append(row)
    return [decide(by_target[target]) for target in sorted(by_target)]


def decide(rows: Iterable[Row]) -> Verdict:
    """The strongest claim that the evaluated trainings on one key byte support.

    Without leakage, a `lead` of z has a chance of at most exp(−z² / 2). The training that the
    selection sets put first gets half of the false-claim rate, and the other half is spread over
    all. With a single set nothing is independent of the choice, so all share the whole rate.
    """
    ranked = sorted(
        filter(is_attacked, rows), key=lambda row: (selection_merit(row), RowKey.of(row))
    )
    tried = len(ranked)
    working = sum(row["status"] == Status.OK for row in ranked)
    largest_size = max(int(row["profiling_size"]) for row in ranked)

    def judge(place: int, row: Row) -> Verdict:
        share = 1 / tried if row["attack_sets"] == 1 else ((place == 0) + 1 / tried) / 2
        luck = min(1.0, math.exp(-(max(row["lead"], 0.0) ** 2) / 2) / share)
        score = better_score(row)
        first_under = [each for each in (score, *Score) if row[each.column("pooled_rank")] == 1]
        if luck > FALSE_CLAIM_RATE:
            finding = Finding.NO_EVIDENCE
        elif first_under:
            finding, score = Finding.RECOVERED, first_under[0]
        else:
            finding = Finding.LEAKS
        return Verdict(finding, row, score, luck, tried, working, largest_size)

    return min(
        (judge(place, row) for place, row in enumerate(ranked)),
        key=lambda verdict: (list(Finding).index(verdict.finding), verdict.unconfirmed),
    )


def explain(verdict: Verdict) -> list[str]:
    """The verdict's evidence and limits, a sentence or two per entry."""
    attack = verdict.attack
    role = "attack" if verdict.single_set else "confirmation"
    pooled = f"{int(attack['pooled_traces']):,} {role} traces"
    if verdict.finding is Finding.NO_EVIDENCE:
        return _explain_no_evidence(verdict, pooled)
    luck = "below one in a million" if verdict.luck < 1e-6 else f"at most {verdict.luck:.1g}"
    lines = [
        f"{describe_training(verdict.attack)} {_describe_outcome(verdict, pooled)}",
        (
            f"The chance of such a lead by luck is {luck}, allowing for"
            f" {counted(verdict.tried, 'training')}."
        ),
    ]
    if verdict.single_set:
        lines.append(
            "There is a single attack set, so the model was chosen and quoted on the same traces "
            "and its figures flatter it."
        )
    if verdict.unconfirmed:
        lines.append(
            "Profiling and attack traces share one key, so the label is a function of one text "
            "byte, and leakage of that text alone can give this result. Confirm it with profiling "
            "traces under other keys."
        )
    elif attack["shared_key"]:
        lines.append("Profiling and attack traces share one key; another key was not tried.")
    return lines


def describe_training(row: Row) -> str:
    key = RowKey.of(row)
    variant = "" if key.variant == BASELINE else f" with {key.variant}"
    repeat = f" (repeat {key.repeat})" if key.repeat else ""
    return f"{key.space} model {key.model}{variant}{repeat} on {key.profiling_size:,} traces"


def _describe_outcome(verdict: Verdict, pooled: str) -> str:
    sets = verdict.confirmation
    broken = f"{sets.broken} of {len(sets.set_tn)} sets broken"
    if verdict.finding is Finding.LEAKS:
        return (
            f"favours the key beyond luck but ranks it {verdict.rank:g} of 256 on {pooled} "
            f"({verdict.score} score): {verdict.bits_left:.1f} of 8 bits remain."
        )
    if sets.tn is None:
        return (
            f"puts the key first on {pooled} pooled. Attacks of {sets.budget:,} traces do not "
            f"suffice on average (GE {sets.ge:.1f}, {verdict.score} score; {broken})."
        )
    return f"needs {sets.tn_text()} attack traces ({verdict.score} score; {broken})."


def _explain_no_evidence(verdict: Verdict, pooled: str) -> list[str]:
    lines = [
        (
            f"No training favours the key beyond luck, out of {verdict.tried:,} at up to "
            f"{verdict.largest_size:,} profiling traces and {pooled}."
        ),
        "This does not show that the device is safe: only that these networks found nothing here.",
    ]
    if verdict.working < verdict.tried:
        lines.append(f"{verdict.tried - verdict.working:,} of them collapsed or diverged.")
    if verdict.rank <= 10:
        lines.append(
            f"{describe_training(verdict.attack)} ranks the key {verdict.rank:g} of 256. "
            "Luck can do that; more attack traces would settle it."
        )
    elif not verdict.single_set and selection_sets(verdict.attack, verdict.score).tn is not None:
        lines.append(
            f"{describe_training(verdict.attack)} breaks the selection sets but not the later "
            "ones. That is luck, or the traces changed during the acquisition: check them."
        )
    return lines


def _text_suffices(row: Row) -> bool:
    """Only `hd` labels outside the state's first row mix two text bytes."""
    mixes_two = row["leakage"] == Leakage.HD and row["byte"] % 4 != 0
    return bool(row["shared_key"]) and not mixes_two


def _target(row: Row) -> str:
    return key_name(row["leakage"], int(row["byte"]))
