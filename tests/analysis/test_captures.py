"""Captures of synthetic hosts, whose packets scapy builds, scored against their true clocks."""

import gzip
import json
import struct
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoReply, ICMPv6EchoRequest, IPv6
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1Q, Ether
from scapy.utils import RawPcapReader

from huygens._units import DAY, MS, SECOND, US
from support.histories import NOON, run_cli

MACS = {"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02"}
LINKS = {
    "ethernet": (1, lambda kind: Ether(**MACS, type=kind)),
    "vlan": (1, lambda kind: Ether(**MACS) / Dot1Q(vlan=7) / Dot1Q(vlan=8, type=kind)),
    "any": (113, lambda kind: CookedLinux(proto=kind)),
    "any2": (276, lambda kind: CookedLinuxV2(proto=kind)),
    "raw": (101, lambda kind: b""),
}
CLOCKS = {"a": (0, 0), "b": (20 * MS, 37), "c": (-3650 * DAY, -81)}  # ahead by, and gaining in ppm
SPAN_NS, FLOOR_NS = 20 * SECOND, 20 * US


class Traffic:
    def __init__(self, version=4):
        self.seen, self.rng, self._version = defaultdict(list), np.random.default_rng(1), version
        self.wander = lambda host, true_ns: 0

    def packet(self, src, dst, inner):
        if self._version == 4:
            return bytes(IP(src=f"10.0.0.{ord(src)}", dst=f"10.0.0.{ord(dst)}") / inner)
        return bytes(IPv6(src=f"fd00::{src}", dst=f"fd00::{dst}") / inner)

    def see(self, host, true_ns, packet):
        ahead_ns, ppm = CLOCKS[host]
        own_ns = NOON + true_ns + ahead_ns + round(true_ns * ppm / 1e6 + self.wander(host, true_ns))
        self.seen[host].append((own_ns, packet))

    def delay_ns(self):
        return FLOOR_NS + round(self.rng.exponential(5 * US if self.rng.random() < 0.7 else 2 * MS))

    def chat(self, src, dst, count=300, loss=0):
        blank = self.packet(src, dst, UDP(sport=5000, dport=5000) / bytes(100))
        for true_ns in np.linspace(0, SPAN_NS, count).astype(int).tolist():
            self.see(src, true_ns, packet := blank[:-100] + self.rng.bytes(100))
            if self.rng.random() >= loss:
                self.see(dst, true_ns + self.delay_ns(), packet)
        return self

    def mesh(self, *pairs, **options):
        for one, other in pairs:
            self.chat(one, other, **options).chat(other, one, **options)
        return self

    def write(self, folder, host, link="ethernet", unit_ns=1, order="<", snap=65535):
        number, make = LINKS[link]
        head = bytes(make(0x0800 if self._version == 4 else 0x86DD))
        data = [
            struct.pack(
                f"{order}IHHiIII", 0xA1B23C4D if unit_ns == 1 else 0xA1B2C3D4, 2, 4, 0, 0, snap, number
            )
        ]
        for ns, packet in sorted(self.seen[host]):
            frame = head + packet
            data += [
                struct.pack(
                    f"{order}4I", ns // SECOND, ns % SECOND // unit_ns, len(frame[:snap]), len(frame)
                ),
                frame[:snap],
            ]
        (folder / f"{host}.pcap").write_bytes(b"".join(data))
        return folder / f"{host}.pcap"

    def analyze(self, folder, *flags, **options):
        return analyze(
            *(self.write(folder, host, **options.get(host, {})) for host in sorted(self.seen)), *flags
        )


