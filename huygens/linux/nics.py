"""Reads a network interface's timestamping capabilities, enables them, and opens its clock."""

import errno
import os
import socket
import struct
from typing import NamedTuple

from huygens.linux import _native, ethtool

PTP_PORT = 319  # of event messages
_SIOCSHWTSTAMP, _SIOCGHWTSTAMP = 0x89B0, 0x89B1
_SETTING = struct.Struct("=iii")  # flags, transmit type, receive filter
_TX_SOFTWARE, _ALL_HARDWARE = 0b10, 0b1000101  # SOF_TIMESTAMPING_*
_TX_OFF, _TX_ON = 0, 1
_FILTER_NONE, _FILTER_ALL, _FILTER_SOME, _FILTER_PTP_OVER_UDP, _FILTER_PTP = 0, 1, 2, 6, 12
_FILTERS = _FILTER_ALL, _FILTER_PTP, _FILTER_PTP_OVER_UDP  # that will do, the widest first
_WITHIN = {_FILTER_PTP: range(6, 15), _FILTER_PTP_OVER_UDP: range(6, 9)}  # the filters that each covers
METHODS = "precise", "extended", "basic"  # enum nic_method of ext/host/nic_clock.h


class NicError(Exception):
    """An interface gives no hardware timestamps. The message says why, and how to fix it."""


class NicUnsupported(NicError):
    """The NIC or its driver lacks support, so there is no fix."""


class Capabilities(NamedTuple):
    software_transmit: bool
    clock: str | None  # the device, if the NIC can stamp our probes both ways
    reason: str  # if not, why
    receive_filter: int  # the widest

    @property
    def needs_ptp(self) -> bool:
        return self.receive_filter != _FILTER_ALL


class Nic(NamedTuple):
    name: str
    number: int  # the interface's index
    clock: int  # an open descriptor
    method: str
    capabilities: Capabilities


def capabilities(name: str) -> Capabilities:
    try:
        flags, clock, transmit_types, filters = ethtool.stamp_info(name)
    except OSError as error:
        if error.errno == errno.ENODEV:
            raise NicError(f"there is no interface {name}: check `interface` against `ip link`") from None
        raise NicUnsupported(
            f"{name} does not report its timestamping capabilities: {error.strerror}"
        ) from None
    reason, widest = "", next((each for each in _FILTERS if filters >> each & 1), _FILTER_NONE)
    if flags & _ALL_HARDWARE != _ALL_HARDWARE or clock < 0 or not transmit_types >> _TX_ON & 1:
        reason = f"{name} has no hardware timestamps"
    elif widest == _FILTER_NONE:
        reason = f"{name} stamps neither every arriving packet nor PTP over UDP"
    return Capabilities(bool(flags & _TX_SOFTWARE), None if reason else f"/dev/ptp{clock}", reason, widest)


def switch_on(nic: Nic) -> None:
    """The setting is shared by the whole host, so it is only widened, and stays when the daemon stops."""
    name, widest = nic.name, nic.capabilities.receive_filter
    # A driver may give more than it was asked for, which it calls "some".
    enough = (*_FILTERS, _FILTER_SOME) if nic.capabilities.needs_ptp else (_FILTER_ALL,)
    try:
        flags, transmit, receive = _SETTING.unpack(ethtool.ioctl(name, _SIOCGHWTSTAMP, bytes(_SETTING.size)))
    except OSError as error:
        # Setting it without reading it could turn ptp4l's one-step stamping off.
        raise NicUnsupported(f"{name} does not report its timestamp setting: {error.strerror}") from None
    if transmit != _TX_OFF and receive in enough:
        return
    if widest in _WITHIN and receive not in (_FILTER_NONE, *_WITHIN[widest]):
        raise NicUnsupported(f"another program has set {name} to stamp other packets")
    try:
        # Every one-step type stamps other packets as plain "on" does.
        wanted = _SETTING.pack(flags, transmit or _TX_ON, widest)
        _, transmit, receive = _SETTING.unpack(ethtool.ioctl(name, _SIOCSHWTSTAMP, wanted))
    except PermissionError:
        raise NicError(
            f"switching on {name}'s timestamps needs CAP_NET_ADMIN: run `huygens install` again, as root"
        ) from None
    except OSError as error:
        raise NicUnsupported(f"{name} refuses to stamp probes: {error.strerror}") from None
    if transmit == _TX_OFF or receive not in enough:
        raise NicUnsupported(f"{name} was asked to stamp probes, and set itself to stamp fewer packets")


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
        return Nic(name, index, clock, METHODS[_native.nic_method(clock)], found)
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
