"""One guest's life, in order: install, steer, restart, freeze, feed chronyd, be a reference, uninstall."""

import json
import re
import subprocess
import sys
import time

import pytest

from huygens._units import MS, SECOND
from support import guest as guests
from support import namespaces, ntp_server
from support.daemons import Fleet, eventually

pytestmark = pytest.mark.timeout(900)

OUTSIDE, INSIDE = "198.18.0.1", "198.18.0.2"
# Emulation makes the guest's delays, and so its bound, hundreds of times a real host's.
CONFIG = f"""\
coordinators = ["{OUTSIDE}"]
key_file = "/etc/huygens/key"
[clock]
mode = "steer"
max_bound = "50ms"
"""
DROP_INS = "/etc/systemd/system/huygens.service.d"
AS_REFERENCE = f'coordinators = ["{INSIDE}"]\nkey_file = "/etc/huygens/key"'
SERVER_AHEAD_NS, SERVER_ADMITS_NS = 4 * MS, 5 * MS
# Only a step moves the system clock against the monotonic one. This also tells the time to whoever asks.
STEP_MONITOR = """
import json, socket, time
def gap():
    tries = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, system, after = min(tries, key=lambda each: each[2] - each[0])
    return system - (before + after) // 2
sock, last, steps = socket.socket(type=socket.SOCK_DGRAM), gap(), []
sock.bind(("", 7000))
sock.settimeout(0.2)
while True:
    try:
        question, asker = sock.recvfrom(16)
        sock.sendto(b"%d" % time.time_ns() if question == b"time" else json.dumps(steps).encode(), asker)
    except TimeoutError:
        if abs((now := gap()) - last) > 200_000:
            steps.append(now - last)
        last = now
"""
ASK = f"""
import json, socket, time
sock, tries = socket.socket(type=socket.SOCK_DGRAM), []
sock.connect(("{INSIDE}", 7000))
sock.settimeout(20)
for _ in range(300):
    before, _, theirs, after = time.time_ns(), sock.send(b"time"), int(sock.recv(64)), time.time_ns()
    tries.append((after - before, (before + after) // 2, theirs))
time.sleep(0.5)
sock.send(b"steps")
print(json.dumps([*min(tries), json.loads(sock.recv(4096))]))
"""
TELL_MESH_TIME = """
import huygens, json, socket
sock, client = socket.socket(type=socket.SOCK_DGRAM), huygens.Client()
sock.bind(("", 7001))
while True:
    asker = sock.recvfrom(16)[1]
    try:
        now = client.now()
        sock.sendto(json.dumps([now.ns, now.utc_bound_ns]).encode(), asker)
    except huygens.HuygensError:
        sock.sendto(b"[0, null]", asker)
"""
# For 8 s from when there is a UTC bound: the least that mesh time's true error can be, and that bound.
SCORE = f"""
import json, socket, time
sock, rows, deadline = socket.socket(type=socket.SOCK_DGRAM), [], time.monotonic() + 90
sock.connect(("{INSIDE}", 7001))
sock.settimeout(20)
while len(rows) < 80 and time.monotonic() < deadline:
    before, _, answer, after = time.time_ns(), sock.send(b"?"), sock.recv(64), time.time_ns()
    ns, bound_ns = json.loads(answer)
    if rows or bound_ns is not None:
        rows.append((max(ns - after, before - ns, 0), bound_ns))
    time.sleep(0.1)
print(json.dumps(rows))
"""
TIMEX = """python3 -c 'import ctypes, time
timex = (ctypes.c_long * 26)({modes}, 0, {freq})
assert ctypes.CDLL(None).adjtimex(timex) >= 0
print(timex[2] / 65536 + (timex[11] - 10000) * 100, timex[3], timex[5] & 0x40)'"""
LAST_RATE = """/opt/huygens/bin/python -c 'import pathlib
from huygens.linux.page_writer import PageWriter
print(PageWriter(pathlib.Path("/run/huygens")).last_segment().rate * 1e6)'"""


