"""A verdict in words."""

import math
from collections.abc import Mapping
from typing import Any

from study.records.rows import Status
from study.sca.comparison import classical_lead, interval_text, method_name, quoted_sets
from study.sca.first_look import FirstLook, key_part
from study.sca.leakage import CUSTOM_LEAKAGE, is_linear
from study.sca.metrics.scores import SetResults, selection_sets
from study.sca.rows import (
    BASELINE,
    NO_MODEL,
    UNPROFILED,
    Control,
    Kind,
    Row,
    RowKey,
    is_profiled,
    method_of,
    swept_space,
)
from study.sca.verdict import Finding, Verdict, possible_control
from study.words import counted

_CONTROL_WORDS = {Kind.WRONG_KEY: " under a wrong key", Kind.HELD_OUT: " with some held out"}
_HINTING_SHARE = 10 / 256
"""A key among this share of the guesses is worth a mention."""


def explain(verdict: Verdict, manifest: Mapping[str, Any] | None = None) -> list[str]:
    """The verdict's evidence and limits, a sentence or two per entry. `manifest` is its run's."""
    attack, data = verdict.attack, (manifest or {}).get("data", {})
    role = "confirmation" if attack["attack_sets"] > 1 else "attack"
    pooled = f"{int(attack['pooled_traces']):,} {role} traces"
    if verdict.finding is Finding.NO_EVIDENCE:
        return _no_evidence(verdict, pooled, manifest or {})
    luck = "below one in a million" if verdict.luck < 1e-6 else f"at most {verdict.luck:.1g}"
    tried = counted(len(verdict.attacks), "attack")
    lines = [f"{_as_subject(attack)} {_outcome(verdict, pooled)}", *_classical_lead(verdict)]
    # Where the text may explain the lead, odds against luck would read as proof.
    if not verdict.unconfirmed:
        lines.append(f"The chance of such a lead by luck is {luck}, allowing for {tried}.")
    if verdict.single_set:
        lines.append(
            "There is a single attack set, so the attack was chosen and quoted on the same traces "
            "and its figures flatter it."
        )
    lines += _control(verdict) + _passed_over(verdict) + _lacking_classical(verdict)
    if verdict.unconfirmed and (look := FirstLook.stored_in(manifest or {})):
        lines += [] if look.all_leaks else look.limits()
    return lines + ([part] if (part := key_part(data.get("key_bits", 128))) else [])


def describe_attack(row: Row) -> str:
    """A row's attack as a noun phrase, such as "the hw template attack on 5,000 traces"."""
    key, method = RowKey.of(row), Kind.of(row)
    origin = key.variant if method is Kind.NETWORK else key.origin.variant
    traces = f"on {key.profiling_size:,} traces"
    if key.profiling_size == UNPROFILED:
        return f"the {row['leakage']} correlation attack without profiling"
    if method is Kind.ENSEMBLE:
        name = f"the {key.space} ensemble"
    elif method is not Kind.NETWORK and key.model == NO_MODEL:
        name = f"the {row['leakage']} {origin.replace('_', ' ')} attack"
    else:
        variant = "" if origin == BASELINE else f" with {origin}"
        repeat = f" (repeat {key.repeat})" if key.repeat else ""
        space = swept_space(key.space)
        which = "model" if space == key.space else "at width"
        name = f"{space} {which} {key.model}{variant}{repeat}"
    if method is Kind.BEST_EPOCH:
        return f"{name} at epoch {int(row['best_epoch'])} {traces}"
    return f"{name} {traces}{_CONTROL_WORDS.get(method, '')}"


def _as_subject(row: Row) -> str:
    """`describe_attack` at the start of a sentence. A space's name keeps its case."""
    text = describe_attack(row)
    return "T" + text[1:] if text.startswith("the ") else text


def _outcome(verdict: Verdict, pooled: str) -> str:
    """What the quoted attack achieves, as the rest of a sentence that `_as_subject` starts."""
    sets = verdict.confirmation
    broken = f"{sets.broken} of {len(sets.set_tn)} sets broken"
    if verdict.finding is Finding.LEAKS:
        return (
            f"favours the key beyond luck but ranks it {_rank(verdict)} on {pooled} "
            f"({verdict.score} score): {verdict.bits_left:.1f} of "
            f"{math.log2(verdict.guesses):.3g} bits remain."
        )
    if sets.tn is None:
        return (
            f"puts the key first on {pooled} pooled. Attacks of {sets.budget:,} traces do not "
            f"suffice on average (GE {sets.ge:.1f}, {verdict.score} score; {broken})."
        )
    interval = f"95% interval {interval_text(verdict.attack, verdict.score)}"
    details = f"{interval}; {verdict.score} score; {broken}"
    if not is_profiled(verdict.attack):
        details = f"{interval}; from all {sets.budget:,} traces of the key, over all samples"
    return f"needs {sets.tn_text()} attack {_traces(sets)} ({details})."


def _rank(verdict: Verdict) -> str:
    return f"{verdict.rank:g} of {verdict.guesses:,}"


def _traces(sets: SetResults) -> str:
    return "trace" if sets.tn_text() == "1" else "traces"


