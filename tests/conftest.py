import gc
import os
from collections import Counter
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from huygens.linux.clocks import withhold_clock_setting

pytest.register_assert_rewrite("support")

from support import namespaces as _namespaces  # noqa: E402
from support.daemons import Fleet  # noqa: E402

withhold_clock_setting()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


# Tests in real time mostly wait, so five lanes share two cores. What is in no lane
# only computes: it comes last, and at the lowest priority.
_LANES = (
    ("guest", "packages"),
    ("test_parallel.py", "test_trainer_faults.py", "peers", "test_real_evidence.py"),
    ("namespaces",),
    ("migration", "test_kernel_faults.py", "test_steer.py"),
    ("daemons",),
)
_TESTS = Path(__file__).parent


def _lane(item):
    parts = item.path.relative_to(_TESTS).parts
    otherwise = 1 if "fleet" in item.fixturenames else len(_LANES)  # real daemons need their priority
    return next((number for number, lane in enumerate(_LANES) if set(lane) & set(parts)), otherwise)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow variations of each test")


def _leave_out_variations(config, items):
    cases, kept, left_out = Counter(), [], []
    for item in items:
        cases[item.function] += 1
        mark = item.get_closest_marker("thorough")
        (left_out if mark and cases[item.function] > mark.kwargs.get("keep", 0) else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thorough"):
        _leave_out_variations(config, items)
    items.sort(key=_lane)
    for item in items:
        if _lane(item) == len(_LANES) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(900))  # it may get no core until the lanes end
        if _lane(item) < len(_LANES):
            item.add_marker(pytest.mark.xdist_group(f"lane{_lane(item)}"))
        elif item.path.parent.name != "scenarios" or item.path.name == "test_built_in.py":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))  # its tests share their set-up
    gc.freeze()  # collection has imported large libraries, which each full garbage collection would search
    gc.set_threshold(50_000)  # simulations spend a tenth of their time collecting at the default


def pytest_runtest_setup(item):
    if _lane(item) == len(_LANES) and "PYTEST_XDIST_WORKER" in os.environ:
        os.setpriority(os.PRIO_PROCESS, 0, 19)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With HUYGENS_NO_SKIPS set, as in CI, a test that cannot run has failed, unless it needs a GPU."""
    report = yield
    if report.skipped and os.environ.get("HUYGENS_NO_SKIPS") and not item.get_closest_marker("needs_gpu"):
        report.outcome, report.longrepr = "failed", f"skipped, which CI does not allow: {report.longrepr}"
    return report


@pytest.fixture
def fleet():
    with Fleet() as made:
        yield made


@pytest.fixture
def namespaces():
    if reason := _namespaces.missing():
        pytest.skip(reason)
    with _namespaces.Namespaces() as made:
        yield made
