"""Who probes whom, as members come, go, fall silent and move."""

from hypothesis import given
from hypothesis import strategies as st

from huygens._units import SECOND
from huygens.core.cluster.assignment import Assignment
from huygens.core.cluster.membership import Membership
from huygens.core.cluster.neighbours import ring_neighbours
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Member, Report, host_id
from huygens.core.settings import Settings

SETTINGS = Settings("h0", "", 4890, ("h0",))
ROUTE = Route("10.0.0.1", "10.0.0.2", 4890)
numbers = st.sets(st.integers(0, 29))


def report(membership, now_ns, number, port=4890):
    member = Member(f"h{number}", "", port, ())
    membership.admit(now_ns, ROUTE, Report(member, 1, 1, now_ns, None, None, False, 0, None, b"", b"", 0))


def beside(name, names):
    row = ring_neighbours([host_id(each) for each in names])[names.index(name)]
    return [names[each] for each in row]


@given(st.lists(st.tuples(numbers, numbers, numbers), max_size=6))
def test_neighbours_depend_on_the_members_and_not_on_their_past(rounds):
    membership, now_ns = Membership(0, (), SETTINGS), 0
    assignment = Assignment(membership, SETTINGS)
    for reporting, moved, forgotten in rounds:
        now_ns += 20 * SECOND
        for number in forgotten:
            membership.forget(f"h{number}")
        for number in reporting:
            report(membership, now_ns, number, 4890 + (number in moved))
        assignment.update(now_ns)
        names = list(membership.entries)
        live = [name for name in names if int(name[1:]) in reporting]
        for name, entry in membership.entries.items():
            expected = dict.fromkeys(beside(name, names) + (beside(name, live) if name in live else []))
            members = tuple(membership.entries[each].member for each in expected)
            assert entry.neighbours[: len(members)] == members
            assert all((each.name in live) != (name in live) for each in entry.neighbours[len(members) :])


def test_a_silence_or_a_join_rebuilds_few_hosts_neighbours():
    membership = Membership(0, (), SETTINGS)
    assignment = Assignment(membership, SETTINGS)
    for number in range(2000):
        report(membership, 0, number)
    assignment.update(0)
    before = {name: entry.neighbours for name, entry in membership.entries.items()}
    for number in range(1, 2001):
        report(membership, 20 * SECOND, number)
    assignment.update(20 * SECOND)
    assert 0 < sum(membership.entries[name].neighbours is not each for name, each in before.items()) <= 16
