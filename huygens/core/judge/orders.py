"""Carries out what operators ask of the judge: drain, undrain and forget. Each may be asked twice."""

from collections.abc import Callable

from msgspec.structs import replace

from huygens._incidents import Kind, Resolution
from huygens.core.health.docket import FORGOTTEN, Docket
from huygens.core.judge.casebook import MOST_OPEN, Casebook
from huygens.core.judge.evidence import Evidence
from huygens.core.messages import LARGEST, Answer, Case, Order, text

MOST_SOURCES = 16  # that drain one host


class Orders:
    def __init__(
        self, docket: Docket, casebook: Casebook, evidence: Evidence, to_mesh: Callable[[int], int]
    ) -> None:
        self._docket, self._casebook, self._evidence, self._to_mesh = docket, casebook, evidence, to_mesh

    def carry_out(self, now_ns: int, order: Order) -> Answer:
        cases = self._casebook.about(order.host)
        drains = {case.source: case for case in cases if case.kind == Kind.HOST_DRAINING}
        if order.host not in self._evidence.roster.entries and not cases and not self._repeats(order):
            return Answer(order.id, "unknown", reason=text(f"the mesh has no host named {order.host}"))
        if order.verb == "forget":
            if self._evidence.fresh(now_ns, order.host):
                why = f"huygensd runs on {order.host}, and would join again at once: stop it first"
                return Answer(order.id, "pending", reason=text(why))
            self._forget(now_ns, order, cases)
        elif order.verb == "undrain":
            if order.source in drains:
                self._casebook.resolve(drains[order.source], Resolution.RECOVERED)
        elif order.source in drains or (len(drains) < MOST_SOURCES and len(self._docket.open) < MOST_OPEN):
            self._drain(now_ns, order, drains.get(order.source))
        else:
            why = f"{order.host} is drained by {len(drains)} sources already, and no more are taken"
            return Answer(order.id, "unavailable", reason=text(why))
        return Answer(order.id, "ok", edition=self._docket.position.serial)

    def _repeats(self, order: Order) -> bool:
        return any(case.evidence.get("order") == order.id for case in self._docket.cases())

    def _drain(self, now_ns: int, order: Order, case: Case | None) -> None:
        mesh_ns = self._to_mesh(now_ns)
        until_ns = None if order.ttl_ns is None else min(mesh_ns + order.ttl_ns, LARGEST)
        evidence = {"summary": order.reason or "no reason was given", "reason": order.reason}
        wanted = replace(
            case or Case(0, Kind.HOST_DRAINING, 0, 0, mesh_ns, order.host, source=order.source),
            evidence=evidence | ({"until_ns": until_ns} if until_ns else {}),
            until_ns=until_ns,
        )
        if not case:
            self._casebook.file(now_ns, wanted)
        elif wanted != case:
            self._docket.write(wanted)

    def _forget(self, now_ns: int, order: Order, cases: list[Case]) -> None:
        for case in cases:
            self._casebook.resolve(case, Resolution.REMOVED)
        if not self._repeats(order):
            notice = Case(0, FORGOTTEN, 0, 0, self._to_mesh(now_ns), order.host, evidence={"order": order.id})
            self._casebook.file(now_ns, replace(notice, resolution=Resolution.REMOVED))

    def expire(self, now_ns: int) -> None:
        mesh_ns = self._to_mesh(now_ns)
        for case in [
            each for each in self._docket.open.values() if each.until_ns and each.until_ns <= mesh_ns
        ]:
            self._casebook.resolve(case, Resolution.RECOVERED)
