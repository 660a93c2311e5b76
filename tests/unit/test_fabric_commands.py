"""What `fabric` and `trace` print and draw."""

import json
import os
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from huygens import FabricRoute, HuygensError, StreamStale, Unavailable
from huygens._units import MS, US
from huygens.cli.fabric.command import fabric
from huygens.cli.fabric.trace import trace
from huygens.client import _requests
from support.fabric_answers import Answers, clos_links, incident, link


def with_a_bad_link(*shape):
    links = clos_links(*shape, faults={"spine2 leaf1": {"loss": 0.031, "queue_ns": 2 * MS, "incident": "f"}})
    fault = incident("f", "fabric_degraded", None, "3.1% loss", hop=links[0].hop, direction="tx")
    return Answers(links, [incident("p", "path_degraded", "a", peer="b", parent="f"), fault])


def rows(answers, *arguments):
    lines = answers.run(fabric, *arguments).stdout.splitlines()
    return [re.split(" {2,}", line) for line in lines if re.match(r"[\d.]+  ", line)]


def drawn(answers, tmp_path):
    done = answers.run(fabric, "--html", tmp_path / "fabric.html")
    assert done.exit_code == 0, done.output
    return ElementTree.parse(tmp_path / "fabric.html").getroot()


def texts(page):
    return [each.text for each in page.iter("text")]


def test_the_incident_comes_first_and_then_a_row_for_each_cable():
    answers = with_a_bad_link(3, 2)
    shown = answers.run(fabric).stdout
    assert shown.splitlines()[1].endswith("fabric_degraded 100.64.0.7 -> 100.64.0.6: 3.1% loss")
    assert ("6 links between 5 switches" in shown, "path_degraded" in shown) == (True, False)
    worst, *others = rows(answers)
    assert worst[:6] == ["100.64.0.7", "100.64.0.6", "default", "2 to 1", "r1", "fabric_degraded"]
    assert worst[6:] == ["3.1%", "2.00 ms", "0.0%", "none"]
    assert [each[3] for each in others] == ["1 to 2"] * 5


def test_parallel_links_are_paired_by_address_and_never_by_guess():
    up, down = "1.0.0.1 2.0.0.1", "2.0.0.1 1.0.0.1"
    numbered = [
        link("9.0.0.2 9.0.0.3", up, loss=0.04),
        link("9.0.0.1 9.0.0.0", down, loss=0.03),
        link("9.0.0.3 9.0.0.2", down, loss=0.02),
        link("9.0.0.0 9.0.0.1", up, loss=0.01),
    ]
    assert [row[-4::2] for row in rows(Answers(numbered))] == [["4.0%", "2.0%"], ["3.0%", "1.0%"]]
    unrelated = [link("1.0.0.1 7.0.0.1", up), link("2.0.0.1 8.0.0.1", down)]
    assert [row[-2] for row in rows(Answers(unrelated))] == ["0.0%"]
    assert [row[-2] for row in rows(Answers([*unrelated, link("1.0.0.1 6.0.0.1", up)]))] == ["-"] * 3
    assert len(rows(Answers([link(up), link(down, network="rail0")]))) == 2


@pytest.mark.parametrize(
    ("loss", "shown"), [(0.001, "0.1%"), (0.0004, "0.04%"), (1e-5, "<0.01%"), (None, "-")]
)
def test_slight_loss_is_not_shown_as_none(loss, shown):
    assert rows(Answers([link("1.0.0.1 2.0.0.1", loss=loss)]))[0][-4] == shown


def test_a_long_list_is_cut_unless_all_is_asked_for():
    answers = with_a_bad_link(25, 4)
    assert (len(rows(answers)), len(rows(answers, "--all"))) == (30, 100)
    assert "Left out: 70 links" in answers.run(fabric).stdout
    assert len(json.loads(answers.run(fabric, "--json").stdout)) == 200


def test_without_links_it_gives_the_incidents_and_the_possible_reasons(tmp_path):
    answers = Answers([], [incident("f", "fabric_down", group="rack=r1", direction="tx", network="rail0")])
    for shown in (answers.run(fabric).stdout, "".join(drawn(answers, tmp_path).itertext())):
        assert ("fabric_down rack=r1 tx on rail0" in shown, "layer-2" in shown) == (True, True)
    answers.links = clos_links(2, 1)
    assert answers.run(fabric, "--network", "rial0").stdout.startswith(
        "No links between switches are known on 'rial0', only on default."
    )


def test_links_are_shown_while_incidents_are_stale(tmp_path):
    answers = replace(with_a_bad_link(3, 2), incidents=StreamStale())
    assert (answers.run(fabric).stdout.startswith("Incidents are unknown"), len(rows(answers))) == (True, 6)
    assert "incident f" in texts(drawn(answers, tmp_path))


def test_a_daemon_without_the_route_is_said_to_be_older():
    request, body = _requests.fabric(), b'{"error": "NotFound", "message": "the routes are /v1/time"}'
    response = b"HTTP/1.1 404 Not Found\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with pytest.raises(Unavailable, match="older release"):
        request.result(request.connection(), response)


