"""From a run's folder and a file of new traces to what its models make of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from study.attack.one_byte import FEWEST_TO_RESCALE
from study.attack.recovery import recover
from study.attack.saved import run_verdicts
from study.attack.unknown_file import Attacked, open_unknown
from study.attack.whole_secret import Pair
from study.errors import InputError
from study.records.damage import Damage
from study.records.manifest import run_folder
from study.sca.planning.plugins import Plugin, load_plugin
from study.sca.records import SideChannelRun
from study.traces.options import ReadOptions


def attack_file(
    folder: Path,
    data: Path,
    options: ReadOptions,
    pair: Pair | None,
    network: str | None,
    labels: str | None,
) -> Attacked:
    """Attacks the traces in `data` with the best models of the run in `folder`.

    `pair` verifies a key where the file lacks a text. `network` and `labels` name the user's
    functions, as for the study.
    """
    run = SideChannelRun(run_folder(folder) or folder)
    functions = own_function(run, "network", network), own_function(run, "labels", labels)
    unknown = open_unknown(data, options)
    traces = unknown.cutting.apply(unknown.uncut)
    recoveries, on_models = recover(run, traces, pair, *functions, options.window is not None)
    notes = [*unknown.notes, *Damage.of(run).notes(), *on_models]
    if any(verdict.unchecked for verdict in run_verdicts(run)):
        fix = "Repeat the study's command to confirm its models."
        notes.append(f"Release 0.1.0 made this run. {fix}")
    if any(guess.is_shifted for each in recoveries for guess in each.guesses.values()):
        if traces.count >= FEWEST_TO_RESCALE:
            notes.append("They were standardised by themselves, as a second device's.")
        else:
            notes.append(
                "Their gain or offset is not the profiling traces', which weakens the attack. It"
                f" takes {FEWEST_TO_RESCALE} traces to correct that."
            )
    return Attacked(traces.count, notes, recoveries)


def own_function(
    run: SideChannelRun, kind: str, reference: str | Plugin | None
) -> Callable[..., Any] | None:
    """The function of --network or --labels, if it is the study's."""
    if not reference:
        return None
    plugin, spaces = load_plugin(f"--{kind}", reference), run.manifest().get("spaces", {})
    if spaces and plugin.fingerprint not in (space[f"{kind}_code"] for space in spaces.values()):
        raise InputError(f"The code of --{kind} differs from what this run was made with.")
    return plugin.function