class Site:
    def __init__(self, fleet, network):
        network.add("outside")
        for command in ("tuntap add tap0 mode tap", f"address add {OUTSIDE}/24 dev tap0", "link set tap0 up"):
            network.run("outside", f"ip {command}")
        self.prefix, self.key = network.prefix("outside"), fleet.key_file.read_text()
        self.reference = fleet.add(
            [OUTSIDE], self.prefix, clock={"reference_error": "2us", "max_bound": "50ms"}
        )
        self.kernel = self.reference.drifting_kernel(-7, 30 * MS, seconds=3600)
        fleet.spawn([*self.prefix, *ntp_server.command(OUTSIDE, 123, SERVER_AHEAD_NS, SERVER_ADMITS_NS)])
        self.guest = guests.Guest(fleet.folder, self.prefix, "tap0")

    def set_up(self):
        self.guest.await_boot()
        self.guest.run(f"ip address add {INSIDE}/24 dev eth0 && ip link set eth0 up")
        self.guest.write("/monitor.py", STEP_MONITOR)

    def spoil_clock(self):
        """Two seconds and 100 ppm wrong, with a monitor of all that happens to it next."""
        self.guest.run("systemctl stop monitor; systemd-run --unit monitor python3 /monitor.py")
        self.await_monitor()
        shift_ns = 2 * SECOND - self.look()[0]
        self.guest.run(f"python3 -c 'import time; time.clock_settime_ns(0, time.time_ns() + {shift_ns})'")
        self.guest.run(TIMEX.format(modes=2, freq=100 << 16))
        self.guest.run("systemctl restart monitor")
        self.await_monitor()
        ahead_ns, _, steps = self.look()
        assert (ahead_ns, steps) == (pytest.approx(2 * SECOND, abs=100 * MS), [])

    def await_monitor(self):
        eventually(lambda: self.guest.run("ss -Hlun sport = 7000"), 60)

    def look(self):
        """How far the guest's clock is ahead of the reference's, how wrong that can be, and its steps."""
        trip_ns, true_ns, theirs_ns, steps = json.loads(
            subprocess.check_output([*self.prefix, sys.executable, "-c", ASK])
        )
        return theirs_ns - self.kernel.system_ns(true_ns), trip_ns // 2, steps

    def is_within_a_millisecond(self):
        ahead_ns, uncertainty_ns, _ = self.look()
        print(f"the guest is {ahead_ns / 1000:.0f} us ahead, give or take {uncertainty_ns / 1000:.0f}")
        return abs(ahead_ns) + uncertainty_ns < MS

    def score_utc(self):
        """The worst true error of the guest's mesh time, and its widest UTC bound, which must cover each."""
        rows = json.loads(subprocess.check_output([*self.prefix, sys.executable, "-c", SCORE]))
        assert len(rows) == 80, self.guest.run("huygens status")
        assert [row for row in rows if row[1] is None or row[0] > row[1]] == []
        error_ns, bound_ns = map(max, zip(*rows, strict=True))
        print(f"the true error is up to {error_ns / MS:.1f} ms, and the UTC bound {bound_ns / MS:.1f} ms")
        return error_ns, bound_ns

    def steps_s(self):
        return [round(each / SECOND) for each in self.look()[2]]

    def timex(self):
        """The kernel's frequency in ppm, its maxerror, and whether it says that it is unsynchronised."""
        return [float(each) for each in self.guest.run(TIMEX.format(modes=0, freq=0)).split()]

    def show(self, name, unit="huygens"):
        return self.guest.run(f"systemctl show --value -p {name} {unit}")

    def capabilities(self):
        return int(self.guest.run(f"grep CapEff /proc/{self.show('MainPID')}/status").split()[1], 16)

    def exposure(self, unit="huygens"):
        print(verdict := self.guest.run(f"systemd-analyze security {unit} | tail -1"))
        return float(re.search(r"exposure level for \S+ ([0-9.]+)", verdict)[1])

    def await_synced(self):
        eventually(lambda: time.sleep(1) or self.show("StatusText").startswith("synced"), 120)


@pytest.fixture(scope="module")
def site():
    if reason := guests.missing() or namespaces.missing():
        pytest.skip(reason)
    with namespaces.Namespaces() as network, Fleet() as fleet:
        made = Site(fleet, network)
        try:
            made.set_up()
            yield made
        finally:
            made.guest.close()


