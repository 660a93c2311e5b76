"""`watch`, `status`, `check` and `top` lead with a fault's cause, and blame no host for the fabric."""

import itertools
import json
from dataclasses import replace

import pytest

from huygens import Delay, Phase, Timeout, Unavailable
from huygens._types import HostClock
from huygens._units import MS, US
from huygens.cli import failures, status
from huygens.cli.top.command import top
from huygens.cli.top.ranking import rank
from huygens.cli.top.screen import ViewState, draw
from huygens.cli.watch import watch
from huygens.testing import FakeMesh
from support.fabric_answers import Answers, clos_links, incident

LINKS = clos_links(20, 2, faults={"leaf1 spine1": {"queue_ns": 2 * MS, "incident": "f"}})
QUEUE = incident(
    "f", "fabric_congested", hop=LINKS[0].hop, direction="tx", network="default", hosts=["a", "b"]
)
PATH = incident("p", "path_degraded", "a", peer="c", parent="f")
RACK = incident("g", "group_down", group="rack=r2", hosts=["c", "d"])
LOST = incident("c", "host_down", "c", parent="g")
QUEUE_WORDS = "fabric_congested 100.64.0.0 -> 100.64.0.1 on default"


def showing(*incidents):
    """Hosts a and b are behind the queue, and f is a little slower than the rest."""
    paths = [
        Delay(src, dst, "default", p99_ns=2 * MS if src in "ab" else 20 * US if src == "f" else 9 * US)
        for src, dst in itertools.permutations("abcdef", 2)
    ]
    clocks = [HostClock(name, "synced", 0, 1, 2, 0) for name in "abcdef"]
    return Answers(LINKS, incidents, clocks=clocks, paths=paths)


def test_watch_puts_symptoms_under_their_cause_or_names_it():
    answers = showing(PATH, LOST, QUEUE, RACK)
    answers.changes = [replace(PATH, phase=Phase.UPDATED), replace(LOST, phase=Phase.UPDATED)]
    assert [line[38:] for line in answers.run(watch, "--timeout", 0).stdout.splitlines()] == [
        QUEUE_WORDS,
        "  - path_degraded a <-> c",
        "group_down rack=r2",
        "  - host_down c",
        f"  - path_degraded a <-> c (caused by {QUEUE_WORDS})",
        "  - host_down c (caused by group_down rack=r2)",
    ]
    lines = answers.run(watch, "--timeout", 0, "--json").stdout.splitlines()
    assert "".join(json.loads(line)["incident"] for line in lines) == "pcfgpc"


def test_no_incident_is_hidden_by_a_parent_that_is_missing_or_circular():
    lines = showing(PATH, LOST, replace(RACK, parent="c"), incident("d", "host_left", "d")).run(watch).stdout
    assert (lines.count("\n"), lines.splitlines()[0][38:]) == (4, "host_left d")


def test_status_and_check():
    client = FakeMesh(["a", "b", "c", "d"]).client()
    answers = showing(PATH, replace(QUEUE, kind="fabric_down"), LOST, RACK)
    answers.status = lambda: replace(client.status(), incidents=[PATH, QUEUE])
    lines = answers.run(status.status).stdout.partition("Open incidents\n")[2].splitlines()
    assert [line[28:] for line in lines] == [QUEUE_WORDS, "  - path_degraded a <-> c"]
    checks = [answers.run(failures.check, name) for name in "ac"]
    assert [(each.exit_code, each.stdout) for each in checks] == [
        (0, "healthy: a\n"),
        (1, "down: group_down rack=r2\n"),
    ]


def test_top_leads_with_the_link_and_not_with_the_hosts_behind_it():
    def order(*incidents):
        return [each["name"] for each in json.loads(showing(*incidents).run(top, "--json").stdout)["hosts"]]

    assert (order()[0], order(PATH, QUEUE)[0]) == ("a", "f")
    assert order(QUEUE, incident("b", "host_congested", "b"))[0] == "b"
    assert order(replace(QUEUE, network="rail0"))[0] == "a"
    shown = showing(PATH, QUEUE).run(top).stdout
    lines = shown.splitlines()
    assert lines[1:3] == [f"{QUEUE_WORDS} (+1 symptom)", "Bad links between switches: 1 of 40, worst first"]
    assert (lines[4].split()[:2], "2.00 ms" in lines[4]) == (QUEUE.hop, True)
    assert (shown.count("(fabric_congested)"), "path_degraded" in shown) == (2, False)


@pytest.mark.parametrize("shows_links", [False, True])
@pytest.mark.parametrize(("width", "height"), [(80, 23), (200, 60), (72, 9), (80, 12)])
def test_top_fits_the_screen_with_many_faults(width, height, shows_links):
    faults = [replace(QUEUE, incident=str(each), evidence={"summary": "x" * 200}) for each in range(20)]
    answers, view = showing(), ViewState(shows_links=shows_links)
    ranking = rank(answers.clocks, answers.paths, faults, [replace(each, loss=0.1) for each in LINKS])
    lines = [line.plain for line in draw(ranking, view, width, height)]
    assert (len(lines) <= height, max(map(len, lines)) <= width) == (True, True)
    view.first = 10**9
    assert any(
        ("to 40 of 40" if shows_links else "to 6,") in each for each in draw(ranking, view, width, height)
    )


@pytest.mark.parametrize("error", [Unavailable(), Timeout()])
def test_top_works_without_the_fabric(error):
    answers = replace(showing(), links=error)
    assert "One-way p99" in answers.run(top).stdout
    assert "No links between switches are known" in answers.run(top, "--links").stdout
    assert json.loads(answers.run(top, "--json").stdout)["links"] is None
