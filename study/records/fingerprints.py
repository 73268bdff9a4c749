"""Short hashes that tell whether two runs used the same thing."""

import hashlib
import json
from importlib import metadata
from platform import python_version
from typing import Any

from study import __version__


def fingerprint(value: Any) -> str:
    """A short hash of anything that JSON can hold. The order of keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def package_versions(*particular: str) -> dict[str, str]:
    """The versions of the packages that every study uses, and of these."""
    packages = {
        name: metadata.version(name)
        for name in sorted(["numba", "numpy", "ray", "torch", *particular])
    }
    return {"capacity-study": __version__, "python": python_version(), **packages}
