"""The daemon's UDP port, with a socket for messages and one for probes, and its other source ports."""

import contextlib
import errno
import functools
import os
import secrets
import socket
import struct
from collections.abc import Sequence

from huygens._config import Endpoint
from huygens.core.probing.records import Batch, Hop
from huygens.core.probing.sender import QueueTrains
from huygens.core.protocol import wire
from huygens.core.protocol.address import Route
from huygens.core.protocol.transport import Send
from huygens.linux import _native
from huygens.linux.nics import PTP_PORT, Nic, NicError

_IP_PKTINFO, _IP_MTU, _IPV6_MTU = 8, 14, 24
_IP_BIND_ADDRESS_NO_PORT = 24
_LARGEST_MTU = 9216  # loopback has more than any switch
_SO_MEMINFO, _MEMINFO = 55, struct.Struct("=32xI")  # SK_MEMINFO_DROPS
# SO_TIMESTAMPING, with SOF_TIMESTAMPING_TX_HARDWARE and _TX_SOFTWARE
_BOTH_TRANSMIT_STAMPS = socket.SOL_SOCKET, 37, struct.pack("=I", 0b11)
_SOFTWARE_TRANSMIT_STAMP = socket.SOL_SOCKET, 37, struct.pack("=I", 0b10)
_ECT = 0b10  # as RoCE's packets have. A switch marks those when its queue grows, and drops others.
_HOP = struct.Struct("B16s16s")  # as in ext/host/flows.h
_SEND_TRIES = 3
_TTL, _TRAFFIC_CLASS = (socket.IP_TTL, socket.IPV6_HOPLIMIT), (socket.IP_TOS, socket.IPV6_TCLASS)
_MAPPED = "::ffff:"
_ROUTES_KEPT = 130_000  # a whole mesh: its hosts take turns, so a smaller cache would never hit
_BUFFER_BYTES = 8 << 20  # the kernel caps this at net.core.rmem_max and wmem_max


def bound_socket(endpoint: Endpoint, kind: socket.SocketKind, *, shared: bool = False) -> socket.socket:
    """A non-blocking socket. `[::]` takes IPv4 too, and only that where IPv6 is switched off."""
    family, _, _, _, address = socket.getaddrinfo(*endpoint, type=kind, flags=socket.AI_NUMERICHOST)[0]
    try:
        sock = socket.socket(family, kind)
    except OSError as error:
        if error.errno == errno.EAFNOSUPPORT and endpoint.host == "::":
            return bound_socket(Endpoint("0.0.0.0", endpoint.port), kind, shared=shared)
        raise
    try:
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if kind == socket.SOCK_STREAM:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        sock.setblocking(False)
        sock.bind(address)
    except OSError:
        sock.close()
        raise
    return sock


def socket_toward(route: Route, kind: socket.SocketKind) -> socket.socket:
    """A non-blocking socket that has begun to connect, from the route's own address."""
    is_ipv6 = ":" in route.remote
    scope = (0, route.interface) if is_ipv6 else ()
    sock = socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    try:
        sock.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
        sock.bind((route.local, 0, *scope))
        if (error := sock.connect_ex((route.remote, route.port, *scope))) not in (0, errno.EINPROGRESS):
            raise OSError(error, os.strerror(error))
    except OSError:
        sock.close()
        raise
    return sock


def _largest_datagram(route: Route) -> int:
    """By the kernel's path MTU. A router that reports a lower MTU is not a black hole."""
    with socket_toward(route, socket.SOCK_DGRAM) as sock:
        if sock.family == socket.AF_INET6:
            return min(sock.getsockopt(socket.IPPROTO_IPV6, _IPV6_MTU), _LARGEST_MTU) - 48
        return min(sock.getsockopt(socket.IPPROTO_IP, _IP_MTU), _LARGEST_MTU) - 28


