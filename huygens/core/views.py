"""What a node shows its operator."""

from huygens._types import Peer, State, Status
from huygens._units import SECOND, format_duration, some
from huygens.core.answers import as_delay
from huygens.core.link import Link
from huygens.core.node import REPORTED_WINDOW_NS, Node

_PATIENCE_NS = 3 * SECOND
LINK_STATES = "tracking", "measuring", "lopsided", "impossible", "silent", "stopped"
TIMESTAMPINGS = "user", "software", "hardware"


def problems(node: Node, now_ns: int) -> list[str]:
    """Everything that is wrong just now, each with what to do about it."""
    found = node.switchboard.rejections.problems(now_ns) + node.uplink.problems(now_ns)
    links, piece, limit_ns = node.links.all.values(), node.timekeeper.piece, node.settings.max_bound_ns
    if not node.feed.is_turning:
        found.append("the probe thread has stopped: restart huygensd")
    if piece and piece.void:
        found.append(
            "this host's clock is contradicted, as after a jump, a pause or cloning: it is measured again"
        )
    elif piece and limit_ns and now_ns < piece.synced_until_ns and piece.bound_at(now_ns) > limit_ns:
        found.append(
            f"the bound is wider than `max_bound`, {format_duration(limit_ns)}: "
            "if hosts are far apart, raise it or take it out"
        )
    if silent := [each.name for each in links if not each.departed and now_ns - each.heard_ns > _PATIENCE_NS]:
        found.append(f"nothing is heard from {some(silent)}: see `huygens peers`")
    if lopsided := [each.name for each in links if link_state(each, now_ns) == "lopsided"]:
        found.append(f"the path to {some(lopsided)} is slower in one direction: see `huygens peers`")
    if impossible := [each.name for each in links if link_state(each, now_ns) == "impossible"]:
        found.append(
            f"probes to and from {some(impossible)} arrive before they left: one end has wrong stamps"
        )
    whole = [each for each in links if not each.inbound.loss.is_high]
    if barred := [each for each in whole if each.pulse.is_barred]:
        found.append(
            f"TCP connections to {some(each.name for each in barred)} fail, so this host cannot tell a "
            f"dead daemon there from a dead host: open TCP port {barred[0].route.port}"
        )
    if shut_out := [each.name for each in whole if each.is_live(now_ns) and each.peer and each.peer.barred]:
        found.append(
            f"TCP connections from {some(shut_out)} fail, so this host's loss may never be `host_down`: "
            f"open TCP port {node.settings.port}"
        )
    if apart := node.links.unreachable():
        found.append(f"no network is shared with {some(apart)}: check [networks] and the hosts' addresses")
    if unstamped := [each.name for each in links if each.timestamping == "user"]:
        found.append(
            f"the kernel gives no transmit timestamps toward {some(unstamped)}, so less precise ones are "
            "used: check `ethtool -T` and that net.core.tstamp_allow_data is 1"
        )
    for direction in ("receive", "transmit"):
        if lacking := [each.name for each in links if each.stamping.lacking == direction]:
            found.append(
                f"no hardware {direction} timestamps come on the links to {some(lacking)}, so software ones "
                "are used: check that `interface` names the NIC that carries them"
            )
    return found


def timestamping(node: Node, now_ns: int) -> str:
    """The least precise kind on any live link."""
    kinds = {link.timestamping for link in node.links.all.values() if link.is_live(now_ns)}
    idle = "software" if node.feed.nic_doubt_ns is None else "hardware"
    return min(kinds, key=TIMESTAMPINGS.index, default=idle)


def notes(node: Node, now_ns: int) -> list[str]:
    """What is worth knowing, and needs no mending here."""
    live = [each for each in node.links.all.values() if each.is_live(now_ns)]
    if mixed := [
        each.name for each in live if each.stamping.offered and each.peer and each.peer.nic_doubt_ns is None
    ]:
        return [f"the links to {some(mixed)} use software timestamps, since that end has no others"]
    return []


def status(
    node: Node, now_ns: int, hosts: list[str], mode: str, troubles: list[str], remarks: list[str]
) -> Status:
    piece, system, reply = node.timekeeper.piece, node.system_clock.line(), node.uplink.latest(now_ns)
    target = node.timekeeper.target if node.timekeeper.state(now_ns) == State.SYNCED else None
    peers = sorted({link.name for link in node.links.all.values()})
    return Status(
        name=node.settings.name,
        state=node.timekeeper.state(now_ns),
        timescale=f"{piece.timescale:016x}" if piece else None,
        offset_ns=piece.line.at(system.raw_ns) - system.ns if piece and system else None,
        frequency_ppm=round(((1 + piece.rate) / (1 + system.rate) - 1) * 1e6, 4)
        if piece and system
        else None,
        error_ns=piece.error_at(now_ns) if piece else None,
        bound_ns=piece.bound_at(now_ns) if piece else None,
        coordinator=reply.coordinator if reply else None,
        hosts=sorted(hosts if node.settings.name in hosts else [node.settings.name, *hosts]),
        peers=peers,
        timestamping=timestamping(node, now_ns),
        mode=mode,
        utc_bound_ns=piece.utc_bound_at(now_ns) if piece else None,
        clock_steps=node.system_clock.steps,
        rejected={reason.value: count for reason, count in node.switchboard.rejections.counts.items()},
        problems=troubles,
        notes=remarks,
        reference=target.reference if target else None,
        ignored_references=list(target.ignored) if target else [],
    )


def link_state(link: Link, now_ns: int) -> str:
    if link.departed:
        return "stopped"
    if link.is_silent(now_ns):
        return "silent"
    return link.doubt.fault or ("tracking" if link.edge else "measuring")


def peers(node: Node, now_ns: int) -> list[Peer]:
    own = node.own(now_ns)
    return [
        Peer(
            name=link.name,
            network=link.network,
            address=str(link.route),
            state=link_state(link, now_ns),
            asymmetry_ns=link.asymmetry_ns(now_ns, own.clock),
            floor_ns=None if (floor_ns := link.estimator.tracker.floor_ns) is None else round(floor_ns),
            purity=link.estimator.tracker.sifter.purity if link.edge else None,
            inbound=None if link.departed else as_delay(link.inbound_path(now_ns, own, REPORTED_WINDOW_NS)),
            timestamping=link.timestamping,
        )
        for _, link in sorted(node.links.all.items())
    ]
