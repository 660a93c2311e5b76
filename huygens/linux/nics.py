"""Reads a network interface's timestamping capabilities, enables them, and opens its clock."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from typing import NamedTuple

from huygens.linux import _native

_SIOCETHTOOL, _SIOCSHWTSTAMP, _SIOCGHWTSTAMP = 0x8946, 0x89B0, 0x89B1
_ETHTOOL_GET_TS_INFO = 0x41
_TS_INFO = struct.Struct("=IIiI12xI12x")  # command, capabilities, clock, transmit types, receive filters
_SETTING = struct.Struct("=iii")  # flags, transmit type, receive filter
_TX_SOFTWARE, _ALL_HARDWARE = 0b10, 0b1000101  # SOF_TIMESTAMPING_*
_TX_OFF, _TX_ON, _FILTER_ALL = 0, 1, 1
METHODS = "precise", "extended", "basic"  # enum nic_method of ext/host/nic_clock.h


class NicError(Exception):
    """An interface gives no hardware timestamps. The message says why, and how to fix it."""


class NicUnsupported(NicError):
    """The NIC or its driver lacks support, so there is no fix."""


class Capabilities(NamedTuple):
    software_transmit: bool
    clock: str | None  # the device, if the NIC can stamp our probes both ways
    reason: str  # if not, why


class Nic(NamedTuple):
    name: str
    number: int  # the interface's index
    clock: int  # an open descriptor
    method: str


def _ioctl(name: str, request: int, data: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(data, len(data))
    ifreq = struct.pack("16sP", name.encode(), ctypes.addressof(buffer)).ljust(40, b"\0")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        fcntl.ioctl(sock, request, ifreq)
    return buffer.raw


def capabilities(name: str) -> Capabilities:
    try:
        answer = _ioctl(name, _SIOCETHTOOL, _TS_INFO.pack(_ETHTOOL_GET_TS_INFO, 0, 0, 0, 0))
    except OSError as error:
        if error.errno == errno.ENODEV:
            raise NicError(f"there is no interface {name}: check `interface` against `ip link`") from None
        raise NicUnsupported(
            f"{name} does not report its timestamping capabilities: {error.strerror}"
        ) from None
    _, flags, clock, transmit_types, filters = _TS_INFO.unpack(answer)
    reason = ""
    if flags & _ALL_HARDWARE != _ALL_HARDWARE or clock < 0 or not transmit_types >> _TX_ON & 1:
        reason = f"{name} has no hardware timestamps"
    elif not filters >> _FILTER_ALL & 1:
        reason = f"{name} stamps only some kinds of arriving packet, such as PTP's"
    return Capabilities(bool(flags & _TX_SOFTWARE), None if reason else f"/dev/ptp{clock}", reason)


def switch_on(name: str) -> None:
    """The setting is shared by the whole host, so it is only widened, and stays when the daemon stops."""
    try:
        flags, transmit, receive = _SETTING.unpack(_ioctl(name, _SIOCGHWTSTAMP, bytes(_SETTING.size)))
    except OSError as error:
        # Setting it without reading it could turn ptp4l's one-step stamping off.
        raise NicUnsupported(f"{name} does not report its timestamp setting: {error.strerror}") from None
    if transmit != _TX_OFF and receive == _FILTER_ALL:
        return
    try:
        # Every one-step type stamps other packets as plain "on" does.
        wanted = _SETTING.pack(flags, transmit or _TX_ON, _FILTER_ALL)
        _, transmit, receive = _SETTING.unpack(_ioctl(name, _SIOCSHWTSTAMP, wanted))
    except PermissionError:
        raise NicError(
            f"switching on {name}'s timestamps needs CAP_NET_ADMIN: run `huygens install` again, as root"
        ) from None
    except OSError as error:
        raise NicUnsupported(f"{name} refuses to stamp every packet: {error.strerror}") from None
    if transmit == _TX_OFF or receive != _FILTER_ALL:
        raise NicUnsupported(f"{name} was asked to stamp every packet, and set itself to stamp fewer")


def open_nic(name: str) -> Nic:
    """Changes nothing. The caller closes the clock."""
    found = capabilities(name)
    if not found.clock:
        raise NicUnsupported(found.reason)
    try:
        index, clock = socket.if_nametoindex(name), os.open(found.clock, os.O_RDONLY | os.O_CLOEXEC)
    except OSError as error:
        raise NicError(
            f"{name}'s clock, {found.clock}, cannot be opened: {error.strerror}. "
            "Run `huygens install` again, as root, or let the daemon's user read it"
        ) from None
    try:
        return Nic(name, index, clock, METHODS[_native.nic_method(clock)])
    except OSError as error:
        os.close(clock)
        raise NicError(f"{name}'s clock, {found.clock}, cannot be read: {error.strerror}") from None


def is_current(nic: Nic) -> bool:
    """False once a driver has been reloaded, which invalidates the old clock."""
    try:
        _native.nic_method(nic.clock)
        return socket.if_nametoindex(nic.name) == nic.number
    except OSError:
        return False
