"""A coordinator whose socket is never empty, so that its timers get a turn only between batches of reads."""

import numpy as np
import pytest

from huygens._keys import Key
from huygens._units import MS, SECOND
from huygens.core.background import Compute
from huygens.core.node import Node
from huygens.core.probing.records import Batch
from huygens.core.protocol import wire
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Goodbye, Member, Report
from huygens.core.protocol.transport import Send
from huygens.core.settings import Settings
from support.exchange import KEY, NOW_NS, End, converse

NO_PROBES = Batch(b"", 0, 0, 0)


class Crowd:
    def __init__(self, count):
        settings = Settings("leader", "", 4890, ("leader",))
        self.node = Node(NOW_NS, settings, (KEY,), np.random.default_rng(0).bytes)
        self.ends = {Route("10.0.0.2", "10.0.0.1", 5000 + port): End(1, seed=port) for port in range(count)}
        self.hellos = self.welcomes = 0

    def deliver(self, now_ns):
        """Returns the work that the coordinator wants done in the background."""
        actions = self.node.take_actions()
        for action in actions:
            if isinstance(action, Send):
                self.welcomes += wire.kind_of(action.datagram) == wire.DatagramKind.WELCOME
                self.ends[action.route].receive([action.datagram], now_ns)
        return [each for each in actions if isinstance(each, Compute)]

    def play_second(self, start_ns):
        """The hosts report in turn."""
        for place, (route, end) in enumerate(self.ends.items()):
            now_ns = start_ns + 100 * MS + 700 * MS * place // len(self.ends)
            if place % 64 == 0:
                self.tick(now_ns)
            member = Member(f"h{route.port}", "", route.port, ())
            end.send(Report(member, 1, 1, now_ns, None, None, False, 0, None, b"", b"", 0), now_ns)
            while datagrams := end.take():
                for datagram in datagrams:
                    self.hellos += wire.kind_of(datagram) == wire.DatagramKind.HELLO
                    self.node.receive(now_ns, route, datagram)
                self.deliver(now_ns)
        self.tick(start_ns + 900 * MS)

    def tick(self, now_ns):
        self.node.tick(now_ns, NO_PROBES, ())
        while actions := self.deliver(now_ns):
            for compute in actions:
                compute.finish(now_ns, compute.work())
        if self.node.next_tick_ns == 0:
            self.tick(now_ns)


@pytest.mark.parametrize("count", [200, 1500])
def test_reports_do_not_crowd_out_replies(count):
    """Hosts that go unanswered send hellos again and repeat themselves, which would keep it overloaded."""
    crowd = Crowd(count)
    for second in range(6):
        crowd.play_second(NOW_NS + second * SECOND)
    assert min(len(end.heard) for end in crowd.ends.values()) >= 5
    assert crowd.hellos == count


def test_after_a_stall_only_those_who_need_a_session_are_welcomed():
    crowd = Crowd(200)
    for second in range(3):
        crowd.play_second(NOW_NS + second * SECOND)
    crowd.ends[next(iter(crowd.ends))] = End(1, seed=1)  # it has restarted
    for end in crowd.ends.values():
        end.heard.clear()
    crowd.welcomes = 0
    for second in range(7, 10):
        crowd.play_second(NOW_NS + second * SECOND)
    assert crowd.welcomes == 1
    assert min(len(end.heard) for end in crowd.ends.values()) >= 2


def test_an_overload_does_not_hold_up_a_change_of_key():
    new = Key(bytes(32))
    host, coordinator = End(1), End(2, keys=(KEY, new))
    host.send(Goodbye("h1", 1, None))
    converse(host, coordinator)
    coordinator.transport.note_overload(NOW_NS + SECOND)
    host.transport.set_keys(NOW_NS + SECOND, (new,))
    host.send(Goodbye("h1", 1, None), NOW_NS + SECOND)
    converse(host, coordinator, NOW_NS + SECOND)
    assert host.transport.session_to(host.route).key == new
