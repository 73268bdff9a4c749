"""Studies of how a network's capacity and its amount of data decide what it learns.

    import study

    run = study.run("mlp_hw", data={"traces": x, "plaintext": p, "key": k}, models=20)
    run.verdicts

`study.open(folder)` gives the same results of any stored run.
"""

import importlib
from typing import TYPE_CHECKING, Any

from study.errors import InputError

if TYPE_CHECKING:
    from study.api.results import open
    from study.api.running import run

__version__ = "0.2.0"
__all__ = ["InputError", "open", "run"]

_HOMES = {"run": "study.api.running", "open": "study.api.results"}


def __getattr__(name: str) -> Any:
    """Imported when first used, so that `import study` is quick and a bare GPU host can do it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'study' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
