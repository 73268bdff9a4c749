"""Models of the ASCAD spaces, on 1,400 samples.

The files are read here, since `load_space` takes packages that a bare GPU host lacks.
"""

import tomllib
from pathlib import Path

from study.sca.leakage import Leakage
from study.sca.planning.space import Space

SAMPLES = 1400
SPACES = ("mlp_hw", "mlp_id", "cnn_hw", "cnn_id")


def _document(name):
    own = tomllib.loads((Path(__file__).parent.parent / f"search_spaces/{name}.toml").read_text())
    return (_document(own.pop("extends")) if "extends" in own else {}) | own


def _values(written):
    if isinstance(written, dict):
        return range(written["from"], written["to"] + 1, written.get("step", 1))
    return sorted(written) if isinstance(written, list) else [written]


def draws(seed, per_space):
    """Hyperparameters by space and model, as a study with this seed draws them."""
    drawn = {}
    for name in SPACES:
        document = _document(name)
        network, leakage = document.pop("network"), Leakage(document.pop("leakage"))
        ranges = {key: _values(each) for key, each in document.items()}
        space = Space(name, network, leakage, ranges, {})
        drawn |= {(name, model): space.draw_random(seed, model) for model in range(per_space)}
    return drawn


PANEL = draws(seed=0, per_space=2)


def classes_of(space):
    return 256 if space.endswith("_id") else 9
