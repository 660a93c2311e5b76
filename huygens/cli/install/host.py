"""Installs and removes the service on this host."""

import contextlib
import grp
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from huygens._config import DEFAULT_PATH, Config, load_config
from huygens._errors import ConfigError
from huygens._files import replace
from huygens._keys import Key, read_keys
from huygens.cli import role
from huygens.cli.doctor.mesh import probed_interfaces
from huygens.cli.install import refclock, units
from huygens.linux import nics, time_daemons

_USER = "huygens"
_LINK = Path("/usr/local/bin/huygens")
_PROGRAMS = Path(sys.executable).parent
_HIDDEN = "/home", "/root", "/tmp", "/var/tmp", "/run/user"  # from the service, by its unit


def _run(*command: str) -> str:
    program = shutil.which(command[0], path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if not program:
        raise ConfigError(f"this host has no {command[0]}, which the service needs.")
    done = subprocess.run([program, *command[1:]], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ConfigError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _systemd_runs() -> bool:
    return Path("/run/systemd/system").is_dir()


def _write(path: Path, text: str, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace(path, text.encode(), mode)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    if path.parent.name.endswith(".service.d"):
        with contextlib.suppress(OSError):  # it holds somebody else's drop-in
            path.parent.rmdir()


def _user() -> pwd.struct_passwd | None:
    with contextlib.suppress(KeyError):
        return pwd.getpwnam(_USER)
    return None


def _has_group() -> bool:
    with contextlib.suppress(KeyError):
        return bool(grp.getgrnam(_USER))
    return False


def _config(first_config: str | None) -> Config:
    if DEFAULT_PATH.exists():
        if first_config and DEFAULT_PATH.read_bytes() != first_config.encode():
            raise ConfigError(
                f"{DEFAULT_PATH} exists, and is left as it is. Edit it, and run this again "
                "without those options."
            )
        return load_config(DEFAULT_PATH)
    if not first_config:
        raise ConfigError("name the coordinators, as in: --coordinators gpu-001,gpu-002")
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, DEFAULT_PATH.name)
        draft.write_bytes(first_config.encode(errors="replace"))
        try:
            return load_config(draft)
        except ConfigError as error:
            raise ConfigError(str(error).replace(f"{draft}: ", "")) from None


def _refuse_beside_package() -> None:
    if not units.IS_PACKAGED and units.PACKAGE.exists():
        raise ConfigError(
            "this host has the Debian package. Use /usr/bin/huygens, or first run: apt remove huygens"
        )


def _mode(config: Config) -> str:
    return "observe" if role.is_reference(config) else config.mode


def _check(config: Config, mode: str, *, start: bool) -> None:
    _refuse_beside_package()
    for path in (_PROGRAMS, Path(sys.executable).resolve(), Path(__file__), config.key_file):
        if any(map(path.is_relative_to, _HIDDEN)):
            raise ConfigError(
                f"the service cannot see {path}. Use ./install.sh, and keep the key in {DEFAULT_PATH.parent}."
            )
    if (config.run_dir, config.state_dir) != (Config.run_dir, Config.state_dir):
        raise ConfigError(
            f"{DEFAULT_PATH}: the service may write only to the default `run_dir` and `state_dir`. "
            "Remove those keys."
        )
    if mode == "chrony":
        refclock.check(config)
    if start and not _systemd_runs():
        raise ConfigError("systemd is not running here. To write the files only, add --no-start.")
    if start and mode == "steer" and (found := time_daemons.running()):
        names, stop = " and ".join(each.name for each in found), " ".join(each.unit for each in found)
        raise ConfigError(
            f'{names} steers this clock, and mode "steer" would compete with it. '
            f'Run `systemctl disable --now {stop}` first, or use mode "chrony".'
        )


def _new_keys(config: Config, source: Path | None) -> tuple[Key, ...]:
    """The keys to write. A key file that exists is never replaced."""
    given = read_keys(source) if source else ()
    if not config.key_file.exists():
        return given or (Key.generate(),)
    held = read_keys(config.key_file)
    if given and not set(given) & set(held):
        raise ConfigError(
            f"{config.key_file} holds another key than {source}, and is left as it is. "
            "Delete it, and run this again."
        )
    return ()


def install(first_config: str | None, key_source: Path | None, *, start: bool) -> Iterator[str]:
    """Checks everything before it changes anything. Yields what it has done."""
    os.umask(0o022)
    config = _config(first_config)
    mode = _mode(config)
    _check(config, mode, start=start)
    keys = _new_keys(config, key_source)

    if not _user():
        group = ("--gid", _USER) if _has_group() else ("--user-group",)
        no_login = "--no-create-home", "--home-dir", "/", "--shell", "/usr/sbin/nologin"
        _run("useradd", "--system", *group, *no_login, _USER)
        yield f"Added the user {_USER}."
    if first_config and not DEFAULT_PATH.exists():
        _write(DEFAULT_PATH, first_config, 0o644)
        yield f"Wrote {DEFAULT_PATH}."
    if keys:
        _write(config.key_file, "".join(key.line() for key in keys), 0o600)
        hint = "" if key_source else " It is a new key: give the other hosts this file with --key."
        yield f"Wrote {config.key_file}.{hint}"
    _let_user_read(config)
    if not units.IS_PACKAGED and not os.path.lexists(_LINK):
        _LINK.parent.mkdir(parents=True, exist_ok=True)
        _LINK.symlink_to(_PROGRAMS / "huygens")

    yield from _write_units(config, mode, start=start)
    # A daemon that only observes must not delay the boot.
    enabled = units.UNITS[:1] if mode == "observe" else units.UNITS
    _run("systemctl", "enable", *enabled)
    why = "" if mode == config.mode else ", since this host is a reference"
    yield f'Enabled {" and ".join(enabled)}, in mode "{mode}"{why}.'
    if config.timestamping == "software":
        yield from _offer_hardware_stamps(config)
    if start:
        yield from _start(udev=units.UDEV_RULES.exists())


def _let_user_read(config: Config) -> None:
    for path, rights in ((DEFAULT_PATH.parent, 0o050), (DEFAULT_PATH, 0o040), (config.key_file, 0o040)):
        shutil.chown(path, group=_USER)
        path.chmod(path.stat().st_mode | rights)
    config.key_file.chmod(config.key_file.stat().st_mode & 0o640)


def _write_units(config: Config, mode: str, *, start: bool) -> Iterator[str]:
    if units.IS_PACKAGED:
        yield from _leave_script_install()
    texts, old_drop_in = units.needed(config, mode, _PROGRAMS), units.chrony_drop_in()
    for path in units.SOURCES:
        if path in texts:
            _write(path, texts[path], 0o644)
        elif path not in units.UNIT_FILES:
            _remove(path)
    if mode == "chrony":
        yield from _add_refclock(config, is_new=old_drop_in != units.chrony_drop_in(), start=start)
    elif old_drop_in:
        yield from _remove_refclock(start=start)


def _leave_script_install() -> Iterator[str]:
    """The units and the command of install.sh would hide the package's."""
    for path in units.UNIT_FILES:
        if path.is_file() and f"={units.PREFIX}/bin/" in path.read_text(errors="replace"):
            was_enabled = any(path.parent.glob(f"*.wants/{path.name}"))
            _run("systemctl", "--no-reload", "disable", path.name)
            path.rename(f"{path}.dpkg-old")
            if was_enabled:
                _run("systemctl", "--no-reload", "enable", path.name)
            yield f"The package's unit replaces {path}, which is kept as {path.name}.dpkg-old."
    if _LINK.is_symlink() and _LINK.readlink().is_relative_to(units.PREFIX):
        _LINK.unlink()
        yield f"Removed {_LINK}. The service no longer needs {units.PREFIX}, and you may delete it."


def configure_package() -> Iterator[str]:
    """Brings up to date what `install` wrote. It enables and starts nothing, which is the package's job."""
    os.umask(0o022)
    config = load_config(DEFAULT_PATH)
    mode = _mode(config)
    _check(config, mode, start=_systemd_runs())
    _let_user_read(config)
    yield from _write_units(config, mode, start=_systemd_runs())


def remove_additions() -> Iterator[str]:
    """The drop-ins, the udev rule and chronyd's refclock."""
    installed = [path for path in units.SOURCES if path.exists() and path not in units.UNIT_FILES]
    for path in installed:
        _remove(path)
    if any(path.name == "steer.conf" for path in installed):
        yield "Nothing steers the system clock now: start chrony or systemd-timesyncd."
    if any(units.SOURCES[path] == "chrony.conf" for path in installed):
        yield from _remove_refclock(start=_systemd_runs())


def _offer_hardware_stamps(config: Config) -> Iterator[str]:
    for name in probed_interfaces(config):
        with contextlib.suppress(nics.NicError):
            if nics.capabilities(name).clock:
                yield (
                    f"{name} has hardware timestamps, which are more precise. To use them, set "
                    f'`timestamping = "auto"` in {DEFAULT_PATH}, and run `huygens install` again.'
                )


def _restart_chronyd() -> Iterator[str]:
    _run("systemctl", "daemon-reload")
    for unit in units.CHRONY_UNITS:
        if _run("systemctl", "show", "--value", "--property=ActiveState", unit) == "active":
            _run("systemctl", "restart", unit)
            yield "Restarted chronyd."
            return


def _add_refclock(config: Config, *, is_new: bool, start: bool) -> Iterator[str]:
    """`is_new`: the drop-in that hands over the socket has changed."""
    if not (main := refclock.main_file()):
        yield f"Found no chrony.conf. Add `{config.refclock_line}` to it, and restart chronyd."
        return
    changed = refclock.add(main, config)
    yield from (f"Set up chronyd's HUYG refclock in {path}." for path in changed)
    if start and (changed or is_new or not config.refclock_socket.exists()):
        yield from _restart_chronyd()


def _remove_refclock(*, start: bool) -> Iterator[str]:
    if not (main := refclock.main_file()):
        yield "Found no chrony.conf. Take the `refclock SOCK` line out of it, and restart chronyd."
        return
    changed = refclock.remove(main)
    yield from (f"Took chronyd's HUYG refclock out of {path}." for path in changed)
    if start and changed:
        yield from _restart_chronyd()


def _start(*, udev: bool) -> Iterator[str]:
    if udev:
        _run("udevadm", "control", "--reload")
        _run("udevadm", "trigger", "--settle", "--subsystem-match=ptp")
    _run("systemctl", "daemon-reload")
    try:
        _run("systemctl", "restart", units.UNITS[0])
    except ConfigError:
        raise ConfigError(
            "huygensd did not start. `journalctl -u huygens` and `huygens doctor` say why."
        ) from None
    yield "Started huygensd. Next: huygens wait-sync && huygens status; if it does not sync, huygens doctor."


def purge_folders(folders: list[Path], excluded: Path) -> None:
    for folder in folders:
        for path in folder.iterdir():
            if path.is_dir() and not path.is_symlink() and path != excluded:
                shutil.rmtree(path)
            elif path != excluded:
                path.unlink()
        with contextlib.suppress(OSError):  # it holds the excluded path, or is a mount point
            folder.rmdir()


def uninstall(*, purge: bool) -> Iterator[str]:
    _refuse_beside_package()
    if units.IS_PACKAGED:
        raise ConfigError(
            f"a Debian package installed this. Run: apt {'purge' if purge else 'remove'} huygens"
        )
    if present := [path for path in units.UNIT_FILES if path.exists()]:
        _run("systemctl", "disable", *["--now"] * _systemd_runs(), *(each.name for each in present))
    for path in present:
        _remove(path)
    yield "Stopped the service, and removed its units." if present else "The service was not installed."
    yield from remove_additions()
    if present and _systemd_runs():
        _run("systemctl", "daemon-reload")

    kept = [each for each in (DEFAULT_PATH.parent, Config.state_dir) if each.is_dir()]
    shutil.rmtree(Config.run_dir, ignore_errors=True)
    history = Config.state_dir / "history"
    if purge:
        purge_folders(kept, history)
    if user := _user():
        # The next account to get these numbers must not inherit the key, or the NICs' clocks.
        contents = [each for folder in kept for each in folder.rglob("*")]
        for path in filter(os.path.lexists, [*kept, *contents, *Path("/dev").glob("ptp[0-9]*")]):
            if path.lstat().st_uid == user.pw_uid or path.lstat().st_gid == user.pw_gid:
                os.lchown(path, 0, 0)
        _run("userdel", _USER)
        yield f"Removed the user {_USER}."
    if kept:
        folders = " and ".join(map(str, kept))
        if not purge:
            yield f"Kept {folders}, with the key. Delete them if you are not coming back."
        elif history.exists():
            yield f"Removed {folders}, except {history}. Audits need it, so delete it yourself."
        else:
            yield f"Removed {folders}."
    if _LINK.is_symlink() and _LINK.readlink() == _PROGRAMS / "huygens":
        _LINK.unlink()
    if _PROGRAMS == units.PREFIX / "bin":
        shutil.rmtree(units.PREFIX)
        yield f"Removed {units.PREFIX}."
