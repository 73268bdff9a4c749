"""What may be claimed about a key byte.

`claim` makes every claim, and `decide` weighs a study's rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from study.sca.leakage import is_identity, is_linear, key_name, secret_name
from study.sca.metrics.scores import (
    Score,
    SetResults,
    better_score,
    confirmation_sets,
    is_attacked,
    selection_sets,
)
from study.sca.rows import (
    Control,
    Kind,
    Row,
    RowKey,
    guesses_of,
    is_auxiliary,
    is_profiled,
    lacks_control_column,
    method_of,
)

FALSE_CLAIM_RATE = 0.01
"""At most this share of studies on traces that reveal nothing end in a claim."""

SMALLEST_LEAD = 2.0
"""A smaller lead shows nothing."""

_ONE_SIDED_95 = 1.645
_LINEAR_IN_BITS = (
    *("correlation", "regression", "shared_filter"),
    *("centred_product", "mixture", "share_templates"),
)


class Finding(StrEnum):
    RECOVERED = "recovered"
    LEAKS = "leaks"
    NO_EVIDENCE = "no evidence"


class Claim(NamedTuple):
    """What may be said of one guess, and how sure that is."""

    finding: Finding
    luck: float
    """An upper bound on the chance of such a lead without leakage."""
    unconfirmed: bool
    """Whether leakage of the text alone could give the same finding."""


def claim(lead: float, chances: float, is_first: bool, control_luck: float = 0.0) -> Claim:
    """What a guess's lead over the others supports, in a study and in `attack` alike.

    Without leakage, a `lead` of z has a chance of at most exp(−z² / 2). Luck had `chances` tries
    at it, so that is multiplied by as many (Bonferroni). `is_first` says that no other guess is a
    rival. `control_luck` is the chance that the text alone gives the lead: 0 if it cannot, and 1
    if nothing rules that out.

    >>> [claim(lead, 100, is_first=True).finding.value for lead in (4, 5)]
    ['no evidence', 'recovered']
    """
    if (luck := _chance(lead, chances)) > FALSE_CLAIM_RATE:
        return Claim(Finding.NO_EVIDENCE, luck, False)
    finding = Finding.RECOVERED if is_first else Finding.LEAKS
    if control_luck > FALSE_CLAIM_RATE:
        return Claim(finding, luck, True)
    return Claim(finding, max(luck, control_luck), False)


@dataclass(frozen=True)
class Verdict:
    """The strongest claim on one key byte, with the attack and the evidence behind it."""

    finding: Finding
    attack: Row
    """The attack that is quoted: the best on the selection sets among those that support it."""
    score: Score
    luck: float
    """An upper bound on the chance of such a lead without leakage, allowing for all `attacks`."""
    attacks: Sequence[Row]
    """All that were tried on this byte, the best on the selection sets first."""
    controls: Mapping[RowKey, Row]
    """By the attack that each repeats."""
    unconfirmed: bool = False
    """Whether leakage of the text alone could give the same finding."""
    unchecked: bool = False
    """It is unconfirmed only until the study's command is repeated."""
    passed_over: Row | None = None
    """An attack that is stronger than the quoted one, but unconfirmed."""
    trusted: Sequence[Row] = ()
    """Those of `attacks` that suit an unknown key: the text alone leads them to no key."""
    witness: Row | None = None
    """The control that settled `unconfirmed`: the attack's own, or a like network's."""

    @property
    def secret(self) -> str:
        return secret_name(self.attack["leakage"])

    @property
    def target(self) -> str:
        return key_name(self.attack["leakage"], int(self.attack["byte"]))

    @property
    def is_studied(self) -> bool:
        """False for a byte that got only classical attacks, or another byte's best network."""
        return not all(map(is_auxiliary, self.attacks))

    @property
    def control(self) -> Row | None:
        return self.controls.get(RowKey.of(self.attack).origin)

    @property
    def rank(self) -> float:
        """The key's rank on the confirmation traces pooled."""
        return float(self.score.of(self.attack, "pooled_rank"))

    @property
    def guesses(self) -> int:
        return guesses_of(self.attack)

    @property
    def bits_left(self) -> float:
        return math.log2(self.rank)

    @property
    def confirmation(self) -> SetResults:
        return confirmation_sets(self.attack, self.score)

    @property
    def single_set(self) -> bool:
        """Whether the attack was chosen on the traces that it is quoted on."""
        return bool(self.attack["attack_sets"] == 1) and is_profiled(self.attack)

    @property
    def is_recovered(self) -> bool:
        return self.finding is Finding.RECOVERED and not self.unconfirmed

    @property
    def label(self) -> str:
        return "unconfirmed" if self.unconfirmed else str(self.finding)


