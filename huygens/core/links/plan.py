"""Which links this host wants, and by which routes.

Every neighbour is probed on each primary network, and a few are on each secondary one. A secondary link,
or one across NAT, may be impossible. So it is tentative, and its silence means nothing, until it has worked.
"""

import ipaddress
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from huygens.core.links.link import Link, LinkKey
from huygens.core.links.own_addresses import OwnAddresses
from huygens.core.links.tuning import LINKS
from huygens.core.protocol.address import DEFAULT_NETWORK, LocalAddress, Route, is_loopback, is_same_scope
from huygens.core.protocol.messages import Member, Name, Network, digest
from huygens.core.settings import Settings

Reached = tuple[tuple[Name, Network], ...]


def _is_address(ip: str) -> bool:
    try:
        return str(ipaddress.ip_address(ip)) == ip
    except ValueError:
        return False


def _routes(ours: Iterable[LocalAddress], theirs: Iterable[tuple[str, str]], port: int) -> dict[str, Route]:
    """One route for each network that is shared. Both ends choose alike: IPv4 first, loopback last."""
    choices = defaultdict(list)
    for local in ours:
        for network, ip in theirs:
            if local.network == network and is_same_scope(ip, local.ip) and _is_address(ip):
                choices[network].append(Route(local.ip, ip, port, local.interface))
    return {
        network: min(routes, key=lambda to: (is_loopback(to.remote), ":" in to.remote))
        for network, routes in choices.items()
    }


