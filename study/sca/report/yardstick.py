"""How good the networks are, as sentences and tables."""

from collections.abc import Iterator, Sequence

from study.analysis.yardsticks import Contender, Ratio, Yardstick
from study.reporting.cells import Cell, Table, headed_table, right
from study.sca.explanation import describe_attack
from study.sca.report.findings import Findings
from study.sca.rows import Control

MODELS_SHOWN = 10
_OPTIMUM = "The optimum, an attacker who knows the simulated device,"


def summary(findings: Findings) -> str:
    """The best network of each key byte beside its yardsticks."""

    def heading(each: Yardstick) -> str:
        name = f"{each.name}, " if len(findings.sources) > 1 else ""
        return f"{name}{each.verdict.target}: " if name or len(findings.verdicts) > 1 else ""

    return " ".join(heading(each) + " ".join(_sentences(each)) for each in findings.yardsticks)


def _sentences(own: Yardstick) -> Iterator[str]:
    """Only a verdict may say that a key was found, so without one no network's TN is quoted."""
    best, optimum = own.networks[0], own.optimum
    if not (strongest := own.strongest):
        yield "No attack is shown to recover the key, so none is a yardstick for the networks."
        if optimum:
            meaning = ", so the attacks here fall short" if optimum.sets.tn else ""
            yield f"{_OPTIMUM} {_outcome(optimum)}{meaning}."
    else:
        subject = f"The best network, {describe_attack(best.row)}, {_outcome(best)}"
        if best.row is strongest.row:
            yield f"{subject}, and is the strongest attack here."
        else:
            other = f"the strongest attack, {describe_attack(strongest.row)}"
            if ratio := best.tn_ratio(strongest):
                yield f"{subject}: {_times(ratio)} the {strongest.sets.tn_text()} of {other}."
            else:
                yield f"{subject}; {other}, {_outcome(strongest)}."
            is_trusted = any(best.row is each for each in own.verdict.trusted)
            if best.sets.tn and not is_trusted and Control.of(best.row) is not Control.NO:
                yield "No control of its own confirms this network."
        if optimum:
            ratio = best.tn_ratio(optimum)
            beside = f", so the network needs {_times(ratio)} as many" if ratio else ""
            yield f"{_OPTIMUM} {_outcome(optimum)}{beside}."
    if own.optimum_sees_more:
        yield "The optimum reads whole traces, which tell more than the attacks were given."
    yield from _information(own)
    if own.no_optimum:
        yield f"No optimum is given: {own.no_optimum}."


def _outcome(own: Contender) -> str:
    sets = own.sets
    if sets.tn is None:
        return f"does not recover the key in {sets.budget:,} traces (GE {sets.ge:.1f})"
    return f"needs {sets.tn_text()} trace{'' if sets.tn_text() == '1' else 's'}"


def _information(own: Yardstick) -> Iterator[str]:
    best, parts = own.networks[0], []
    for name, other in own.references.items():
        whose = "the optimum's" if other.is_optimum else f"the {name} attack's"
        if other.row is best.row or other.pi is None:
            continue
        if (share := best.pi_share(other)) is not None:
            parts.append(f"{share:z.0%} of {whose} {_bits(other.pi)}")
        elif not best.has_comparable_pi(other):
            parts.append(f"not comparable with {whose} on {other.row['leakage']} labels")
    if parts and best.pi is not None:
        bits = f"{_bits(best.pi)} bits per trace"
        yield f"The best network's perceived information is {bits}: {', and '.join(parts)}."


def leading_table(own: Yardstick) -> Table:
    """The yardsticks, and the best models."""
    return _table(own, list(own.references.values()), own.models[:MODELS_SHOWN])


def full_table(own: Yardstick) -> Table:
    """Empty if `leading_table` has every model."""
    return _table(own, [], own.models if len(own.models) > MODELS_SHOWN else [])


def _table(own: Yardstick, references: Sequence[Contender], models: Sequence[Contender]) -> Table:
    has_pi = any(each.pi is not None for each in own.networks)

    def line(each: Contender, name: Cell) -> dict[str, Cell | str]:
        cells: dict[str, Cell | str] = {"Attack": name, "TN": right(each.sets.text())}
        for title, other in own.references.items():
            ratio = None if each.is_optimum else each.tn_ratio(other)
            cells[f"× {title}"] = right(_factor(ratio) if ratio and each is not other else "")
        if has_pi:
            cells["Labels"] = str(each.row["leakage"])
            cells["PI, bits"] = right("" if each.pi is None else _bits(each.pi))
            cells |= {f"Of {title}": _share(each, other) for title, other in own.references.items()}
        return cells

    def title(each: Contender) -> str:
        return "The optimum" if each.is_optimum else f"Strongest: {describe_attack(each.row)}"

    return headed_table(
        [line(each, Cell(title(each), "strong")) for each in references]
        + [line(each, Cell(describe_attack(each.row))) for each in models]
    )


def _share(own: Contender, other: Contender) -> Cell:
    if own.is_optimum or own is other or own.pi is None or other.pi is None:
        return right("")
    if not own.has_comparable_pi(other):
        return Cell("other labels", "right muted")
    return right("" if (share := own.pi_share(other)) is None else f"{share:z.0%}")


def _bits(pi: float) -> str:
    return f"{pi:z.3f}" if abs(pi) >= 0.01 else f"{pi:z.5f}"


def _factor(ratio: Ratio) -> str:
    """
    >>> _factor(Ratio(19.14, "")), _factor(Ratio(1.26, "≥"))
    ('19', '≥1.3')
    """
    return f"{ratio.bound}{ratio.value:,.{0 if ratio.value >= 10 else 1}f}"


def _times(ratio: Ratio) -> str:
    return f"{_factor(ratio)} times".replace("≥", "at least ").replace("≤", "at most ")
