"""The pattern of a graph's edges as a sparse matrix, made once for many sets of values."""

import numpy as np
from scipy.sparse import csr_array

from huygens.core.arrays import Floats, Ints


class Adjacency:
    def __init__(self, size: int, a: Ints, b: Ints) -> None:
        """Edges that come in the order of `a`, as reports give them, need no sorting."""
        self._order = slice(None) if (a[1:] >= a[:-1]).all() else a.argsort(kind="stable")
        self._columns = b[self._order].astype(np.int32)
        self._starts = np.concatenate(([0], np.bincount(a, minlength=size).cumsum())).astype(np.int32)
        self.size, self.a, self.b = size, a, b

    def matrix(self, values: Floats) -> csr_array:
        """Parallel edges stay separate entries."""
        return csr_array((values[self._order], self._columns, self._starts), shape=(self.size, self.size))

    def totals(self, values: Floats) -> Floats:
        """For each host, over the edges at either end of which it is."""
        return np.add(
            np.bincount(self.a, values, self.size), np.bincount(self.b, values, self.size), dtype=np.float64
        )
