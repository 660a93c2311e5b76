"""The built-in scenarios, one seed each. The benchmarks run a hundred."""

import functools

import numpy as np
import pytest
from msgspec.structs import replace

from huygens._units import US
from huygens.sim import scenario, trial
from huygens.sim.ablations import STAGES
from support.worlds import CALM_NS

SEED = 1001
NO_TRACE = "clos", "hardware", "detour", "warm-holdover"  # error_ns cannot know of what happens in these


@functools.cache
def played(name, seed=SEED):
    return trial.run(scenario.load(name), seed)


@pytest.mark.parametrize("name", sorted(scenario.BUILT_IN, key=lambda name: name == "bad-link"))
@pytest.mark.thorough(keep=len(scenario.BUILT_IN) - 1)
def test_the_bound_holds_and_the_error_is_honest(name):
    more = range(SEED + 1, SEED + 4) if name == "holdover" else ()  # a coast is one draw for each host
    score = trial.score([played(name), *(played(name, seed) for seed in more)])
    assert score.bound_violations == 0
    assert name in NO_TRACE or 0.4 < score.claimed_rms_ns / score.rms_ns < 2.5


@pytest.mark.parametrize("name", ["detour", "warm-holdover"])
def test_what_only_the_bound_covers_really_happens(name):
    assert trial.score([played(name)]).worst_ns > 40 * US


def test_a_ramp_is_followed_and_forgotten():
    seconds, differences_ns = played("ramp").pairs.T[:2]
    assert 100 < np.abs(differences_ns).max() < 2 * US
    assert np.abs(differences_ns[seconds > 55]).max() < 2 * CALM_NS


def test_slews_by_another_daemon_cost_little():
    assert trial.score([played("slews")]).rms_ns < 2 * trial.score([played("calm")]).rms_ns


@pytest.mark.parametrize("name", ["wrong-stamps", "lopsided"])
def test_faulty_hosts_are_named_and_the_rest_unharmed(name):
    assert played(name).inconsistent == played(name).faulty != set()
    assert trial.score([played(name)]).rms_ns < CALM_NS / 2


@pytest.mark.thorough
def test_a_bad_link_is_found_and_resolves():
    assert [each.split(": ")[1] for each in played("bad-link").incidents] == [
        f"{phase} fabric_degraded leaf1 -> spine2 on default" for phase in ("opened", "resolved")
    ]


def test_every_host_is_told_whose_stamps_are_wrong():
    for problems in played("wrong-stamps").problems.values():
        assert any(line.startswith("most links to h13, h7 are inconsistent:") for line in problems)


@pytest.mark.parametrize("name", ["calm", "busy", "clos", "ramp", "slews", "split", "holdover", "thermal"])
def test_nobody_is_blamed_for_load_heat_or_an_outage(name):
    assert not any(played(name).problems.values())
    assert not [each for each in played(name).incidents if "fabric_" in each]


@pytest.mark.parametrize("stage", ["no purity filter", "no pace correction"])
@pytest.mark.thorough
def test_each_stage_lowers_the_error(stage):
    """The purity filter gains about 1.4 times, and one seed's figure is within a fifth of that."""
    seeds = SEED, SEED + 1
    without = [trial.run(scenario.load("busy"), seed, STAGES[stage]) for seed in seeds]
    assert trial.score(without).rms_ns > 1.25 * trial.score([played("busy", seed) for seed in seeds]).rms_ns


@pytest.mark.thorough
def test_loops_average_out_unequal_cables():
    """A seed draws only a few cables, so several are pooled."""
    short = replace(scenario.load("hardware"), seconds=18)
    loops, tree = (
        trial.score([trial.run(short, SEED + more, STAGES[stage]) for more in range(3)]).rms_ns
        for stage in ("every stage", "no loop correction")
    )
    assert tree > 1.3 * loops


def test_a_nearly_full_fabric_keeps_hosts_synced_and_honest():
    clos = scenario.load("clos")
    full = replace(clos, hosts=8, network=replace(clos.network, load=0.9, cable_spread_ns=0))
    score = trial.score([trial.run(full, SEED)])
    assert (score.bound_violations, score.synced_share > 0.95) == (0, True)
    assert score.rms_ns < min(3 * score.claimed_rms_ns, US)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.thorough(keep=10)
def test_the_bound_holds_from_the_first_solution(seed):
    assert (
        trial.run(replace(scenario.load("busy"), hosts=4, seconds=6, settle_s=4), seed).bound_violations == 0
    )
