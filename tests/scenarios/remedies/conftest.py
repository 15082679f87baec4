import asyncio

import pytest

from sherpa_py.reporting.reporter import Reporter
from tests.support.fake_pool import FakePool, without_threads
from tests.support.pasting import VirtualShell
from tests.support.sizing import Sizing


@pytest.fixture
def pool(world):
    with without_threads():
        yield FakePool(world)


@pytest.fixture
def sizing(world):
    return Sizing(world)


@pytest.fixture
def shell(world, tmp_path):
    return VirtualShell(tmp_path, world)


@pytest.fixture
def first_report(world, monkeypatch):
    """Waits for the first report with a reason, even one that the next evaluation replaces at once."""
    first = {}

    def noting(method):
        def call_and_note(reporter, *arguments):
            method(reporter, *arguments)
            for report in reporter.reports.values():
                first.setdefault(report.reason, report)

        return call_and_note

    monkeypatch.setattr(Reporter, "add", noting(Reporter.add))
    monkeypatch.setattr(Reporter, "publish", noting(Reporter.publish))

    async def wait(reason):
        for _ in range(400):
            if reason in first:
                return first[reason]
            await asyncio.sleep(5)
        raise AssertionError(f"no report had the reason {reason}, only {', '.join(first)}")

    return wait
