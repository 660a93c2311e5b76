"""Finding hosts by their ids."""

import numpy as np
import pytest

from huygens.core.lookup import places_of


@pytest.mark.parametrize("count", [0, 1, 2, 50, 5000])
@pytest.mark.parametrize("shift", [0, 20])
def test_it_agrees_with_a_dict_even_if_all_low_bits_are_the_same(count, shift):
    rng = np.random.default_rng(count)
    pool = rng.permutation(np.unique(rng.integers(0, 1 << 40, 2 * count + 2))) << shift
    among, ids = pool[:count], rng.choice(pool, 3 * count + 1)
    places = {each: place for place, each in enumerate(among.tolist())}
    assert places_of(ids, among).tolist() == [places.get(each, -1) for each in ids.tolist()]