class LinkPlan:
    def __init__(self, settings: Settings, reached: Reached) -> None:
        self.addresses = OwnAddresses()
        self.neighbours: tuple[Member, ...] = ()
        self.routes: dict[LinkKey, Route] = {}  # every link that there could be to a neighbour
        self.coordinator_routes: dict[str, Route] = {}  # by name
        self._settings, self._reached = settings, set(reached)
        self._members: dict[str, Member] = {}
        self._primary: dict[LinkKey, Route] = {}
        self._secondary: dict[str, list[LinkKey]] = {}  # by network, the preferred first
        self._retry_ns: dict[LinkKey, int] = {}

    @property
    def reached(self) -> Reached:
        """The links that were tentative, and have worked."""
        return tuple(sorted(self._reached))

    def shared_subnets(self, member: Member) -> dict[str, Route]:
        """An address that this host has too, such as a container bridge's, would lead back here."""
        theirs = [(network, ip) for network, ip in member.subnets if ip not in self.addresses.ips]
        return _routes(self.addresses.secondary, theirs, member.port)

    def routes_to(self, member: Member) -> dict[str, Route]:
        routes = _routes(self.addresses.primary, member.addresses, member.port)
        if self.is_across_nat(member) and DEFAULT_NETWORK in routes:
            # The address that a coordinator knows as its own may be behind a forwarded port.
            routes[DEFAULT_NETWORK] = self.coordinator_routes.get(member.name, routes[DEFAULT_NETWORK])
        return routes | self.shared_subnets(member) if self._settings.probes_subnets else routes

    def is_secondary(self, network: str) -> bool:
        return any(each.network == network for each in self.addresses.secondary)

    def is_across_nat(self, member: Member) -> bool:
        return member.nat_ip != self.addresses.nat_ip

    def assign(self, neighbours: tuple[Member, ...] | None = None) -> None:
        """Takes new neighbours, or finds the same ones from new addresses of ours."""
        if neighbours is not None:
            self.neighbours, self._members = neighbours, {each.name: each for each in neighbours}
        self.routes = {
            (member.name, network): route
            for member in self.neighbours
            for network, route in self.routes_to(member).items()
        }
        self._primary = {key: route for key, route in self.routes.items() if not self.is_secondary(key[1])}
        self._secondary = defaultdict(list)
        for key in sorted(self.routes.keys() - self._primary.keys(), key=self._rank):
            self._secondary[key[1]].append(key)
        if self.addresses.primary:  # neighbours may be remembered before any address is found
            self._reached = {key for key in self._reached if key[0] in self._members}
        self._retry_ns = {key: at_ns for key, at_ns in self._retry_ns.items() if key in self.routes}

    def _rank(self, key: LinkKey) -> int:
        """The same at both ends, so that hosts tend to choose each other."""
        return digest(" ".join([*sorted((self._settings.name, key[0])), key[1]]).encode())

    def classify(self, link: Link, member: Member | None = None) -> None:
        """Marks a link as across NAT or tentative, and notes one that has worked.

        `member`: its peer, if that is no neighbour."""
        key = link.name, link.network
        if member := member or self._members.get(link.name):
            link.is_across_nat = self.is_across_nat(member)
        is_optional = link.is_secondary or link.is_across_nat
        # A peer that NAT hides can be reached again only once it has written.
        if is_optional and link.peer and self.routes.get(key) == link.route:
            self._reached.add(key)
        is_proven = link.peer or key in self._reached or link.network in self.addresses.unplugged
        link.is_tentative = is_optional and not is_proven

    def wanted(self, now_ns: int, links: Mapping[LinkKey, Link]) -> dict[LinkKey, Route]:
        wanted, count = dict(self._primary), self._links_per_subnet()
        heard = {link.name for link in links.values() if link.is_live(now_ns)} if self._secondary else ()
        for keys in self._secondary.values():
            usable = [key for key in keys if key[0] in heard][: count + LINKS.spare_secondary_links]
            chosen = self._choose(now_ns, usable, count, links)
            # A peer cannot ask to keep a link that has failed, but both ends must go on reporting it.
            failing = [key for key in keys if key in links and links[key].health.is_failing]
            remembered = [key for key in keys if key not in links and key in self._reached]
            wanted |= {key: self.routes[key] for key in (*chosen, *failing, *remembered)}
        return wanted

    def _links_per_subnet(self) -> int:
        """Until some subnet works, there is no telling how many will."""
        working = sum(not self._reached.isdisjoint(keys) for keys in self._secondary.values())
        return max(
            LINKS.secondary_links_alone + 1 - (working or len(self._secondary)), LINKS.min_secondary_links
        )

    def note_ended(self, key: LinkKey) -> None:
        self._reached.discard(key)

    def _choose(
        self, now_ns: int, keys: list[LinkKey], count: int, links: Mapping[LinkKey, Link]
    ) -> Iterator[LinkKey]:
        """Goes on past links that fail, since those that work then show which end is at fault."""
        for key in keys:
            if not count:
                return
            link = links.get(key)
            if link and link.is_tentative and now_ns - link.created_ns > LINKS.trial_ns:
                self._retry_ns[key] = now_ns + LINKS.retry_ns
            elif link or not 0 < self._retry_ns.get(key, 0) - now_ns <= LINKS.retry_ns:
                count -= not link or link.is_tentative or not link.health.is_failing
                yield key

    def secondary_stride(self, secondary_links: int) -> int:
        """Rounds a train, so that all of them together send what the coordinator leaves room for."""
        room = min(len(self._primary) / 3, 2 * self._settings.method.rings - len(self._primary))
        stride = math.ceil(secondary_links / room) if room > 0 else LINKS.max_stride
        return min(max(stride, 2), LINKS.max_stride)

    def unreachable(self) -> list[str]:
        """The neighbours that share no primary network with this host."""
        names = {name for name, _ in self._primary}
        return [name for name in self._members if name not in names and self.addresses.primary]

    def unprobed_subnets(self) -> list[str]:
        """Those that some neighbour is on too, but on which no link has worked, or none may be tried."""
        if not self._settings.probes_subnets:
            return sorted({network for each in self.neighbours for network in self.shared_subnets(each)})
        return sorted({network for _, network in self._retry_ns} - {network for _, network in self._reached})
