"""Real daemons, tcpdump, tshark and chronyd, on namespaces."""

import json
import struct
import subprocess
import sys
import time

import pytest
from scapy.layers.inet import UDP
from scapy.utils import rdpcap

from huygens._units import MS, SECOND, US
from huygens.analysis.scapy_layer import Huygens, HuygensGreeting, HuygensPadded, HuygensProbe
from huygens.core.protocol import wire
from support import chatter
from support.daemons import cli, eventually, program, synced, wait_synced


def address(number):
    return f"198.18.0.{number}"


def plug_in(namespaces, count):
    for number in range(1, count + 1):
        namespaces.add(f"h{number}")
        namespaces.plug(f"h{number}", f"{address(number)}/24")


def capture(namespaces, fleet, host, *flags):
    """Returns a function that stops the capture and returns its file."""
    path = fleet.folder / f"{host}.pcap"
    command = [
        program("tcpdump", "Debian: tcpdump"),
        "-Z",
        "root",
        "--immediate-mode",
        "-B",
        "16384",
        "-w",
        path,
        *flags,
    ]
    process = fleet.spawn([*namespaces.prefix(host), *command], stderr=subprocess.PIPE, text=True)
    assert any("listening" in line for line in iter(process.stderr.readline, ""))

    def stop():
        time.sleep(0.2)
        process.terminate()
        process.wait()
        return path

    return stop


