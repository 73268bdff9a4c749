"""Which traces profile, and how the others form attack sets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.seeds import stable_seed

# The paper's evaluation.
SETS = 10
SET_SIZE = 10_000
ATTACK_TRACES = 5_000
ATTACKS_PER_SET = 100

_SMALLEST_DEFAULT_SET = 50


@dataclass(frozen=True)
class AttackSets:
    """Disjoint runs of attack traces, in acquisition order, and the attacks drawn from each.

    The first half are the *selection* sets, which may steer choices. The others are the
    *confirmation* sets, on which claims are tested. The default sizes are those of Rezaeezade,
    Perin and Picek, "To Overfit, Or Not to Overfit".
    """

    sets: int
    set_size: int
    attack_traces: int
    """Traces per attack, drawn from one set without replacement."""
    attacks: int = ATTACKS_PER_SET

    @classmethod
    def fit(cls, available: int, sets: int | None, attack_traces: int | None) -> "AttackSets":
        """The paper's sets, or fewer and smaller ones. What is given is never shrunk.

        >>> AttackSets.fit(100_000, None, None)
        AttackSets(sets=10, set_size=10000, attack_traces=5000, attacks=100)
        >>> AttackSets.fit(5_000, None, None)
        AttackSets(sets=2, set_size=2500, attack_traces=1250, attacks=100)
        """
        if sets is None:
            # Few large sets rather than many small ones: a short attack misses weak leakage.
            wanted = min(max(available // SET_SIZE, 2), SETS)
            possible = available // (attack_traces or _SMALLEST_DEFAULT_SET)
            sets = max(min(wanted, possible) // 2 * 2, 1)
        set_size = available // sets
        attack_traces = attack_traces or max(min(set_size // 2, ATTACK_TRACES), 1)
        if attack_traces > set_size:
            raise InputError(
                f"{sets:,} attack set(s) of {attack_traces:,} traces need {sets * attack_traces:,} "
                f"traces, and {available:,} are left for attacks. Lower --attack-sets, "
                "--attack-traces or the largest of --sizes."
            )
        return cls(sets, set_size, attack_traces)

    @property
    def total(self) -> int:
        return self.sets * self.set_size

    @property
    def selection_sets(self) -> int:
        """How many of the sets are for selection."""
        return max(self.sets // 2, 1)

    @property
    def monitored(self) -> int:
        """How many of the first set's traces validate each epoch."""
        return min(self.set_size, 2 * self.attack_traces)

    @property
    def selection_rows(self) -> slice:
        return slice(0, self.selection_sets * self.set_size)

    @property
    def confirmation_rows(self) -> slice:
        """A single set serves for selection and for confirmation."""
        return slice(self.selection_rows.stop if self.sets > 1 else 0, self.total)

    def rows(self, index: int) -> slice:
        """The attack traces of one set."""
        return slice(index * self.set_size, (index + 1) * self.set_size)

    def draws(self, seed: int, index: int) -> NDArray[np.int32]:
        """Positions within a set, shaped (attacks, attack_traces). Every model gets the same."""
        generator = np.random.default_rng(stable_seed("attacks", seed, index))
        size, length = self.set_size, self.attack_traces
        draws = [generator.choice(size, length, replace=False) for _ in range(self.attacks)]
        return np.array(draws, np.int32)
