"""Real trainers, daemons and a controller on namespaces. Every run must end as one without faults does."""

import functools
import os
import random
import time

import pytest

from support import namespaces
from support.daemons import Fleet, eventually, synced
from support.parallel_trainer import KINDS
from support.training import PORT, LocalRun, Run

STEPS, GATE = 40, 10
LARGE = {"ballast": 64 << 20, "steps": 5}


@pytest.fixture(scope="module")
def mesh():
    if reason := namespaces.missing():
        pytest.skip(reason)
    with namespaces.Namespaces() as network, Fleet() as fleet:
        for number in range(1, 10):
            network.add(f"h{number}")
            network.plug(f"h{number}", f"198.18.0.{number}/24")
            fleet.add(["198.18.0.1"], network.prefix(f"h{number}"))
        yield network, synced(fleet.daemons)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    @functools.cache
    def weights(**settings):
        with LocalRun(tmp_path_factory.mktemp("baseline"), **{"steps": STEPS} | settings) as run:
            run.begin()
            return run.finish()

    return weights


@pytest.fixture
def make_run(mesh, tmp_path):
    network, daemons = mesh
    yield lambda **settings: Run(network, daemons, tmp_path, **{"steps": STEPS} | settings)
    for each in daemons:
        network.replug(each.name)
        network.fix(each.name)
        daemons[0].client.undrain(each.name)


@pytest.fixture
def run(make_run, baseline):
    baseline()
    with make_run() as made:
        yield made


def address(host):
    return f"198.18.0.{host[1:]}"


def cut_after(network, host, megabytes):
    """The host falls silent in the middle of its traffic."""
    network.run(host, "nft add table inet faults")
    network.run(host, f"nft add quota inet faults spent over {megabytes} mbytes")
    for hook in ("input", "output"):
        network.run(host, f"nft add chain inet faults {hook} {{ type filter hook {hook} priority 0 ; }}")
        network.run(host, f"nft add rule inet faults {hook} quota name spent drop")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough(keep=2)
def test_a_drain_a_kill_and_a_silent_cut_at_seeded_moments(make_run, baseline, mesh, kind):
    settings = {"trainer": "support.parallel_trainer:train", "ranks": 4, "kind": kind, "steps": 30}
    expected, rng = baseline(**settings), random.Random(f"{kind} {os.environ.get('HUYGENS_TEST_SEED', 0)}")
    with make_run(**settings) as run:
        run.begin(spares=3, gate=1)
        faults = [mesh[1][0].client.drain, run.kill, run.network.unplug]
        for fault in rng.sample(faults, 3):
            rank, step = rng.randrange(4), run.step()
            host = run.holder(rank)
            run.set(gate=step + 3)
            run.wait_for_step(step + 1)
            time.sleep(rng.uniform(0, 0.1))
            fault(host)
            while (spare := run.holder(rank)) == host or not run.notes(spare, "stepped"):
                time.sleep(0.5)  # so that the job never ends before a spare is ready
                run.set(gate=run.step() + 1 if spare != host else step + 3)
        assert run.finish() == expected
        assert (len(run.losses()), len(run.notes(what="assigned"))) == (30, 7)


def test_a_drain_moves_a_rank_between_two_steps(run, baseline, mesh):
    hosts = run.begin(spares=2, gate=GATE)
    run.set(pause=0.15, gate=STEPS - 1)
    mesh[1][0].client.drain(hosts[1])
    assert run.exit_code(hosts[1]) == 0
    assert run.finish() == baseline()
    assert (run.finishers(), run.repeated_steps()) == ([hosts[0], hosts[3], hosts[2]], [])
    assert len({each["drawn"] for each in run.notes(what="stepped")}) == 3 * STEPS
    assert (run.exit_code(hosts[4]), run.notes(hosts[4], "assigned")) == (0, [])


@pytest.mark.parametrize(("rank", "step"), [(2, GATE), (0, 14), (1, STEPS - 1)])
@pytest.mark.thorough(keep=1)
def test_a_silent_host_is_replaced_and_cannot_rejoin(run, baseline, rank, step):
    hosts = run.begin(spares=1, gate=step)
    run.network.unplug(hosts[rank])
    if step < STEPS - 1:
        run.set(gate=STEPS - 1)
        run.wait_for_step(STEPS - 1)
        run.network.replug(hosts[rank])
        assert run.exit_code(hosts[rank]) == 0
        assert "no longer needed" in run.log(hosts[rank])
    assert run.finish() == baseline()
    assert (run.finishers()[rank], run.repeated_steps()) == (hosts[3], [step])
    assert max(each["step"] for each in run.notes(hosts[rank], "stepped")) == step


@pytest.mark.thorough
def test_a_cut_in_a_large_all_reduce_and_another_while_the_state_moves(make_run, baseline):
    expected = baseline(**LARGE)
    with make_run(**LARGE) as run:
        run.spawned = ("h2",)  # it has to exit with a thread that is stuck in gloo
        hosts = run.begin(spares=2, gate=2)
        cut_after(run.network, hosts[1], 40)
        cut_after(run.network, hosts[3], 30)
        assert run.finish() == expected
        assert (run.finishers(), run.repeated_steps()) == ([hosts[0], hosts[4], hosts[2]], [2])
        assert [each["what"] for each in run.notes(hosts[3])] == ["started"]


