"""A host that holds the key, and sends well-formed nonsense. Time may suffer, but no daemon may fall."""

import msgspec
import numpy as np
import pytest

from huygens.core.protocol import messages
from huygens.core.protocol.wire import Rejected
from huygens.core.status import peers
from huygens.sim.network import Fabric
from support.worlds import settled, status

NUMBERS = [0, 1, -1, 2**31 - 1, 2**40, messages.MAX_VALUE >> 4, messages.MAX_VALUE, -messages.MAX_VALUE]


def garble(value, rng, share):
    if isinstance(value, list):
        return [garble(item, rng, share) for item in value]
    if rng.random() >= share:
        return value
    if isinstance(value, bytes):
        noise = np.frombuffer(rng.bytes(len(value)), np.uint8) * (rng.random(len(value)) < 0.05)
        return (np.frombuffer(value, np.uint8) ^ noise).tobytes()[: len(value) - rng.integers(2)]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return int(rng.choice([*NUMBERS, value + 1, value + 10**9]))
    if isinstance(value, float):
        return float(rng.choice([0, 0.1, -0.1]))
    return str(rng.choice(["h1", "h2", "h3", "nobody"])) if isinstance(value, str) else value


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thorough(keep=4)
def test_no_daemon_falls(seed):
    fabric = Fabric(racks=1 + seed % 2, spines=2)
    world, rng = settled(hosts=4, seed=seed, seconds=7, fabric=fabric), np.random.default_rng(seed)
    faulty = f"h{seed % 3 + 1}"
    transport, garbled = world.hosts[faulty].agent.transport, []

    def send(now_ns, route, message, quiet_ns=None, send=transport.send):
        fields = msgspec.msgpack.decode(messages.encode(message))
        try:
            wrong = messages.decode(messages.encode(garble(fields, rng, 0.05)))
        except Rejected:
            return
        garbled.extend([wrong] * (wrong != message))
        send(now_ns, route, wrong, quiet_ns)

    transport.send = send
    for _ in range(20):
        world.run(1)
        for name, host in world.hosts.items():
            assert status(world, name).name == name
            peers(host.agent, world.raw_ns(name))
    assert len(garbled) > 50
