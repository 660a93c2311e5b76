"""Which members have each address, and since when. A kernel that answers at one may not be the host's."""

from collections import defaultdict
from collections.abc import Iterator

from huygens.core.protocol.address import is_link_local, is_loopback
from huygens.core.protocol.messages import Member

_Key = tuple[str | None, str, int]  # with the NAT, since sites behind two may use the same addresses


def _keys(member: Member, network: str | None = None) -> set[_Key]:
    return {
        (member.nat_ip, ip, member.port)
        for name, ip in member.addresses + member.subnets
        if network in (None, name) and not is_loopback(ip) and not is_link_local(ip)
    }


class AddressBook:
    def __init__(self) -> None:
        self._since_ns: dict[_Key, dict[str, int | None]] = defaultdict(dict)  # by member

    def update(self, old: Member | None, new: Member | None, now_ns: int | None) -> None:
        """One member has joined, changed or gone. `now_ns` is None if that is only remembered."""
        before, after = (_keys(each) if each else set() for each in (old, new))
        if old:
            for key in before - after:
                del self._since_ns[key][old.name]
                if not self._since_ns[key]:
                    del self._since_ns[key]
        if new:
            for key in after - before:
                self._since_ns[key][new.name] = now_ns

    def takers(self, member: Member, network: str, after_ns: int, before_ns: int) -> Iterator[str]:
        """The members that took its address on a network between those instants, and have it still.

        Leave out one that took it just now: a daemon does not know of its NAT until its first reply.
        """
        for key in _keys(member, network):
            for name, since_ns in self._since_ns[key].items():
                if name != member.name and since_ns and after_ns < since_ns < before_ns:
                    yield name
