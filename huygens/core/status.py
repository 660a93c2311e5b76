"""What a host shows its operator."""

from huygens._status import Status
from huygens._types import Peer, State
from huygens._units import format_duration, some
from huygens.core.agent import Agent
from huygens.core.tuning import CORE

LINK_STATES = "tracking", "measuring", "watching", "lopsided", "impossible", "silent", "stopped"
NAT_NOTE, SUBNET_NOTE = "NAT", "the subnet"  # how the notes that `huygens doctor` repeats begin
TIMESTAMPINGS = "user", "software", "hardware"


def problems(agent: Agent, now_ns: int) -> list[str]:
    """Everything that is wrong just now, each with what to do about it."""
    found = agent.transport.rejections.problems(now_ns) + agent.client.problems(now_ns)
    links, segment, limit_ns = agent.links.established, agent.mesh_clock.segment, agent.settings.max_bound_ns
    if not agent.records.is_running:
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
    live = {each.name for each in links if each.is_live(now_ns)}
    if silent := [
        f"{each.name} on {each.network}" if each.name in live else each.name
        for each in links
        if not each.departed and each.is_silent(now_ns, CORE.silence_shown_ns)
    ]:
        found.append(f"nothing is heard from {some(silent)}: see `huygens peers`")
    if asymmetric := [each.name for each in links if each.state(now_ns) == "lopsided"]:
        found.append(f"the path to {some(asymmetric)} is slower in one direction: see `huygens peers`")
    if impossible := [each.name for each in links if each.state(now_ns) == "impossible"]:
        found.append(
            f"probes to and from {some(impossible)} arrive before they left: one end has wrong stamps"
        )
    direct = [each for each in links if not each.is_secondary and not each.is_across_nat]
    lossless = [each for each in direct if not each.health.loss.is_high]
    if tcp_blocked := [each for each in lossless if each.health.state.is_blocked]:
        found.append(
            f"TCP connections to {some(each.name for each in tcp_blocked)} fail, so this host cannot tell a "
            f"dead daemon there from a dead host: open TCP port {tcp_blocked[0].route.port}"
        )
    if blocked_here := [
        each.name for each in lossless if each.is_live(now_ns) and each.peer and each.peer.tcp_blocked
    ]:
        found.append(
            f"TCP connections from {some(blocked_here)} fail, so this host's loss may never be `host_down`: "
            f"open TCP port {agent.settings.port}"
        )
    if unreachable := agent.links.plan.unreachable():
        found.append(
            f"no network is shared with {some(unreachable)}: check [networks] and the hosts' addresses"
        )
    if unstamped := [each.name for each in links if each.probes.timestamping == "user"]:
        found.append(
            f"the kernel gives no transmit timestamps toward {some(unstamped)}, so less precise ones are "
            "used: `huygens doctor` says what helps with this NIC"
        )
    for direction in ("receive", "transmit"):
        if lacking := [each.name for each in links if each.probes.mode.lacking == direction]:
            found.append(
                f"no hardware {direction} timestamps come on the links to {some(lacking)}, so software ones "
                "are used: check that `interface` names the NIC that carries them"
            )
    if blocked_ptp := [each.name for each in links if each.probes.mode.lacking == "ptp"]:
        found.append(
            f"probes in PTP frames from {some(blocked_ptp)} were lost, so software timestamps are used for a "
            "while: if other probes pass, open UDP port 319, and see that no switch or PTP daemon takes them"
        )
    return found


def timestamping(agent: Agent, now_ns: int) -> str:
    """The least precise kind on any live link."""
    kinds = {
        link.probes.timestamping
        for link in agent.links.all.values()
        if link.is_live(now_ns) and not link.is_secondary
    }
    idle = "software" if agent.records.nic_uncertainty_ns is None else "hardware"
    return min(kinds, key=TIMESTAMPINGS.index, default=idle)


def notes(agent: Agent, now_ns: int) -> list[str]:
    """What is worth knowing, and needs no fixing here."""
    found, plan = [], agent.links.plan
    live = [each for each in agent.links.all.values() if each.is_live(now_ns)]
    if mixed := [each.name for each in live if each.probes.mode.offered and not each.probes.mode.by_nics]:
        found.append(
            f"the links to {some(mixed)} use software timestamps, since that end has no others, "
            "or its NIC stamps other packets"
        )
    if (interval_s := agent.client.interval.seconds) > 1:
        found.append(
            f"a coordinator is overloaded, so hosts report every {interval_s} s: bounds are wider, and "
            "most incidents take longer. Give the coordinators faster cores, or split the mesh"
        )
    if nat_ip := plan.addresses.nat_ip:
        found.append(
            f"{NAT_NOTE} gives this host the address {nat_ip}, so hosts beyond it may not be neighbours"
        )
    elif translated := [each.name for each in plan.neighbours if each.nat_ip]:
        found.append(
            f"{NAT_NOTE} hides {some(translated)}, so only hosts on that side can check their kernels"
        )
    for network in plan.unprobed_subnets():
        fix = (
            f"if it joins them, check its link and open UDP port {agent.settings.port} on it"
            if agent.settings.probes_subnets
            else "if it joins them, add it to [networks]"
        )
        found.append(f"{SUBNET_NOTE} {network} is not watched, though other hosts are on it too: {fix}")
    return found


def status(
    agent: Agent, now_ns: int, hosts: list[str], mode: str, problems: list[str], remarks: list[str]
) -> Status:
    segment, system, reply = agent.mesh_clock.segment, agent.system_clock.line(), agent.client.latest(now_ns)
    target = agent.mesh_clock.target if agent.mesh_clock.state(now_ns) == State.SYNCED else None
    peers = sorted({link.name for link in agent.links.established})
    return Status(
        name=agent.settings.name,
        state=agent.mesh_clock.state(now_ns),
        timescale=f"{segment.timescale:016x}" if segment else None,
        offset_ns=segment.line.at(system.raw_ns) - system.ns if segment and system else None,
        frequency_ppm=round(((1 + segment.rate) / (1 + system.rate) - 1) * 1e6, 4)
        if segment and system
        else None,
        error_ns=segment.error_at(now_ns) if segment else None,
        bound_ns=segment.bound_at(now_ns) if segment else None,
        coordinator=reply.coordinator if reply else None,
        hosts=sorted(hosts if agent.settings.name in hosts else [agent.settings.name, *hosts]),
        peers=peers,
        timestamping=timestamping(agent, now_ns),
        mode=mode,
        utc_bound_ns=segment.utc_bound_at(now_ns) if segment else None,
        clock_steps=agent.system_clock.steps,
        rejected={reason.value: count for reason, count in agent.transport.rejections.counts.items()},
        problems=problems,
        notes=remarks,
        reference=target.reference if target else None,
        ignored_references=list(target.ignored) if target else [],
        incidents=agent.replica.events.open_incidents_of(agent.settings.name),
        incidents_current=agent.reporter.is_current(now_ns),
    )


def peers(agent: Agent, now_ns: int) -> list[Peer]:
    own = agent.own(now_ns)
    links = sorted(agent.links.established, key=lambda link: (link.name, link.is_secondary, link.network))
    return [link.describe(now_ns, own, CORE.reported_window_ns) for link in links]