@pytest.mark.thorough
def test_the_donor_is_lost_while_it_sends(make_run, baseline):
    expected = baseline(**LARGE)
    with make_run(**LARGE) as run:
        hosts = run.begin(spares=2, gate=2)
        run.network.unplug(hosts[1])
        cut_after(run.network, hosts[0], 100)  # the stuck all-reduce takes less, and the state more
        assert run.finish() == expected
        assert (run.finishers(), run.repeated_steps()) == ([hosts[4], hosts[3], hosts[2]], [2])
        assert run.log().count("begins at step 2") == 2


def test_a_flapping_link_costs_one_migration(run, baseline):
    hosts = run.begin(spares=2, gate=GATE)
    run.set(pause=0.3, gate=STEPS - 1)
    while not run.notes(hosts[3], "stepped"):
        run.network.unplug(hosts[1])
        time.sleep(0.4)
        run.network.replug(hosts[1])
        time.sleep(0.8)
    assert run.finish() == baseline()
    assert run.finishers() == [hosts[0], hosts[3], hosts[2]]
    assert len(run.repeated_steps()) <= 1
    assert not run.notes(hosts[4], "assigned")


def test_a_cut_between_two_ranks_moves_one_end(run, baseline):
    hosts = run.begin(spares=2, gate=GATE)
    run.network.drop(hosts[0], f"ip saddr {address(hosts[1])}")
    run.network.drop(hosts[1], f"ip saddr {address(hosts[0])}")
    assert run.finish() == baseline()
    assert (run.finishers(), run.repeated_steps()) == ([hosts[0], hosts[3], hosts[2]], [GATE])


def test_a_stall_and_a_lost_daemon_move_nothing_and_a_killed_rank_does(run, baseline, mesh):
    hosts = run.begin(spares=1, gate=GATE)
    daemon = next(each for each in mesh[1] if each.name == hosts[0])
    daemon.kill()
    with run.stalled(hosts[1]):
        run.set(gate=20)
        time.sleep(5)
    daemon.start()
    run.wait_for_step(20)
    assert not run.notes(hosts[3], "assigned")
    run.kill(hosts[2])
    assert run.finish() == baseline()
    assert run.finishers() == [*hosts[:2], hosts[3]]


def test_without_a_spare_survivors_save_and_wait_and_the_checkpoint_resumes(run, baseline):
    hosts = run.begin(spares=0, gate=GATE)
    run.kill(hosts[0])
    run.set(gate=20)
    run.wait_for_log("waits: no spare on a host known to be healthy can take rank 0", hosts[1])
    run.wait_for_log("step-000000010.pt", hosts[1])
    late = run.start_worker(hosts[0], spare=True)
    run.wait_for_step(20)
    run.kill(late)
    run.set(gate=30)
    run.wait_for_log("step-000000020.pt", hosts[1])
    run.kill(*run.processes)
    run.start_on(hosts, renew_s=0.1)
    assert run.finish() == baseline()
    assert {run.notes(each + "+" * (1 + (each == hosts[0])), "assigned")[0]["step"] for each in hosts} == {20}
    assert f"resumes from {run.folder}/saved/rescue/step-000000020.pt, at step 20" in run.log()


def test_a_second_job_is_refused_and_later_ones_say_where_they_resume(mesh, baseline, tmp_path):
    expected, saved = baseline(), tmp_path / "saved"
    settings = {"steps": STEPS, "saved": saved, "saves": range(0, STEPS + 1, 10)}
    with Run(*mesh, tmp_path / "first", **settings) as first:
        hosts = first.begin(spares=0, gate=GATE)
        with Run(*mesh, tmp_path / "second", port=PORT + 2, **settings) as second:
            for name in second.start_on(hosts):
                assert second.exit_code(name) == 1
                assert "in use by another job that is running" in second.log(name)
            assert not second.notes(what="assigned")
        assert first.finish() == expected
    assert sorted(each.name for each in saved.glob("*.pt")) == [f"step-0000000{each}0.pt" for each in "234"]
    (saved / "step-000000040.pt").write_bytes(b"")
    for folder, text in {
        "third": ["step-000000040.pt is skipped: it is damaged", "step-000000030.pt, at step 30"],
        "fourth": ["step-000000040-2.pt, at step 40", "no step is left to train"],
    }.items():
        with Run(*mesh, tmp_path / folder, **settings) as run:
            run.start_on(hosts, renew_s=0.1)
            assert run.finish() == expected
            assert all(each in run.log(name) for each in text for name in run.processes)
            assert ("no step is left" in run.log()) == (not run.notes(what="stepped"))


def test_losing_the_controller_and_then_a_host_loses_nothing(run, baseline):
    hosts = run.begin(spares=1, gate=GATE)
    run.kill("controller")
    run.set(gate=20)
    run.wait_for_step(20)
    run.network.unplug(hosts[2])
    run.set(gate=30)
    eventually((run.folder / "saved/rescue/step-000000020.pt").exists, 30)
    run.start_controller()
    assert run.finish() == baseline()
    assert (run.finishers(), run.repeated_steps()) == ([*hosts[:2], hosts[3]], [20])
