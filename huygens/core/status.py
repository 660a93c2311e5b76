"""What a node shows its operator."""

from huygens._types import Peer, State, Status
from huygens._units import SECOND, format_duration, some
from huygens.core.links.link import Link
from huygens.core.node import REPORTED_WINDOW_NS, Node
from huygens.core.queries.answers import as_delay

_TIMEOUT_NS = 3 * SECOND
LINK_STATES = "tracking", "measuring", "lopsided", "impossible", "silent", "stopped"
TIMESTAMPINGS = "user", "software", "hardware"


def problems(node: Node, now_ns: int) -> list[str]:
    """Everything that is wrong just now, each with what to do about it."""
    found = node.transport.rejections.problems(now_ns) + node.client.problems(now_ns)
    links, segment, limit_ns = node.links.all.values(), node.mesh_clock.segment, node.settings.max_bound_ns
    if not node.feed.is_running:
        found.append("the probe thread has stopped: restart huygensd")
    if segment and segment.void:
        found.append(
            "this host's clock is contradicted, as after a jump, a pause or cloning: it is measured again"
        )
    elif segment and limit_ns and now_ns < segment.synced_until_ns and segment.bound_at(now_ns) > limit_ns:
        found.append(
            f"the bound is wider than `max_bound`, {format_duration(limit_ns)}: "
            "if hosts are far apart, raise it or take it out"
        )
    if silent := [each.name for each in links if not each.departed and now_ns - each.heard_ns > _TIMEOUT_NS]:
        found.append(f"nothing is heard from {some(silent)}: see `huygens peers`")
    if asymmetric := [each.name for each in links if link_state(each, now_ns) == "lopsided"]:
        found.append(f"the path to {some(asymmetric)} is slower in one direction: see `huygens peers`")
    if impossible := [each.name for each in links if link_state(each, now_ns) == "impossible"]:
        found.append(
            f"probes to and from {some(impossible)} arrive before they left: one end has wrong stamps"
        )
    whole = [each for each in links if not each.inbound.loss.is_high]
    if tcp_blocked := [each for each in whole if each.link_state.is_blocked]:
        found.append(
            f"TCP connections to {some(each.name for each in tcp_blocked)} fail, so this host cannot tell a "
            f"dead daemon there from a dead host: open TCP port {tcp_blocked[0].route.port}"
        )
    if shut_out := [
        each.name for each in whole if each.is_live(now_ns) and each.peer and each.peer.tcp_blocked
    ]:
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
        if lacking := [each.name for each in links if each.timestamp_mode.lacking == direction]:
            found.append(
                f"no hardware {direction} timestamps come on the links to {some(lacking)}, so software ones "
                "are used: check that `interface` names the NIC that carries them"
            )
    return found


def timestamping(node: Node, now_ns: int) -> str:
    """The least precise kind on any live link."""
    kinds = {link.timestamping for link in node.links.all.values() if link.is_live(now_ns)}
    idle = "software" if node.feed.nic_uncertainty_ns is None else "hardware"
    return min(kinds, key=TIMESTAMPINGS.index, default=idle)


def notes(node: Node, now_ns: int) -> list[str]:
    """What is worth knowing, and needs no mending here."""
    live = [each for each in node.links.all.values() if each.is_live(now_ns)]
    if mixed := [
        each.name
        for each in live
        if each.timestamp_mode.offered and each.peer and each.peer.nic_uncertainty_ns is None
    ]:
        return [f"the links to {some(mixed)} use software timestamps, since that end has no others"]
    return []


def status(
    node: Node, now_ns: int, hosts: list[str], mode: str, problems: list[str], remarks: list[str]
) -> Status:
    segment, system, reply = node.mesh_clock.segment, node.system_clock.line(), node.client.latest(now_ns)
    target = node.mesh_clock.target if node.mesh_clock.state(now_ns) == State.SYNCED else None
    peers = sorted({link.name for link in node.links.all.values()})
    return Status(
        name=node.settings.name,
        state=node.mesh_clock.state(now_ns),
        timescale=f"{segment.timescale:016x}" if segment else None,
        offset_ns=segment.line.at(system.raw_ns) - system.ns if segment and system else None,
        frequency_ppm=round(((1 + segment.rate) / (1 + system.rate) - 1) * 1e6, 4)
        if segment and system
        else None,
        error_ns=segment.error_at(now_ns) if segment else None,
        bound_ns=segment.bound_at(now_ns) if segment else None,
        coordinator=reply.coordinator if reply else None,
        hosts=sorted(hosts if node.settings.name in hosts else [node.settings.name, *hosts]),
        peers=peers,
        timestamping=timestamping(node, now_ns),
        mode=mode,
        utc_bound_ns=segment.utc_bound_at(now_ns) if segment else None,
        clock_steps=node.system_clock.steps,
        rejected={reason.value: count for reason, count in node.transport.rejections.counts.items()},
        problems=problems,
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
            purity=link.estimator.tracker.sample_filter.purity if link.edge else None,
            inbound=None if link.departed else as_delay(link.inbound_path(now_ns, own, REPORTED_WINDOW_NS)),
            timestamping=link.timestamping,
        )
        for _, link in sorted(node.links.all.items())
    ]
