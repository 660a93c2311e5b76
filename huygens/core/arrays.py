"""Helpers for short arrays.

A link's arrays hold under a hundred values, so a call into numpy costs the same whatever it does to them,
and five times more once the caches are cold, as they are whenever the daemon wakes. Code that runs for every
link therefore makes few calls, and filters only after a look has shown that there is something to remove.
"""

from typing import overload

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Records = NDArray[np.void]


@overload
def fast_min(values: Ints) -> int: ...
@overload
def fast_min(values: Floats) -> float: ...
def fast_min(values: Ints | Floats) -> float:
    """`min()` sets up a general reduction, which takes three times as long."""
    return values.item(values.argmin())


@overload
def fast_max(values: Ints) -> int: ...
@overload
def fast_max(values: Floats) -> float: ...
def fast_max(values: Ints | Floats) -> float:
    return values.item(values.argmax())


def group(keys: Ints) -> tuple[Ints, list[tuple[int, slice]]]:
    """The stable order that brings equal keys together, and each key with its rows in that order."""
    order = keys.argsort(kind="stable")
    if not len(keys):
        return order, []
    ordered = keys[order]
    starts = [0, *((ordered[1:] != ordered[:-1]).nonzero()[0] + 1).tolist()]
    return order, list(
        zip(ordered[starts].tolist(), map(slice, starts, [*starts[1:], len(keys)]), strict=True)
    )
