"""The Debian packages, under lintian, and through a host's life in a guest that has no compiler."""

import os
import shutil
import subprocess
import time

import pytest

from huygens._keys import Key
from support import guest as guests
from support.daemons import eventually, program

pytestmark = [pytest.mark.timeout(1500), pytest.mark.thorough]

OUTSIDE, INSIDE = "198.18.0.1", "198.18.0.2"
CONFIG = f'coordinators = ["{OUTSIDE}"]\nkey_file = "/etc/huygens/key"\n[clock]\nmode = "chrony"'
KEPT = "sha256sum /etc/huygens/*; head -qn 1 /var/lib/huygens/history/00000001-*"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Those of `make deb`, and the daemon's again with a later version."""
    program("dh", "Debian: debhelper"), program("help2man", "Debian: help2man")
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run([guests.ROOT / "daemon/deploy/debian/build", folder], check=True)
    later = tmp_path_factory.mktemp("later")
    subprocess.run(
        [guests.ROOT / "daemon/deploy/debian/build", later], env=os.environ | {"VERSION": "999"}, check=True
    )
    return sorted(folder.iterdir()), next(later.glob("huygens_*")).rename(later / "later.deb")


def test_lintian_finds_no_error(packages):
    done = subprocess.run(
        [program("lintian", "Debian: lintian"), *packages[0]], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


def test_the_package_respects_a_service_from_install_sh(packages, tmp_path):
    """In a chroot, where nothing can start."""
    if reason := guests.missing():
        pytest.skip(reason)
    root, units = tmp_path / "root", "/etc/systemd/system"
    subprocess.run(["cp", "-a", guests.base_system(), root], check=True)
    shutil.copy(next(each for each in packages[0] if each.name.startswith("huygens_")), root / "huygens.deb")
    shutil.copy(guests.ROOT / "daemon/deploy/systemd/huygens.service", root)

    def run(script):
        return subprocess.check_output(["chroot", root, "/bin/sh", "-ec", script], text=True)

    (root / "etc/huygens").mkdir()
    (root / "etc/huygens/huygens.toml").write_text(CONFIG.replace("chrony", "observe"))
    (root / "etc/huygens/key").write_text(Key.generate().line())
    assert "The package's unit replaces" in run(f"cp /huygens.service {units}; dpkg -i /huygens.deb")
    assert run("systemctl is-enabled huygens || true") == "disabled\n"

    run(f"dpkg --remove huygens; cp /huygens.service {units}; systemctl enable huygens; dpkg --purge huygens")
    assert run("systemctl is-enabled huygens; ls /etc/huygens").split() == ["enabled", "huygens.toml", "key"]


@pytest.fixture
def guest(packages, fleet, namespaces):
    if reason := guests.missing():
        pytest.skip(reason)
    namespaces.add("outside")
    for command in ("tuntap add tap0 mode tap", f"address add {OUTSIDE}/24 dev tap0", "link set tap0 up"):
        namespaces.run("outside", f"ip {command}")
    fleet.add([OUTSIDE], namespaces.prefix("outside"), clock={"reference_error": "2us"}).start()
    made = guests.Guest(
        fleet.folder,
        namespaces.prefix("outside"),
        "tap0",
        [*packages[0], packages[1], fleet.key_file],
        has_pip=False,
    )
    try:
        made.await_boot()
        made.run(f"ip address add {INSIDE}/24 dev eth0 && ip link set eth0 up")
        yield made
    finally:
        made.close()


def await_synced(guest):
    """Returns the daemon's command line and its id."""
    show = "systemctl show --value huygens -p"
    eventually(lambda: time.sleep(1) or guest.run(f"{show} StatusText").startswith("synced"), 120)
    return guest.run(f"ps -ww -o pid=,args= -p $({show} MainPID)")


def test_a_host_moves_over_upgrades_purges_and_installs_afresh(guest):
    assert guest.attempt("command -v cc gcc")[0] != 0
    guest.run(f"/src/install.sh --wheels /wheels --coordinators {OUTSIDE} --key /key", 800)
    guest.write("/etc/huygens/huygens.toml", CONFIG)
    guest.run("systemctl start chrony && huygens install", 300)
    assert "/opt/huygens" in await_synced(guest)
    kept = eventually(lambda: guest.attempt(KEPT)[0] == 0 and guest.run(KEPT), 30)

    assert "no longer needs /opt/huygens" in guest.run("dpkg -i /*huygens*.deb", 600)
    guest.run("rm -r /opt/huygens")
    assert "/usr/sbin/huygensd" in (first := await_synced(guest))
    assert guest.run(KEPT) == kept
    assert guest.run("systemctl is-enabled huygens huygens-wait").split() == ["enabled"] * 2
    assert "apt remove huygens" in guest.attempt("huygens uninstall")[1]
    assert "apt remove huygens" in guest.attempt("/src/install.sh")[1]

    guest.run("systemctl disable huygens-wait && dpkg -i /later.deb", 600)
    assert await_synced(guest) != first
    assert (guest.run(KEPT), guest.attempt("systemctl is-enabled huygens-wait")[1]) == (kept, "disabled")
    guest.run("grep -r HUYG /etc/chrony")

    guest.run("dpkg --remove huygens", 300)
    assert guest.attempt("pgrep huygensd || grep -r HUYG /etc/chrony || ls /usr/lib/huygens")[0] != 0
    assert guest.run(KEPT) == kept
    guest.run("dpkg --purge huygens libhuygens-dev libhuygens1", 300)
    left = "find /etc /run /usr /var/lib -name '*huygens*' -not -name '*.sock' -prune; ls /var/lib/huygens"
    assert guest.run(left).split() == ["/var/lib/huygens", "history"]

    assert "run: huygens install" in guest.run("dpkg -i /huygens_*.deb", 600)
    assert guest.attempt("systemctl is-active huygens")[1] == "inactive"
    guest.run(f"/usr/bin/huygens install --coordinators {OUTSIDE} --key /key", 300)
    await_synced(guest)
    assert guest.run("stat -c %U:%G:%a /etc/huygens/key") == "root:huygens:640"
