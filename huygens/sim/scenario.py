"""A scenario: hosts, a network and events, from a TOML file. See docs/guides/simulator.md."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from huygens._errors import ConfigError
from huygens._files import parse_toml, read_text
from huygens.sim.clos import Clos
from huygens.sim.events import MAX_SECONDS, AnyEvent, BadLink, HostEvent, Seconds
from huygens.sim.network import Fabric
from huygens.sim.oscillator import Oscillators

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}
MAX_HOSTS = 256
_WORDING = {
    " - at `$.": ", at `",
    "Object contains unknown field": "unknown key",
    "Object missing required field": "missing key",
    "Invalid enum value": "Invalid value",
}


class Scenario(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    about: Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{0,200}\Z")] = ""
    hosts: Annotated[int, Meta(ge=2, le=MAX_HOSTS)] = 6
    coordinators: Annotated[int, Meta(ge=1, le=3)] = 2
    neighbours: Annotated[int, Meta(ge=2, le=16, multiple_of=2)] = 8
    stamps: Literal["software", "hardware"] = "software"
    moderation_ns: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    seconds: Annotated[float, Meta(ge=1, le=MAX_SECONDS)] = 45.0
    settle_s: Seconds = 15.0
    oscillators: Oscillators = Oscillators()
    network: Fabric = Fabric()
    event: Annotated[tuple[AnyEvent, ...], Meta(max_length=100)] = ()

    def __post_init__(self) -> None:
        if self.seconds < self.settle_s + 1:
            raise ValueError(f"`seconds` must be over `settle_s`, which is {self.settle_s:g}, by at least 1")
        names = {f"h{number + 1}" for number in range(self.hosts)}
        for number, event in enumerate(self.event, 1):
            if event.at_s >= self.seconds:
                raise ValueError(f"event {number} begins at {event.at_s:g} s, after the end")
            for name in event.hosts if isinstance(event, HostEvent) else ():
                if name not in names:
                    raise ValueError(f"event {number} names {name!r}, but the hosts are h1 to h{self.hosts}")
            if isinstance(event, BadLink):
                self._check_cable(number, event.hop)

    def _check_cable(self, number: int, hop: tuple[str, str]) -> None:
        fabric = self.network
        if fabric.racks == 1:
            raise ValueError(f"event {number} is a `bad_link`, which needs `[network] racks` of 2 or more")
        cables = Clos(fabric.racks, fabric.spines, fabric.pods, fabric.cores).cables
        if hop not in cables and hop[::-1] not in cables:
            raise ValueError(f"no cable joins event {number}'s {hop!r:.80}: a hop is like {list(cables[0])}")


def text(name: str) -> str:
    """The file of a built-in scenario, or else the file of that name."""
    nearest = difflib.get_close_matches(name, BUILT_IN, n=1)
    fix = f"Did you mean {nearest[0]}?" if nearest else "`huygens simulate --list` names those built in."
    return read_text(BUILT_IN.get(name, Path(name)), fix)


def load(name: str) -> Scenario:
    try:
        return msgspec.convert(parse_toml(text(name), Path(name)), Scenario)
    except msgspec.ValidationError as error:
        cause = re.sub(r"\[(\d+)\]", lambda place: f" {int(place[1]) + 1}", str(error)[:300])
        for theirs, ours in _WORDING.items():
            cause = cause.replace(theirs, ours)
        cause = "".join(char if char.isprintable() else "?" for char in cause)
        raise ConfigError(f"{name}: {cause}. docs/guides/simulator.md lists the keys.") from None
