"""Traces split for a study, checked, and labelled."""

import hashlib
from dataclasses import dataclass

import numpy as np

from study.errors import InputError
from study.sca.aes import BLOCK, Bytes, encrypt
from study.sca.leakage import AesTarget, Target
from study.sca.split import AttackSets
from study.traces.checks import check_variation, identities, scan
from study.traces.source import TraceGroup, TraceSource

_SHARED_KEY_RATE = 0.02
"""Random keys agree in a byte once in 256 times."""
_CIPHER_CHECKS = 64


@dataclass(frozen=True)
class Measurements:
    """The traces that a study uses, and no others."""

    profiling: TraceGroup
    attack: TraceGroup
    sets: AttackSets

    @classmethod
    def split(
        cls, source: TraceSource, profiling: int, attack_start: int | None, sets: AttackSets
    ) -> "Measurements":
        """`attack_start` is where the attack traces begin in a file that has no group for them."""
        start, attack = attack_start or 0, source.attack or source.profiling
        return cls(
            source.profiling.part(0, profiling), attack.part(start, start + sets.total), sets
        )

    @property
    def nbytes(self) -> int:
        groups = (self.profiling, self.attack)
        return sum(group.count * group.samples * group.dtype.itemsize for group in groups)

    def attack_key_byte(self, target: Target) -> int | None:
        """None if it varies."""
        values = np.unique(target.key_bytes(self.attack.fields))
        return int(values[0]) if len(values) == 1 else None

    def labelled(self, target: Target) -> "Labelled":
        profiling_keys = target.key_bytes(self.profiling.fields)
        attack_keys = target.key_bytes(self.attack.fields)
        return Labelled(
            target.classes,
            target.labels(self.profiling.fields, profiling_keys),
            target.hypotheses(self.attack.fields),
            target.keyed_bytes(self.attack.fields),
            np.bincount(attack_keys, minlength=256)[profiling_keys] / len(attack_keys),
        )


@dataclass(frozen=True)
class Labelled:
    classes: int
    profiling_labels: Bytes
    hypotheses: Bytes
    keyed_bytes: Bytes
    key_agreement: np.ndarray[tuple[int], np.dtype[np.float64]]
    """Per profiling trace, the share of attack traces that have its key byte."""

    def shares_key(self, size: int) -> bool:
        return bool(self.key_agreement[:size].mean() > _SHARED_KEY_RATE)


def check_aes_fields(source: TraceSource, target: AesTarget) -> None:
    """Refuses metadata that would give wrong labels."""
    for group in source.groups:
        for name in ("key", target.text_field):
            if name not in group.fields:
                raise InputError(
                    f"{target.leakage} labels need the {name} of each trace. Found: "
                    f"{', '.join(group.fields) or 'no plaintext, ciphertext or key'}."
                )
            if (width := group.fields[name].shape[1]) != BLOCK:
                raise InputError(
                    f"its {name} has {width} bytes, and AES-128 has {BLOCK}. For another cipher, "
                    "give --labels."
                )
        text = target.text_bytes(group.fields)
        if len(text) > 1 and (text == text[0]).all():
            raise InputError(
                f"{target.text_field} byte {target.byte} is 0x{text[0]:02x} in every trace, so "
                "key guesses cannot be told apart. Check the export, or choose another --byte."
            )
        _check_cipher(group)


def check_samples(source: TraceSource, attack_start: int | None) -> str:
    """Refuses unusable or overlapping traces, and returns a fingerprint of the whole content."""
    groups = source.groups
    if groups[-1].samples != groups[0].samples:
        raise InputError(
            f"profiling traces have {groups[0].samples:,} samples and attack traces "
            f"{groups[-1].samples:,}. They must have the same."
        )
    scans = [scan(group) for group in groups]
    boundary = source.profiling.count if attack_start is None else attack_start
    hashes = np.concatenate([each.row_hashes for each in scans])
    check_variation("profiling", hashes[:boundary])
    check_variation("attack", hashes[boundary:])
    identity = np.concatenate([identities(*pair) for pair in zip(groups, scans, strict=True)])
    is_flat = np.concatenate([each.is_flat for each in scans])
    repeated = np.isin(identity[boundary:], identity[:boundary]) & ~is_flat[boundary:]
    if repeated.any():
        raise InputError(
            f"{repeated.sum():,} attack traces repeat profiling traces (the first is attack trace "
            f"{repeated.argmax()}), so a network could recover the key from memory. Remove them."
        )
    digest = hashlib.sha256(hashes.data)
    for group in groups:
        for name in sorted(group.fields):
            digest.update(name.encode() + group.fields[name].tobytes())
    return digest.hexdigest()[:16]


def _check_cipher(group: TraceGroup) -> None:
    """An all-zero text is a placeholder for one that was not recorded."""
    texts = [group.fields.get(name) for name in ("plaintext", "ciphertext")]
    if any(text is None or text.shape[1] != BLOCK or not text.any() for text in texts):
        return
    rows = np.linspace(0, group.count - 1, _CIPHER_CHECKS).astype(int)
    plaintext, ciphertext, key = (
        group.fields[name][rows] for name in ("plaintext", "ciphertext", "key")
    )
    if (encrypt(plaintext, key) == ciphertext).all(axis=1).mean() < 0.5:
        raise InputError(
            "its ciphertexts are not AES-128 of its plaintexts under its key, so the labels would "
            "be wrong. Check that the key is the master key, and that the texts are not swapped."
        )
