"""Asks systemd-timesyncd, over the system bus, for the last NTP reply that it accepted."""

from typing import Any, NamedTuple

from huygens._units import SECOND, US
from huygens.linux import clocks
from huygens.linux.chronyd import LOCAL_REFID, OUR_REFID

_TIMEOUT_S = 1.0
_SIGNATURE = "(uuuuittayttttbtt)"
_SHORT_FORMAT_NS = SECOND >> 16  # the resolution of root delay and root dispersion


class NtpExchange(NamedTuple):
    refid: bytes  # the server's
    received_ns: int  # by the system clock, before it was corrected
    offset_ns: int  # UTC minus the system clock
    error_ns: int  # of that offset: the root distance, with this exchange's own delay
    is_spike: bool  # timesyncd did not correct the clock by it


class TimesyncdReport(NamedTuple):
    exchange: NtpExchange | None
    before: clocks.Instant  # the query ran between these two instants
    after: clocks.Instant

    @property
    def fault(self) -> str | None:
        """Why this report gives no estimate of UTC, and how to fix that."""
        if not self.exchange:
            return "systemd-timesyncd has heard from no server: see `timedatectl timesync-status`"
        if self.exchange.refid == OUR_REFID:
            return "systemd-timesyncd's server follows mesh time, which follows this clock: give it another"
        if self.exchange.refid == LOCAL_REFID:
            return "systemd-timesyncd's server has only its own clock: give it another"
        return None


def _exchange(fields: tuple[Any, ...]) -> NtpExchange | None:
    precision, root_delay_us, root_dispersion_us, refid, *stamps_us, is_spike, count, _ = fields[4:]
    if not count:
        return None
    sent, arrived, answered, received = (each * US for each in stamps_us)
    delay_ns = abs(received - sent - (answered - arrived))
    return NtpExchange(
        refid=refid,
        received_ns=received,
        offset_ns=(arrived - sent + answered - received) // 2,
        error_ns=(delay_ns + root_delay_us * US) // 2
        + root_dispersion_us * US
        + 2 * _SHORT_FORMAT_NS
        + round(2.0 ** min(precision, 0) * SECOND),
        is_spike=is_spike,
    )


class TimesyncdClient:
    """Keeps its connection, since the bus announces each new one to every service."""

    def __init__(self) -> None:
        self._connection: Any = None

    def ask(self) -> TimesyncdReport | None:
        """None if timesyncd does not run, or cannot be reached. Blocks."""
        import jeepney
        from jeepney.io.blocking import open_dbus_connection

        manager = jeepney.DBusAddress(
            "/org/freedesktop/timesync1", "org.freedesktop.timesync1", "org.freedesktop.timesync1.Manager"
        )
        request = jeepney.Properties(manager).get("NTPMessage")
        # The bus would otherwise start timesyncd, and systemd would then stop any other time daemon.
        request.header.flags |= jeepney.MessageFlag.no_auto_start
        try:
            self._connection = self._connection or open_dbus_connection("SYSTEM")
            before = clocks.instant()
            reply = self._connection.send_and_get_reply(request, timeout=_TIMEOUT_S)
        except (OSError, ValueError, RuntimeError, jeepney.DBusErrorResponse):
            self.close()
            return None
        match reply.body:
            case [(signature, fields)] if signature == _SIGNATURE:
                return TimesyncdReport(_exchange(fields), before, clocks.instant())
        return None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
