"""An address counts as taken only by a member that got it after its last holder fell silent."""

import pytest

from huygens._units import SECOND
from huygens.core.cluster.address_book import AddressBook
from huygens.core.protocol.messages import Member


def member(name, ip, nat_ip=None):
    return Member(name, "", 4890, (("default", ip),), (("172.17.0.0-16", "172.17.0.1"),), nat_ip)


@pytest.mark.parametrize(
    ("ip", "other", "since_s", "takers"),
    [
        ("10.0.0.5", member("new", "10.0.0.5"), 20, ["new"]),
        ("10.0.0.5", member("new", "10.0.0.5"), 5, []),
        ("10.0.0.5", member("new", "10.0.0.5"), 29, []),
        ("10.0.0.5", member("new", "10.0.0.5", "198.18.0.1"), 20, []),
        ("10.0.0.5", member("new", "10.0.0.6"), 20, []),
        ("127.0.0.1", member("new", "127.0.0.1"), 20, []),
    ],
    ids=["reused", "both had it", "just now", "another site", "a container bridge", "loopback"],
)
def test_who_has_taken_an_address(ip, other, since_s, takers):
    book, silent = AddressBook(), member("old", ip)
    book.update(None, silent, SECOND)
    book.update(None, other, since_s * SECOND)
    assert list(book.takers(silent, "default", 10 * SECOND, 27 * SECOND)) == takers
    book.update(other, None, None)
    assert list(book.takers(silent, "default", 10 * SECOND, 27 * SECOND)) == []
