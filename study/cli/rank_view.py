"""`analyze.py rank`: the figures of another framework's outputs."""

from typing import cast

from study.attack.predictions import ScoredPredictions
from study.cli.messages import make_console, print_table
from study.records.files import to_json
from study.records.rows import Status
from study.sca.leakage import key_name
from study.sca.metrics.scores import Score, all_sets
from study.sca.rows import Row
from study.words import counted


def show_rank(scored: ScoredPredictions, as_json: bool) -> None:
    figures, console = scored.figures, make_console()
    if as_json:
        print(to_json({**figures, "notes": scored.notes}, indent=2).decode(), end="")
        return
    budget = figures["attack_traces"]
    console.print(
        f"{key_name(figures['leakage'], figures['byte']).capitalize()}, from"
        f" {figures['leakage']} {figures['predictions']} with an accuracy of"
        f" {figures['accuracy']:.2%}: {counted(figures['attack_sets'], 'set')} of"
        f" {figures['set_size']:,} traces, attacked with {budget:,} at a time.\n"
    )
    lines = [["TN", "Sets broken", "Score", f"GE after {budget:,}", "Success rate"]]
    for score in Score:
        sets = all_sets(cast(Row, figures), score)
        broken, rate = f"{sets.broken} of {len(sets.set_tn)}", figures[score.column("sr")]
        lines.append([sets.tn_text(), broken, score.value, f"{sets.ge:.1f}", f"{rate:.0%}"])
    print_table(console, lines)
    notes = [*scored.notes, "These figures are no verdict: they allow for no choice among models."]
    if figures["status"] == Status.COLLAPSED:
        notes.insert(0, "The outputs do not depend on the trace, so all guesses tie.")
    console.print(f"\n{' '.join(notes)}")
