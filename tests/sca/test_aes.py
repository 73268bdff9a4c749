import numpy as np
import pytest

from study.sca.aes import INVERSE_SBOX, SBOX, encrypt, round_keys
from study.sca.leakage import AesTarget, Leakage
from tests.builders import random_fields


def block(text):
    return np.frombuffer(bytes.fromhex(text), np.uint8)


def test_sbox_matches_fips_197():
    assert SBOX[:16].tobytes().hex() == "637c777bf26b6fc53001672bfed7ab76"
    assert (SBOX[0x53], SBOX[0xFF]) == (0xED, 0x16)
    assert (INVERSE_SBOX[SBOX] == np.arange(256)).all()


def test_key_schedule_matches_fips_197_appendix_a():
    keys = round_keys(block("2b7e151628aed2a6abf7158809cf4f3c"))
    assert keys[1].tobytes().hex() == "a0fafe1788542cb123a339392a6c7605"
    assert keys[5].tobytes().hex() == "d4d1c6f87c839d87caf2b8bc11f915bc"
    assert keys[10].tobytes().hex() == "d014f9a8c9ee2589e13f0cc8b6630ca6"


def test_cipher_matches_fips_197_appendices_b_and_c():
    plaintexts = block("3243f6a8885a308d313198a2e037073400112233445566778899aabbccddeeff")
    keys = block("2b7e151628aed2a6abf7158809cf4f3c000102030405060708090a0b0c0d0e0f")
    ciphertexts = encrypt(plaintexts.reshape(2, 16), keys.reshape(2, 16))
    assert ciphertexts[0].tobytes().hex() == "3925841d02dc09fbdc118597196a0b32"
    assert ciphertexts[1].tobytes().hex() == "69c4e0d86a7b0430d8cdb78070b4c55a"


def test_hd_is_the_distance_between_the_last_two_states_of_fips_197():
    before_last_round = block("eb40f21e592e38848ba113e71bc342d2")
    ciphertext = block("3925841d02dc09fbdc118597196a0b32")
    fields = {
        "ciphertext": ciphertext[None],
        "key": block("2b7e151628aed2a6abf7158809cf4f3c")[None],
    }
    for byte in range(16):
        register = 5 * byte % 16
        expected = int(before_last_round[register] ^ ciphertext[register]).bit_count()
        assert AesTarget(Leakage.HD, byte).true_labels(fields)[0] == expected


@pytest.mark.parametrize("leakage", Leakage)
def test_guesses_are_offsets_from_each_traces_own_key(leakage):
    rng = np.random.default_rng(0)
    fields = random_fields(rng, 50) | {"key": rng.integers(256, size=(50, 16), dtype=np.uint8)}
    target = AesTarget(leakage, 7)
    hypotheses = target.hypotheses(fields)
    assert (hypotheses[:, 0] == target.true_labels(fields)).all()
    assert (hypotheses[:, 9] == target.labels(fields, target.key_bytes(fields) ^ 9)).all()
    assert target.classes - 2 <= hypotheses.max() < target.classes  # no S-box flips all 8 bits


@pytest.mark.parametrize(
    ("length", "ciphertext"),
    [(24, "dda97ca4864cdfe06eaf70a0ec0d7191"), (32, "8ea2b7ca516745bfeafc49904b496089")],
)
def test_longer_keys_match_fips_197_appendix_c(length, ciphertext):
    plaintext, key = block("00112233445566778899aabbccddeeff"), np.arange(length, dtype=np.uint8)
    assert encrypt(plaintext, key).tobytes().hex() == ciphertext
