"""Finds many hosts by their ids at once."""

import numpy as np

from huygens.core.arrays import Ints

_SLOTS_PER_ID = 8  # so that few ids share one


def places_of(ids: Ints, among: Ints) -> Ints:
    """Where each id is among the others, or -1.

    Ids are hashes, so their low bits find most of them, several times sooner than a binary search does.
    """
    if not len(among):
        return np.full(len(ids), -1)
    mask = (1 << (_SLOTS_PER_ID * len(among)).bit_length()) - 1
    slots = np.zeros(mask + 1, np.int32)
    slots[among & mask] = np.arange(len(among))
    places: Ints = slots[ids & mask].astype(np.int64)
    missed = np.flatnonzero(among[places] != ids)
    displaced = np.flatnonzero(slots[among & mask] != np.arange(len(among)))
    if len(missed) and len(displaced):
        displaced = displaced[among[displaced].argsort()]
        places[missed] = displaced[among[displaced[:-1]].searchsorted(ids[missed])]
    places[missed[among[places[missed]] != ids[missed]]] = -1
    return places
