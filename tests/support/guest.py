"""A Debian machine with real systemd under QEMU: the one place where a real kernel's clock is steered."""

import functools
import hashlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = "qemu-system-x86_64", "mmdebstrap", "mke2fs", "ip"
_PACKAGES = "systemd-sysv udev dbus linux-image-cloud-amd64 iproute2 procps python3-venv chrony"
# Debian lets only one time daemon be installed.
_HOOK = (
    "chroot $1 sh -c 'cd /tmp && apt-get download systemd-timesyncd && dpkg -i --force-conflicts *.deb && "
    "rm *.deb && systemctl disable systemd-timesyncd'"
)
_PREINSTALLED = "numpy", "scipy", "rich", "click", "prometheus-client", "msgspec", "jeepney", "xopen"
_SOURCES = "pyproject.toml setup.py MANIFEST.in README.md LICENSE install.sh ext huygens daemon"
# A shell on the second serial port, which the test talks to.
_SHELL = """\
[Service]
ExecStart=/bin/sh -c 'exec </dev/ttyS1 >/dev/ttyS1 2>&1; stty raw -echo; echo booted; cat | sh'
[Install]
WantedBy=multi-user.target
"""


def missing():
    """Why a guest cannot be run here, or None."""
    if absent := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"needs {', '.join(absent)} (Debian: qemu-system-x86, mmdebstrap, e2fsprogs, iproute2)"
    if sys.version_info[:2] != (3, 11) or os.uname().machine != "x86_64":
        return "needs Python 3.11 on x86-64, to build wheels that the guest can use"
    return None if os.geteuid() == 0 else "needs root"


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"


@functools.cache
def base_system():
    """A minimal Debian 12, kept under build/ for the next run. Nothing in it is started on this machine."""
    folder = ROOT / "build" / f"guest-{hashlib.sha256((_PACKAGES + _HOOK).encode()).hexdigest()[:8]}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        _run(
            "mmdebstrap",
            "--variant=minbase",
            f"--include={_PACKAGES}",
            f"--customize-hook={_HOOK}",
            "bookworm",
            draft,
            "http://deb.debian.org/debian",
        )
        draft.chmod(0o755)
        draft.rename(folder)
    return folder


def copy_sources(folder):
    folder.mkdir()
    _run("cp", "-R", *_SOURCES.split(), folder, cwd=ROOT)


def _disk(folder, files, has_pip):
    """The system, with a clone of this project in /src, its wheels in /wheels, and other files in /."""
    tree, disk = folder / "tree", folder / "disk"
    _run("cp", "-a", base_system(), tree)
    copy_sources(tree / "src")
    for each in files:
        shutil.copy(each, tree)
    _run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", tree / "wheels", tree / "src")
    # Compiling pip and these takes minutes under emulation. The installer completes the environment.
    if has_pip:
        _run("chroot", tree, "/usr/bin/python3", "-m", "venv", "/opt/huygens", umask=0o022)
    packages = tree / "opt/huygens/lib/python3.11/site-packages"
    wheels = "--find-links", tree / "wheels"
    _run(sys.executable, "-m", "pip", "install", *wheels, "--target", packages, *_PREINSTALLED, umask=0o022)
    (tree / "etc/hostname").write_text("guest\n")
    (tree / "etc/systemd/system/shell.service").write_text(_SHELL)
    (tree / "etc/systemd/system/multi-user.target.wants/shell.service").symlink_to("../shell.service")
    (tree / "etc/systemd/system/multi-user.target.wants/chrony.service").unlink()
    _run("mke2fs", "-q", "-t", "ext4", "-d", tree, disk, "3G")
    shutil.rmtree(tree)
    return disk


class Guest:
    """Its one interface is the device `tap` of the namespace that `prefix` enters."""

    def __init__(self, folder, prefix, tap, files=(), *, has_pip=True):
        system, disk, self._console = base_system(), _disk(folder, files, has_pip), folder / "console"
        arguments = (
            "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off clocksource=tsc tsc=reliable"
        )
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / "shell"))
            listener.listen()
            listener.settimeout(30)
            self._qemu = subprocess.Popen(
                [
                    *prefix,
                    *(
                        "qemu-system-x86_64",
                        "-accel",
                        "tcg",
                        "-cpu",
                        "Nehalem",  # emulated AVX is slower than none
                        "-m",
                        "1024",
                        "-nodefaults",
                        "-display",
                        "none",
                    ),
                    *("-kernel", system / "vmlinuz", "-initrd", system / "initrd.img", "-append", arguments),
                    *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
                    *("-nic", f"tap,ifname={tap},script=no,downscript=no,model=virtio-net-pci"),
                    *("-serial", f"file:{self._console}", "-serial", f"unix:{folder}/shell"),
                ],
                stdin=subprocess.DEVNULL,
            )
            self._shell = listener.accept()[0]

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._shell.close()

    def _read_until(self, pattern, seconds):
        text, deadline = "", time.monotonic() + seconds
        while not (match := re.search(pattern, text)):
            self._shell.settimeout(max(deadline - time.monotonic(), 0.01))
            try:
                data = self._shell.recv(1 << 16)
            except TimeoutError:
                data = b""
            assert data, (
                f"the guest stopped answering:\n{text}\n{self._console.read_text(errors='replace')[-3000:]}"
            )
            text += data.decode(errors="replace")
        return text[: match.start()], match

    def await_boot(self):
        self._read_until("booted\n", 300)

    def attempt(self, command, seconds=120):
        """A shell command's exit status, and what it printed."""
        started = time.monotonic()
        self._shell.sendall(f'(\n{command}\n) </dev/null; echo "@@ $?"\n'.encode())
        output, match = self._read_until(r"@@ (\d+)\n", seconds)
        print(f"{time.monotonic() - started:5.1f} s in the guest: {command.splitlines()[0][:80]}")
        return int(match[1]), output.strip()

    def run(self, command, seconds=120):
        status, output = self.attempt(command, seconds)
        assert status == 0, f"{command}:\n{output}"
        return output

    def write(self, path, text):
        self.run(f"cat >{path} <<'END'\n{text}\nEND")