def shift(path, origin_ns, ahead_ns, ppm):
    """As if the capture had been made by a clock that is off."""
    data, place = bytearray(path.read_bytes()), 24
    unit_ns = 1 if data[:4] == struct.pack("I", 0xA1B23C4D) else 1000
    while place < len(data):
        whole, part, kept = struct.unpack_from("3I", data, place)
        ns = whole * SECOND + part * unit_ns
        ns += ahead_ns + round((ns - origin_ns) * ppm / 1e6)
        struct.pack_into("2I", data, place, ns // SECOND, ns % SECOND // unit_ns)
        place += 16 + kept
    path.write_bytes(data)
    return path


def tshark(path, *fields):
    command = [
        program("tshark", "Debian: tshark"),
        "-nr",
        path,
        "-Tfields",
        *(f"-e{each}" for each in fields),
    ]
    return [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()]


def replies_before_requests(path):
    """Segments that acknowledge what their peer's own capture has yet to show as sent."""
    sent, early = {}, 0
    fields = (
        "frame.interface_id",
        "ip.src",
        "tcp.srcport",
        "tcp.dstport",
        "tcp.seq_raw",
        "tcp.len",
        "tcp.flags.syn",
        "tcp.flags.fin",
        "tcp.ack_raw",
    )
    for interface, source, own, other, sequence, size, syn, fin, ack in tshark(path, *fields):
        if source == address(int(interface) + 1):
            end = int(sequence) + int(size) + sum(each in ("1", "True") for each in (syn, fin))
            if (end - sent.get((own, other), end)) % 2**32 < 2**31:  # or it is a retransmission
                sent[own, other] = end
            early += int(ack) > 0 and (
                (other, own) not in sent or 0 < (int(ack) - sent[other, own]) % 2**32 < 2**31
            )
    return early


def test_tcpdumps_of_three_hosts_are_aligned_and_merged(namespaces, fleet):
    plug_in(namespaces, 3)
    namespaces.run("h1", "ip link set eth0 gso_max_size 65536")
    namespaces.run("switch", "ip link set h2-0 gso_max_size 1500")  # so that h2 sees the pieces
    nano = "--time-stamp-precision=nano"
    flags = {
        "h1": ["-i", "eth0", nano, "-s", "200"],
        "h2": ["-i", "any", nano, "-s", "128"],
        "h3": ["-i", "eth0", "-s", "68"],
    }
    stops = [capture(namespaces, fleet, host, *each, "tcp") for host, each in flags.items()]
    origin_ns, clocks = time.time_ns(), [(0, 0), (-20 * MS, 41), (3 * SECOND, -17)]

    def talk(number, *peers):
        command = [sys.executable, chatter.__file__, *map(address, (number, *peers))]
        return fleet.spawn([*namespaces.prefix(f"h{number}"), *command], stdout=subprocess.DEVNULL)

    for number in (2, 3):
        talk(number)
        eventually(lambda number=number: str(chatter.PORT) in namespaces.run(f"h{number}", "ss -ltn"))
    assert [each.wait(120) for each in (talk(1, 2, 3), talk(2, 3))] == [0, 0]
    paths = [shift(stop(), origin_ns, *clock) for stop, clock in zip(stops, clocks, strict=True)]
    subprocess.run(
        [
            program("editcap", "Debian: wireshark-common"),
            "-F",
            "pcapng",
            paths[1],
            fleet.folder / "h2.pcapng",
        ],
        check=True,
    )

    done = cli(
        "analyze", paths[0], fleet.folder / "h2.pcapng", paths[2], "--json", "-w", fleet.folder / "merged"
    )
    report = json.loads(done.stdout)
    for clock, (ahead_ns, ppm) in zip(report["clocks"], clocks, strict=True):
        wrong_ns = abs(clock["offset_ns"] + ahead_ns + round((report["middle_ns"] - origin_ns) * ppm / 1e6))
        print(clock, f"is wrong by {wrong_ns} ns and {clock['frequency_ppm'] + ppm:.4f} ppm")
        assert wrong_ns <= min(5 * US, clock["bound_ns"])
        assert clock["frequency_ppm"] == pytest.approx(-ppm, abs=0.2)
    assert (len(report["delays"]), done.stderr) == (6, "")
    assert len(tshark(fleet.folder / "merged", "frame.number")) > 4800
    assert replies_before_requests(fleet.folder / "merged") == 0
    subprocess.run(["mergecap", "-I", "none", "-w", fleet.folder / "raw", *paths], check=True)
    assert replies_before_requests(fleet.folder / "raw") > 100


@pytest.mark.parametrize("mode", ["", "xleave"])
def test_a_capture_of_chronyds_exchanges(namespaces, fleet, mode):
    plug_in(namespaces, 2)
    stop = capture(namespaces, fleet, "h2", "-i", "eth0", "--time-stamp-precision=nano", "udp")
    for host, lines in (
        ("h1", ["local stratum 1", "allow"]),
        ("h2", [f"server {address(1)} minpoll -4 maxpoll -4 {mode}"]),
    ):
        lines += ["cmdport 0", "bindcmdaddress /", f"pidfile {fleet.folder}/{host}.pid"]
        command = [program("chronyd", "Debian: chrony"), "-x", "-d", "-u", "root", *lines]
        fleet.spawn([*namespaces.prefix(host), *command], stderr=subprocess.DEVNULL)
    time.sleep(6)
    report = json.loads(cli("analyze", shift(stop(), 0, 250 * MS, 0), "--json").stdout)
    server = report["clocks"][1]
    assert server["name"] == f"ntp {address(1)}"
    assert abs(server["offset_ns"] - 250 * MS) <= server["bound_ns"] < MS
    assert len(report["exchanges"]) > 10
    assert all(
        abs(each["offset_ns"] - 250 * MS) <= each["round_trip_ns"] / 2 + US < 30 * MS
        for each in report["exchanges"]
    )


def test_scapy_dissects_what_real_daemons_send(namespaces, fleet):
    plug_in(namespaces, 2)
    stop = capture(namespaces, fleet, "h2", "-i", "eth0", "udp")
    synced([fleet.add([address(1)], namespaces.prefix(host)) for host in ("h1", "h2")])
    time.sleep(5.5)
    packets = rdpcap(str(stop()))
    assert all(Huygens in each and "Raw" not in each for each in packets)
    sent = [each for each in packets if HuygensProbe in each and each["IP"].src == address(1)]
    probes = [each for each in sent if each["UDP"].sport == each["UDP"].dport]
    assert len({each["UDP"].sport for each in sent}) == 1 + wire.FLOWS
    sequences = [each.sequence for each in probes]
    assert len(sequences) > 500
    assert sequences == list(range(sequences[0], sequences[0] + len(sequences)))
    assert [each.sequence % wire.TRAIN_LENGTH for each in probes[:3]] == [0, 1, 2]
    sessions = {
        each[HuygensGreeting].session
        for each in packets
        if HuygensGreeting in each and each["IP"].src == address(2)
    }
    assert {each[HuygensProbe].session for each in probes} <= sessions
    built = Huygens() / HuygensProbe(session=probes[9].session, sequence=sequences[9], tag=probes[9].tag)
    assert bytes(built) == bytes(probes[9][UDP].payload)
    assert {each["IP"].len for each in packets if HuygensPadded in each} == {1500}
    words = {each.summary().split("Huygens message: ")[-1].split()[0] for each in packets}
    assert {"Stamps", "Report", "Reply", "MtuProbe"} <= words


def effects_before_causes(lines):
    places = {
        line[line.index(word) :]: index
        for index, line in enumerate(lines)
        for word in ("got", "sends")
        if word in line
    }
    return sum(
        index < places[text.replace("got", "sends")] for text, index in places.items() if "got" in text
    )


def test_a_ping_pong_is_put_in_order_and_an_outage_is_the_only_excursion(namespaces, fleet):
    plug_in(namespaces, 3)
    daemons = [
        fleet.add([address(1)], namespaces.prefix(f"h{n}"), clock={"reference_error": "2us"})
        for n in (1, 2, 3)
    ]
    for daemon, ppm, offset_ns in zip(daemons, (3, -14, 9), (0, -20 * MS, 5 * MS), strict=True):
        daemon.drifting_kernel(ppm, offset_ns)
    client = synced(daemons)[0].client

    def now_ns():
        return daemons[0].python("import huygens; print(huygens.Client().time_ns())")

    eventually(lambda: all((each.client.status().utc_bound_ns or SECOND) < 100 * US for each in daemons))
    time.sleep(3)
    since_ns, logs = now_ns(), [fleet.folder / f"{each.name}.log" for each in daemons[:2]]
    with logs[0].open("w") as first, logs[1].open("w") as second:
        fleet.spawn(daemons[1].command(sys.executable, chatter.__file__, address(2)), stdout=second)
        eventually(lambda: str(chatter.PORT) in namespaces.run("h2", "ss -ltn"))
        cut_ns = now_ns()
        namespaces.unplug("h3")
        subprocess.run(
            daemons[0].command(sys.executable, chatter.__file__, address(1), address(2)),
            stdout=first,
            check=True,
        )
    replugged_ns = now_ns()
    namespaces.replug("h3")
    eventually(lambda: daemons[2].client.status().state == "synced" and client.status().state == "synced")
    time.sleep(4)
    until_ns = now_ns()
    time.sleep(4)
    daemons[2].kill()
    daemons[0].stop(), daemons[1].stop()

    raw = sorted(line for each in logs for line in each.read_text().splitlines())
    merged = cli("merge", "--history", fleet.folder, f"h1={logs[0]}", f"h2={logs[1]}").stdout.splitlines()
    assert len(merged) == len(raw) == 4 * chatter.ROUNDS
    assert (effects_before_causes(raw) > chatter.ROUNDS // 2, effects_before_causes(merged)) == (True, 0)

    done = cli(
        "audit",
        fleet.folder,
        "--tolerance=200us",
        "--clock=mesh",
        f"--since={since_ns}",
        f"--until={until_ns}",
        "--json",
    )
    hosts = json.loads(done.stdout)["hosts"]
    assert [
        (len(each["excursions"]), each["gaps"], each["breaks"], each["references"]) for each in hosts
    ] == [(count, [], [], ["h1"]) for count in (0, 0, 1)]
    (outage,) = hosts[2]["excursions"]
    # The UTC bound grows by 30 us a second, and comes back with the first solutions.
    assert cut_ns + SECOND < outage["start_ns"] < cut_ns + 7 * SECOND
    assert replugged_ns < outage["end_ns"] < replugged_ns + 6 * SECOND
    assert done.returncode == 1


def test_a_full_disk_stops_the_history_and_not_the_sync(namespaces, fleet):
    daemon, _ = daemons = fleet.on_loopback(2, clock={"reference_error": "2us"})
    (disk := daemon.folder / "state/history").mkdir(parents=True)
    mount = f'mount -t tmpfs -o size=64k none {disk} && exec "$@"'
    daemon.prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    synced(daemons)
    disk = type(disk)(f"/proc/{daemon.process.pid}/root{disk}")
    eventually(lambda: list(disk.iterdir()))
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(1 << 20))
    eventually(
        lambda: "no history is being kept" in daemon.problems() and "No space left" in daemon.problems(), 40
    )
    time.sleep(2.5)
    wait_synced(daemons, 1)
    (disk / "filler").unlink()
    eventually(lambda: "history" not in daemon.problems())
    (host,) = json.loads(cli("audit", disk, "--tolerance=1ms", "--json").stdout)["hosts"]
    assert ([each["causes"] for each in host["gaps"]], host["breaks"]) == (
        [["the history could not be written"]],
        [],
    )
