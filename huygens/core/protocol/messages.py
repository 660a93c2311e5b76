"""The messages that travel inside sessions, as MessagePack arrays. See docs/internals/protocol.md.

Adjacent releases interoperate because a field is only ever added last, with a default, and because a
decoder skips trailing fields that it does not know.
"""

import hashlib
import struct
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from huygens._config import MAX_LABELS
from huygens._incidents import GROUP_PATTERN, PROSE_PATTERN, SOURCE_PATTERN
from huygens._types import NAME_PATTERN, NETWORK_PATTERN, Delay, State
from huygens._units import SECOND
from huygens.core.interval import MAX_INTERVAL_S
from huygens.core.protocol.wire import FLOWS, MAX_HOPS, Reject, Rejected

MAX_VALUE = 1 << 62
MAX_SPAN_NS = MAX_VALUE >> 4
MAX_RATE = 0.1
MAX_INCONSISTENT = 16
MAX_FINDINGS = 256
MAX_GAINED = 4
MAX_LISTED_HOSTS = 1024
MAX_NEIGHBOURS = 32
MAX_PROBLEMS = 8
MAX_REFERENCES = 16

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Network = Annotated[str, Meta(pattern=NETWORK_PATTERN)]
Ip = Annotated[str, Meta(pattern=r"\A[0-9a-f:.]{2,45}\Z")]
Addresses = Annotated[tuple[tuple[Network, Ip], ...], Meta(max_length=32)]
Text = Annotated[str, Meta(pattern=r"\A[ -~]{0,1024}\Z")]
Word = Annotated[str, Meta(pattern=r"\A[a-z0-9_]{0,32}\Z")]  # of a set that later releases may add to
Words = Annotated[tuple[Word, ...], Meta(max_length=8)]
Source = Annotated[str, Meta(pattern=SOURCE_PATTERN)]
Prose = Annotated[str, Meta(pattern=PROSE_PATTERN)]
Group = Annotated[str, Meta(pattern=GROUP_PATTERN)]
Flow = Annotated[int, Meta(ge=1, le=FLOWS)]
Seconds = Annotated[int, Meta(ge=1, le=MAX_INTERVAL_S)]
Share = Annotated[float, Meta(ge=0, le=1)]
Whole = Annotated[int, Meta(ge=0, le=MAX_VALUE)]
Signed = Annotated[int, Meta(ge=-MAX_VALUE, le=MAX_VALUE)]
Span = Annotated[int, Meta(ge=0, le=MAX_SPAN_NS)]
Count = Annotated[int, Meta(ge=0, lt=1 << 31)]
Rate = Annotated[float, Meta(ge=-MAX_RATE, le=MAX_RATE)]
LeapSign = Annotated[int, Meta(ge=-1, le=1)]  # 1: a second is inserted at the coming midnight; -1: deleted
Growth = Annotated[float, Meta(ge=0, le=MAX_RATE)]


