"""`analyze.py attack`: what was found in traces whose key is unknown."""

from typing import Any

from rich.console import Console

from study.attack.one_byte import ByteGuess, GuessStatus
from study.attack.unknown_file import Attacked
from study.attack.whole_secret import SEARCHED_KEYS, Proof, Recovery
from study.cli.messages import make_console, print_titled
from study.records.files import to_json
from study.sca.leakage import CUSTOM_KEY, MASTER_KEY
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
_MEANINGS_WITHOUT_RUN = _MEANINGS | {
    GuessStatus.CLOSE: "The traces leak, but a runner-up could be right.",
    GuessStatus.UNCONFIRMED: (
        "A value leads, but these text bytes move together, so the leak may be another byte's."
        " Measure with random texts."
    ),
}
_NOT_TRIED = (
    "That does not show that the device is safe. Not tried: masked values, inner rounds, values"
    " before an S-box, texts that have slipped against the traces, and leakage that takes several"
    " samples or a profiled model to see. Measure more traces, or run a study with a known key."
)


def show_attack(attacked: Attacked, name: str, as_json: bool) -> None:
    has_run = attacked.tried is None
    if as_json:
        secrets = [_plain(each, has_run) for each in attacked.recoveries]
        content = {"traces": attacked.traces, "notes": attacked.notes, "tried": attacked.tried}
        print(to_json({**content, "secrets": secrets}, indent=2).decode(), end="")
        return
    console = make_console()
    opening = f"Attacking {counted(attacked.traces, 'trace')} of {name}."
    console.print(" ".join([opening, *attacked.notes]))
    if attacked.tried:
        console.print(attacked.tried)
    for recovery in attacked.recoveries:
        _print_bytes(console, recovery, has_run)
        console.print(f"\n{_conclusion(recovery, has_run)}", style="bold")


def _print_bytes(console: Console, recovery: Recovery, has_run: bool) -> None:
    lines = [["Byte", "First", "Standing", "Lead (bits)", "Luck", "Next likeliest"]]
    lines[0] += [] if has_run else ["Sample"]
    for byte, guess in recovery.guesses.items():
        first, *others = (_hex(value, recovery) for value in guess.order[:_SHOWN_VALUES])
        luck = "<1e-06" if guess.claim.luck < 1e-6 else f"{guess.claim.luck:.1g}"
        cells = [str(byte), first, guess.status, f"{guess.margin:,.1f}", luck, " ".join(others)]
        lines.append(cells if has_run else [*cells, str(guess.sample)])
    title = f"The likeliest values of the {recovery.secret.name}, in hexadecimal"
    print_titled(console, title, lines)
    if has_run and len(recovery.guesses) == 1:
        console.print(f"By {next(iter(recovery.guesses.values())).method}.", style="dim")
    console.print(
        "Lead: log2 of the odds against the second value. Luck: at most this chance of such a lead"
        " without leakage.",
        style="dim",
    )
    leaks = {byte: g.method for byte, g in recovery.guesses.items() if g.has_lead and not has_run}
    for method in dict.fromkeys(leaks.values()):
        _print_about(
            console, [byte for byte in leaks if leaks[byte] == method], f"By the {method}."
        )
    if recovery.decrypts and (has_run or leaks or recovery.value):
        console.print(
            "The device decrypts: its input is AES's ciphertext, so the texts are swapped."
        )
    if recovery.proof is not Proof.VERIFIED:
        for standing, meaning in (_MEANINGS if has_run else _MEANINGS_WITHOUT_RUN).items():
            affected = [byte for byte, g in recovery.guesses.items() if g.status is standing]
            _print_about(console, affected, meaning)


def _print_about(console: Console, affected: list[int], text: str) -> None:
    if affected:
        noun = "Bytes" if len(affected) > 1 else "Byte"
        console.print(f"{noun} {_numbers(affected)}: {text}")


def _numbers(values: list[int]) -> str:
    """
    >>> _numbers([2, 3, 4, 5]), _numbers([2, 3, 5])
    ('2 to 5', '2, 3 and 5')
    """
    is_run = len(values) > 3 and values == list(range(values[0], values[-1] + 1))
    return f"{values[0]} to {values[-1]}" if is_run else listed(map(str, values))


