"""The baseline of make bench-fabric: the voting of 007 (Arzani et al., NSDI 2018).

It is given every flow's true route, with no hop missing. Hosts' own ports take part in the vote, and it is
not marked wrong for naming one.
"""

import numpy as np

PUBLISHED = 30, 0.01  # its epoch in seconds, and its threshold as a share of all votes
EPOCHS_S = 5, 10, 30, 60, 180
THRESHOLDS = 0.001, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1, 0.15, 0.2


def ranked(wiring, lossy_flows):
    """Takes each second's flows with a loss. Yields links, each with its share of all votes when taken."""
    ports = wiring.ports[np.unique(np.concatenate(lossy_flows))]
    weights = (ports >= 0) / (ports >= 0).sum(axis=1, keepdims=True)
    total = len(ports)
    while len(ports):
        votes = np.bincount(ports[ports >= 0], weights[ports >= 0])
        if (share := votes[best := votes.argmax()] / total) < min(THRESHOLDS):
            return
        if best < len(wiring.links):
            yield wiring.links[best], share
        is_left = (ports != best).all(axis=1)
        ports, weights = ports[is_left], weights[is_left]


def named(wiring, lossy_flows):
    """The links that it names in one epoch that begins with these seconds, by epoch and threshold."""
    links = {}
    for epoch_s in (each for each in EPOCHS_S if each <= len(lossy_flows)):
        ranking = list(ranked(wiring, lossy_flows[:epoch_s]))
        for threshold in THRESHOLDS:
            links[epoch_s, threshold] = {link for link, share in ranking if share >= threshold}
    return links
