"""A host's side of the election: which coordinator it votes for, and how its reports get there."""

from dataclasses import dataclass

from msgspec.structs import replace

from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.address import Route
from huygens.core.protocol.brief import shortened, standing_part
from huygens.core.protocol.messages import Brief, Forward, Message, Reply, Report
from huygens.core.protocol.transport import Transport


@dataclass
class _CoordinatorState:
    label: str
    listed_ns: int
    routes: tuple[Route, ...] = ()
    problem: str = "has not been resolved yet"
    route: Route | None = None  # the one that answered last
    reply: Reply | None = None
    heard_ns: int = 0
    nat_ip: str | None = None
    is_own: bool = False  # its last reply was this daemon's
    standing: Report | None = None  # what has been the same in the reports to it
    since: int = 0  # from the health report with this number on

    def shortest(self, now_ns: int, report: Report) -> Report | Brief:
        """A brief only while this coordinator answers each report, and holds all that it leaves out."""
        reply, standing = self.reply, standing_part(report)
        if standing != self.standing and report.health:
            self.standing, self.since = standing, report.health.number
        if not reply or not 0 < self.since <= reply.full_number:
            return report
        is_answering = abs(now_ns - self.heard_ns) < CLUSTER.direct_ns * reply.interval_s
        return (is_answering and shortened(report, self.since)) or report

    def fresh_reply(self, now_ns: int) -> Reply | None:
        reply = self.reply
        return reply if reply and abs(now_ns - self.heard_ns) < CLUSTER.fresh_ns * reply.interval_s else None


