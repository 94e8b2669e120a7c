"""Array types shared by every package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Pointer: TypeAlias = Any  # a C array of doubles, in compiled code


def floats(values: ArrayLike) -> Floats:
    """A fresh, contiguous, native float64 array: the one layout that the kernels are compiled for."""
    return np.array(values, dtype=np.float64, order="C", ndmin=1)
