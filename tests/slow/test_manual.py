"""The tutorial on the real demo, and each how-to on the real sandbox, with the commands that the pages show.

Each page's goals are checked apart from its output, and where Nomad can tell, by asking Nomad.
"""

import json

import pytest

from devcluster.process import wait_until
from tests.support.manual import BEFORE_EACH_HOW_TO, HOW_TOS, TUTORIAL
from tests.support.reader import Reader

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def reader(stack, folders):
    return Reader(stack, folders("reader"))


def from_nomad(reader, path):
    return json.loads(reader.ask(f'curl -fsS "$NOMAD_ADDR/v1/{path}"'))


def group_of(reader, job):
    (group,) = from_nomad(reader, f"job/{job}")["TaskGroups"]
    return group


def reaches(job, *counts):
    def check(reader):
        wait_until(lambda: group_of(reader, job)["Count"] in counts, f"{job} to reach {counts}", every=1)

    return check


def scaled_through(job, *counts):
    def check(reader):
        def counts_sent():
            (group,) = from_nomad(reader, f"job/{job}/scale")["TaskGroups"].values()
            return tuple(event["Count"] for event in reversed(group["Events"] or []))

        wait_until(lambda: len(counts_sent()) >= len(counts), f"{job} to be scaled to {counts}", every=1)
        assert counts_sent() == counts

    return check


def test_the_tutorial(reader):
    goals = {
        "Raise the load": reaches("shop", 3, 4, 5, 6),
        "Pin": reaches("shop", 6),
        "Change the policy": reaches("shop", 1, 2),
        "Wake a sleeping service": scaled_through("wiki", 1, 0),
    }
    reader.follow(TUTORIAL, exact_numbers=False, goals=goals)


def worked_off_the_queue(reader):
    assert reader.ask('redis-cli -u "$REDIS_URL" --raw KEYS "*"').split() == ["jobs:done"]
    reaches("redis-worker", 0)(reader)


def scaled_only_what_matches(reader):
    scaled_through("api-cart", 2)(reader)
    scaled_through("api-search", 2)(reader)
    versions = [from_nomad(reader, f"job/{job}")["Version"] for job in ("api-cart", "api-search", "billing")]
    assert versions == [1, 1, 0]


def lowered_the_reservation(reader):
    (task,) = group_of(reader, "idle")["Tasks"]
    assert task["Resources"]["CPU"] < 500
    assert task["Resources"]["MemoryMB"] < 256


def drew_the_run_and_kept_the_policy(reader):
    assert "<svg" in reader.ask("cat run.html")
    assert "CPU at 70%" in reader.ask("sherpa policy list")


GOALS = {
    "scale-on-cpu": {
        "3. See it scale out": reaches("shop", 3, 4, 5, 6),
        "4. See it scale in": reaches("shop", 1),
    },
    "queue-worker": {"4. Add work": worked_off_the_queue},
    "sleeping-service": {"3. Wake it": scaled_through("wiki", 0, 1, 0)},
    "why-no-scaling": {
        "3. If it was last night": reaches("shop", 2),
        "4. Apply the remedy": reaches("shop", 3, 4),
    },
    "hold-scaling": {"Keep capacity ready": reaches("shop", 2), "Let it scale again": reaches("shop", 4)},
    "many-jobs": {"3. Put it in place": scaled_only_what_matches},
    "right-size": {"3. Or let Sherpa apply it": lowered_the_reservation},
    "last-weeks-load": {"3. Replay it under another": drew_the_run_and_kept_the_policy},
}
# The counts and sizes on these pages follow a measured load, so they differ from run to run.
MEASURED = {"scale-on-cpu", "why-no-scaling", "right-size", "last-weeks-load"}


@pytest.mark.parametrize("page", HOW_TOS, ids=lambda page: page.stem)
def test_the_how_to(reader, page):
    goals = GOALS.get(page.stem)
    assert goals, f"say in GOALS what {page.name} must achieve"
    reader.follow(BEFORE_EACH_HOW_TO)
    reader.follow(page, exact_numbers=page.stem not in MEASURED, goals=goals)
    assert "Traceback" not in reader.ask("cat *.log")
