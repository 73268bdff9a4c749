"""`analyze.py attack`: what a run's models make of traces whose key is unknown."""

from typing import Any

from rich.console import Console

from study.attack.one_byte import ByteGuess, GuessStatus
from study.attack.recovery import SEARCHED_KEYS, Proof, Recovery
from study.cli.messages import make_console, print_titled
from study.records.files import to_json
from study.sca.aes import BLOCK
from study.sca.explanation import describe_attack
from study.sca.rows import RowKey
from study.words import counted, listed

_SHOWN_VALUES = 5
_MEANINGS = {
    GuessStatus.NOTHING: "No value leads beyond luck. That does not show that the device is safe.",
    GuessStatus.FEW_TEXTS: (
        "The first value may be right, but so few different texts cannot rule out luck. Measure"
        " more."
    ),
    GuessStatus.CLOSE: "The traces leak, but a runner-up could be right. More traces would tell.",
    GuessStatus.UNCONFIRMED: (
        "A value leads, but the study does not rule out that the model goes by the text. It would"
        " then give a profiling key, or one near it, for any traces."
    ),
}


def show_attack(attacked: tuple[int, list[str], list[Recovery]], name: str, as_json: bool) -> None:
    count, notes, recoveries = attacked
    if as_json:
        content = {"traces": count, "notes": notes, "secrets": list(map(_plain, recoveries))}
        print(to_json(content, indent=2).decode(), end="")
        return
    console = make_console()
    console.print(" ".join([f"Attacking {counted(count, 'trace')} of {name}.", *notes]))
    for recovery in recoveries:
        _print_bytes(console, recovery)
        console.print(f"\n{_conclusion(recovery)}", style="bold")


def _print_bytes(console: Console, recovery: Recovery) -> None:
    lines = [["Byte", "First", "GuessStatus", "Lead (bits)", "Luck", "Next likeliest"]]
    for byte, guess in recovery.guesses.items():
        first, *others = (f"{value:02x}" for value in guess.order[:_SHOWN_VALUES])
        luck = "<1e-06" if guess.claim.luck < 1e-6 else f"{guess.claim.luck:.1g}"
        lines.append(
            [str(byte), first, guess.status, f"{guess.margin:,.1f}", luck, " ".join(others)]
        )
    print_titled(console, f"The likeliest values of the {recovery.secret}, in hexadecimal", lines)
    if len(recovery.attacks) == 1:
        console.print(f"By {describe_attack(*recovery.attacks.values())}.", style="dim")
    console.print(
        "Lead: log2 of the odds against the second value. Luck: at most this chance of such a lead"
        " without leakage.",
        style="dim",
    )
    for standing, meaning in _MEANINGS.items():
        affected = [str(byte) for byte, g in recovery.guesses.items() if g.status is standing]
        if affected and recovery.proof is not Proof.VERIFIED:
            console.print(
                f"{'Bytes' if len(affected) > 1 else 'Byte'} {listed(affected)}: {meaning}"
            )


def _conclusion(recovery: Recovery) -> str:
    clear = {b: g.order[0] for b, g in recovery.guesses.items() if g.status is GuessStatus.CLEAR}
    if recovery.value:
        found = f"{recovery.secret.capitalize()}: {recovery.value.hex()}\n"
        if recovery.key and recovery.key != recovery.value:
            found += f"Key: {recovery.key.hex()}\n"
        if recovery.proof is Proof.VERIFIED:
            place = "" if recovery.place == 1 else f" It was candidate {recovery.place:,}."
            return f"{found}Verified: it encrypts a plaintext to its ciphertext.{place}"
        proof = " Give --plaintext and --ciphertext to prove it." if recovery.key else ""
        return f"{found}Every byte leads clearly, but the key is not verified.{proof}"
    if recovery.proof is Proof.REFUTED:
        doubt = " Check that pair of texts." if len(clear) == BLOCK else ""
        return (
            f"The key was not found: none of the likeliest {SEARCHED_KEYS:,} encrypts the plaintext"
            f" to the ciphertext. {len(clear)} of {BLOCK} bytes lead clearly.{doubt}"
        )
    rest = (
        " The run has no models for the other bytes: they come with --byte all."
        if len(recovery.guesses) < BLOCK
        else " With --plaintext and --ciphertext, the likeliest keys are tried, which settles it."
    )
    if not clear:
        leads = any(guess.status is GuessStatus.UNCONFIRMED for guess in recovery.guesses.values())
        cause = "No lead is confirmed" if leads else "Nothing leads clearly"
        return f"{cause}, so no value is claimed.{rest if len(recovery.guesses) == BLOCK else ''}"
    values = " ".join(f"{clear[byte]:02x}" if byte in clear else "??" for byte in range(BLOCK))
    return f"Part of the {recovery.secret}: {values}\nIt is not verified.{rest}"


def _plain(recovery: Recovery) -> dict[str, Any]:
    def of_byte(byte: int, guess: ByteGuess) -> dict[str, Any]:
        return {
            "byte": byte,
            "standing": guess.status,
            "likeliest": guess.order[:_SHOWN_VALUES].tolist(),
            "lead_bits": guess.margin,
            "luck": guess.claim.luck,
            "model": RowKey.of(recovery.attacks[byte]).file_stem,
        }

    return {
        "secret": recovery.secret,
        "value": recovery.value and recovery.value.hex(),
        "key": recovery.key and recovery.key.hex(),
        "proof": recovery.proof,
        "bytes": [of_byte(*item) for item in recovery.guesses.items()],
    }