def test_one_command_brings_up_a_service_that_has_no_rights(site):
    guest = site.guest
    guest.write("/key", site.key)
    site.reference.start()
    printed = guest.run(f"/src/install.sh --wheels /wheels --coordinators {OUTSIDE} --key /key", 800)
    assert "Started huygensd" in printed
    assert (site.show("ActiveState"), site.show("User"), site.capabilities()) == ("active", "huygens", 0)
    assert guest.run("stat -c %U:%G:%a /etc/huygens/key") == "root:huygens:640"
    assert max(site.exposure(), site.exposure("huygens-wait")) <= 2.5
    status, printed = guest.attempt("huygens install --coordinators other")
    assert (status, "exists, and is left as it is" in printed) == (2, True)


def test_steering_steps_once_and_then_keeps_within_a_millisecond(site):
    guest = site.guest
    guest.write("/etc/huygens/huygens.toml", CONFIG)
    site.spoil_clock()
    assert guest.run("timedatectl show --value -p NTPSynchronized") == "no"
    guest.run("huygens install && systemctl start huygens-wait", 300)
    assert site.steps_s() == [-2]
    eventually(site.is_within_a_millisecond, 60)
    for _ in range(5):
        time.sleep(2)
        assert site.is_within_a_millisecond()
    assert guest.run("timedatectl show --value -p NTPSynchronized") == "yes"
    assert (site.timex()[1] < 100_000, site.timex()[2], site.capabilities()) == (True, 0, 1 << 25)
    assert site.exposure() <= 2.5
    assert site.show("UnitFileState", "huygens-wait") == "enabled"
    assert site.show("ActiveState", "time-sync.target") == "active"
    assert "huygens-wait.service" in site.show("After", "time-sync.target")
    assert re.search(
        r"stepped the system clock by -(2\.|1\.9)", guest.run("journalctl -u huygens -p warning")
    )


def test_a_restart_does_not_step(site):
    guest = site.guest
    guest.run("systemctl restart huygens")
    site.await_synced()
    eventually(site.is_within_a_millisecond, 60)
    guest.run("systemctl stop huygens; python3 -c 'import time; time.clock_settime(0, time.time() + 1)'")
    coasting_ppm = site.timex()[0]
    try:
        guest.run("systemctl start huygens")
        site.await_synced()
        eventually(lambda: site.timex()[0] == pytest.approx(coasting_ppm - 500, abs=50))
        assert site.steps_s() == [-2, 1]  # the second is this test's own
        guest.run("systemctl stop huygens")
        assert site.timex()[0] == pytest.approx(float(guest.run(LAST_RATE)), abs=10)
        assert site.timex()[0] == pytest.approx(coasting_ppm, abs=50)
    finally:  # the tests that follow need the clock and the service back
        guest.run("systemctl stop huygens; python3 -c 'import time; time.clock_settime(0, time.time() - 1)'")
        guest.run("systemctl start huygens")


@pytest.mark.thorough
def test_the_watchdog_restarts_a_frozen_daemon_but_not_one_that_is_alone(site):
    guest, pid = site.guest, site.show("MainPID")
    guest.run("ip link set eth0 down; sleep 13; ip link set eth0 up; systemctl reload huygens")
    assert site.show("MainPID") == pid
    guest.run(f"kill -STOP {pid}")
    eventually(lambda: time.sleep(1) or site.show("MainPID") not in (pid, "0"), 60)
    site.await_synced()
    assert "Watchdog timeout" in guest.run("journalctl -u huygens")
    assert site.steps_s() == [-2, 1, -1]


def test_a_real_chronyd_is_noticed_and_then_fed(site):
    guest = site.guest
    guest.run("systemctl start chrony")
    status, printed = guest.attempt("huygens install")
    assert (status, "systemctl disable --now chrony" in printed) == (2, True)
    guest.write("/etc/huygens/huygens.toml", CONFIG.replace("steer", "chrony"))
    assert "Restarted chronyd" in guest.run("huygens install")
    eventually(lambda: time.sleep(1) or guest.run("chronyc -c sources").startswith("#,*,HUYG"), 120)
    eventually(site.is_within_a_millisecond, 90)
    assert site.capabilities() == 0
    assert float(guest.run("chronyc -c tracking").split(",")[10]) == pytest.approx(0.2)  # its root delay


