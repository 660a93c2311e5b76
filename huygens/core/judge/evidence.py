"""The latest testimony of every member, as one coordinator has heard it."""

from msgspec import Struct

from huygens.core.address import Route
from huygens.core.coordinator.roster import FRESH_NS, Roster
from huygens.core.messages import Testimony

_SMALL_MESH = 64  # hosts, up to which all are told at once, watched or not


class Statement(Struct, frozen=True, gc=False):
    testimony: Testimony
    at_ns: int


class Evidence:
    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.statements: dict[str, Statement] = {}
        self._troubled: dict[str, Statement] = {}  # those with findings
        self._watched: set[str] = set()

    def take(self, now_ns: int, testimony: Testimony) -> bool:
        """False if it is old, or not from the daemon that holds the name."""
        name = testimony.name
        entry, last = self.roster.entries.get(name), self.statements.get(name)
        if not entry or not entry.report or entry.report.instance != testimony.instance:
            return False
        if (
            last
            and last.testimony.instance == testimony.instance
            and last.testimony.number >= testimony.number
        ):
            return False
        statement = self.statements[name] = Statement(testimony, now_ns)
        if testimony.findings:
            self._troubled[name] = statement
        elif last and last.testimony.findings:
            self._troubled.pop(name, None)
        if testimony.watched:
            self._watched.add(name)
        return True

    def fresh(self, now_ns: int, name: str) -> Statement | None:
        entry, statement = self.roster.entries.get(name), self.statements.get(name)
        is_fresh = entry and statement and not entry.departed and abs(now_ns - statement.at_ns) < FRESH_NS
        return statement if is_fresh else None

    def troubled(self, now_ns: int) -> list[Statement]:
        self._troubled = {name: each for name, each in self._troubled.items() if self.fresh(now_ns, name)}
        return [each for each in self._troubled.values() if not each.testimony.abstains]

    def watchers(self, now_ns: int) -> list[tuple[Route, Testimony]]:
        """The hosts that want each change at once."""
        is_small = len(self.statements) <= _SMALL_MESH
        fresh = filter(
            None,
            (self.fresh(now_ns, name) for name in sorted(self.statements if is_small else self._watched)),
        )
        watching = [each.testimony for each in fresh if is_small or each.testimony.watched]
        self._watched = {each.name for each in watching if each.watched}
        return [(route, each) for each in watching if (route := self.roster.entries[each.name].route)]

    def prune(self) -> None:
        if len(self.statements) > len(self.roster.entries):
            self.statements = {
                key: each for key, each in self.statements.items() if key in self.roster.entries
            }
