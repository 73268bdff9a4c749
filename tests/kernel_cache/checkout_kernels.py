"""Lets the copies of the package that Ray ships to its nodes use the checkout's compiled kernels.

Each node would spend seconds on compiling them again. numba still checks the source's hash. This
module has a folder of its own, so that a worker can import it and nothing else of the checkout.
"""

from pathlib import Path

from numba.core.caching import InTreeCacheLocator


class Locator(InTreeCacheLocator):
    def get_cache_path(self):
        own = super().get_cache_path()
        _, package, inside = own.rpartition("/study/")
        return str(Path(__file__).parents[2] / "study" / inside) if package else own
