"""A kind that the package has never heard of gets the loop, the gate, intents, reports and the API."""

import pytest

from sherpa_py.control import commands
from sherpa_py.kinds.listed import KINDS
from sherpa_py.model.limits import Override
from tests.support.bells import DOOR, Bell, Bells, House
from tests.support.pages import open_page, words_of

pytestmark = pytest.mark.looptime


@pytest.fixture
def house(monkeypatch):
    monkeypatch.setattr(Bells, "house", House())
    KINDS.append(Bells)  # the one line
    yield Bells.house
    KINDS.remove(Bells)


def sections(world):
    return {section["Title"]: section["Sentences"] for section in world.explain(DOOR)["Explanation"]}


async def test_it_acts_beside_the_groups_and_explains_itself(world, house):
    world.shop(2)
    house.waiting += ["the postman", "a neighbour"]
    await world.run_for(40)
    assert list(house.rung.values()) == ["the postman", "a neighbour"]
    row = world.explain(DOOR)
    assert (row["Kind"], row["Reason"], row["Count"], row["Max"]) == ("bell", "quiet", None, None)
    assert sections(world)["Decision"] == ["Nobody is at the door."]
    assert sections(world)["Last actions"][0].endswith("UTC: Rang for a neighbour.")
    assert [sentence for _, _, sentence in world.notes.sent] == [
        "Rang for the postman.",
        "Rang for a neighbour.",
    ]
    reasons = {
        s.labels["job_id"]: s.labels["reason"] for s in world.series() if s.name == "sherpa_group_reason"
    }
    assert reasons == {"door": "quiet", "shop": "steady"}


async def test_it_is_not_decided_again_until_that_is_due_or_a_glance_shows_a_change(world, house):
    await world.run_for(15)
    decided_at = world.term.report(DOOR).evaluation.time
    await world.run_for(30)
    assert world.term.report(DOOR).evaluation.time == decided_at
    await world.run_for(30)
    assert world.term.report(DOOR).evaluation.time == pytest.approx(decided_at + 60, abs=1)
    house.waiting.append("the postman")
    await world.run_for(11)
    assert len(house.rung) == 1


async def test_a_pause_and_a_dry_run_hold_its_action_and_its_trouble_has_a_remedy(world, house):
    house.waiting += ["one", "two", "three"]
    await world.run_for(20, dry_run=True)
    assert world.reason(DOOR) == "dry_run"
    await world.stop()
    house.waiting.clear()
    await world.start()
    await commands.set_override(world.term, DOOR, Override(world.now()))
    house.waiting += ["one", "two", "three", "four"]
    await world.run_for(30)
    assert (world.reason(DOOR), house.rung) == ("paused", {})
    await commands.resume(world.term, DOOR)
    await world.run_for(0.1)
    assert sections(world)["What to do"] == ["Open the door."]


async def test_an_action_whose_reply_is_lost_gets_one_event_and_its_state_reaches_the_next_leader(
    world, house
):
    house.waiting.append("the postman")
    house.loses_replies = True
    await world.run_for(1)
    assert (world.reason(DOOR), len(world.term.store.intents)) == ("unsettled", 1)
    await world.stop()
    house.loses_replies = False
    await world.run_for(20)
    [event] = world.term.store.events.values()
    assert (house.rung, event.Status) == ({event.ID: "the postman"}, "Completed")
    assert not world.term.store.intents
    assert sections(world)["Door"] == ["The longest queue was 1."]


async def test_a_decision_that_never_has_enough_data_is_an_error_and_no_stall(world, house, monkeypatch):
    async def fetch_nothing(self, need):
        pass

    monkeypatch.setattr(Bell, "fetch", fetch_nothing)
    house.waiting.append("the postman")
    await world.run_for(15)
    assert (world.reason(DOOR), house.rung) == ("error", {})
    world.logs.clear()


async def test_the_pages_show_it_with_no_count_and_its_events_in_words(world, house):
    house.waiting.append("the <b>postman")
    await world.run_for(25)
    fleet = words_of(await open_page(world, "/ui"))
    assert "0 groups with a policy and 1 bell report" in fleet
    assert "Nobody is at the door." in fleet
    own = words_of(await open_page(world, "/ui/group?namespace=@bells&job=door"))
    assert "The longest queue was 1." in own
    for figure in ("unknown", "not read", "not in force", "Count", "chart"):
        assert figure not in own + fleet.partition("Last decision")[2]
    events = words_of(await open_page(world, "/ui/events"))
    assert "Done Rang for the <b>postman. reason" in events
    assert "Rang for" in words_of(await open_page(world, "/ui/events?q=postman"))
