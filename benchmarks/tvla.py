"""How often the t-test raises an alarm on noise.

python -m benchmarks.tvla
"""

import numpy as np

from study.sca.intake.tvla import tvla
from study.traces.source import TraceGroup

CAPTURES, SAMPLES = 1000, 100
SIZES = ((15, 15), (50, 50), (500, 500), (10, 100), (50, 500))
RANDOM = np.random.default_rng(0)
NOISES = {
    "Gaussian": RANDOM.standard_normal,
    "Rounded, σ 0.4": lambda shape: (0.4 * RANDOM.standard_normal(shape)).round(),
    "Two levels": lambda shape: RANDOM.integers(2, size=shape),
    "Student, 3 degrees": lambda shape: RANDOM.standard_t(3, shape),
    "Log-normal": lambda shape: RANDOM.lognormal(size=shape),
}


def alarms(noise, sizes):
    """At first order, at second order, and by the customary threshold at either."""
    fields = {"group": np.repeat(np.uint8([0, 1]), sizes)[:, None]}
    tests = tvla(TraceGroup.in_memory(noise((sum(sizes), SAMPLES)), fields)).tests
    return [*(test.leaks for test in tests), any(test.beyond_customary for test in tests)]


if __name__ == "__main__":
    print("| Noise |", " | ".join(f"{first} + {second}" for first, second in SIZES), "|")
    for name, noise in NOISES.items():
        rates = (np.mean([alarms(noise, sizes) for _ in range(CAPTURES)], 0) for sizes in SIZES)
        cells = ("{:.1f}, {:.1f} ({:.1f})".format(*100 * each) for each in rates)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
