import pytest


@pytest.fixture
def hosts(namespaces, fleet):
    """Makes daemons that have yet to be started, each on a host of its own."""

    def make(count, address="198.18.0.{}/24", coordinators=("198.18.0.1", "198.18.0.2"), **settings):
        for number in range(1, count + 1):
            namespaces.add(f"h{number}")
            namespaces.plug(f"h{number}", address.format(number))
            fleet.add(list(coordinators), namespaces.prefix(f"h{number}"), **settings)
        return fleet.daemons

    return make
