"""The daemon's SVM, for arrays. ext/estimator/svm.h states the problem."""

from typing import NamedTuple

import numpy as np

from huygens.core import _native
from huygens.core.arrays import Floats


class Points(NamedTuple):
    time_s: Floats
    offset_ns: Floats


class MarginFit(NamedTuple):
    """struct margin."""

    time_s: float
    offset_ns: float
    slope_ppb: float
    floor_ns: float
    variance_ns2: float


def support_size(count: int, share: float) -> int:
    return max(1, round(share * count))


def fit_margin(above: Points, below: Points, stiffness: float, share: float) -> MarginFit:
    top, bottom = (np.column_stack(side).astype(np.float64).tobytes() for side in (above, below))
    return MarginFit(*_native.fit_margin(top, bottom, stiffness, share))
