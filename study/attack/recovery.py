"""A run's best models against new traces: each byte, then the key and its proof."""

import math
from collections import defaultdict
from dataclasses import replace

from study.analysis.whole_key import strongest_saved
from study.attack.one_byte import ByteGuess, LabelFunction, guess_byte, model_target
from study.attack.saved import SavedModel, run_verdicts
from study.attack.whole_secret import Pair, Recovery, assembled, pairs_to_try
from study.errors import InputError, reading
from study.records.rows import StoredModel
from study.sca.explanation import describe_attack
from study.sca.intake.inputs import is_recorded
from study.sca.leakage import OTHER_TEXT, Secret, secret_of, swap_texts
from study.sca.networks.blueprints import CustomNetwork
from study.sca.records import SideChannelRun
from study.sca.rows import Control, Row, RowKey
from study.sca.verdict import Verdict
from study.traces.preprocessing.new_traces import NewTraces
from study.traces.source import TraceGroup
from study.words import listed

_WITHOUT_RUN = "Leave out the run to attack by correlation."


def recover(
    run: SideChannelRun,
    traces: TraceGroup,
    pair: Pair | None = None,
    network: CustomNetwork = None,
    labels: LabelFunction = None,
    is_aligned: bool = False,
) -> tuple[list[Recovery], list[str]]:
    """Guesses each byte with the run's strongest saved model, and puts each secret together.

    `pair` verifies a key, and defaults to the traces' own texts. `is_aligned` says that traces of
    another length start where the study's did. Notes on the run and the traces come second.
    """
    studied = run.manifest().get("data", {})
    key_bits, decrypts = studied.get("key_bits") or 128, bool(studied.get("decrypts"))
    if decrypts:
        traces = replace(traces, fields=swap_texts(traces.fields))
    models, notes = _usable_models(run, traces, decrypts)
    guesses: dict[Secret, dict[int, ByteGuess]] = defaultdict(dict)
    parts, new = {}, NewTraces(traces)
    saved = [SavedModel.of(stored, network) for _, _, stored in models]
    with reading("The new traces"):
        for model in saved:
            if not is_aligned:
                model.check_length(traces.samples)
            model.in_step(new)  # A lag that one model finds serves those that find none.
    for model, (verdict, row, stored) in zip(saved, models, strict=True):
        secret = secret_of(row["leakage"])
        with reading("The new traces"):
            target = model_target(model, traces.fields, labels)
            min_rate = _min_rate(verdict, row, stored)
            guess = guess_byte(model, target, model.in_step(new), min_rate, len(models))
        named = replace(guess, model=RowKey.of(row).file_stem, method=describe_attack(row))
        guesses[secret][row["byte"]], parts[secret] = named, target.key_parts
    notes += new.notes
    if any(row.get("simulated") for _, row, _ in models):
        notes.append("The models were profiled on simulated traces.")
    pairs = pairs_to_try(traces.fields, pair)
    found = (Recovery(each, guesses[each], parts[each], key_bits, decrypts) for each in guesses)
    return [assembled(each, pairs) for each in found], notes


def _usable_models(
    run: SideChannelRun, traces: TraceGroup, decrypts: bool
) -> tuple[list[tuple[Verdict, Row, StoredModel]], list[str]]:
    """Each byte's strongest saved model whose text the traces have, and notes on the others."""
    usable, unsaved, missing = [], [], None
    for verdict in run_verdicts(run):
        if not (saved := strongest_saved(run, verdict)):
            unsaved.append(verdict.target)
        elif is_recorded(traces.fields, text := saved[1].description["text"][0]):
            usable.append((verdict, *saved))
        else:
            missing = OTHER_TEXT[text] if decrypts else text
    naming = f"Name its array with --field {missing}=NAME."
    if missing and not usable:
        raise InputError(f"The new traces: the attack needs their {missing}. {naming}")
    if not usable:
        raise InputError(
            f"{run.folder} has no saved model. Its study has not begun or had too few traces to"
            f" profile, or models/ is damaged: repeat the study's command. {_WITHOUT_RUN}"
        )
    notes = [f"The run has no saved model for {listed(unsaved)}. {_WITHOUT_RUN}"] if unsaved else []
    if missing:
        notes.append(f"The models that need the {missing} were left out. {naming}")
    return usable, notes


def _min_rate(verdict: Verdict, row: Row, model: StoredModel) -> float:
    """The rate of `guess_byte` below which the text alone could have put a value first.

    A model that passed its control owes at most half of the key's rate in the study to the text.
    One that needed no control owes it nothing, and one that is not trusted may owe it everything.
    """
    if not any(row is each for each in verdict.trusted):
        return math.inf
    if Control.of(row) is Control.NO:
        return 0.0
    return float(-model.arrays["totals.scores"][-1].mean() / model.arrays["totals.traces"][-1] / 2)
