"""The controller's decisions, with simulated workers that follow the plan."""

import asyncio
import random

import pytest
from msgspec.structs import replace

from huygens import Event
from huygens.migration._controller.mesh_monitor import MeshMonitor, MeshView
from huygens.migration._controller.planner import Planner
from huygens.migration._controller.start_point import choose_backups, start_point
from huygens.migration._protocol import (
    NO_STEP,
    VERSION,
    Hello,
    Holdings,
    Progress,
    Raised,
    Worker,
    WorkerReport,
)
from huygens.migration._worker.backups import unreplicated
from huygens.testing import FakeMesh


def incident(kind, host=None, **fields):
    return Event("", kind, "opened", kind, host=host, **fields)


class Job:
    """Ranks on a, b and c, in step 7."""

    def __init__(self, spares="de", **options):
        self.now, self.lines, self.hellos, self.reports = 0, [], {}, {}
        self.planner = Planner(
            0, "job", 3, self.lines.append, **{"on_delay": False, "min_hang_s": 30} | options
        )
        for host in "abc" + spares:
            self.join(host)
        self.start_generation()

    def join(self, host, **changes):
        hello = Hello(VERSION, Worker(host, host, "boot"), "model", host not in "abc")
        self.hellos[host], self.reports[host] = (
            replace(hello, **changes),
            WorkerReport((host, 1), is_set_up=True),
        )
        return self.planner.on_hello(self.now, self.hellos[host])

    def review(self, *incidents, seconds=1, unhealthy="", unknown_reason=""):
        self.now += seconds
        for host, report in self.reports.items():
            self.planner.on_report(self.now, host, report)
        healthy = frozenset(self.reports) - {*unhealthy, *(each.host for each in incidents if not each.peer)}
        self.planner.review(
            self.now,
            MeshView(unknown_reason=unknown_reason) if unknown_reason else MeshView(incidents, healthy),
        )
        return "".join(each.host if each else "-" for each in self.plan.ranks)

    @property
    def plan(self):
        return self.planner.plan

    def report(self, hosts, **fields):
        self.reports |= {host: replace(self.reports[host], **fields) for host in hosts if host != "-"}

    def start_generation(self):
        hosts = self.review()
        self.report(hosts, ready=self.plan.generation)
        self.review()
        self.report(hosts, joined=self.plan.generation, step=7)
        self.review()


