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