@pytest.mark.parametrize(("shape", "switches"), [((3, 2), 5), ((64, 8, 1), 72), ((64, 6, 4, 2), 100)])
def test_the_drawing_has_every_link_and_labels_the_bad_one(tmp_path, shape, switches):
    answers = with_a_bad_link(*shape)
    page = drawn(answers, tmp_path)
    assert len(list(page.iter("path"))) == len(list(page.iter("tr"))) - 1 == len(answers.links) / 2
    assert len(list(page.iter("rect"))) == switches + 1
    ends = " \u2192 ".join(answers.links[0].hop)
    assert {"rack r3", "Tier 2", "[1] fabric_degraded", ends, "3.1% loss, queue 2.00 ms"} <= set(texts(page))
    (arrow,) = page.iter("polygon")
    assert abs(int(re.search(r"rotate\((.*)\)", arrow.get("transform"))[1])) > 90  # toward the leaves


@pytest.mark.parametrize("tiers", [(1, 2), (1, 1)])
def test_there_is_room_for_a_label_with_long_addresses(tmp_path, tiers):
    hop = " ".join(f"2001:db8:1234:5678:9abc:def0:1234:{end}" for end in (1000, 1001))
    assert "5.0% loss" in texts(drawn(Answers([link(hop, tiers=tiers, loss=0.05)]), tmp_path))


def test_a_bad_switch_and_a_lost_rack_are_marked(tmp_path):
    links = clos_links(3, 2, faults={f"leaf{rack} spine1": {"loss": 1.0, "incident": "s"} for rack in (1, 2)})
    faults = (
        incident("s", "fabric_down", switch=links[0].hop[1]),
        incident("g", "group_down", group="rack=r3"),
    )
    assert [each for each in texts(drawn(Answers(links, faults), tmp_path)) if "\u00d7" in each] == [
        "\u00d7 100.100.3.1 [2] group_down",
        f"\u00d7 {links[0].switches[1]} [1] fabric_down",
    ]


def test_of_a_very_large_fabric_the_worst_part_is_drawn(tmp_path):
    page = drawn(with_a_bad_link(300, 4), tmp_path)
    assert "too large to draw" in "".join(page.itertext())
    assert ("[1] fabric_degraded" in texts(page), len(list(page.iter("rect"))) < 50) == (True, True)


def test_names_stay_text_and_the_page_loads_nothing(tmp_path):
    name = """</text><script>alert("&'")</script>"""
    links = [link("1.0.0.1 2.0.0.1", tiers=(1, 1), racks=(name, "\x1b[2J"), network=name, incident="f")]
    answers = Answers(links, [incident("f", "fabric_down", None, name, group=f"rack={name}")])
    page = drawn(answers, tmp_path)
    assert f"rack {name}" in texts(page)
    assert not [each for each in page.iter() if each.tag == "script" or {"href", "src"} & set(each.keys())]
    assert "\\x1b[2J" in answers.run(fabric).stdout


@pytest.mark.parametrize("name", ["missing/x.html", ".", "old.html/x", "pipe", "loop", "x" * 300])
def test_a_bad_path_is_an_error_that_changes_nothing(tmp_path, name):
    (tmp_path / "old.html").write_text("old")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    error = with_a_bad_link(3, 2).run(fabric, "--html", tmp_path / name).exception
    assert (type(error), "cannot be written" in str(error)) == (HuygensError, True)
    assert (sorted(os.listdir(tmp_path)), (tmp_path / "pipe").is_fifo()) == (
        ["loop", "old.html", "pipe"],
        True,
    )


def test_an_old_page_is_kept_if_the_daemon_cannot_answer(tmp_path):
    (path := tmp_path / "old.html").write_text("old")
    assert isinstance(Answers(Unavailable()).run(fabric, "--html", path).exception, Unavailable)
    assert path.read_text() == "old"


def route(hops, flows, loss, delay_ns):
    return FabricRoute("a", "b", "default", hops, flows, loss, 100, delay_ns)


def test_trace_lists_each_route():
    answers = Answers(
        routes=[route(["1.0.0.1", None], 4, 1.0, None), route(["1.0.0.1", "::2"], 12, 0.001, US)]
    )
    done = answers.run(trace, "a", "b")
    assert [line.split() for line in done.stdout.splitlines()[2:4]] == [
        ["1.0.0.1", ">", "*", "4", "25%", "100.0%", "-", "100"],
        ["1.0.0.1", ">", "::2", "12", "75%", "0.1%", "1.00", "us", "100"],
    ]
    assert done.exit_code == 0
    assert json.loads(answers.run(trace, "a", "b", "--json").stdout)[0]["hops"] == ["1.0.0.1", None]


@pytest.mark.parametrize(
    ("routes", "exit_code", "words"),
    [
        ([route([], 16, 0.0, US)], 0, "No router"),
        ([route([None], 16, 1.0, None)], 1, "has not answered"),
        ([], 1, "No route from a to b"),
        (ValueError("timeout must be above 0"), 2, "timeout must be above 0"),
    ],
)
def test_trace_explains_what_it_cannot_show(routes, exit_code, words):
    done = Answers(routes=routes).run(trace, "a", "b")
    assert (done.exit_code, words in done.output) == (exit_code, True)
