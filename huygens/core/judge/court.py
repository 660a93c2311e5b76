"""What the presiding coordinator does with the evidence: every charge, and when each is over."""

from collections.abc import Callable, Collection, Iterator

from huygens._incidents import Kind, Resolution
from huygens._units import MINUTE, SECOND, format_duration, some
from huygens.core.health.docket import Docket
from huygens.core.health.lookout import is_mass_loss
from huygens.core.judge.blame import Blame
from huygens.core.judge.casebook import Casebook
from huygens.core.judge.census import Census
from huygens.core.judge.charge import MOST_NAMED, Charge
from huygens.core.judge.evidence import Evidence
from huygens.core.judge.liveness import Liveness
from huygens.core.judge.orders import Orders
from huygens.core.messages import Case

_UNOBSERVED_NS = 3 * SECOND
_UNSYNCED_NS = 2800_000_000
_REBOOT_NEWS_NS = MINUTE  # a standby that takes over within this still tells of a reboot, if nobody has


class Court:
    """Lasts for one term."""

    def __init__(
        self, now_ns: int, docket: Docket, evidence: Evidence, to_mesh: Callable[[int], int]
    ) -> None:
        self._docket, self._evidence, self._began_ns = docket, evidence, now_ns
        self.casebook = Casebook(now_ns, docket, evidence.roster, to_mesh)
        self.orders = Orders(docket, self.casebook, evidence, to_mesh)

    @property
    def _is_split(self) -> bool:
        return any(case.kind == Kind.PARTITION for case in self.casebook.about(None))

    def _verdicts(self, liveness: Liveness) -> list[Charge]:
        """A daemon that said goodbye is not suspect: only its kernel's death is news."""
        entries = self._evidence.roster.entries
        return [
            charge
            for name in liveness.lost
            if (charge := liveness.verdict(name))
            and (charge.kind == Kind.HOST_DOWN or not entries[name].departed)
        ]

    def hear_alarms(self, now_ns: int, liveness: Liveness, *, is_mass: bool) -> None:
        if not is_mass and not self._is_split:
            for charge in self._verdicts(liveness):
                self.casebook.press(now_ns, charge)

    def sit(self, now_ns: int, liveness: Liveness, census: Census, *, is_mass: bool) -> None:
        """Once a second."""
        self.orders.expire(now_ns)
        charges, blame = list(self._reboots(now_ns, census)), None
        if is_mass_loss(len(census.missing), census.running):
            charges.append(self._partition(now_ns, census))
        elif not is_mass and not self._is_split:
            verdicts = self._verdicts(liveness)
            gone = {
                *liveness.absent,
                *census.stopped,
                *census.unobserved,
                *(each.host or "" for each in verdicts),
            }
            blame = Blame(now_ns, self._evidence, gone)
            charges += [*verdicts, *self._lesser(now_ns, liveness, census), *blame.charges()]
        unsynced = set(census.unsynced)
        self.casebook.review(now_ns, charges, lambda case: self._is_well(case, liveness, blame, unsynced))

    def _partition(self, now_ns: int, census: Census) -> Charge:
        lost = sorted(census.missing)
        heard_ns = [each.at_ns for name in lost if (each := self._evidence.statements.get(name))]
        return Charge(
            Kind.PARTITION,
            max(heard_ns, default=now_ns),
            f"{len(lost)} of {census.running} running hosts were lost at once: {some(lost)}",
            figures={"lost": tuple(lost[:MOST_NAMED]), "count": len(lost), "running": census.running},
        )

    def _reboots(self, now_ns: int, census: Census) -> Iterator[Charge]:
        told = (
            {(case.host, case.boot_id) for case in self._docket.cases() if case.kind == Kind.HOST_RESTARTED}
            if census.rebooted
            else set()
        )
        for name in census.rebooted:
            entry = self._evidence.roster.entries[name]
            rebooted_ns, entry.rebooted_ns = entry.rebooted_ns, None
            if (
                rebooted_ns
                and now_ns - rebooted_ns < _REBOOT_NEWS_NS
                and (name, entry.member.boot_id) not in told
            ):
                for case in self.casebook.about(name):
                    if case.kind == Kind.HOST_RESTARTED:
                        self.casebook.resolve(case, Resolution.SUPERSEDED)
                yield Charge(Kind.HOST_RESTARTED, rebooted_ns, "it has a new boot id", name)

    def _lesser(self, now_ns: int, liveness: Liveness, census: Census) -> Iterator[Charge]:
        yield from filter(None, map(liveness.absence, dict.fromkeys([*census.stopped, *liveness.absent])))
        for name in census.unobserved:
            summary = "it does not report, and no neighbour is left to check it"
            since_ns = self._evidence.roster.entries[name].seen_ns
            yield Charge(Kind.HOST_SUSPECT, since_ns, summary, name, wait_ns=_UNOBSERVED_NS)
        for name in census.unsynced:
            report = self._evidence.roster.entries[name].report
            assert report
            summary = f"its bound is {format_duration(report.shown_bound_ns)}"
            figures = {"bound_ns": report.shown_bound_ns}
            yield Charge(
                Kind.CLOCK_UNSYNCED, now_ns, summary, name, figures={**figures}, wait_ns=_UNSYNCED_NS
            )

    @staticmethod
    def _is_well(case: Case, liveness: Liveness, blame: Blame | None, unsynced: Collection[str]) -> bool:
        """It takes evidence of health, not just the lack of a charge. In a partition nothing is judged."""
        if not case.host or case.kind == Kind.HOST_RESTARTED:
            return True
        if not blame:
            return False
        if case.kind in (Kind.HOST_DOWN, Kind.HOST_SUSPECT) and case.host in liveness.absent:
            return True
        if not all(liveness.is_heard(name) for name in (case.host, case.peer) if name):
            return False
        if case.network:
            return not blame.ails(case.host, case.peer, case.network)
        return case.kind != Kind.CLOCK_UNSYNCED or case.host not in unsynced

    def remove(self, now_ns: int, forgotten: Collection[str], forget_after_ns: int) -> None:
        """Ends the incidents of hosts silent for too long. A drain waits for its host's return."""
        if now_ns - self._began_ns > forget_after_ns:  # an earlier judge knew them, and this one never did
            names = {name for case in self._docket.open.values() for name in (case.host, case.peer) if name}
            forgotten = names - self._evidence.roster.entries.keys()
        for name in sorted(forgotten):
            for case in self.casebook.about(name):
                if case.kind != Kind.HOST_DRAINING:
                    self.casebook.resolve(case, Resolution.REMOVED)
