"""What the core asks its driver to do. The daemon and the simulator carry out the same list."""

from typing import Any

from huygens.core.background import Compute
from huygens.core.clock.mesh_clock import Publish
from huygens.core.clock.system_clock import Knot
from huygens.core.detector.link_monitor import Expect, TcpProbe
from huygens.core.probing.sender import EndStream, QueueTrains
from huygens.core.protocol.messages import Answer
from huygens.core.protocol.transport import Send

Action = Send | QueueTrains | EndStream | Expect | TcpProbe | Publish | Knot | Answer | Compute[Any]
