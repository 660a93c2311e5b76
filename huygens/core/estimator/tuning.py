"""What an edge may be wrong by. The filters' thresholds are in ext/estimator/tuning.h."""

from dataclasses import dataclass

from huygens._units import MS
from huygens.core import _native


@dataclass(frozen=True)
class EstimatorTuning:
    # Users of an edge
    stamp_slack_ns: int = 250  # what converting two stamps to oscillator time can be wrong by
    oldest_evidence_ns: int = _native.OLDEST_EVIDENCE_MS * MS  # a link with no later probe gives no edge

    # consistency.py
    # An asymmetry is twice the offset that it causes, so eight of the offset's.
    asymmetry_sigmas: float = 16.0
    min_asymmetry_ns: int = 2000  # cables and NICs differ by less
    usual_asymmetry_share: float = 0.2  # of the delay: routes between sites differ by direction
    inconsistent_windows: int = 4  # a clock that jumps or changes its rate upsets fewer
    max_inconsistent_windows: int = 6  # counted, so that a repaired link clears in four


ESTIMATOR = EstimatorTuning()