def _conclusion(recovery: Recovery, has_run: bool) -> str:
    if recovery.proof is Proof.VERIFIED:
        place = "" if recovery.place == 1 else f" It was candidate {recovery.place:,}."
        length = "" if recovery.key_bits == 128 else f" The cipher is AES-{recovery.key_bits}."
        proof = "Verified: it encrypts a plaintext to its ciphertext."
        return f"{_values(recovery)}\n{proof}{place}{length}"
    searched = f"none of the likeliest {SEARCHED_KEYS:,} encrypts the plaintext to the ciphertext"
    clear = f"{len(recovery.clear)} of {recovery.parts} bytes lead clearly."
    if not (has_run or recovery.leading):
        proof = f" Of AES-128 keys, {searched}." if recovery.proof is Proof.REFUTED else ""
        return f"{_nothing_claimed(recovery)}{proof}\n{_NOT_TRIED}"
    if recovery.proof is Proof.REFUTED:
        doubt = (
            " Check that pair of texts, and that the key has 128 bits as in the study: a longer one"
            " would fail in the same way."
        )
        is_whole = len(recovery.clear) == recovery.parts
        return f"The key was not found: {searched}. {clear}{doubt if is_whole else ''}"
    if recovery.proof is Proof.INCOMPLETE:
        return (
            f"{_values(recovery)}\n{clear} It is not verified: as AES-128 keys, {searched}. Wrong"
            f" bytes or texts would do that, and so would a longer key. {_longer_key(recovery)}"
        )
    can_verify = recovery.secret is not CUSTOM_KEY and recovery.key_bits in (None, 128)
    if recovery.value:
        advice = " Give --plaintext and --ciphertext to prove it." if can_verify else ""
    elif len(recovery.guesses) < recovery.parts:
        advice = " The run has no models for the other bytes: they come with --byte all."
    else:
        advice = (
            " With --plaintext and --ciphertext, the likeliest keys are tried, which settles it."
        )
        advice = advice if can_verify else ""
    if not recovery.clear:
        is_whole = len(recovery.guesses) == recovery.parts
        return f"{_nothing_claimed(recovery)}{advice if is_whole else ''}"
    standing = "Every byte leads clearly, but the key is" if recovery.value else "It is"
    return f"{_values(recovery)}\n{standing} not verified.{advice} {_longer_key(recovery)}".rstrip()


def _nothing_claimed(recovery: Recovery) -> str:
    leads = any(guess.status is GuessStatus.UNCONFIRMED for guess in recovery.guesses.values())
    return (
        f"{'No lead is confirmed' if leads else 'Nothing leads clearly'}, so no value is claimed."
    )


def _values(recovery: Recovery) -> str:
    name, clear = recovery.secret.name, recovery.clear
    if not recovery.value:
        parts = range(recovery.parts)
        values = " ".join(_hex(clear[byte], recovery) if byte in clear else "??" for byte in parts)
        return f"Part of the {name}: {values}"
    if recovery.secret is MASTER_KEY:
        if recovery.key:
            return f"Key: {recovery.key.hex()}"
        whole = "\nIf this is AES-128, that is the whole key." if recovery.key_if_aes128 else ""
        return f"First 16 bytes of the key: {recovery.value.hex()}{whole}"
    key = f"\nKey: {recovery.key.hex()}" if recovery.key else ""
    if recovery.key_if_aes128:
        key = f"\nOnly if this is AES-128, the key is {recovery.key_if_aes128.hex()}."
    return f"{name.capitalize()}: {recovery.value.hex()}{key}"


def _longer_key(recovery: Recovery) -> str:
    """Which part of an AES-192 or AES-256 key one round gives."""
    if recovery.secret is CUSTOM_KEY or recovery.key_bits == 128:
        return ""
    is_first = recovery.secret is MASTER_KEY
    part = "the first 128 bits of the key" if is_first else "the last 128 bits of the key schedule"
    cipher = f"AES-{recovery.key_bits}" if recovery.key_bits else "AES-192 or AES-256"
    return (
        f"With {cipher}, this round gives only {part}, and the rest takes an attack on the"
        f" {'second round' if is_first else 'round before'}."
    )


def _hex(value: int, recovery: Recovery) -> str:
    is_wide = len(next(iter(recovery.guesses.values())).totals) > 256
    return f"{value:04x}" if is_wide else f"{value:02x}"


def _plain(recovery: Recovery, has_run: bool) -> dict[str, Any]:
    def of_byte(byte: int, guess: ByteGuess) -> dict[str, Any]:
        return {
            "byte": byte,
            "standing": guess.status,
            "likeliest": guess.order[:_SHOWN_VALUES].tolist(),
            "lead_bits": guess.margin,
            "luck": guess.claim.luck,
            "model": guess.model,
            "method": guess.method,
            "sample": guess.sample,
        }

    return {
        "secret": recovery.secret.name,
        "value": recovery.value and recovery.value.hex(),
        "key": recovery.key and recovery.key.hex(),
        "key_if_aes128": recovery.key_if_aes128 and recovery.key_if_aes128.hex(),
        "proof": recovery.proof,
        "key_bits": None if recovery.secret is CUSTOM_KEY else recovery.key_bits,
        "decrypts": recovery.decrypts,
        "conclusion": _conclusion(recovery, has_run),
        "bytes": [of_byte(*item) for item in recovery.guesses.items()],
    }