class _Struct(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class Member(_Struct, frozen=True):
    name: Name
    boot_id: Text
    port: Annotated[int, Meta(ge=1, le=65535)]
    addresses: Addresses  # on the networks that are configured, or else on the route to the coordinators
    subnets: Addresses = ()  # on its other interfaces
    nat_ip: Ip | None = None  # the address that coordinators see, if it is translated
    machine: Whole = 0  # a digest of its MAC address, if it has one

    def is_same_machine(self, other: "Member") -> bool:
        if self.machine and other.machine:
            return self.machine == other.machine
        return not (self.addresses and other.addresses) or not set(self.addresses).isdisjoint(other.addresses)


Neighbours = Annotated[tuple[Member, ...], Meta(max_length=MAX_NEIGHBOURS)]


class Line(_Struct, frozen=True):
    """Another clock against a host's oscillator: it shows `ns` at `raw_ns`, and gains `rate`."""

    raw_ns: Whole
    ns: Whole
    rate: Rate

    def at(self, raw_ns: int) -> int:
        elapsed_ns = raw_ns - self.raw_ns
        return self.ns + elapsed_ns + round(self.rate * elapsed_ns)


class ClockState(_Struct, frozen=True):
    """A host's mesh time, while it is synced or in holdover."""

    timescale: Whole
    line: Line
    error_ns: Span
    bound_ns: Span
    adjusted_ns: Signed | None = None  # how far it has since moved from a solution that is current


class Column(_Struct, frozen=True):
    """Probes' timestamps, as rows that count from these two: see ext/probing/column.h."""

    sequence: Whole = 0
    time_ns: Whole = 0
    rows: bytes = b""


class FlowStamps(_Struct, frozen=True):
    next_sequence: Whole
    stride: Annotated[int, Meta(ge=1, le=8192)]
    sent: Column
    troubled: Annotated[tuple[Flow, ...], Meta(max_length=FLOWS)] = ()  # the receiver's, to be traced again


class Stamps(_Struct, frozen=True, tag=1):
    """Twice a second between neighbours."""

    name: Name
    network: Network
    instance: Whole  # drawn when the daemon starts
    epoch: Whole  # drawn then too, and whenever its oscillator may have jumped
    wanted_ns: Span  # how long the sender will need this link
    next_sequence: Whole
    sent: Column
    arrived: Column
    user_stamps: bool
    clock: ClockState | None
    contradicts: Whole  # the receiver's epoch, if probes contradict the two hosts' bounds; else 0
    can_relay: bool
    nic_uncertainty_ns: Span | None = None  # of reading its NIC's clock, if that can stamp this link
    slowed: bool = False  # it hears nothing from the receiver, and so probes it seldom
    tcp_blocked: bool = False  # its connections to the receiver's TCP port fail
    mtu_probe: Whole = 0  # the number of the last full-size probe that it got
    oscillator: Whole = 0  # like the epoch, but the same after a restart, and so on a clone too
    send_wait_ns: Span = 0  # in its own queue, which comes before a probe's transmit stamp
    to: Whole = 0  # the receiver's id, since its address may have gone to another host
    tcp_works: bool | None = None  # whether its last connection to the receiver's TCP port did
    stride: Annotated[int, Meta(ge=1, le=1024)] = 1  # rounds a train; more than 1 on a secondary link
    flows: FlowStamps | None = None  # None if it takes no flow probes, nor the messages that go with them
    stale_clock: ClockState | None = None  # in place of `clock`, while it is unsynced for want of solutions
    is_content: bool = False  # it can do with half of the probes
    is_halved: bool = False  # it sends half of them
    ptp_uncertainty_ns: Span | None = None  # in place of `nic_uncertainty_ns`, if it stamps only PTP frames


class SolutionId(_Struct, frozen=True):
    """The last solution that a host followed."""

    timescale: Whole
    solved_ns: Whole
    electorate: Count


class Reference(_Struct, frozen=True):
    rank: Count
    system: Line
    error_ns: Span | None  # from UTC; None if nobody vouches for it
    leap: LeapSign = 0


class Falseticker(_Struct, frozen=True):
    name: Name
    outvoted_by: Name | None  # the reference that was followed in its place
    jumped: bool  # it left mesh time by more than its own stated errors allow


class Tracking(_Struct, frozen=True):
    """What a leader remembers of the references. Some hosts echo it, so that the next leader has it too."""

    followed: Name | None = None  # the last reference that mesh time was steered toward
    fell_back: bool = False  # it is on its way there from another, which that one agreed with
    error_ns: Span | None = None  # of mesh time from UTC, if it were left to run; None if never known
    away_since_ns: Whole | None = None  # when mesh time was last close to the reference that it follows
    steered: Rate = 0.0  # all that has been added to mesh time's rate since the timescale began
    usual: Rate = 0.0  # the same, as it was before any correction that is under way
    room: tuple[Rate, Rate] | None = None  # the least and most that it may become, for hosts in holdover
    leap_ns: Whole = 0  # the last midnight for which a leap second was announced
    smear_ns: Signed = 0  # UTC less mesh time, while a leap second is smeared
    falsetickers: Annotated[tuple[Falseticker, ...], Meta(max_length=MAX_REFERENCES)] = ()


class Leap(_Struct, frozen=True):
    """How to get unsmeared UTC from mesh time, around a leap second."""

    sign: LeapSign
    smear: Line | None  # UTC against mesh time; None while the references take the leap
    margin_ns: Span | None  # as a target's, but of that line


# The rows that reports carry as bytes. `rows` has their fields.
EDGE_ROW = struct.Struct("<qqqd6f")
CALM_FLOWS_ROW = struct.Struct("<qB")


class Path(_Struct, frozen=True):
    """The fields of a Delay."""

    src: Name
    dst: Name
    network: Network
    min_ns: Signed | None
    p50_ns: Signed | None
    p99_ns: Signed | None
    max_ns: Signed | None
    error_ns: Whole | None
    bound_ns: Whole | None
    loss: Share
    sent: Whole
    samples: Whole
    window_ns: Whole
    age_ns: Whole

    def as_delay(self) -> Delay:
        return Delay(*msgspec.structs.astuple(self))


class ClockSummary(_Struct, frozen=True):
    """What a host's clock is doing, for people on other hosts to see."""

    state: State
    error_ns: Span
    offset_ns: Signed
    bound_ns: Span = 0


class Silence(StrEnum):
    NEW = "new"  # too early to say anything
    STOPPED = "stopped"  # the daemon said goodbye, and the kernel answers
    QUIET = "quiet"  # the same without a goodbye
    LOST = "lost"  # neither answers
    DEAD = "dead"  # nor has for long enough
    UNCHECKED = "unchecked"  # this host cannot send a TCP probe: its own link may be down


LOST_OR_DEAD = Silence.LOST, Silence.DEAD


class LinkFinding(_Struct, frozen=True):
    """What a host finds wrong with one of its links. See docs/guides/failure-detection.md."""

    peer: Name
    network: Network
    silence: Word = ""  # a Silence, if no probes come
    silent_ns: Span = 0  # since the last probe
    unresponsive_ns: Span = 0  # since the last sign of life, from the daemon or its kernel
    everywhere: bool = False  # every other link to that peer is silent too
    qualified: bool = False  # the kernel check worked while the peer was healthy
    lapsed: bool = False  # it was lost a moment ago
    causes: Words = ()  # of degradation on the path from the peer; "mtu" is on the path to it
    loss: Share = 0.0
    delay_ns: Signed | None = None
    baseline_ns: Signed | None = None
    error_ns: Whole | None = None
    unanswered_ns: Span = 0  # since its kernel last answered
    check_failed: bool = False  # the last kernel check that was made while the peer was healthy
    full_queue: bool | None = None  # whether one explains the loss; if None, a "delay" is taken to
    departed: bool = False  # the peer said goodbye
    mtu_varies: bool = False  # full-size probes do pass on other routes


class Position(_Struct, frozen=True, order=True):
    """A place in the history of the incident log. Each leader that takes over begins a higher term."""

    term: Whole = 0
    serial: Whole = 0


class HealthReport(_Struct, frozen=True, tag=8):
    """Part of every report; and sent alone, to every coordinator, when a neighbour is lost."""

    name: Annotated[str, Meta(max_length=253)]  # it counts only if it is a member's
    instance: Whole
    number: Whole  # rises, so that one that is overtaken is ignored
    position: Position
    current: bool  # it hears a leader
    watched: bool  # a program there waits for events
    stalled: bool
    steady: Count  # neighbours that it hears without a break
    findings: Annotated[tuple[LinkFinding, ...], Meta(max_length=MAX_FINDINGS)]
    tcp_open: bool | None = None  # to its neighbours, as they say
    secondary_links: Annotated[tuple[tuple[Network, Count], ...], Meta(max_length=MAX_FINDINGS)] = ()


Figure = (
    Signed
    | Annotated[float, Meta(ge=-1e18, le=1e18)]
    | Prose
    | Annotated[tuple[Name, ...], Meta(max_length=16)]
)
Figures = Annotated[dict[Word, Figure], Meta(max_length=16)]


class Incident(_Struct, frozen=True):
    """An incident, as it last changed."""

    id: Whole
    kind: Word
    opened: Whole  # the incident log's serial then
    serial: Whole
    since_ns: Whole
    host: Name | None = None
    boot_id: Text | None = None
    peer: Name | None = None
    network: Network | None = None
    direction: Word | None = None
    source: Source | None = None
    causes: Words = ()
    evidence: Figures = {}
    until_ns: Whole | None = None  # when a drain ends by itself
    resolution: Word | None = None
    changed_ns: Whole | None = None  # mesh time of this change, on the leader that made it
    member: Member | None = None  # of a silent host, for a later leader that never heard it
    tcp_open: bool = False  # likewise: its TCP port worked
    parent: Whole | None = None
    hop: tuple[Ip, Ip] | None = None
    switch: Ip | None = None
    group: Group | None = None
    hosts: Annotated[tuple[Name, ...], Meta(max_length=MAX_LISTED_HOSTS)] = ()


class LogUpdate(_Struct, frozen=True, tag=9):
    """The incidents that changed after `base`, as far as `reaches`. A base of zeros starts the log anew."""

    leader: Name
    from_leader: bool  # the leader itself sends it, so it is current
    base: Position
    reaches: Position
    latest: Whole  # the sender's last serial
    floor: Whole  # resolved incidents up to this serial are no longer kept
    open: Count
    incidents: tuple[Incident, ...] = ()


class Report(_Struct, frozen=True, tag=2):
    """From every host to every coordinator, usually once a second."""

    member: Member
    instance: Whole
    epoch: Whole
    raw_ns: Whole
    solution_id: SolutionId | None
    line: Line | None  # mesh time at raw_ns, if the host has any worth keeping
    synced: bool
    bound_ns: Span  # if there has been no solution after its own
    reference: Reference | None
    edges: bytes
    paths: bytes  # a list of Path, which a coordinator passes on unread; no bytes if the last list stands
    neighbours_digest: Whole
    rank: Count = 0  # the receiver's place in the sender's list
    vote: bool = False
    relayed: bool = False
    inconsistent: Annotated[
        tuple[Name, ...], Meta(max_length=MAX_INCONSISTENT)
    ] = ()  # neighbours whose links disagree with the mesh
    clock_summary: ClockSummary | None = None
    health: HealthReport | None = None
    tracking: Tracking | None = None  # from the solution in `solution_id`
    holdover_ns: Span = 67 * SECOND  # for how long after a solution its bound counts on a steady mesh
    rate_error: Growth = 0.0  # of its line
    restarted: bool = False  # its `solution_id` is that of an earlier daemon, which may have said goodbye
    gained_ips: Annotated[tuple[Ip, ...], Meta(max_length=MAX_GAINED)] = ()  # it may move to one of these
    knows_left: bool = False  # the kind `host_left`
    labels: Annotated[tuple[Group, ...], Meta(max_length=MAX_LABELS)] = ()
    calm_flows: bytes = b""  # CALM_FLOWS rows
    flows: bytes = b""  # FLOW_COUNTS rows
    interval_s: Seconds = 1  # until its next report, at most

    @property
    def shown_bound_ns(self) -> int:
        """The bound that programs on that host see."""
        return max(self.bound_ns, self.clock_summary.bound_ns if self.clock_summary else 0)


class Brief(_Struct, frozen=True, tag=17):
    """In a large mesh, in place of a report that differs from the last full one only in these."""

    since: Whole  # the number of the first health report that came with all its other fields
    health: HealthReport
    raw_ns: Whole
    timescale: Whole
    solved_ns: Whole
    electorate: Count
    line_ns: Whole
    line_rate: Rate
    bound_ns: Span
    rate_error: Growth
    shown_error_ns: Span
    shown_offset_ns: Signed
    shown_bound_ns: Span
    edges: bytes
    paths: bytes
    calm_flows: bytes
    flows: bytes


class Target(_Struct, frozen=True):
    """The line that one host's mesh time should follow."""

    solution_id: SolutionId
    line: Line
    bound_ns: Span  # at evidence_ns on the host's oscillator; it grows by `drift` from there
    evidence_ns: Signed
    drift: Growth
    error_ns: Span
    error_rate: Growth
    utc_margin_ns: Span | None
    reference: Name | None = None  # the one that mesh time follows
    utc_drift: Growth = 0.0  # how far the line's rate may be from UTC's, beyond `drift`
    tracking: Tracking | None = None
    ignored: Annotated[tuple[Name, ...], Meta(max_length=MAX_REFERENCES)] = ()  # running references
    leap: Leap | None = None
    reference_ahead_ns: Signed = 0  # of mesh time
    acceleration: Growth = 0.0  # by how much a large correction may change the rate in the next solution


class Reply(_Struct, frozen=True, tag=3):
    """A coordinator's answer to a report."""

    to: Name
    coordinator: Name
    instance: Whole
    able: bool  # it hears enough hosts to lead
    leading: bool
    can_relay: bool
    hosts: Count
    membership_digest: Whole
    problems: Annotated[tuple[Text, ...], Meta(max_length=MAX_PROBLEMS)] = ()
    target: Target | None = None
    neighbours: Neighbours | None = None
    neighbours_digest: Whole = 0
    relayed: bool = False
    log_update: LogUpdate | None = None
    minority: bool = False  # this coordinator hears a minority of the running hosts
    clash: bool = False  # another running host has the receiver's name
    seen_as: Ip | None = None  # where the receiver's reports come from
    routes_digest: Whole | None = None  # of the receiver's routes, as it has them; None if it takes none
    interval_s: Seconds = 1  # between its replies, and between the reports that it asks for
    full_number: Whole = 0  # of the health report in the receiver's last full report; 0 if it takes no Brief


class Forward(_Struct, frozen=True, tag=4):
    """Asks the receiver to pass a report to its leader, whom the sender cannot reach."""

    report: Report


class Goodbye(_Struct, frozen=True, tag=5):
    name: Name
    instance: Whole
    solution_id: SolutionId | None


class PathQuestion(_Struct, frozen=True):
    src: Name
    dst: Name
    network: Network | None
    window_ns: Span
    other: Member | None = None  # the far end, added by the coordinator that passes the question on
    about: Literal["delay", "flows", "hops"] = "delay"  # the last is for the sender to answer


Subject = Literal["hosts", "paths", "clocks", "members", "fabric"]


class Query(_Struct, frozen=True, tag=6):
    id: Whole
    question: PathQuestion | Subject
    edition: Whole = 0  # 0 asks for the newest
    page: Count = 0


class Answer(_Struct, frozen=True, tag=7):
    id: Whole
    outcome: Literal["ok", "pending", "unknown", "unavailable"]
    data: bytes = b""
    reason: Text = ""
    edition: Whole = 0
    page: Count = 0
    pages: Count = 1


class Catchup(_Struct, frozen=True, tag=10):
    """Asks for a log update."""

    position: Position


class Command(_Struct, frozen=True, tag=11):
    """From an operator to the leader. The Answer's edition is the log's serial once it is carried out."""

    id: Whole
    verb: Literal["drain", "undrain", "forget"]
    host: Name
    source: Source | None = None
    reason: Prose = ""
    ttl_ns: Span | None = None


class MtuProbe(_Struct, frozen=True, tag=12):
    """Travels in a datagram that fills the MTU."""

    name: Name
    network: Network
    number: Whole


class FlowChoice(_Struct, frozen=True, tag=14):
    """Asks a neighbour to move its coded pairs and its messages to another flow."""

    name: Name
    network: Network
    flow: Flow


class TraceProbe(_Struct, frozen=True, tag=15):
    """Leaves with a low TTL. If it arrives all the same, it is sent back."""

    name: Name
    network: Network
    flow: Flow
    ttl: Annotated[int, Meta(ge=1, le=MAX_HOPS + 1)]
    has_arrived: bool = False


class PathRoutes(_Struct, frozen=True):
    """A row of MAX_HOPS little-endian 16-bit words for each flow.

    0 is a hop that is not known, -1 is beyond the last hop, and the rest number the addresses from 1.
    """

    peer: Name
    network: Network
    hops: Annotated[bytes, Meta(min_length=2 * FLOWS * MAX_HOPS, max_length=2 * FLOWS * MAX_HOPS)]


class Routes(_Struct, frozen=True, tag=16):
    """The hops of a host's outbound flows, for a coordinator that lacks them."""

    name: Name
    instance: Whole
    digest: Whole
    addresses: tuple[Ip, ...]
    paths: Annotated[tuple[PathRoutes, ...], Meta(max_length=MAX_FINDINGS)]


Message = (
    Stamps | Report | Reply | Forward | Goodbye | Query | Answer
    | HealthReport | LogUpdate | Catchup | Command | MtuProbe
    | Brief | FlowChoice | TraceProbe | Routes
)  # fmt: skip

encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(Message)


def decode(data: bytes) -> Message:
    try:
        message: Message = _decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Rejected(Reject.MALFORMED) from None
    return message


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) >> 2


def host_id(name: str) -> int:
    return digest(name.encode())


def path_id(src: str, dst: str, network: str) -> int:
    return digest(f"{src} {dst} {network}".encode())


def text(words: str) -> str:
    """Makes any words fit a Text field."""
    return "".join(letter if " " <= letter <= "~" else "?" for letter in words[:1024])


def span(ns: int) -> int:
    """Makes any duration fit a Span field."""
    return min(max(ns, 0), MAX_SPAN_NS)
