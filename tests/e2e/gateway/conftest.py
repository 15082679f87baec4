import sys
from contextlib import ExitStack

import pytest

from tests.support.gateway_rig import Rig

# The real command, but it reports twenty times a second, so that no test waits a second for its route.
HASTY = """
from sherpa_py.gateway import link
from sherpa_py.cli.main import main
link.REPORT_EVERY = 0.05
link.DRAIN_LASTS = 1
main()
"""


def hasty_rig(stack, folder):
    return Rig(stack, folder, command=(sys.executable, "-c", HASTY))


@pytest.fixture(scope="session")
def shared_rig(tmp_path_factory):
    with ExitStack() as stack:
        flags = ("--max-held-per-route", "200", "--max-held", "203", "--stop-timeout", "0")
        yield hasty_rig(stack, tmp_path_factory.mktemp("gateway")).start(*flags, SHERPA_API_TOKEN="the-token")


@pytest.fixture
def rig(shared_rig):
    """A gateway that tests share. Each has routes of its own."""
    with ExitStack() as stack:
        yield shared_rig.for_one_test(stack)


@pytest.fixture
def own_rig(stack, tmp_path):
    """Its gateway has not been started."""
    return hasty_rig(stack, tmp_path)
