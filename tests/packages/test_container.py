"""The Containerfile, built and run by podman, on a base that mmdebstrap makes."""

import json
import subprocess
import sys

import pytest

from support import guest
from support.daemons import eventually, program

pytestmark = [pytest.mark.timeout(900), pytest.mark.thorough]

LIMITS = "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"
CONFINED = ("--rm", "--cap-drop=ALL", "--read-only", "--security-opt=no-new-privileges", *LIMITS)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture
def podman(tmp_path, fleet, namespaces):
    """With a store of its own, which holds the image `huygens`."""
    places = f"--root={tmp_path}/store", f"--runroot={fleet.folder}/run", f"--tmpdir={fleet.folder}/tmp"
    options = "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none", "--storage-driver=vfs"
    command = program("podman", "Debian: podman, runc"), *places, *options
    base, wheels, source = tmp_path / "base.tar", tmp_path / "wheels", tmp_path / "source"
    run(
        program("mmdebstrap", "Debian: mmdebstrap"),
        "--variant=apt",
        "bookworm",
        base,
        "http://deb.debian.org/debian",
    )
    run(*command, "import", base, "localhost/base")
    guest.copy_sources(source)
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", wheels, "setuptools", f"{source}[kubernetes]")
    arguments = "--build-arg=BASE=localhost/base", "--build-arg=PIP_OPTIONS=--no-index --find-links /wheels"
    recipe = f"--file={source}/daemon/deploy/Containerfile", f"--volume={wheels}:/wheels:ro", "--layers=false"
    run(*command, "build", "--network=host", *LIMITS, *arguments, *recipe, "--tag=huygens", source)
    yield command
    run(*command, "rm", "--all", "--force")


def test_two_containers_form_a_mesh_and_a_third_reads_the_time(podman, fleet, namespaces):
    (settings := fleet.folder / "settings").mkdir()
    (settings / "huygens.toml").write_text('coordinators = ["198.18.0.1"]\nkey_file = "/etc/huygens/key"\n')
    fleet.key_file.rename(settings / "key")
    for number, name in enumerate(("h1", "h2"), 1):
        namespaces.add(name)
        namespaces.plug(name, f"198.18.0.{number}/24")
        (fleet.folder / name).mkdir()
        volumes = f"--volume={settings}:/etc/huygens:ro", f"--volume={fleet.folder / name}:/run/huygens"
        network = f"--network=ns:/run/netns/{namespaces.prefix(name)[-1]}"
        run(
            *podman,
            "run",
            "--detach",
            *CONFINED,
            *volumes,
            "--tmpfs=/var/lib/huygens",
            network,
            "huygens",
            "--name",
            name,
        )

    def read(*arguments):
        reader = "--user=65534", "--network=none", f"--volume={fleet.folder}/h2:/run/huygens:ro"
        return json.loads(
            run(*podman, "run", *CONFINED, *reader, "--entrypoint=huygens", "huygens", *arguments, "--json")
        )

    now = read("wait-sync", "--timeout=60")
    assert (now["state"], 0 < now["bound_ns"] < 10**6) == ("synced", True)
    eventually(lambda: read("status")["hosts"] == ["h1", "h2"], 60)
