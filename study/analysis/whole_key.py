"""The verdicts on all bytes of a key, and its rank as a whole."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from study.records.rows import StoredModel
from study.sca.aes import BLOCK
from study.sca.comparison import interval_text, method_name
from study.sca.leakage import MASTER_KEY
from study.sca.metrics.key_rank import rank_bounds
from study.sca.records import SideChannelRun
from study.sca.rows import Kind, Row, RowKey, method_of
from study.sca.verdict import Finding, Verdict
from study.words import counted, listed

_SEARCHABLE_BITS = 40


@dataclass(frozen=True)
class WholeKey:
    """The verdicts on the bytes of one key, which `secret` names."""

    secret: str
    verdicts: Sequence[Verdict]
    ranks: pd.DataFrame
    """Bounds on log2 of its rank (`low`, `high`) after the first confirmation `traces`.

    Empty until every byte has a saved model.
    """
    parts: int = BLOCK
    """How many bytes the key has."""
    key_bits: int = 128
    """Of an AES key. One round has only 128 of a longer one's."""

    @property
    def title(self) -> str:
        if len(self.verdicts) < self.parts:
            return f"{counted(len(self.verdicts), 'byte')} of the {self.secret}"
        if self.key_bits > 128 and self.secret == MASTER_KEY.name:
            return f"the first 128 of the key's {self.key_bits} bits"
        return f"the whole {self.secret}"

    @property
    def bits(self) -> float:
        return self.parts * math.log2(self.verdicts[0].guesses)

    def lines(self) -> list[list[str]]:
        """A header, and a line per byte."""
        lines = [["Byte", "TN", "Verdict", "95% interval", "Strongest"]]
        for each in self.verdicts:
            byte, interval = str(each.attack["byte"]), interval_text(each.attack, each.score)
            method = method_name(method_of(each.attack), False)
            method = f"{each.attack['leakage']} {method}"
            strongest = "" if each.finding is Finding.NO_EVIDENCE else method
            lines.append([byte, each.confirmation.text(), each.label, interval, strongest])
        return lines

    def summary(self) -> str:
        found = sum(each.is_recovered for each in self.verdicts)
        text = f"{found} of {len(self.verdicts)} bytes are recovered one by one."
        if 0 < found < self.parts:
            numbers = (str(each.attack["byte"]) for each in self.verdicts if each.is_recovered)
            text = f"{text[:-1]}: {listed(numbers)}."
        if self.ranks.empty:
            needs = f"needs a saved model for each of {self.parts} bytes"
            return f"{text} The key's rank as a whole {needs}."
        last = self.ranks.iloc[-1]
        name = "whole key" if self.key_bits == 128 else "round's key"
        if last["high"] == 0:
            text += f" The {name} ranks first from {self._holds_from(0):,} attack traces on"
        else:
            low, high = (f"2^{last[each]:.1f}" for each in ("low", "high"))
            place = f"is {low}" if low == high else f"lies between {low} and {high}"
            text += f" After {last['traces']:,.0f} attack traces the {name}'s rank {place}"
            text += f" of 2^{self.bits:.4g}"
        if last["high"] <= _SEARCHABLE_BITS < self.bits:
            needed = self._holds_from(_SEARCHABLE_BITS)
            text += f", and is below 2^{_SEARCHABLE_BITS} from {needed:,}"
        text += ", in the order of acquisition."
        if any(each.unconfirmed for each in self.verdicts):
            text += " That counts the unconfirmed bytes, and may owe to leakage of the text alone."
        if found < len(self.verdicts):
            text += " Only one byte's networks were searched, so better attacks may exist."
        return text

    def _holds_from(self, bits: float) -> int:
        """The fewest traces from which the rank's upper bound stays within 2^bits."""
        stays = self.ranks["high"][::-1].cummax()[::-1] <= bits
        return int(self.ranks.loc[stays, "traces"].iloc[0])


def whole_keys(run: SideChannelRun, verdicts: Sequence[Verdict]) -> list[WholeKey]:
    """One for each key with bytes that no space studied: the first look's, or --byte all's."""
    by_secret = defaultdict(list)
    for verdict in verdicts:
        by_secret[verdict.secret].append(verdict)
    return [
        _whole_key(run, secret, own)
        for secret, own in by_secret.items()
        if not all(each.is_studied for each in own)
    ]


def strongest_saved(
    run: SideChannelRun, verdict: Verdict, only_networks: bool = False
) -> tuple[Row, StoredModel] | None:
    """The verdict's strongest attack that has a saved model, and that model.

    Under one profiling key a model may have learnt the text, so one that beat its control comes
    first.
    """
    quoted = [row for row in verdict.trusted if row is verdict.attack]
    rows = (*quoted, *verdict.trusted, verdict.attack, *verdict.attacks)
    wanted = (row for row in rows if Kind.of(row).is_network or not only_networks)
    saved = ((row, run.model(RowKey.of(row))) for row in wanted)
    return next(((row, model) for row, model in saved if model), None)


def _whole_key(run: SideChannelRun, secret: str, verdicts: Sequence[Verdict]) -> WholeKey:
    models = [pair[1] for each in verdicts if (pair := strongest_saved(run, each))]
    parts = models[0].description.get("key_parts", BLOCK) if models else BLOCK
    ranks = _ranks(models) if len(models) >= parts else pd.DataFrame()
    in_order = sorted(verdicts, key=lambda each: each.attack["byte"])
    return WholeKey(secret, in_order, ranks, parts, run.manifest()["data"].get("key_bits", 128))


def _ranks(models: Sequence[StoredModel]) -> pd.DataFrame:
    """`WholeKey.ranks`, from the summed score per guess that each byte's model has saved."""
    totals = np.stack([model.arrays["totals.scores"] for model in models], axis=1, dtype=float)
    bounds = pd.DataFrame(map(rank_bounds, totals), columns=["low", "high"])
    return bounds.assign(traces=models[0].arrays["totals.traces"])[["traces", "low", "high"]]
