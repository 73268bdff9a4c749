"""What a study may claim about one key byte. Every claim comes from `decide`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice

from study.records.rows import Method, Row, RowKey, is_side_attack
from study.sca.leakage import key_name, secret_name
from study.sca.scores import (
    Score,
    SetResults,
    better_score,
    confirmation_sets,
    is_attacked,
    selection_merit,
)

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
    """The attack that is quoted: the best on the selection sets among those that support it."""
    score: Score
    luck: float
    """An upper bound on the chance of such a lead without leakage, allowing for all `attacks`."""
    attacks: Sequence[Row]
    """All that were tried on this byte, the best on the selection sets first."""
    controls: Mapping[RowKey, Row]
    """The wrong-key controls, by the attack that each repeats."""
    unconfirmed: bool = False
    """Whether leakage of the text alone could give the same finding."""
    passed_over: Row | None = None
    """An attack that is stronger than the quoted one, but unconfirmed."""
    trusted: Sequence[Row] = ()
    """Those of `attacks` that were profiled under other keys, or beat a control of their own."""

    @property
    def secret(self) -> str:
        return secret_name(self.attack["leakage"])

    @property
    def target(self) -> str:
        return key_name(self.attack["leakage"], int(self.attack["byte"]))

    @property
    def is_studied(self) -> bool:
        """False for a byte that only got another byte's best configuration."""
        return not all(map(is_side_attack, self.attacks))

    @property
    def control(self) -> Row | None:
        return self.controls.get(RowKey.of(self.attack).origin)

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
    def label(self) -> str:
        return "unconfirmed" if self.unconfirmed else str(self.finding)


def decide_per_target(rows: Iterable[Row]) -> list[Verdict]:
    """A verdict for each key byte that was attacked. Rows are of one data set."""
    by_target = defaultdict(list)
    for row in filter(is_attacked, rows):
        by_target[secret_name(row["leakage"]), row["byte"]].append(row)
    return [decide(by_target[target], len(by_target)) for target in sorted(by_target)]


def decide(rows: Iterable[Row], targets: int = 1) -> Verdict:
    """The strongest claim that the attacks on one key byte support.

    Without leakage, a `lead` of z has a chance of at most exp(−z² / 2). The study's `targets`
    share the false-claim rate evenly, and `_share` spreads this byte's part over its attacks.
    """
    attacked = list(filter(is_attacked, rows))
    controls = {RowKey.of(r).origin: r for r in attacked if Method.of(r) is Method.WRONG_KEY}
    ranked = sorted(
        (row for row in attacked if Method.of(row) is not Method.WRONG_KEY),
        key=lambda row: (selection_merit(row), RowKey.of(row)),
    )

    def judge(place: int, row: Row) -> Verdict:
        chance = math.exp(-(max(row["lead"], 0.0) ** 2) / 2)
        luck = min(1.0, chance * targets / _share(place, row, len(ranked)))
        score = better_score(row)
        first_under = [each for each in (score, *Score) if row[each.column("pooled_rank")] == 1]
        if luck > FALSE_CLAIM_RATE:
            finding = Finding.NO_EVIDENCE
        elif first_under:
            finding, score = Finding.RECOVERED, first_under[0]
        else:
            finding = Finding.LEAKS
        return Verdict(finding, row, score, luck, ranked, controls)

    judged = [judge(place, row) for place, row in enumerate(ranked)]
    claims = [each for each in judged if each.finding is not Finding.NO_EVIDENCE]
    passed = {RowKey.of(c.attack) for c in claims if c.control and _beats(c.attack, c.control)}
    trusted = [row for row in ranked if not row["shared_key"] or RowKey.of(row) in passed]

    def is_confirmed(claim: Verdict) -> bool:
        if not claim.attack["shared_key"]:
            return True
        if claim.control:
            return RowKey.of(claim.attack) in passed
        # Without a control of its own, it follows the strongest like network that has one.
        alike = (
            other
            for other in claims
            if other.control
            and Method.of(other.attack).is_network
            and other.attack["leakage"] == claim.attack["leakage"]
        )
        return any(map(is_confirmed, islice(alike, 1)))

    quoted = min(
        (replace(claim, unconfirmed=not is_confirmed(claim)) for claim in claims),
        key=lambda claim: (claim.unconfirmed, list(Finding).index(claim.finding)),
        default=judged[0],
    )
    is_passed_over = (
        claims and claims[0].attack is not quoted.attack and not is_confirmed(claims[0])
    )
    return replace(
        quoted, trusted=trusted, passed_over=claims[0].attack if is_passed_over else None
    )


def _share(place: int, row: Row, tried: int) -> float:
    """The attack that the selection sets put first gets half, and all share the other half.

    With a single set nothing is independent of a choice. All last epochs then share one half, and
    every epoch that could have been a training's best shares the other.
    """
    if row["attack_sets"] > 1:
        return ((place == 0) + 1 / tried) / 2
    choices: int = row["epochs_trained"] if Method.of(row) is Method.BEST_EPOCH else 1
    return 1 / (2 * tried * choices)


def _beats(attack: Row, control: Row) -> bool:
    """Whether the wrong key got less than half of the evidence, on either kind of set."""
    leads_as_far = control["lead"] >= attack["lead"] / math.sqrt(2)
    tells_as_much = control["lead"] > 1 and control["val_pi"] >= attack["val_pi"] / 2
    return not (leads_as_far or tells_as_much)