class CoordinatorClient:
    def __init__(self, now_ns: int, labels: tuple[str, ...], transport: Transport) -> None:
        self.own_rank: int | None = None  # if this host is one of the coordinators
        self._coordinators = [_CoordinatorState(label, now_ns) for label in labels]
        self._transport, self.interval = transport, transport.interval
        self._led: tuple[int, Reply, Route] | None = None  # the last target followed
        self._led_directly_ns: int | None = None
        self._log_source: tuple[int, Route] | None = None  # the last log update that came directly
        self._relay: tuple[int, Route] | None = None  # the last that brought a reply
        self._leader_heard_ns = now_ns  # by a solution or by a log update

    def relist(self, now_ns: int, labels: tuple[str, ...]) -> None:
        """Coordinators that stay on the list keep what is known of them."""
        known = {each.label: each for each in self._coordinators}
        own = None if self.own_rank is None else self._coordinators[self.own_rank].label
        self._coordinators = [known.get(label) or _CoordinatorState(label, now_ns) for label in labels]
        self.own_rank = labels.index(own) if own in labels else None

    def locate(self, rank: int, routes: tuple[Route, ...], problem: str) -> None:
        """Takes a coordinator's addresses. `problem` says why, if there are none."""
        coordinator = self._coordinators[rank]
        coordinator.routes, coordinator.problem = routes, problem
        if last := coordinator.route:  # this host's end of it may have changed
            coordinator.route = next((each for each in routes if each.remote == last.remote), last)

    def current(self, route: Route) -> Route:
        """A route to a coordinator, from this host's present address."""
        routes = (each.route for each in self._coordinators if each.route)
        return next(
            (each for each in routes if (each.remote, each.port) == (route.remote, route.port)), route
        )

    def nat_ip(self) -> str | None:
        """This host's address as some coordinator sees it, if that is not its own."""
        return next(filter(None, (each.nat_ip for each in self._coordinators)), None)

    def routes_by_name(self) -> dict[str, Route]:
        return {
            each.reply.coordinator: each.route for each in self._coordinators if each.reply and each.route
        }

    def answers(self, now_ns: int, rank: int) -> bool:
        return self._coordinators[rank].fresh_reply(now_ns) is not None

    def vote(self, now_ns: int) -> int:
        """The earliest-listed coordinator that is able to lead; failing that, that answers at all."""
        replies = [coordinator.fresh_reply(now_ns) for coordinator in self._coordinators]
        return min(
            range(len(replies)), key=lambda rank: 2 if not (reply := replies[rank]) else not reply.able
        )

    def voted_route(self, now_ns: int) -> Route | None:
        coordinator = self._coordinators[self.vote(now_ns)]
        return coordinator.route if coordinator.fresh_reply(now_ns) else None

    def latest(self, now_ns: int) -> Reply | None:
        """The leader's last reply, or else that of the coordinator voted for."""
        if self._led and self.is_led(now_ns):
            return self._led[1]
        return self._coordinators[self.vote(now_ns)].fresh_reply(now_ns)

    def ahead(self, now_ns: int) -> list[str] | None:
        """The coordinators listed before this host that still answer. None if it is not on the list."""
        replies = [each.fresh_reply(now_ns) for each in self._coordinators[: self.own_rank]]
        return None if self.own_rank is None else [reply.coordinator for reply in replies if reply]

    def is_minority(self, now_ns: int) -> bool:
        """Whether coordinators answer, and each of them hears only a minority of the hosts."""
        replies = [reply for each in self._coordinators if (reply := each.fresh_reply(now_ns))]
        return bool(replies) and all(reply.minority for reply in replies)

    def is_unopposed(self, now_ns: int) -> bool:
        """Whether every coordinator but this host answers, and none of them leads."""
        replies = [each.fresh_reply(now_ns) for each in self._coordinators if not each.is_own]
        return all(reply and not reply.leading for reply in replies)

    def unheard(self) -> list[tuple[str, tuple[Route, ...]]]:
        """The coordinators that have never answered, with their addresses."""
        return [(each.label, each.routes) for each in self._coordinators if not each.reply]

    def is_led(self, now_ns: int) -> bool:
        return self._led is not None and now_ns - self._led[0] < self.interval.scaled(CLUSTER.fresh_ns)

    def _is_led_directly(self, now_ns: int) -> bool:
        return self._led_directly_ns is not None and self._is_recent(now_ns, self._led_directly_ns)

    def _is_recent(self, now_ns: int, heard_ns: int) -> bool:
        """Whether no reply has been missed since."""
        return now_ns - heard_ns < self.interval.scaled(CLUSTER.direct_ns)

    def _route_to_log(self, now_ns: int) -> Route | None:
        source = self._log_source
        return source[1] if source and self._is_recent(now_ns, source[0]) else None

    def can_relay(self, now_ns: int) -> bool:
        return self._is_led_directly(now_ns) or self._route_to_log(now_ns) is not None

    def _routes(self, now_ns: int, coordinator: _CoordinatorState) -> tuple[Route, ...]:
        if coordinator.route and coordinator.fresh_reply(now_ns):
            return (coordinator.route,)
        return coordinator.routes

    def broadcast(self, now_ns: int, message: Message) -> None:
        for coordinator in self._coordinators:
            for route in self._routes(now_ns, coordinator):
                self._transport.send(now_ns, route, message)

    def report(self, now_ns: int, report: Report, neighbours_that_relay: list[Route]) -> None:
        vote = self.vote(now_ns)
        relays = []
        for rank, coordinator in enumerate(self._coordinators):
            message = coordinator.shortest(now_ns, replace(report, rank=rank, vote=rank == vote))
            for route in self._routes(now_ns, coordinator):
                self._transport.send(now_ns, route, message)
            if coordinator.route and (reply := coordinator.fresh_reply(now_ns)) and reply.can_relay:
                relays.append(coordinator.route)
        relays += neighbours_that_relay
        if relays and not self._is_recent(now_ns, self._leader_heard_ns):
            # Others still follow a leader that we cannot hear. Following another would mix two solutions.
            last = self._relay
            is_proven = last and self._is_recent(now_ns, last[0]) and last[1] in relays
            for route in [last[1]] if last and is_proven else dict.fromkeys(relays):
                self._transport.send(now_ns, route, Forward(report))

    def onward_route(self, now_ns: int) -> tuple[Route | None, bool]:
        """Where to pass on another host's report, and whether with a vote: only for one that is solving."""
        if self._led and not self._led[1].relayed and self._is_led_directly(now_ns):
            return self._led[2], True
        return self._route_to_log(now_ns), False

    def receive(self, now_ns: int, route: Route, reply: Reply, own_instance: int) -> None:
        if (reply.leading or reply.log_update) and not reply.relayed:
            self._leader_heard_ns = now_ns
        if reply.relayed:
            self._relay = now_ns, route
        elif reply.log_update:
            self._log_source = now_ns, route
        for rank, coordinator in enumerate(self._coordinators):
            if not reply.relayed and (route in coordinator.routes or route == coordinator.route):
                coordinator.route, coordinator.reply, coordinator.heard_ns = route, reply, now_ns
                coordinator.is_own = reply.instance == own_instance
                is_translated = reply.seen_as != route.local and not coordinator.is_own
                coordinator.nat_ip = reply.seen_as if is_translated else None
                if coordinator.is_own and (self.own_rank is None or rank < self.own_rank):
                    self.own_rank = rank
        replies = filter(None, (each.fresh_reply(now_ns) for each in self._coordinators))
        self.interval.seconds = max(each.interval_s for each in (reply, *replies))

    def followed(self, now_ns: int, route: Route, reply: Reply) -> None:
        self._led = now_ns, reply, route
        if not reply.relayed:
            self._led_directly_ns = now_ns

    def problems(self, now_ns: int) -> list[str]:
        reply = self.latest(now_ns)
        problems = list(reply.problems) if reply else []
        for each in self._coordinators:
            if now_ns - each.listed_ns < CLUSTER.unanswered_ns or each.fresh_reply(now_ns):
                continue
            if each.routes:
                problems.append(
                    f"coordinator {each.label} does not answer: check that huygensd runs there with the same "
                    f"key, and that UDP port {each.routes[0].port} is open both ways"
                )
            else:
                problems.append(f"coordinator {each.label} {each.problem}")
        return problems