@pytest.mark.parametrize(
    ("event", "ranks", "is_at_once"),
    [
        (incident("host_down", "a"), "dbc", True),
        (incident("host_left", "a"), "dbc", True),
        (incident("host_congested", "c", causes=("delay", "loss")), "abc", False),
        (incident("network_down", network="rail0"), "abc", False),
        (incident("host_down", "a", parent="group_down"), "dbc", True),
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
    assert (job.review(event), job.review(event), bool(job.plan.broken)) == (ranks, ranks, is_at_once)


def view_of(mesh):
    async def view():
        monitor = MeshMonitor(mesh.async_client(), lambda: None)
        tasks = [asyncio.create_task(each) for each in (monitor.watch_incidents(), monitor.list_hosts())]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        return monitor.view()

    return asyncio.run(view())


@pytest.mark.parametrize("kind", ["host_congested", "host_degraded"])  # the second from an older leader
@pytest.mark.parametrize(("on_delay", "ranks"), [(False, "dbc"), (True, "ebf")])
def test_congestion_moves_a_rank_and_rules_out_a_spare_only_if_asked(kind, on_delay, ranks):
    job, mesh = Job("def", on_delay=on_delay), FakeMesh(list("abcdef"))
    mesh.open_incident("host_draining", "a")
    for host in "cd":
        mesh.open_incident(kind, host, causes=["delay"])
    job.planner.review(job.now, view_of(mesh))
    assert "".join(each.host for each in job.plan.ranks) == ranks


def test_faults_on_a_network_that_is_down_move_nobody():
    faults = incident("path_down", "a", peer="b", network="x"), incident("host_degraded", "c", network="x")
    assert Job().review(incident("network_down", network="x"), *faults) == "abc"
    assert Job().review(incident("network_down", network="y"), *faults) == "adc"


def test_faults_of_the_fabric_or_of_a_group_move_nobody_and_cost_no_spare():
    job, mesh = Job(on_delay=True), FakeMesh(list("abcde"))
    for kind in ("fabric_down", "fabric_degraded", "fabric_congested"):
        mesh.open_incident(kind, hop=["10.0.0.1", "10.0.0.2"], hosts=list("abcde"))
    rack = mesh.open_incident("group_down", group="rack=r1", hosts=list("ad"))

    async def follow():
        monitor = MeshMonitor(mesh.async_client(), lambda: None)

        async def ranks():
            await asyncio.sleep(0.02)
            job.planner.review(job.now, monitor.view())
            return "".join(each.host for each in job.plan.ranks), job.plan.generation

        tasks = [asyncio.create_task(each) for each in (monitor.watch_incidents(), monitor.list_hosts())]
        assert (await ranks(), monitor.view().healthy) == (("abc", 1), set("abcde"))
        down = mesh.open_incident("host_down", "a", parent=rack)
        assert await ranks() == ("dbc", 2)
        for parent in (None, rack):
            mesh.set_parent(down, parent)
            assert (await ranks(), monitor.view().healthy) == (("dbc", 2), set("bcde"))
        assert all(task.cancel() for task in tasks)

    asyncio.run(follow())


def test_ranks_that_the_fabric_cuts_apart_save_and_stay():
    job, cut = Job(), incident("path_down", "a", peer="b", parent="fabric_down")
    assert (job.review(incident("fabric_down"), cut), job.plan.broken) == ("abc", 0)
    assert job.plan.waiting == "a cannot reach b, and the fabric is at fault"
    assert job.review(cut, incident("path_down", "c", peer="b")) == "adc"


def test_a_spare_must_be_healthy_responsive_and_able_to_reach_the_others():
    job, down = Job("defg"), incident("host_down", "a")
    del job.reports["e"]
    assert job.review(down, incident("path_down", "f", peer="b"), unhealthy="d", seconds=5) == "gbc"


def test_with_an_unknown_view_no_spare_is_picked_and_survivors_save():
    job = Job()
    job.planner.workers.on_exit(job.now, "a")
    assert job.review(unknown_reason="the mesh is split") == "-bc"
    assert job.plan.waiting.endswith("can take rank 0 (the mesh is split)")
    assert (job.review(), job.plan.waiting) == ("dbc", "")


def test_a_host_cut_from_two_is_the_end_that_moves():
    assert Job().review(incident("path_down", "a", peer="b"), incident("path_down", "c", peer="a")) == "dbc"


def test_a_cut_without_a_spare_fences_nobody():
    job = Job("")
    assert job.review(incident("path_down", "a", peer="b")) == "abc"
    assert (job.plan.broken, job.plan.waiting[:18]) == (0, "a cannot reach b, ")


def test_the_last_replicas_are_never_given_up():
    job = Job("def")
    assert job.review(*(incident("host_down", host) for host in "abc")) == "abc"
    assert job.plan.waiting == "every rank is on a host that is down"
    assert job.review(*(incident("host_draining", host) for host in "abc")) == "def"


def test_a_leaving_rank_gives_its_state_if_the_others_are_lost():
    job, drain = Job("def"), incident("host_draining", "a")
    assert job.review(drain) == "dbc"
    assert job.review(drain, incident("host_down", "b"), incident("host_down", "c")) == "def"
    job.report("adef", ready=job.plan.generation)
    job.report("a", holdings=Holdings(((7, 0),), {7: (0, 0, 0)}))
    job.review(drain)
    assert [each.address for each in job.plan.release.sources.values()] == [("a", 1)] * 3


def test_a_planned_move_is_undone_if_its_spare_dies_and_forced_if_no_step_ends():
    job, drain = Job("d"), incident("host_draining", "a")
    assert (job.review(drain), job.review(drain, seconds=99), job.plan.is_stopping) == ("dbc", "dbc", False)
    job.report("d", ready=2)
    assert (job.review(drain), job.review(drain), job.plan.is_stopping, job.plan.broken) == (
        "dbc",
        "dbc",
        True,
        0,
    )
    job.review(drain, seconds=2)
    assert job.plan.broken == 1
    job.planner.workers.on_exit(job.now, "d")
    assert (job.review(drain), job.planner.dismissals[0][0]) == ("abc", "d")


def test_a_connection_lost_after_a_silence_does_not_count_as_an_exit():
    job = Job()
    job.now += 900
    job.planner.workers.on_exit(job.now, "a")
    assert job.planner.review(job.now + 1, MeshView()) or all(job.plan.ranks)
    job.planner.on_hello(job.now, replace(job.hellos["a"], had_rank=True, plan=job.plan, attempt=2))
    assert job.review(seconds=60) == "abc"
    assert job.planner.workers.is_stale_hello(job.hellos["a"])


@pytest.mark.parametrize("order", ["abcd", "dcba"])
def test_a_new_controller_takes_the_latest_plan_and_keeps_the_fence(order):
    job = Job()
    stale = job.plan
    job.review(incident("host_down", "a"))
    job.start_generation()
    plan, job.planner = job.plan, Planner(job.now, "another", 3, print, on_delay=False, min_hang_s=30)
    for host in order:
        job.planner.on_hello(
            job.now, replace(job.hellos[host], had_rank=True, plan=stale if host == "a" else plan)
        )
    assert (job.review(), job.plan) == ("dbc", plan)
    assert [each for each, _ in job.planner.dismissals] == ["a"] * (order[0] == "a")
    assert job.planner.on_hello(job.now, replace(job.hellos["a"], had_rank=True, plan=stale))


def test_with_every_state_lost_the_ranks_are_told_that_the_job_has_trained():
    job = Job("def")
    for host in "abc":
        job.planner.workers.on_exit(job.now, host)
    job.report(job.review(), ready=job.plan.generation)
    job.review()
    assert (job.plan.release.step, job.plan.has_trained) == (NO_STEP, True)


def holding(host, *states, voted=(4, 5), replicas=(0, 1, 2)):
    return WorkerReport((host, 1), holdings=Holdings(states, dict.fromkeys(voted, replicas)))


@pytest.mark.parametrize(
    ("b_holds", "step"),
    [([(4, 1), (5, 1), (4, 0), (5, 0)], 5), ([(4, 1), (5, 1), (4, 0)], 4), ([(4, 1), (5, 1)], NO_STEP)],
)
def test_a_generation_begins_at_the_latest_step_whose_every_shard_is_held(b_holds, step):
    ranks = [holding("d", voted=()), holding("b", *b_holds), holding("c", (4, 2), (5, 2), (6, 2))]
    start = start_point(ranks, [], [("", each) for each in "dbc"])
    assert (start.step, [each.address[0] for each in start.sources.values()]) == (step, ["b"] * (step > 0))


@pytest.mark.parametrize("seed", range(20))
def test_a_copy_goes_to_another_rack_or_else_another_host(seed):
    rng = random.Random(seed)
    racks = [rng.choice("xyz"[: 1 + seed % 3]) for _ in range(rng.randint(1, 6))]
    places = [(rack, f"h{host}") for host, rack in enumerate(racks) for _ in range(rng.randint(2, 4))]
    for rank, backup in enumerate(choose_backups(places)):
        assert backup != rank
        assert (places[backup][0] != places[rank][0], places[backup][1] != places[rank][1]) == (
            len(set(racks)) > 1,
            len(racks) > 1,
        )


def test_replicas_on_one_host_need_a_copy():
    assert unreplicated((0, 0, 2, 3, 2, 3), "aabbcb") == [0, 3]
    assert unreplicated((0, 0, 2), "aaa") == [2]


@pytest.mark.parametrize(("step_s", "moved_after_s"), [(0.1, 31), (20, 201)])
def test_the_limit_of_a_hang_follows_the_steps_and_a_spare_that_hangs_there_too_stays(step_s, moved_after_s):
    job, usual = Job(), Progress(step_s, step_s)
    job.report("abcde", progress=usual)
    for expected_s in (moved_after_s, 999):
        for waited_s in range(1, 1000):
            job.report("ac", progress=replace(usual, collective="all_reduce", waiting_s=waited_s))
            if job.review() == "adc" and job.plan.release is None:
                break
        assert waited_s == pytest.approx(expected_s, abs=1)
        job.start_generation()


def test_a_rank_that_does_not_answer_is_moved_unless_most_are_late():
    job, waiting = Job(), Progress(1, 1, collective="barrier", waiting_s=99)
    job.report("a", progress=waiting)
    assert job.review(seconds=99) == "abc"
    job.report("c", progress=waiting)
    del job.reports["b"]
    assert job.review(seconds=99) == "adc"
    assert "Its process does not answer" in " ".join(job.lines)


def test_ranks_of_one_host_that_raise_together_move_and_a_line_that_keeps_raising_ends_the_job():
    job = Job("defg")
    for step, hosts in ((7, "ab"), (107, "d"), (207, "f")):
        job.report(hosts, step=step, raised=Raised("OSError", "train.py:9"))
        job.review()
        if job.plan.is_over:
            break
        for host in hosts:
            job.planner.workers.on_exit(job.now, host)
            del job.reports[host]
        job.review(), job.review(seconds=3), job.start_generation()
    assert job.plan.error.startswith("the error has repeated: rank 0 on f failed at step 207: OSError")


def test_a_rank_whose_every_process_dies_at_one_step_ends_the_job():
    job = Job("defg")
    for host in "ade":
        job.start_generation()
        job.planner.workers.on_exit(job.now, host)
        job.review()
    assert job.plan.error.endswith("each process of rank 0 ends at step 7, with no exception")


def test_a_ranks_notice_is_printed_once():
    job = Job()
    job.report("b", notice="the job resumes")
    job.review(), job.review()
    assert job.lines.count("b: the job resumes") == 1


def test_a_worker_with_another_model_is_refused():
    answer = Job().join("z", model="other")
    assert answer.is_refusal
    assert "parameters" in answer.why
