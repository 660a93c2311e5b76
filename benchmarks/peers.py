"""Debian's chronyd and ptp4l on a lab's hosts, following the first host and touching no clock."""

import contextlib
import functools
import math
import shutil
import socket
import struct
import subprocess
import sys
import time

import numpy as np

from benchmarks.lab import address
from benchmarks.report import FOLDER
from huygens._units import SECOND, US

_PACKAGES = {"chronyd": "chrony", "ptp4l": "linuxptp", "serf": "serf"}


@functools.cache
def program(name):
    """The one on the PATH, or else Debian's: unpacked and not installed, so that no service starts."""
    folder = FOLDER.absolute() / "peers"
    unpacked = f"{folder}/usr/sbin:{folder}/usr/bin"
    if found := shutil.which(name) or shutil.which(name, path=unpacked):
        return found
    folder.mkdir(parents=True, exist_ok=True)
    try:
        subprocess.run(["apt-get", "download", _PACKAGES[name]], cwd=folder, check=True, capture_output=True)
        subprocess.run(["dpkg", "-x", max(folder.glob(f"{_PACKAGES[name]}_*.deb")), folder], check=True)
    except (OSError, subprocess.CalledProcessError):
        print(f"This benchmark needs {name} on the PATH, or `apt-get update` to have run.", file=sys.stderr)
        sys.exit(2)
    return shutil.which(name, path=unpacked)


def _asker(path):
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    sock.bind(str(path))
    sock.settimeout(2)
    return sock


class Chrony:
    """Each client runs three tunings at once, all with 128 interleaved exchanges a second."""

    PORTS = "123"
    TUNINGS = {  # noqa: RUF012
        "quickest fifth": "maxdelayquant 0.2 minsamples 64",
        "median of 5": "filter 5",
        "median of 31": "filter 31",
    }
    _SOURCE = "minpoll -7 maxpoll -7 xleave maxdelay 0.00002"
    _TRACKING = struct.pack("!BB2xH98x", 6, 1, 33)  # protocol version, a request, its number
    _DATED_WITHIN_NS = 300 * US

    def __init__(self, lab):
        self._lab, self._rows = lab, []
        self._start(0, 0, "local stratum 1", "allow all")
        for index in range(1, len(lab.daemons)):
            for number, options in enumerate(self.TUNINGS.values()):
                self._start(index, number, f"server {address(1)} {self._SOURCE} {options}", "port 0")
        self.socket = _asker(lab.fleet.folder / "ask-chrony")

    def _folder(self, index, number):
        return self._lab.daemons[index].folder / f"chrony{number}"

    def _start(self, index, number, *role):
        (folder := self._folder(index, number)).mkdir(mode=0o750)
        files = [f"bindcmdaddress {folder}/socket", f"pidfile {folder}/pid", "cmdport 0"]
        self._lab.start(index, program("chronyd"), "-x", "-d", "-u", "root", *role, *files)

    def client_pid(self):
        """Of the first tuning, on the last host."""
        return int((self._folder(-1, 0) / "pid").read_text())

    def sample(self):
        clients = range(1, len(self._lab.daemons))
        self._rows.append(
            [[self._error_ns(index, number) for index in clients] for number in range(len(self.TUNINGS))]
        )

    def _error_ns(self, index, number):
        took_ns = math.inf
        while took_ns > self._DATED_WITHIN_NS:
            started_ns = time.time_ns()
            self.socket.sendto(self._TRACKING, str(self._folder(index, number) / "socket"))
            packed = int.from_bytes(self.socket.recv(512)[68:72], signed=True)
            took_ns = time.time_ns() - started_ns
        # The correction still to be made, in seconds: 7 bits of exponent above 25 of mantissa, both signed.
        exponent, mantissa = packed >> 25, (packed + (1 << 24)) % (1 << 25) - (1 << 24)
        return math.ldexp(mantissa, exponent - 25) * SECOND + self._lab.ahead_ns(
            index, started_ns + took_ns // 2
        )

    def errors_ns(self):
        """By tuning: a row an instant, and a column a client."""
        return dict(zip(self.TUNINGS, np.array(self._rows).swapaxes(0, 1), strict=True))


class Ptp:
    """Unicast, 64 exchanges a second, software stamps, free-running.

    A free-running ptp4l has no servo to smooth its offsets, so a line through the latest ones stands in.
    """

    PORTS = "319-320"
    _SETTINGS = """\
[global]
time_stamping software
free_running 1
logSyncInterval -6
logMinDelayReqInterval -6
logAnnounceInterval -2
announceReceiptTimeout 10
delay_filter_length 128
tx_timestamp_timeout 100
inhibit_multicast_service 1
uds_address {socket}
"""
    _SERVER = "masterOnly 1\nunicast_listen 1\n[eth0]\n"
    _CLIENT = (
        "slaveOnly 1\n[unicast_master_table]\ntable_id 1\nlogQueryInterval 0\nUDPv4 {server}\n"
        "[eth0]\nunicast_master_table 1\n"
    )
    # A management message to every port, that gets TIME_STATUS_NP.
    _STATUS = struct.pack("!BBH28xBB10s4xHHH", 0x0D, 2, 54, 4, 0x7F, b"\xff" * 10, 1, 2, 0xC000)
    _LINES_S = 1, 2, 4, 8

    def __init__(self, lab):
        self._lab, self._offsets = lab, [{} for _ in lab.daemons]
        for index, daemon in enumerate(lab.daemons):
            settings = self._SETTINGS + (self._CLIENT if index else self._SERVER)
            (daemon.folder / "ptp.conf").write_text(
                settings.format(socket=daemon.folder / "ptp", server=address(1))
            )
            lab.start(index, program("ptp4l"), "-q", "-m", "-f", daemon.folder / "ptp.conf")
        self.socket = _asker(lab.fleet.folder / "ask-ptp")

    def sample(self):
        for index, daemon in enumerate(self._lab.daemons[1:], 1):
            with contextlib.suppress(TimeoutError):
                self.socket.sendto(self._STATUS, str(daemon.folder / "ptp"))
                offset_ns, arrived_ns = struct.unpack_from("!qq", self.socket.recv(512), 54)
                if arrived_ns:
                    self._offsets[index][arrived_ns] = offset_ns

    def errors_ns(self, instants_ns):
        """By the length of the line: a row an instant, and a column a client."""
        clients = range(1, len(self._offsets))
        return {
            f"a line of {line_s} s": np.column_stack(
                [self._host_errors_ns(each, instants_ns, line_s) for each in clients]
            )
            for line_s in self._LINES_S
        }

    def _host_errors_ns(self, index, instants_ns, line_s):
        arrived_ns, offsets_ns = np.array(list(self._offsets[index].items()), np.int64).reshape(-1, 2).T
        errors = []
        for true_ns in instants_ns:
            ago_s = (self._lab.kernels[index].system_ns(true_ns) - arrived_ns) / SECOND
            recent = (ago_s >= 0) & (ago_s < line_s)
            guess_ns = np.polyfit(ago_s[recent], offsets_ns[recent], 1)[1] if recent.sum() > 2 else np.nan
            errors.append(self._lab.ahead_ns(index, true_ns) - guess_ns)
        return errors