def strength(row: Row) -> tuple[float, bool, float]:
    """Sorts first the best attack on the selection sets, even among attacks of several lengths."""
    sets = selection_sets(row, better_score(row))
    return (
        (sets.censored_tn, False, sets.ge)
        if sets.broken
        else (math.inf, not is_profiled(row), sets.ge)
    )


def strongest_first(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """The one that speaks for the device, and then the others in their order."""

    def weakness(verdict: Verdict) -> tuple[bool, bool, int, float, bool]:
        found = verdict.finding is not Finding.NO_EVIDENCE
        needed = strength(verdict.attack)[0] if verdict.is_recovered else 0
        order = list(Finding).index(verdict.finding)
        return not found, verdict.unconfirmed, order, needed, not verdict.is_studied

    leading = min(verdicts, key=weakness, default=None)
    return sorted(verdicts, key=lambda verdict: verdict is not leading)


def decide_per_target(rows: Iterable[Row]) -> list[Verdict]:
    """A verdict for each key byte that was attacked. Rows are of one data set."""
    by_target = defaultdict(list)
    for row in filter(is_attacked, rows):
        by_target[secret_name(row["leakage"]), row["byte"]].append(row)
    return [decide(by_target[target], len(by_target)) for target in sorted(by_target)]


def possible_control(row: Row) -> Kind | None:
    """The control that an attack needs, if it can have one.

    Under a wrong key, `id` labels are the same classes with other names, and only the methods that
    go by their bits tell the two apart. Before an S-box, even those cannot.
    """
    needed = Control.of(row)
    is_renaming = is_identity(row["leakage"]) and method_of(row) not in _LINEAR_IN_BITS
    is_blind = is_renaming or is_linear(row["leakage"])
    if needed is Control.HELD_OUT or (needed is Control.WRONG_KEY and not is_blind):
        return Kind(needed)
    return None


def is_unchecked(row: Row, control: Row | None) -> bool:
    """Whether release 0.1.0 left open what a claim from this row needs.

    It did not look for replayed inputs either. A wrong key that leads too may be a sign of them.
    """
    is_suspect = control is not None and control["lead"] >= SMALLEST_LEAD
    return Control.of(row) is Control.UNKNOWN or (is_suspect and lacks_control_column(row))


def decide(rows: Iterable[Row], targets: int = 1) -> Verdict:
    """The strongest claim that the attacks on one key byte support.

    The study's `targets` share the false-claim rate evenly, and `_share` spreads this byte's part
    over its attacks. The bound of `claim` needs fresh profiling keys and new inputs: otherwise a
    control must bear it out.
    """
    attacked = list(filter(is_attacked, rows))
    controls = {RowKey.of(row).origin: row for row in attacked if Kind.of(row).is_control}
    ranked = sorted(
        (row for row in attacked if not Kind.of(row).is_control),
        key=lambda row: (strength(row), RowKey.of(row)),
    )

    # An attack that profiles nothing has seen the confirmation traces, so it takes no one's place.
    places = {RowKey.of(row): place for place, row in enumerate(filter(is_profiled, ranked))}

    def chances(row: Row) -> float:
        return targets / _share(places.get(RowKey.of(row)), row, len(ranked))

    def judge(row: Row, control_luck: float = 0.0) -> Verdict:
        score = better_score(row)
        first_under = [each for each in (score, *Score) if each.of(row, "pooled_rank") == 1]
        finding, luck, unconfirmed = claim(
            row["lead"], chances(row), bool(first_under), control_luck
        )
        score = first_under[0] if finding is Finding.RECOVERED else score
        return Verdict(finding, row, score, luck, ranked, controls, unconfirmed)

    def checked(own: Verdict) -> Verdict:
        if Control.of(own.attack) is Control.NO:
            return own
        witness = own if own.control else _stand_in(own, claims)
        unchecked = is_unchecked((witness or own).attack, witness.control if witness else None)
        if unchecked or not witness or not (control := witness.control):
            return replace(judge(own.attack, control_luck=1.0), unchecked=unchecked)
        if Kind.of(control) is Kind.WRONG_KEY:
            luck = _chance(_lead_over_wrong_key(witness.attack, control), chances(witness.attack))
        else:
            luck = _chance(control["excess_lead"], targets * len(controls))
        return replace(judge(own.attack, luck), witness=control)

    judged = list(map(judge, ranked))
    claims = [each for each in judged if each.finding is not Finding.NO_EVIDENCE]
    settled = list(map(checked, claims))
    order = list(Finding)
    quoted = min(settled, key=lambda v: (v.unconfirmed, order.index(v.finding)), default=judged[0])
    passed = {RowKey.of(verdict.attack) for verdict in settled if _ignores_text(verdict)}
    trusted = [row for row in ranked if Control.of(row) is Control.NO or RowKey.of(row) in passed]
    is_passed_over = settled and settled[0] is not quoted and settled[0].unconfirmed
    passed_over = settled[0].attack if is_passed_over else None
    return replace(quoted, trusted=trusted, passed_over=passed_over)


def _chance(lead: float, chances: float) -> float:
    return min(1.0, math.exp(-(max(lead, 0.0) ** 2) / 2) * chances)


def _stand_in(verdict: Verdict, claims: Iterable[Verdict]) -> Verdict | None:
    """A network or ensemble without a control follows the strongest like network that has one."""
    if Kind.of(verdict.attack) is Kind.CLASSICAL:
        return None
    alike = (
        other
        for other in claims
        if Kind.of(other.attack).is_network
        and other.attack["leakage"] == verdict.attack["leakage"]
        and Control.of(other.attack) is Control.of(verdict.attack)
        and other.control
    )
    return next(alike, None)


def _ignores_text(verdict: Verdict) -> bool:
    """Whether its own control shows that the text would not lead it to a wrong key."""
    if verdict.unconfirmed or not (control := verdict.control):
        return False
    return Kind.of(control) is Kind.WRONG_KEY or bool(control["text_pull"] < 1)


def _share(place: int | None, row: Row, tried: int) -> float:
    """The attack that the selection sets put first gets half, and all share the other half.

    With a single set nothing is independent of a choice. All last epochs then share one half, and
    every epoch that could have been a training's best shares the other.
    """
    if row["attack_sets"] > 1:
        return ((place == 0) + 1 / tried) / 2
    choices: int = row["epochs_trained"] if Kind.of(row) is Kind.BEST_EPOCH else 1
    return 1 / (2 * tried * choices)


def _lead_over_wrong_key(attack: Row, control: Row) -> float:
    """The lead that is left once the most that the control could have had is taken off z².

    It is 0 unless the wrong key got less than half of the evidence, on either kind of set.
    """
    leads_as_far = control["lead"] >= attack["lead"] / math.sqrt(2)
    tells_as_much = control["lead"] > 1 and control["val_pi"] >= attack["val_pi"] / 2
    left = attack["lead"] ** 2 - (max(control["lead"], 0) + _ONE_SIDED_95) ** 2
    return 0.0 if leads_as_far or tells_as_much else math.sqrt(max(left, 0))


VERDICT_COLUMNS = (
    *("byte", "leakage", "classes", "shared_key", "lead", "pooled_traces"),
    *("attack_traces", "attack_sets", "selection_sets"),
    *(score.column(name) for score in Score for name in ("pooled_rank", "set_ge", "set_tn")),
)
"""What a table needs for a verdict."""