def test_hardware_timestamps_get_their_rights_and_say_when_there_are_none(site):
    site.guest.write("/etc/huygens/huygens.toml", 'timestamping = "auto"\n' + CONFIG)
    site.guest.run("systemctl stop chrony && huygens install")
    assert site.guest.attempt("grep -r HUYG /etc/chrony")[0] == 1
    eventually(lambda: "eth0 has no hardware timestamps" in site.guest.run("journalctl -u huygens"), 60)
    assert (site.capabilities(), site.exposure() <= 2.5) == (1 << 10 | 1 << 12 | 1 << 25, True)
    site.await_synced()
    assert "huygensd has CAP_SYS_TIME and CAP_NET_ADMIN" in site.guest.run("huygens doctor")


def test_a_default_chronyd_vouches_for_a_reference_closely_enough_for_an_audit(site):
    guest = site.guest
    site.reference.kill()
    guest.write("/etc/huygens/huygens.toml", AS_REFERENCE)
    guest.write("/etc/chrony/sources.d/near.sources", f"server {OUTSIDE} iburst")
    guest.write("/tell.py", TELL_MESH_TIME)
    guest.run("systemctl stop huygens && rm -r /run/huygens/* /var/lib/huygens/* && systemctl start chrony")
    guest.run("systemd-run --unit tell /opt/huygens/bin/python /tell.py && chronyc waitsync 120 0.005 0 0.5")
    # A reference needs no rights. Under emulation a coordinator's imports can outlast the watchdog.
    guest.run(f"rm {DROP_INS}/*")
    guest.write(f"{DROP_INS}/slow.conf", "[Service]\nWatchdogSec=60")
    guest.run("systemctl daemon-reload")
    guest.run("systemctl start huygens && chronyc burst 4/8")  # rather than wait a minute for its next poll
    assert site.capabilities() == 0
    error_ns, bound_ns = site.score_utc()
    assert SERVER_AHEAD_NS / 4 < error_ns < bound_ns < 50 * MS
    since, until = (f"$(date -u -d '{ago} sec ago' +%FT%TZ)" for ago in (7, 1))
    # A daemon that stops writes out its history.
    guest.run(
        f"set -- --since {since} --until {until}; systemctl stop huygens; huygens audit --preset cat-50ms $@"
    )
    assert "chronyd vouches for this reference's clock" in guest.run("journalctl -u huygens -n 20")


@pytest.mark.thorough
def test_timesyncd_vouches_for_a_reference_that_it_is_still_slewing(site):
    guest = site.guest
    guest.run("systemctl stop chrony huygens && rm -r /run/huygens")
    guest.run("python3 -c 'import time; time.clock_settime(0, time.time() + 0.3)'")
    guest.run(f"echo NTP={OUTSIDE} >>/etc/systemd/timesyncd.conf && systemctl start huygens")
    site.await_synced()
    eventually(lambda: "nor systemd-timesyncd answers" in guest.run("sleep 1; journalctl -u huygens -n 20"))
    assert site.show("ActiveState", "systemd-timesyncd") == "inactive"  # asking for it must not start it
    guest.run("systemctl start systemd-timesyncd")
    error_ns, bound_ns = site.score_utc()
    assert 50 * MS < error_ns < bound_ns < 1500 * MS
    assert "systemd-timesyncd vouches for this reference's clock" in guest.run("journalctl -u huygens")


def test_one_command_removes_it(site):
    guest = site.guest
    guest.write("/etc/huygens/huygens.toml", CONFIG.replace("steer", "chrony"))
    assert "refclock in /etc/chrony/conf.d/huygens.conf" in guest.run("huygens install --no-start")
    guest.run(f"systemctl stop tell; rm -r {DROP_INS}; huygens uninstall")
    assert guest.run(
        "find /etc /opt /run /usr/local /var/lib -name '*huygens*' -not -name '*.sock' -prune | sort"
    ).split() == ["/etc/huygens", "/var/lib/huygens"]
    assert guest.run("find /etc/huygens /var/lib/huygens -nouser -o -nogroup") == ""
    assert guest.attempt("id huygens || pgrep huygensd")[0] != 0