def analyze(*arguments):
    result = run_cli("analyze", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def check(report, within_ns=US, within_ppm=0.1):
    for clock in report["clocks"]:
        ahead_ns, ppm = CLOCKS[clock["name"]]
        wrong_ns = abs(clock["offset_ns"] + ahead_ns + round((report["middle_ns"] - NOON) * ppm / 1e6))
        assert wrong_ns <= min(within_ns, clock["bound_ns"])
        assert clock["bound_ns"] < 4 * FLOOR_NS
        assert clock["frequency_ppm"] == pytest.approx(-ppm / (1 + ppm / 1e6), abs=within_ppm)


@pytest.mark.parametrize("pairs", [("ab", "bc", "ac"), ("ab", "bc")], ids=["loop", "chain"])
def test_three_hosts_their_delays_their_plot_and_their_merged_capture(tmp_path, pairs):
    traffic, merged = Traffic().mesh(*pairs, count=600, loss=0.1), tmp_path / "merged.pcapng"
    report = traffic.analyze(tmp_path, "--write", merged, "--plot", tmp_path / "plot.svg")
    check(report)
    assert abs(report["middle_ns"] - NOON - SPAN_NS // 2) < 50 * MS
    assert (len(report["delays"]), report["warnings"]) == (2 * len(pairs), [])
    for each in report["delays"]:
        assert (each["min_ns"], each["loss"]) == (
            pytest.approx(FLOOR_NS, abs=US),
            pytest.approx(0.1, abs=0.04),
        )
    assert "How far b is ahead of a" in (tmp_path / "plot.svg").read_text()
    first_seen_by, times = {}, []
    with RawPcapReader(str(merged)) as reader:
        for data, about in reader:
            assert first_seen_by.setdefault(data, about.ifname) == data[29:30]  # its source
            times.append(about.tshigh << 32 | about.tslow)
    assert (len(times), times) == (sum(map(len, traffic.seen.values())), sorted(times))
    assert "+0.000 ppm" in run_cli("analyze", tmp_path / "a.pcap", tmp_path / "b.pcap").stdout


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(
    "options", [{"link": each} for each in LINKS] + [{"unit_ns": 1000, "order": ">"}, {"snap": 68}], ids=str
)
def test_each_kind_of_capture(tmp_path, version, options):
    check(Traffic(version).mesh("ab").analyze(tmp_path, b=options), 2 * US)


def test_any_sees_each_packet_twice(tmp_path):
    traffic = Traffic().mesh("ab")
    traffic.seen["b"] += [(ns + 300, packet) for ns, packet in traffic.seen["b"]]
    check(traffic.analyze(tmp_path, b={"link": "any2"}))


@pytest.mark.parametrize("version", [4, 6])
def test_offload_and_retransmissions(tmp_path, version):
    """The sender sees large segments, and the receiver pieces. Some pieces are sent again, and lost."""
    traffic, sequence = Traffic(version), 2**32 - 300_000

    def segment(at, size):
        return traffic.packet("a", "b", TCP(sport=1, dport=2, seq=at % 2**32, flags="A") / bytes(size))

    for turn, true_ns in enumerate(range(0, SPAN_NS, SPAN_NS // 200)):
        traffic.see("a", true_ns, segment(sequence, 3000))
        arrived_ns = true_ns + traffic.delay_ns()
        for piece in range(3):
            traffic.see("b", arrived_ns + piece * US, segment(sequence + piece * 1000, 1000))
        if turn % 3 == 0:
            traffic.see("a", true_ns + 40 * MS, segment(sequence + 1000, 1000))
        sequence += 3000
        ack = traffic.packet("b", "a", TCP(sport=2, dport=1, ack=sequence % 2**32, flags="A"))
        for again_ns in (10 * US, 50 * MS)[: 1 + (turn % 4 == 0)]:
            traffic.see("b", arrived_ns + again_ns, ack)
            traffic.see("a", arrived_ns + again_ns + traffic.delay_ns(), ack)
    report = traffic.analyze(tmp_path, a={"snap": 96})
    check(report)
    assert (report["warnings"], [each["loss"] for each in report["delays"]]) == ([], [0, 0])


def echoes(version, is_reply, number, identifier=7, *, is_stamped=False):
    data = number.to_bytes(56) if is_stamped else bytes(56)
    if version == 4:
        return ICMP(type=0 if is_reply else 8, id=identifier, seq=number) / data
    return (ICMPv6EchoReply if is_reply else ICMPv6EchoRequest)(id=identifier, seq=number, data=data)


def converse(traffic, request, reply, count=100):
    """`request` and `reply` give a turn's packet as a sees it, and as b does."""
    for turn, true_ns in enumerate(range(0, SPAN_NS, SPAN_NS // count)):
        there_ns = true_ns + traffic.delay_ns()
        for host, ns, packet in zip("ab", (true_ns, there_ns), request(turn), strict=True):
            traffic.see(host, ns, packet)
        for host, ns, packet in zip("ab", (traffic.delay_ns(), 0), reply(turn), strict=True):
            traffic.see(host, there_ns + 5 * US + ns, packet)
    return traffic


@pytest.mark.parametrize("version", [4, 6])
def test_ping(tmp_path, version):
    traffic = Traffic(version)
    converse(
        traffic,
        lambda turn: [traffic.packet("a", "b", echoes(version, False, turn))] * 2,
        lambda turn: [traffic.packet("b", "a", echoes(version, True, turn))] * 2,
    )
    check(traffic.analyze(tmp_path))


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("kind", ["tcp", "udp", "ping"])
def test_a_flow_through_nat(tmp_path, version, kind):
    """b sees a as d, with other ports. Another container behind that address is no loss."""
    traffic = Traffic(version)

    def inner(is_reply, turn, port):
        ports = {"sport": 80, "dport": port} if is_reply else {"sport": port, "dport": 80}
        if kind == "tcp":
            return TCP(**ports, seq=turn * 10 + is_reply * 10**6, flags="A") / bytes(10)
        return (
            UDP(**ports) / f"{is_reply} {turn}"
            if kind == "udp"
            else echoes(version, is_reply, turn, port, is_stamped=version == 6)
        )

    converse(
        traffic,
        lambda turn: [traffic.packet(src, "b", inner(False, turn, ord(src))) for src in "ad"],
        lambda turn: [traffic.packet("b", dst, inner(True, turn, ord(dst))) for dst in "ad"],
    )
    traffic.see("b", SECOND, traffic.packet("b", "d", UDP(sport=9, dport=9) / "for another"))
    check(report := traffic.analyze(tmp_path))
    assert [each["loss"] for each in report["delays"]] == [0, 0]


def test_two_hosts_that_ping_a_third_are_not_a_nat(tmp_path):
    traffic = Traffic(6)
    for host, began_ns, trip_ns in (("a", 0, MS), ("b", 3 * SECOND, MS // 2)):
        for turn in range(4):
            true_ns = began_ns + turn * SECOND
            traffic.see(host, true_ns, traffic.packet(host, "c", echoes(6, False, turn)))
            traffic.see(host, true_ns + trip_ns, traffic.packet("c", host, echoes(6, True, turn)))
    assert "shares no" in run_cli("analyze", *(traffic.write(tmp_path, each) for each in "ab")).stderr


def test_multicast_to_different_groups_has_no_bound(tmp_path):
    report = multicast("ab", "ab", groups={"b": "239.1.1.2"}).analyze(tmp_path)
    assert report["clocks"][1]["bound_ns"] is None


def multicast(senders, captures, groups=()):
    traffic = Traffic()
    for sender in senders:
        blank = bytes(
            IP(src=f"10.0.0.{ord(sender)}", dst=dict(groups).get(sender, "239.1.1.1"))
            / UDP(dport=5000)
            / bytes(20)
        )
        for true_ns in traffic.rng.integers(SPAN_NS, size=200).tolist():
            packet = blank[:-20] + traffic.rng.bytes(20)
            for host in captures:
                traffic.see(host, true_ns + (host != sender) * traffic.delay_ns(), packet)
    return traffic


@pytest.mark.parametrize(("senders", "captures"), [("ab", "ab"), ("abcd", "ab"), ("abc", "abc")])
def test_two_way_multicast_among_other_senders(tmp_path, senders, captures):
    check(report := multicast(senders, captures).analyze(tmp_path))
    assert "a is 10.0.0.97" in report["warnings"][0]
    assert all(each["min_ns"] == pytest.approx(FLOOR_NS, abs=US) for each in report["delays"])


@pytest.mark.parametrize(("senders", "captures"), [("a", "ab"), ("ac", "abc"), ("ac", "ab")])
def test_a_host_that_only_listens_is_not_aligned(tmp_path, senders, captures):
    traffic = multicast(senders, captures)
    if "c" in senders and "c" not in captures:  # only its own unicast shows that it is not the other sender
        traffic.see("b", 0, traffic.packet("b", "e", UDP()))
    result = run_cli("analyze", *(traffic.write(tmp_path, each) for each in captures))
    assert (result.exit_code, "one direction only" in result.stderr) == (2, True)


def test_a_false_match_is_ignored_and_reported(tmp_path):
    traffic = Traffic().mesh("ab", count=1000)
    ns, packet = traffic.seen["b"][100]
    traffic.seen["b"][100] = ns - 50 * MS, packet
    report = traffic.analyze(tmp_path)
    assert report["clocks"][1]["frequency_ppm"] == pytest.approx(-37, abs=0.1)
    assert report["clocks"][1]["bound_ns"] is None
    assert report["warnings"][1].startswith("packets that still seem to arrive before they left: 1.")


def test_a_clock_that_is_slewed_bends_the_fit(tmp_path):
    traffic = Traffic()
    traffic.wander = lambda host, true_ns: (host == "b") * 150 * US * np.sin(true_ns / SPAN_NS * 2 * np.pi)
    report = traffic.mesh("ab", count=1000).analyze(tmp_path)
    check(report, 10 * US, 1)
    assert "the fit bends" in report["warnings"][0]
    assert min(each["min_ns"] for each in report["delays"]) > 0


def test_one_packet_each_way_gives_an_offset_and_no_frequency(tmp_path):
    clock = Traffic().mesh("ab", count=1).analyze(tmp_path)["clocks"][1]
    assert clock["frequency_ppm"] is None
    assert abs(clock["offset_ns"] + 20 * MS) <= clock["bound_ns"] < 10 * MS


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_truncated_file(tmp_path, pack):
    traffic = Traffic().mesh("ab")
    a, b = traffic.write(tmp_path, "a"), traffic.write(tmp_path, "b")
    b.write_bytes(pack(b.read_bytes())[:-10_001])
    check(report := analyze(a, b))
    assert "b.pcap is truncated" in report["warnings"][0]


@pytest.mark.parametrize(
    ("make", "files", "words"),
    [
        (lambda each: each.chat("a", "b"), "ab", "300 packets that b shares with a go in one direction only"),
        (lambda each: each.mesh("ab").chat("c", "c"), "abc", "c shares no TCP, UDP or ping packet with a, b"),
        (lambda each: each.mesh("ab"), "ac", "it has no packets"),
        (lambda each: each.mesh("ab"), "a", "no whole NTP or PTP exchange"),
        (lambda each: each.mesh("ab"), "aa", "each once"),
    ],
)
def test_what_cannot_be_aligned_names_its_cause(tmp_path, make, files, words):
    traffic = make(Traffic())
    result = run_cli("analyze", *(traffic.write(tmp_path, each) for each in files))
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_a_copy_and_another_kind_of_file_are_refused(tmp_path):
    path = Traffic().mesh("ab").write(tmp_path, "a")
    assert "are the same capture" in run_cli("analyze", path, f"b={path}").stderr
    assert "neither pcap nor pcapng" in run_cli("analyze", path, __file__).stderr


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    Traffic().mesh("ab", count=4).analyze(folder, "-w", folder / "b.pcapng", a={"snap": 60}, b={"snap": 60})
    return folder


@settings(max_examples=150)
@given(st.sampled_from(["b.pcap", "b.pcapng"]), st.integers(0, 600), st.binary(max_size=6), st.booleans())
def test_any_damage_is_read_or_refused(small, name, place, noise, is_alone):
    data = (small / name).read_bytes()
    (small / "damaged").write_bytes(
        data[:place] + noise + data[place + len(noise) :] if noise else data[:place]
    )
    result = run_cli("analyze", *[small / "a.pcap"] * (not is_alone), small / "damaged")
    assert result.exit_code == 0 or result.stderr.startswith("huygens: ")


def ptp(kind, port, sequence, stamp_ns=0, flags=0, correction_ns=0, tail=b""):
    head = struct.pack(
        "!BBHBBHq4x10sHBB", kind, 2, 44 + len(tail), 0, 0, flags, correction_ns << 16, port, sequence, 0, 0
    )
    return head + (stamp_ns // SECOND).to_bytes(6) + (stamp_ns % SECOND).to_bytes(4) + tail


@pytest.mark.parametrize("is_two_step", [False, True])
def test_ptp_in_tai_through_a_transparent_clock(tmp_path, is_two_step):
    traffic, master, client, tai_ns = Traffic(), b"master-1\0\1", b"client-1\0\1", NOON + 37 * SECOND

    def see(true_ns, message):
        traffic.see(
            "b", true_ns, traffic.packet("a", "b", UDP(sport=319, dport=319 + (message[0] > 7)) / message)
        )

    see(0, ptp(11, master, 0, flags=0x0C, tail=(37).to_bytes(2) + bytes(18)))
    for turn, at_ns in enumerate(range(0, SPAN_NS, SECOND // 4)):
        see(
            at_ns + FLOOR_NS + MS,
            ptp(0, master, turn, (tai_ns + at_ns) * (not is_two_step), 0x200 * is_two_step, MS),
        )
        if is_two_step:
            see(at_ns + 2 * MS, ptp(8, master, turn, tai_ns + at_ns))
        see(at_ns + 3 * MS, ptp(1, client, turn))
        see(at_ns + 9 * MS, ptp(9, master, turn, tai_ns + at_ns + 5 * MS + FLOOR_NS, 0, 2 * MS, client))
    report = traffic.analyze(tmp_path)
    ahead_ns = (report["middle_ns"] - NOON - 20 * MS) * 37e-6 + 20 * MS
    assert report["clocks"][1]["offset_ns"] == pytest.approx(ahead_ns, abs=US)
    assert report["clocks"][1]["frequency_ppm"] == pytest.approx(37, abs=0.01)
    assert [each["round_trip_ns"] for each in report["exchanges"]] == [
        pytest.approx(2 * FLOOR_NS, abs=200)
    ] * 80


def test_one_ptp_exchange_whose_sync_comes_last(tmp_path):
    traffic, master, client = Traffic(), b"master-1\0\1", b"client-1\0\1"
    for true_ns, message in (
        (0, ptp(1, client, 0)),
        (MS, ptp(9, master, 0, NOON + FLOOR_NS, tail=client)),
        (2 * MS + FLOOR_NS, ptp(0, master, 5, flags=0x200)),
        (3 * MS, ptp(8, master, 5, NOON + 2 * MS)),
    ):
        traffic.see("b", true_ns, traffic.packet("a", "b", UDP(sport=319, dport=319) / message))
    (exchange,) = traffic.analyze(tmp_path)["exchanges"]
    assert exchange["offset_ns"] == pytest.approx(20 * MS, abs=100)
