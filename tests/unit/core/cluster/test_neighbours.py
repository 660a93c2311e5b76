import numpy as np
import pytest

from huygens.core.cluster.neighbours import ring_neighbours
from huygens.core.protocol.messages import host_id


@pytest.mark.parametrize("sizes", [[1] * 12, [2, 2, 400], [32] * 32, [1, 3, 50, 50]])
def test_every_rack_is_crossed(sizes):
    racks = np.repeat(np.arange(len(sizes)), sizes)
    rows = ring_neighbours([host_id(f"gpu-{number}") for number in range(len(racks))])
    for rack in range(len(sizes)):
        assert np.count_nonzero(racks[rows[racks == rack]] != rack) >= 8
