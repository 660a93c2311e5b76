"""The doctor's checks of UTC: who vouches for a reference's clock, and how chronyd's refclock is set up."""

import contextlib
from collections.abc import Iterator

from huygens import Status
from huygens._config import Config
from huygens._errors import ConfigError
from huygens._units import format_duration
from huygens.cli.doctor.finding import Finding, from_line
from huygens.linux import chronyd, timesyncd

SUBJECT = "this reference's clock"  # in each line in which the daemon says who vouches, or why nobody does


def reference(config: Config, status: Status | None) -> Iterator[Finding]:
    """A running daemon knows best, since it asks from inside its sandbox and has watched the clock."""
    if not status:
        yield _without_daemon(config)
        return
    for note in (each for each in status.notes if SUBJECT in each):
        if ", though " in note:
            yield Finding("reference", "warning", note, "run chrony or linuxptp on this host")
        else:
            yield Finding("reference", "ok", note)


def _without_daemon(config: Config) -> Finding:
    if config.reference_error_ns is not None:
        error = format_duration(config.reference_error_ns)
        detail = f"`reference_error` puts {SUBJECT} within {error} of UTC"
        return Finding("reference", "unknown", detail, "start huygensd, which checks that")
    try:
        port = chronyd.port()
    except ConfigError as failure:
        return Finding("reference", "problem", *str(failure).rsplit(". ", 1))
    with contextlib.closing(timesyncd.TimesyncdClient()) as client:
        reports = {"chronyd": chronyd.ask(port), "systemd-timesyncd": client.ask()}
    for name, report in reports.items():
        if report and not report.fault:
            return Finding("reference", "ok", f"{name} is synchronised, and can vouch for {SUBJECT}")
    fault = next((each.fault for each in reports.values() if each), chronyd.NO_NTP_DAEMON)
    return from_line("reference", "problem", f"nobody vouches for {SUBJECT}, since {fault}")


def refclock(config: Config) -> Iterator[Finding]:
    """The socket's name shows the allowance, unless the line's `delay` has been edited since."""
    try:
        report = chronyd.ask(chronyd.port())
    except ConfigError:
        return
    for source in report.sources if report else ():
        if source.is_ours and source.error_ns:
            detail = f"chronyd allows {format_duration(source.error_ns)} for mesh time's distance from UTC"
            if source.error_ns < 0.999 * config.chrony_allowance_ns:  # its figures are rounded
                fix = f"run `huygens install`, or make the line `{config.refclock_line}`"
                yield Finding("refclock", "problem", f"{detail}, less than `chrony_allowance`", fix)
            else:
                yield Finding("refclock", "ok", detail)
