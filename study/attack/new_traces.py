"""From a run's folder and a file of new traces to what its models make of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from study.attack.one_byte import FEWEST_TO_RESCALE
from study.attack.recovery import Pairs, Recovery, open_unknown, recover
from study.attack.saved import run_verdicts
from study.errors import InputError
from study.records.damage import Damage
from study.records.manifest import run_folder
from study.sca.aes import BLOCK
from study.sca.planning.plugins import Plugin, load_plugin
from study.sca.records import SideChannelRun
from study.traces.options import ReadOptions, parse_key


def attack_file(
    folder: Path,
    data: Path,
    options: ReadOptions,
    texts: tuple[str | None, str | None],
    network: str | None,
    labels: str | None,
) -> tuple[int, list[str], list[Recovery]]:
    """Attacks the traces in `data` with the best models of the run in `folder`.

    `texts` are a known plaintext and its ciphertext, in hexadecimal, on which a key is verified.
    `network` and `labels` name the user's functions, as for the study. Returns the number of
    traces, notes on them and on the run, and what was found of each secret.
    """
    run, pairs = SideChannelRun(run_folder(folder) or folder), _given_pair(*texts)
    own_network, own_labels = (
        own_function(run, "network", network),
        own_function(run, "labels", labels),
    )
    traces, notes = open_unknown(data, options)
    recoveries = recover(run, traces, pairs, own_network, own_labels, options.window is not None)
    notes += Damage.of(run).notes()
    if any(verdict.unchecked for verdict in run_verdicts(run)):
        fix = "Repeat the study's command to confirm its models."
        notes.append(f"Release 0.1.0 made this run. {fix}")
    if any(row.get("simulated") for each in recoveries for row in each.attacks.values()):
        notes.append("The models were profiled on simulated traces.")
    if any(guess.is_shifted for each in recoveries for guess in each.guesses.values()):
        if traces.count >= FEWEST_TO_RESCALE:
            notes.append("They were standardised by themselves, as a second device's.")
        else:
            notes.append(
                "Their gain or offset is not the profiling traces', which weakens the attack. It"
                f" takes {FEWEST_TO_RESCALE} traces to correct that."
            )
    return traces.count, notes, recoveries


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


def _given_pair(plaintext: str | None, ciphertext: str | None) -> Pairs | None:
    if plaintext is None and ciphertext is None:
        return None
    first = plaintext and parse_key("--plaintext", plaintext)
    second = ciphertext and parse_key("--ciphertext", ciphertext)
    if not (first and second and len(first) == len(second) == BLOCK):
        raise InputError(
            "--plaintext and --ciphertext go together, with 32 hexadecimal digits each."
        )
    return np.frombuffer(first, np.uint8)[None], np.frombuffer(second, np.uint8)[None]
