"""The SplitMix64 hash, over arrays."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def splitmix64(values: "NDArray[np.uint64]") -> "NDArray[np.uint64]":
    """Apply SplitMix64's finaliser to `values` in place, and return them. Distinct values stay distinct."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> shift
        values *= values.dtype.type(factor)
    values ^= values >> 31
    return values
