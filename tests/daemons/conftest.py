import pytest

from support.daemons import Fleet, eventually, synced


@pytest.fixture(scope="module")
def mesh():
    """Three synced daemons, for tests that only look."""
    with Fleet() as fleet:
        daemons = synced(fleet.on_loopback(3, clock={"reference_error": "2us"}))
        eventually(lambda: sum(each.p50_ns is not None for each in daemons[0].client.delays()) == 6)
        yield daemons
