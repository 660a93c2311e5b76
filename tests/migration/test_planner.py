"""The controller's decisions, with workers that do as they are told."""

import pytest
from msgspec.structs import replace

from huygens import Event
from huygens.migration._fleet import View
from huygens.migration._planner import Planner
from huygens.migration._protocol import VERSION, Hello, Report, Worker


def incident(kind, host=None, **fields):
    return Event("", kind, "opened", kind, host=host, **fields)


class Job:
    """Ranks on a, b and c, in step 7."""

    def __init__(self, spares="de", **rules):
        self.now, self.lines, self.hellos, self.reports = 0, [], {}, {}
        self.planner = Planner(0, "job", 3, self.lines.append, **{"on_delay": False} | rules)
        for host in "abc" + spares:
            self.join(host)
        self.settle()

    def join(self, host, **changes):
        hello = Hello(VERSION, Worker(host, host, "boot"), "model", host not in "abc")
        self.hellos[host], self.reports[host] = replace(hello, **changes), Report()
        return self.planner.greet(self.now, self.hellos[host])

    def turn(self, *incidents, seconds=1, sick="", doubt=""):
        self.now += seconds
        for host, report in self.reports.items():
            self.planner.note_alive(self.now, host, report)
        healthy = frozenset(self.reports) - {*sick, *(each.host for each in incidents if not each.peer)}
        self.planner.review(self.now, View(doubt=doubt) if doubt else View(incidents, healthy))
        return "".join(each.host if each else "-" for each in self.plan.ranks)

    @property
    def plan(self):
        return self.planner.plan

    def tell(self, hosts, **fields):
        self.reports |= {host: replace(self.reports[host], **fields) for host in hosts if host != "-"}

    def settle(self):
        hosts = self.turn()
        self.tell(hosts, ready=self.plan.generation)
        self.turn()
        self.tell(hosts, joined=self.plan.generation, step=7)
        self.turn()


@pytest.mark.parametrize(
    ("event", "ranks", "is_at_once"),
    [
        (incident("host_down", "a"), "dbc", True),
        (incident("host_restarted", "b", boot_id="new"), "adc", True),
        (incident("path_down", "a", peer="c"), "abd", True),
        (incident("host_draining", "b"), "adc", False),
        (incident("host_degraded", "c", causes=("delay", "loss")), "abd", False),
        (incident("host_degraded", "c", causes=("delay",)), "abc", False),
        (incident("host_restarted", "b", boot_id="boot"), "abc", False),
        (incident("path_down", "a", peer="e"), "abc", False),
        (incident("path_degraded", "a", peer="b"), "abc", False),
        *((incident(kind, "a"), "abc", False) for kind in ("agent_lost", "agent_stopped", "host_suspect")),
        (incident("clock_unsynced", "a"), "abc", False),
        (incident("a_later_kind", "a"), "abc", False),
    ],
)
def test_each_incident(event, ranks, is_at_once):
    job = Job()
    assert (job.turn(event), job.turn(event), bool(job.plan.broken)) == (ranks, ranks, is_at_once)


def test_delay_alone_moves_a_rank_if_asked():
    assert Job(on_delay=True).turn(incident("host_degraded", "c", causes=("delay",))) == "abd"


def test_a_spare_must_be_healthy_heard_and_able_to_reach_the_others():
    job, down = Job("defg"), incident("host_down", "a")
    del job.reports["e"]
    assert job.turn(down, incident("path_down", "f", peer="b"), sick="d", seconds=5) == "gbc"


def test_in_doubt_nobody_is_picked_and_survivors_save():
    job = Job()
    job.planner.note_exit(job.now, "a")
    assert job.turn(doubt="the mesh is split") == "-bc"
    assert job.plan.savers == (1, 2)
    assert job.plan.waiting.endswith("can take rank 0 (the mesh is split)")
    assert (job.turn(), job.plan.waiting, job.plan.savers) == ("dbc", "", ())


def test_a_host_cut_from_two_is_the_end_that_moves():
    assert Job().turn(incident("path_down", "a", peer="b"), incident("path_down", "c", peer="a")) == "dbc"


def test_a_cut_without_a_spare_fences_nobody():
    job = Job("")
    assert job.turn(incident("path_down", "a", peer="b")) == "abc"
    assert (job.plan.broken, job.plan.savers) == (0, (0, 1))


def test_the_last_replicas_are_never_given_up():
    job = Job("def")
    assert job.turn(*(incident("host_down", host) for host in "abc")) == "abc"
    assert job.plan.waiting == "every replica is on a host that is down"
    assert job.turn(*(incident("host_draining", host) for host in "abc")) == "dec"


def test_a_rank_on_its_way_out_stays_if_the_others_are_lost():
    job, drain = Job("def"), incident("host_draining", "a")
    assert job.turn(drain) == "dbc"
    assert job.turn(drain, incident("host_down", "b"), incident("host_down", "c")) == "aef"


def test_a_planned_move_is_undone_if_its_spare_dies_and_forced_if_no_step_ends():
    job, drain = Job("d"), incident("host_draining", "a")
    assert (job.turn(drain), job.turn(drain), job.plan.broken) == ("dbc", "dbc", 0)
    job.turn(drain, seconds=2)
    assert job.plan.broken == 1
    job.planner.note_exit(job.now, "d")
    assert (job.turn(drain), job.planner.dismissals[0][0]) == ("abc", "d")


def test_a_connection_lost_in_a_silence_is_no_death():
    job = Job()
    job.now += 900
    job.planner.note_exit(job.now, "a")
    assert job.planner.review(job.now + 1, View()) or all(job.plan.ranks)
    job.planner.greet(job.now, replace(job.hellos["a"], had_rank=True, plan=job.plan, attempt=2))
    assert job.turn(seconds=60) == "abc"
    assert job.planner.is_overtaken(job.hellos["a"])


@pytest.mark.parametrize("order", ["abcd", "dcba"])
def test_a_new_controller_takes_the_latest_plan_and_keeps_the_fence(order):
    job = Job()
    stale = job.plan
    job.turn(incident("host_down", "a"))
    job.settle()
    plan, job.planner = job.plan, Planner(job.now, "another", 3, print, on_delay=False)
    for host in order:
        job.planner.greet(
            job.now, replace(job.hellos[host], had_rank=True, plan=stale if host == "a" else plan)
        )
    assert (job.turn(), job.plan) == ("dbc", plan)
    assert [each for each, _ in job.planner.dismissals] == ["a"] * (order[0] == "a")
    assert job.planner.greet(job.now, replace(job.hellos["a"], had_rank=True, plan=stale))


def test_with_every_replica_lost_it_never_starts_again_from_nothing():
    job = Job("def")
    for host in "abc":
        job.planner.note_exit(job.now, host)
    job.tell(job.turn(), ready=job.plan.generation)
    job.turn()
    assert (job.plan.release, job.plan.waiting[:21]) == (None, "every replica is lost")
    job.tell("e", checkpoint=5)
    job.turn()
    assert (job.plan.release.step, job.plan.release.donors, job.plan.release.receivers) == (5, (1,), (0, 2))


def test_a_ranks_notice_is_printed_once():
    job = Job()
    job.tell("b", notice="the job resumes")
    job.turn(), job.turn()
    assert job.lines.count("b: the job resumes") == 1


@pytest.mark.parametrize(
    ("change", "words"), [({"model": "other"}, "parameters"), ({"version": 9}, "version 9")]
)
def test_strangers_are_refused(change, words):
    answer = Job().join("z", **change)
    assert answer.is_refusal
    assert words in answer.why
