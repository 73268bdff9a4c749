"""Each network beside the strongest attack on its key byte, and beside a simulated optimum."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import pandas as pd

from study.analysis.sources import Source
from study.analysis.verdicts import NamedVerdicts
from study.records.rows import picked
from study.sca.comparison import quoted_sets
from study.sca.leakage import value_name
from study.sca.metrics.scores import Score, SetResults, confirmation_sets
from study.sca.rows import Kind, Row, method_of
from study.sca.verdict import Verdict


class Ratio(NamedTuple):
    value: float
    bound: str
    """≥ or ≤ if one of the two TNs is only a lower bound."""


@dataclass(frozen=True)
class Contender:
    """An attack, or the optimum, with its results on the confirmation sets."""

    row: Row
    sets: SetResults
    is_optimum: bool = False

    @property
    def pi(self) -> float | None:
        """Perceived information, in bits per trace. A plain table may lack it."""
        bits = self.row.get("val_pi")
        return None if bits is None or math.isnan(bits) else float(bits)

    @property
    def is_lower_bound(self) -> bool:
        return self.sets.tn is None or self.sets.broken < len(self.sets.set_tn)

    def tn_ratio(self, other: "Contender | None") -> Ratio | None:
        """How many times the other's traces it needs. A set that holds counts as the budget."""
        if not other or other.sets.tn is None or (self.is_lower_bound and other.is_lower_bound):
            return None
        bound = "≥" if self.is_lower_bound else "≤" if other.is_lower_bound else ""
        return Ratio(self.sets.censored_tn / other.sets.tn, bound)

    def has_comparable_pi(self, other: "Contender") -> bool:
        """The optimum's is that of the whole value, which bounds the PI on its weight too."""
        own, theirs = self.row["leakage"], other.row["leakage"]
        return value_name(own) == value_name(theirs) if other.is_optimum else own == theirs

    def pi_share(self, other: "Contender | None") -> float | None:
        if not other or self.pi is None or not self.has_comparable_pi(other):
            return None
        return self.pi / other.pi if other.pi and other.pi > 0 else None


@dataclass(frozen=True)
class Yardstick:
    """Of one source and key byte."""

    name: str
    """The source's."""
    verdict: Verdict
    networks: Sequence[Contender]
    """Every training and best epoch, the best on the selection sets first."""
    strongest: Contender | None
    """The attack that the verdict quotes, if that recovers the key."""
    optimum: Contender | None
    no_optimum: str
    """Why simulated traces have none."""
    optimum_sees_more: bool
    """--window or --average kept part of the leak from the attacks."""

    @classmethod
    def of(cls, source: Source, verdict: Verdict) -> "Yardstick":
        def contender(row: Row) -> Contender:
            return Contender(
                row, verdict.confirmation if row is verdict.attack else quoted_sets(row)
            )

        stored: Mapping[str, Any] = source.manifest.get("optimum", {}).get(verdict.target, {})
        optimum = None
        if "set_tn" in stored:
            row = cast(Row, stored)
            optimum = Contender(row, confirmation_sets(row, Score.LIKELIHOOD), is_optimum=True)
        is_due = source.run and source.is_simulated and not stored
        return cls(
            source.name,
            verdict,
            [contender(row) for row in verdict.attacks if Kind.of(row).is_network],
            contender(verdict.attack) if verdict.is_recovered else None,
            optimum,
            "this run has yet to compute it; repeat the study's command"
            if is_due
            else stored.get("unknown", ""),
            stored.get("sees_more", False),
        )

    @property
    def references(self) -> dict[str, Contender]:
        both = {"strongest": self.strongest, "optimum": self.optimum}
        return {name: each for name, each in both.items() if each}

    @property
    def models(self) -> list[Contender]:
        """Each model's best training."""
        best: dict[tuple[str, int], Contender] = {}
        for each in self.networks:
            best.setdefault((each.row["space"], each.row["model"]), each)
        return list(best.values())


def yardsticks(sources: Sequence[Source], named: NamedVerdicts) -> list[Yardstick]:
    """For each key byte that a network attacked."""
    by_name = {source.name: source for source in sources}
    made = (Yardstick.of(by_name[name], verdict) for name, verdict in named)
    return [each for each in made if each.networks]


def network_table(measures: Sequence[Yardstick]) -> pd.DataFrame:
    """A row per training and best epoch, as in networks.csv."""
    rows = []
    for each in measures:
        for network in each.networks:
            row: dict[str, Any] = {"run": each.name, "target": each.verdict.target}
            row |= picked(network.row, "space", "model", "variant", "repeat", "profiling_size")
            row |= {"method": method_of(network.row), **_figures(network), "ge": network.sets.ge}
            row |= _beside(network, "strongest", each.strongest)
            row["strongest_method"] = each.strongest and method_of(each.strongest.row)
            if each.optimum:
                row |= _beside(network, "optimum", each.optimum)
                row["optimum_sees_more"] = each.optimum_sees_more
            rows.append(row)
    return pd.DataFrame(rows)


def _figures(own: Contender) -> dict[str, Any]:
    tn = {"tn": own.sets.tn, "at_least": own.is_lower_bound}
    return {"leakage": own.row["leakage"], **tn, "val_pi": own.pi}


def _beside(network: Contender, name: str, other: Contender | None) -> dict[str, Any]:
    figures = _figures(other) if other else dict.fromkeys(_figures(network))
    ratio, bound = network.tn_ratio(other) or (None, None)
    figures |= {"tn_ratio": ratio, "bound": bound, "pi_share": network.pi_share(other)}
    return {f"{name}_{column}": value for column, value in figures.items()}