def _classical_lead(verdict: Verdict) -> list[str]:
    pair = classical_lead(verdict)
    if not pair or verdict.unconfirmed or pair[0] is verdict.passed_over:
        return []
    classical, network = map(quoted_sets, pair)
    theirs = "fails" if network.tn is None else f"needs {network.tn_text()}"
    name = method_name(method_of(pair[0]), is_title=False)
    return [
        f"The {name} attack beats the networks: it needs {classical.tn_text()} "
        f"{_traces(classical)}, and the best network {theirs}."
    ]


def _control(verdict: Verdict) -> list[str]:
    """Why the claim needed a control, and what the control showed."""
    attack, needed = verdict.attack, Control.of(verdict.attack)
    if needed is Control.NO:
        return []
    if verdict.unchecked:
        return [
            "Release 0.1.0 did not record whether the profiling keys are few or the inputs repeat,"
            " and leakage of the text alone can then give this result. Repeat the study's command"
            " to settle it. This does not show that the device is safe."
        ]
    if needed is Control.HELD_OUT:
        setting = "The profiling traces have only one key or a few"
        if attack["leakage"] == CUSTOM_LEAKAGE:
            setting += ", or the labels are nearly linear in the key"
        passed = "on held-out ones the attack key gets clearly less of a lead"
        failed = "on held-out ones the attack key's lead is not clearly smaller"
        remedy = "a fresh random key for each trace, or with more different texts"
    else:
        setting = "Profiling and attack traces share one key"
        figure = f" ({quoted_sets(verdict.control).text()})" if verdict.control else ""
        passed = f"a control under a wrong key's labels does clearly worse{figure}"
        failed = "a control under a wrong key's labels does not do clearly worse"
        remedy = "other keys"
    if not verdict.unconfirmed:
        return [f"{setting}; {passed}."]
    if verdict.witness:
        cause = f"{failed}. Profile"
    elif is_linear(attack["leakage"]):
        cause = "no control can tell them apart without an S-box between. Profile"
    elif not possible_control(attack):
        cause = "id labels have no control then. Run an hw space too, or profile"
    else:
        cause = "no control of it is among these rows. Finish the study, or profile"
    return [
        f"{setting}, so leakage of the text alone can give this result, and {cause} with"
        f" {remedy}. This does not show that the device is safe."
    ]


def _passed_over(verdict: Verdict) -> list[str]:
    """Names a stronger attack that is not quoted because it is unconfirmed."""
    if not (row := verdict.passed_over) or verdict.unconfirmed:
        return []
    sets = quoted_sets(row)
    figure = sets.text() if sets.tn is None else f"TN {sets.text()}"
    return [
        f"{_as_subject(row)} does better on the selection sets ({figure} on the others), but may"
        " owe that to leakage of the text."
    ]


def _lacking_classical(verdict: Verdict) -> list[str]:
    if any(Kind.of(row) is Kind.CLASSICAL for row in verdict.attacks):
        return []
    return ["No template is among these rows, and one may need fewer traces."]


def _no_evidence(verdict: Verdict, pooled: str, manifest: Mapping[str, Any]) -> list[str]:
    attacks = verdict.attacks
    largest = max(int(row["profiling_size"]) for row in attacks)
    profiled = f"at up to {largest:,} profiling traces and" if largest else "without profiling, on"
    extent = f"{len(attacks):,} {profiled} {pooled}"
    lines = [
        f"No attack favours the key beyond luck, out of {extent}.",
        "This does not show that the device is safe: only that these attacks found nothing here.",
    ]
    look = FirstLook.stored_in(manifest)
    seen = [leak for leak in (look.all_leaks if look else ()) if leak.key_byte == verdict.target]
    if seen:
        found = f"The first look sees it leak: {seen[0].describe()}."
        return [found, lines[0], "That is for lack of traces: do not call the device safe."]
    if broken := sum(row["status"] != Status.OK for row in attacks):
        lines.append(f"{broken:,} of them collapsed or diverged.")
    if verdict.rank <= max(_HINTING_SHARE * verdict.guesses, 1):
        lines.append(
            f"{_as_subject(verdict.attack)} ranks the key {_rank(verdict)}. "
            "Luck can do that; more attack traces would settle it."
        )
    elif (
        verdict.attack["attack_sets"] > 1
        and selection_sets(verdict.attack, verdict.score).tn is not None
    ):
        lines.append(
            f"{_as_subject(verdict.attack)} breaks the selection sets but not the later "
            "ones. That is luck, or the traces changed during the acquisition: check them."
        )
    return lines + _lacking_classical(verdict) + _scope(look, manifest)


def _scope(look: FirstLook | None, manifest: Mapping[str, Any]) -> list[str]:
    """How hard the study looked, beside the attacks on this byte."""
    if look and look.all_leaks:
        strongest = look.all_leaks[0].describe()
        return [f"The device does leak, most of all {strongest}.", *look.limits()]
    if look:
        return look.limits()
    if not manifest.get("data", {}).get("from_file"):
        return []
    return ["This run had no first look: other bytes, other labels and alignment were not tried."]
