"""numba's compiler, set up alike for every kernel."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., object])


def kernel(function: _Function) -> _Function:
    """Compiled at its first call, and kept on disk. Division is unchecked, so loops vectorise.

    Other threads run meanwhile, so that one training's ranking holds no other up.
    """
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
