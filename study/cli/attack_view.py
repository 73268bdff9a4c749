"""`analyze.py attack`: what a run's models make of traces whose key is unknown."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from study.attack.one_byte import FEWEST_TO_RESCALE, ByteGuess, Standing
from study.attack.recovery import SEARCHED_KEYS, Pairs, Proof, Recovery, open_unknown, recover
from study.attack.saved import run_verdicts
from study.cli.messages import make_console, print_table
from study.errors import InputError
from study.records.damage import Damage
from study.records.files import to_json
from study.records.rows import RowKey
from study.records.run import Run, run_folder
from study.sca.aes import BLOCK
from study.sca.explanation import describe_attack
from study.sca.intake.options import ReadOptions, parse_key
from study.sca.metrics.scores import selection_merit
from study.sca.planning.plugins import load_plugin
from study.words import counted, listed

_SHOWN_VALUES = 5
_MEANINGS = {
    Standing.NOTHING: "No value leads beyond luck. That does not show that the device is safe.",
    Standing.FEW_TEXTS: (
        "The first value may be right, but so few different texts cannot rule out luck. Measure"
        " more."
    ),
    Standing.CLOSE: "The traces leak, but a runner-up could be right. More traces would settle it.",
    Standing.UNCONFIRMED: (
        "A value leads, but the study does not rule out that the model goes by the text. It would"
        " then give a profiling key, or one near it, for any traces."
    ),
}


def show_attack(
    folder: Path,
    data: Path,
    options: ReadOptions,
    texts: tuple[str | None, str | None],
    network: str | None,
    labels: str | None,
    as_json: bool,
) -> None:
    run, pairs = Run(run_folder(folder) or folder, RowKey), _given_pair(*texts)
    own_network, own_labels = _own(run, "network", network), _own(run, "labels", labels)
    traces, notes = open_unknown(data, options)
    recoveries = recover(run, traces, pairs, own_network, own_labels, options.window is not None)
    notes += Damage.of(run, selection_merit).notes()
    if any(verdict.unchecked for verdict in run_verdicts(run)):
        notes.append(
            "Release 0.1.0 made this run. Repeat the study's command to confirm its models."
        )
    if any(row.get("simulated") for each in recoveries for row in each.attacks.values()):
        notes.append("The models were profiled on simulated traces.")
    if any(guess.is_shifted for each in recoveries for guess in each.guesses.values()):
        notes.append(
            "They were standardised by themselves, as a second device's."
            if traces.count >= FEWEST_TO_RESCALE
            else (
                "Their gain or offset is not the profiling traces', which weakens the attack. It"
                f" takes {FEWEST_TO_RESCALE} traces to correct that."
            )
        )
    if as_json:
        content = {"traces": traces.count, "notes": notes, "secrets": list(map(_plain, recoveries))}
        print(to_json(content, indent=2).decode(), end="")
        return
    console = make_console()
    console.print(" ".join([f"Attacking {counted(traces.count, 'trace')} of {data.name}.", *notes]))
    for recovery in recoveries:
        _print_bytes(console, recovery)
        console.print(f"\n{_conclusion(recovery)}", style="bold")


def _own(run: Run[RowKey], kind: str, reference: str | None) -> Callable[..., Any] | None:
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
    first, second = parse_key("--plaintext", plaintext), parse_key("--ciphertext", ciphertext)
    if not (first and second and len(first) == len(second) == BLOCK):
        raise InputError(
            "--plaintext and --ciphertext go together, with 32 hexadecimal digits each."
        )
    return np.frombuffer(first, np.uint8)[None], np.frombuffer(second, np.uint8)[None]


def _print_bytes(console: Console, recovery: Recovery) -> None:
    lines = [["Byte", "First", "Standing", "Lead (bits)", "Luck", "Next likeliest"]]
    for byte, guess in recovery.guesses.items():
        first, *others = (f"{value:02x}" for value in guess.order[:_SHOWN_VALUES])
        luck = "<1e-06" if guess.luck < 1e-6 else f"{guess.luck:.1g}"
        lines.append(
            [str(byte), first, guess.standing, f"{guess.margin:,.1f}", luck, " ".join(others)]
        )
    console.print(f"\nThe likeliest values of the {recovery.secret}, in hexadecimal", style="bold")
    print_table(console, lines)
    if len(recovery.attacks) == 1:
        console.print(f"By {describe_attack(*recovery.attacks.values())}.", style="dim")
    console.print(
        "Lead: log2 of the odds against the second value. Luck: at most this chance of such a lead"
        " without leakage.",
        style="dim",
    )
    for standing, meaning in _MEANINGS.items():
        affected = [str(byte) for byte, g in recovery.guesses.items() if g.standing is standing]
        if affected and recovery.proof is not Proof.VERIFIED:
            console.print(f"Byte{'s' * (len(affected) > 1)} {listed(affected)}: {meaning}")


def _conclusion(recovery: Recovery) -> str:
    clear = {b: g.order[0] for b, g in recovery.guesses.items() if g.standing is Standing.CLEAR}
    if recovery.value:
        found = f"{recovery.secret.capitalize()}: {recovery.value.hex()}\n"
        if recovery.key and recovery.key != recovery.value:
            found += f"Key: {recovery.key.hex()}\n"
        if recovery.proof is Proof.VERIFIED:
            place = f" It was candidate {recovery.place:,}." * (recovery.place != 1)
            return f"{found}Verified: it encrypts a plaintext to its ciphertext.{place}"
        proof = " Give --plaintext and --ciphertext to prove it." * bool(recovery.key)
        return f"{found}Every byte leads clearly, but the key is not verified.{proof}"
    if recovery.proof is Proof.REFUTED:
        return (
            f"The key was not found: none of the likeliest {SEARCHED_KEYS:,} encrypts the plaintext"
            f" to the ciphertext. {len(clear)} of {BLOCK} bytes lead clearly."
            + " Check that pair of texts."
            * (len(clear) == BLOCK)
        )
    rest = (
        " The run has no models for the other bytes: they come with --byte all."
        if len(recovery.guesses) < BLOCK
        else " With --plaintext and --ciphertext, the likeliest keys are tried, which settles it."
    )
    if not clear:
        leads = any(guess.standing is Standing.UNCONFIRMED for guess in recovery.guesses.values())
        cause = "No lead is confirmed" if leads else "Nothing leads clearly"
        return f"{cause}, so no value is claimed.{rest if len(recovery.guesses) == BLOCK else ''}"
    values = " ".join(f"{clear[byte]:02x}" if byte in clear else "??" for byte in range(BLOCK))
    return f"Part of the {recovery.secret}: {values}\nIt is not verified.{rest}"


def _plain(recovery: Recovery) -> dict[str, Any]:
    def of_byte(byte: int, guess: ByteGuess) -> dict[str, Any]:
        return {
            "byte": byte,
            "standing": guess.standing,
            "likeliest": guess.order[:_SHOWN_VALUES].tolist(),
            "lead_bits": guess.margin,
            "luck": guess.luck,
            "model": RowKey.of(recovery.attacks[byte]).file_stem,
        }

    return {
        "secret": recovery.secret,
        "value": recovery.value and recovery.value.hex(),
        "key": recovery.key and recovery.key.hex(),
        "proof": recovery.proof,
        "bytes": [of_byte(*item) for item in recovery.guesses.items()],
    }
