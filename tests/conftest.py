import os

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


# Tests in real time mostly wait, so three lanes share two cores. Those that compute come last, and yield.
_LANES = {"guest": "guest", "analysis": "guest", "daemons": "daemons", "migration": "daemons"}
_COMPUTING = "unit", "native", "scenarios"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name in _COMPUTING)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_LANES.get(item.path.parent.name, "rest")))


def pytest_runtest_setup(item):
    if item.path.parent.name in _COMPUTING and "PYTEST_XDIST_WORKER" in os.environ:
        os.setpriority(os.PRIO_PROCESS, 0, 19)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With HUYGENS_NO_SKIPS set, as in CI, a test that cannot run has failed."""
    report = yield
    if report.skipped and os.environ.get("HUYGENS_NO_SKIPS"):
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
