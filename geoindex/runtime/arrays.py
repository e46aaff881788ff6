"""Array type aliases, and aligned allocation."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Bools = NDArray[np.bool_]
type Bytes = NDArray[np.uint8]
type Counts = NDArray[np.uint32]
type Hashes = NDArray[np.uint64]
type Ints = NDArray[np.int64]
type Ints32 = NDArray[np.int32]
type Floats = NDArray[np.float64]
type Floats32 = NDArray[np.float32]


def allocate_aligned_zeros(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return `size` zeros aligned to a cache line. A vector load that spans two lines costs two loads."""
    padded = np.zeros(size + 64, dtype)
    start = -padded.ctypes.data % 64 // padded.itemsize
    return padded[start : start + size]
