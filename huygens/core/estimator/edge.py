"""What a link's estimator finds: the offset between two oscillators, and the evidence for the bound."""

from typing import NamedTuple


class Edge(NamedTuple):
    """The measured fields of an edge in a report. Delays are the least ones, given that offset."""

    offset_ns: int
    slope_ppb: float
    sigma_ns: float
    slope_sigma_ppb: float
    out_ns: float
    out_age_s: float
    in_ns: float
    in_age_s: float
