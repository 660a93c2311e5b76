"""Full-size probes after an outage."""

import pytest

from huygens.core.detector.mtu_probe import MtuProbes


@pytest.mark.parametrize("parity", [0, 1])
def test_a_path_recovers_even_if_only_every_other_probe_is_acknowledged(parity):
    probes = MtuProbes(0)
    for _ in range(20):
        probes.take_due()
        probes.acknowledge(0)
    assert probes.are_lost
    for _ in range(6):
        if (number := probes.take_due()) and number % 2 == parity:
            probes.acknowledge(number)
    assert not probes.are_lost
