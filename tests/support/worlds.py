"""Short ways to set up and question a simulated mesh."""

from huygens import State
from huygens._units import SECOND
from huygens.core import status as core_status
from huygens.core.protocol.messages import PathQuestion, Query
from huygens.core.queries import answers
from huygens.sim.world import Setup, World

SYNCED = {State.SYNCED}
# A calm simulated mesh agrees to about 20 ns. This leaves room for most seeds, and none for a real fault.
CALM_NS = 80


def settled(seconds=10, **setup):
    world = World(Setup(**setup))
    assert world.run(seconds).during(seconds - 1).states == SYNCED
    return world


def assert_sound(record):
    """The promises that hold whatever happens."""
    assert record.bound_violations == 0
    assert record.steps_back == 0


def status(world, name):
    node, now_ns = world.hosts[name].node, world.raw_ns(name)
    return core_status.status(node.agent, now_ns, [], "observe", core_status.problems(node.agent, now_ns), [])


def problems(world, name):
    return "\n".join(status(world, name).problems)


def ask_path(world, asker, src, dst, network=None, window=10):
    return world.ask(asker, Query(world.now_ns, PathQuestion(src, dst, network, window * SECOND)))


def delay(world, asker, src, dst, **options):
    answer = ask_path(world, asker, src, dst, **options)
    assert answer.outcome == "ok", answer.reason
    return answers.read_path(answer.data)


def fetch(world, asker, subject):
    first = world.ask(asker, Query(world.now_ns, subject))
    rest = [world.ask(asker, Query(page, subject, first.edition, page)) for page in range(1, first.pages)]
    return b"".join(answer.data for answer in (first, *rest))


def members(world, asker):
    return answers.read_hosts(fetch(world, asker, "hosts"))[1]


def from_system_clock_ns(world, name):
    return world.hosts[name].read(world.now_ns).ns - world.hosts[name].clocks.system_at(world.now_ns)
