"""Which loss a full queue explains."""

import numpy as np
import pytest

from huygens._units import MS, US
from huygens.core.detector.loss import Gaps, LossMonitor, count_gaps
from huygens.core.probing.receiver import ProbeCount


@pytest.mark.parametrize(
    ("missing", "gaps"), [([70, 71], Gaps(1, 1, 2, 2)), ([4], Gaps(1, 0, 1, 0)), ([], Gaps())]
)
def test_a_gap_is_at_a_full_queue_only_where_the_delay_peaks(missing, gaps):
    """The sender's oscillator is 2,000 ppm fast, which would otherwise hide the queue."""
    places = np.delete(np.arange(75), missing)
    true_ns = places * 6 * MS
    probes = np.column_stack((true_ns + true_ns // 500, true_ns + places * 8 * US, places)).tobytes()
    assert count_gaps(probes, 1 / 500, median_queue_ns=300 * US, min_full_ns=100 * US) == gaps


@pytest.mark.parametrize(("usual_lost", "is_explained"), [(1, True), (4, False)])
def test_a_short_queue_explains_loss_that_would_be_slight_without_it(usual_lost, is_explained):
    monitor = LossMonitor()
    for _ in range(7):
        monitor.add(ProbeCount(usual_lost, 75 - usual_lost), Gaps(usual_lost, 0, usual_lost, 0))
    for _ in range(3):
        monitor.add(ProbeCount(6, 69), Gaps(1, 1, 6, 6))
    assert (monitor.is_high, monitor.is_explained_by_queue) == (True, is_explained)