class Port:
    """Probes have a socket of their own, so they wake no thread and other traffic cannot displace them."""

    def __init__(self, listen: Endpoint) -> None:
        self._listen, self._has_nics, self._uses_ptp = listen, False, False
        self._ptp: socket.socket | None = None
        # Sharing the port would also share it with a second daemon, so first see that it is free.
        bound_socket(listen, socket.SOCK_DGRAM).close()
        with contextlib.ExitStack() as undo:
            self._socket = undo.enter_context(bound_socket(listen, socket.SOCK_DGRAM, shared=True))
            self._is_ipv6 = self._socket.family == socket.AF_INET6
            self._flows = [self._socket] + [
                undo.enter_context(bound_socket(Endpoint(listen.host, 0), socket.SOCK_DGRAM))
                for _ in range(wire.FLOWS)
            ]
            with bound_socket(listen, socket.SOCK_DGRAM, shared=True) as probes:
                for sock in (self._socket, probes):
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
                _native.split_port(probes.fileno(), int.from_bytes(wire.header(wire.DatagramKind.PROBE)))
                fds = b"".join(struct.pack("=i", each.fileno()) for each in (probes, *self._flows[1:]))
                self._prober = _native.Prober(fds, wire.ROUND_NS, secrets.randbits(64))
            undo.callback(self._prober.close)
            if self._is_ipv6:
                self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
            else:
                self._socket.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
            undo.pop_all()

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._prober.close()
        for sock in filter(None, (*self._flows, self._ptp)):
            sock.close()

    @property
    def messages_dropped(self) -> int:
        """How many datagrams were dropped because the message socket was full."""
        with contextlib.suppress(OSError, struct.error):  # before Linux 4.12
            info = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
            return int(_MEMINFO.unpack(info)[0])
        return 0

    def send(self, send: Send) -> None:
        """A failed send counts as packet loss. On a flow, it may be an earlier packet's ICMP error."""
        try:
            name, control = _addressing(send.route, self._is_ipv6)
            datagram = (
                send.datagram.ljust(_largest_datagram(send.route), b"\0") if send.fills_mtu else send.datagram
            )
        except OSError:
            return
        if send.ttl:
            control += _ancillary(*_header_field(send.route, _TTL, send.ttl))
        fd, tries = self._flows[send.flow].fileno(), _SEND_TRIES if send.flow else 1
        while not _native.send_datagram(fd, datagram, name, control) and (tries := tries - 1):
            pass

    def receive(self, limit: int) -> list[tuple[Route, bytes]]:
        """What has come, or about so many datagrams of it."""
        return _native.receive_datagrams(self._socket.fileno(), limit, Route)

    def listen_for_ptp(self, nic_name: str) -> None:
        """A PTP daemon that starts later can still bind the port, and on its own interface it comes first."""
        try:
            self._ptp = self._ptp or bound_socket(Endpoint(self._listen.host, PTP_PORT), socket.SOCK_DGRAM)
        except OSError as error:
            fix = "stop the program that has it"
            if isinstance(error, PermissionError):
                fix = "that needs CAP_NET_BIND_SERVICE, so run `huygens install` again, as root"
            raise NicError(
                f"{nic_name} stamps only PTP frames, and UDP port {PTP_PORT} cannot be opened: {fix}"
            ) from None
        self._ptp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._ptp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)

    def use_nics(self, nics: Sequence[Nic]) -> None:
        packed = b"".join(struct.pack("=Ii", nic.number, nic.clock) for nic in nics)
        self._prober.use_nics(packed, self._ptp.fileno() if self._ptp else -1)
        self._has_nics, self._uses_ptp = bool(nics), any(nic.capabilities.needs_ptp for nic in nics)

    def queue_trains(self, batch: QueueTrains) -> None:
        route = batch.route._replace(port=PTP_PORT) if batch.in_ptp else batch.route
        name, control = _destination(route, self._is_ipv6, batch.asks_nic, batch.flow > 0, batch.dscp)
        self._prober.feed(
            batch.stream,
            name,
            control,
            batch.asks_nic,
            batch.in_ptp,
            batch.flow,
            batch.stride,
            batch.first_train,
            batch.trains,
        )

    def end(self, stream: int) -> None:
        self._prober.end(stream)

    @property
    def alarm(self) -> int:
        """An eventfd, readable once the probes of an expected session have stopped."""
        return self._prober.alarm()

    def expect(self, sessions: Sequence[int]) -> None:
        self._prober.expect(struct.pack(f"!{len(sessions)}I", *sessions))

    def drain(self) -> Batch:
        records, rounds, send_errors, dropped, uncertainty_ns = self._prober.drain()
        hops = tuple(
            Hop(flow, _ip(destination), _ip(router))
            for flow, destination, router in _HOP.iter_unpack(self._prober.take_hops())
        )
        nic_uncertainty_ns = uncertainty_ns if self._has_nics else None
        return Batch(records, rounds, send_errors, dropped, nic_uncertainty_ns, hops, self._uses_ptp)


def _ip(packed: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET6, packed).removeprefix(_MAPPED)


def _header_field(route: Route, options: tuple[int, int], value: int) -> tuple[int, int, bytes]:
    """The ancillary item that sets one. A socket of either family goes by the destination's."""
    is_ipv6 = ":" in route.remote
    return socket.IPPROTO_IPV6 if is_ipv6 else socket.IPPROTO_IP, options[is_ipv6], struct.pack("=i", value)


def _ancillary(level: int, kind: int, data: bytes) -> bytes:
    item = struct.pack("@Nii", socket.CMSG_LEN(len(data)), level, kind) + data
    return item.ljust(socket.CMSG_SPACE(len(data)), b"\0")


@functools.lru_cache(maxsize=_ROUTES_KEPT)
def _addressing(route: Route, is_ipv6: bool) -> tuple[bytes, bytes]:
    """sendmsg's sockaddr, and the ancillary item that pins the source."""
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    local, remote = (
        socket.inet_pton(family, _MAPPED + ip if is_ipv6 and ":" not in ip else ip)
        for ip in (route.local, route.remote)
    )
    name, interface = (
        struct.pack("=H", family) + struct.pack("!H", route.port),
        struct.pack("=I", route.interface),
    )
    if is_ipv6:
        return name + bytes(4) + remote + interface, _ancillary(
            socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, local + interface
        )
    return name + remote + bytes(8), _ancillary(socket.IPPROTO_IP, _IP_PKTINFO, bytes(4) + local + bytes(4))


@functools.lru_cache(maxsize=1024)
def _destination(
    route: Route, is_ipv6: bool, asks_nic: bool, asks_kernel: bool, dscp: int
) -> tuple[bytes, bytes]:
    """The same, for probes."""
    name, control = _addressing(route, is_ipv6)
    if dscp:
        control += _ancillary(*_header_field(route, _TRAFFIC_CLASS, dscp << 2 | _ECT))
    if asks_nic or asks_kernel:
        control += _ancillary(*(_BOTH_TRANSMIT_STAMPS if asks_nic else _SOFTWARE_TRANSMIT_STAMP))
    return name, control
