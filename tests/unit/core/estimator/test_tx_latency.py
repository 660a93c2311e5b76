"""The correction for a sender's speed, on made-up windows whose truth is known."""

import numpy as np
import pytest

from huygens.core.estimator.tx_latency import TxLatency


def windows(seed, share, gaps_ns=(7000, 7000)):
    """Each window's error in the offset, as measured and as corrected. `share` of a gap is also delay."""
    rng, tx_latency, errors = np.random.default_rng(seed), TxLatency(), []
    for _ in range(120):
        slowness = [np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.05, 50)) for _ in range(2)]
        gaps = [each * 7000 + usual - 7000 for each, usual in zip(slowness, gaps_ns, strict=True)]
        raw, corrected = [], []
        for side, kept in enumerate(tx_latency.quickest(tuple(gaps))):
            delay = (share * 7000 * slowness[side] + rng.normal(0, 20, 50))[kept]
            tx_latency.learn(side, gaps[side][kept], delay, 400)
            raw.append(delay.mean())
            corrected.append((delay - tx_latency.excess_ns(side, gaps[side][kept])).mean())
        errors.append(((raw[0] - raw[1]) / 2, (corrected[0] - corrected[1]) / 2))
    return np.array(errors[40:]).T


@pytest.mark.parametrize("seed", range(5))
def test_most_of_what_speed_adds_is_taken_out(seed):
    raw, corrected = windows(seed, 0.2)
    assert np.mean(corrected**2) < np.mean(raw**2) / 25


@pytest.mark.parametrize("seed", range(5))
def test_stamps_that_owe_nothing_to_speed_are_left_alone(seed):
    raw, corrected = windows(seed, 0.0)
    assert corrected == pytest.approx(raw, abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_work_before_one_hosts_stamp_is_not_taken_for_delay(seed):
    _, corrected = windows(seed, 0.2, gaps_ns=(12_000, 7000))
    assert abs(corrected.mean()) < 60  # of the 500 ns that it would be
