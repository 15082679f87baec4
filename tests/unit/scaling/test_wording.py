import pytest

from sherpa_py.model.limits import Bounds
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.parse import from_json
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.spec import Vote
from sherpa_py.scaling.wording import reading, summary
from sherpa_py.support.text import printable, sentence

QUEUE = {
    "Enabled": True,
    "Query": "q",
    "ComparisonOperator": "less-than",
    "ComparisonValue": 5,
    "Action": "scale-in",
}
ABOVE, SHORT, TARGET = from_json(
    {"ScaleOutCPUPercentageThreshold": 70, "ExternalChecks": {"queue": QUEUE}, "TargetCPUPercentage": 70}
).spec.rules
HOT = {"votes": (Vote(ABOVE, 95.2, True, 4),)}
IDLE = {"votes": (Vote(TARGET, 20, True, 2, 2),)}
UNTIL = "1970-01-01 00:10:00 UTC"
WHY_OUT = "CPU is 95%, above the scale-out threshold of 70%"
NO_ROOM = "2 allocations can't be placed (memory exhausted on 3 nodes)"

# The reason: the new count, the wanted count, further fields, and the sentence. The count was 3.
SENTENCES = {
    "scale_out": (4, 4, HOT, f"Scaling out from 3 to 4: {WHY_OUT}."),
    "scale_in": (2, 2, IDLE, "Scaling in from 3 to 2: CPU is 20% against a target of 70%, which needs 2."),
    "below_floor": (5, 5, {}, "Raising the count from 3 to 5, the floor set by a pin."),
    "above_ceiling": (2, 2, {}, "Lowering the count from 3 to 2: the ceiling is 2, set by the policy's max."),
    "retry_placement": (
        3,
        3,
        {"detail": NO_ROOM},
        f"Asking again for 3 after the scale-out's deployment failed: {NO_ROOM}.",
    ),
    "steady": (3, 3, {}, "Staying at 3: no check or target applies."),
    "at_min": (3, 3, {}, "Staying at 3: load is low, but that is the floor set by a pin."),
    "disabled": (3, 3, {"detail": "the policy is disabled"}, "Not scaling: the policy is disabled."),
    "pending": (3, 3, {}, "Not evaluated yet."),
    "cooldown": (3, 4, {}, f"Waiting to go from 3 to 4: the group is in cooldown until {UNTIL}."),
    "scale_in_delay": (3, 2, {}, f"Waiting to go from 3 to 2: load must stay low until {UNTIL}."),
    "starting": (3, 3, {}, "Staying at 3 until the allocations on the way have started and warmed up."),
    "would_overload": (
        3,
        3,
        {"votes": (Vote(ABOVE, 60, least=3), Vote(SHORT, 0.004, True, 2))},
        'Staying at 3: the check "queue" is 0.004, below the scale-in threshold of 5, '
        "but with fewer allocations CPU would be above its scale-out threshold of 70%.",
    ),
    "deploying": (3, 4, {}, "Waiting to go from 3 to 4: a deployment of the job is under way."),
    "draining": (
        3,
        2,
        {"detail": "allocation 1234abcd (index 2) has been busy since 1970-01-01 00:01:00 UTC"},
        "Waiting to go from 3 to 2: allocation 1234abcd (index 2) has been busy since "
        f"1970-01-01 00:01:00 UTC, and has until {UNTIL}.",
    ),
    "booting": (3, 3, {"detail": "2 instances on the way"}, "Staying at 3, with 2 instances on the way."),
    "nodes_needed": (3, 2, {"detail": "no node can be spared"}, "Staying at 3: no node can be spared."),
    "reading": (3, 4, {"detail": "it waits in line"}, "Staying at 3 for now: it waits in line."),
    "unready": (3, 4, {"detail": "a refresh runs"}, "Staying at 3 for now: a refresh runs."),
    "paused": (
        3,
        4,
        {"detail": 'until it is resumed ("{migration}")'},
        'Staying at 3: scaling is paused until it is resumed ("{migration}").',
    ),
    "dry_run": (3, 4, HOT, f"Dry run: it would go from 3 to 4, because {WHY_OUT}."),
    "at_max": (3, 4, HOT, f"Overloaded at 3, the ceiling set by the policy's max: {WHY_OUT}."),
    "above_max": (
        3,
        3,
        {},
        "Staying at 3, above the ceiling of 2 set by the policy's max, "
        "until the readings show that fewer allocations are enough.",
    ),
    "no_data": (
        3,
        3,
        {"votes": (Vote(SHORT, Unknown("the result is empty")),)},
        'Staying at 3 for lack of data: the check "queue" is unknown (the result is empty).',
    ),
    "memory_not_falling": (3, 3, {}, "Staying at 3: two scale-outs in a row have not lowered memory use."),
    "out_of_memory": (
        3,
        3,
        {"detail": "it was killed"},
        f"Staying at 3: it was killed; the next try is at {UNTIL}.",
    ),
    "failing": (3, 3, {}, f"Staying at 3: some allocations are failing; the next try is at {UNTIL}."),
    "unplaced": (3, 3, {"detail": NO_ROOM}, f"Staying at 3: {NO_ROOM}; the next try is at {UNTIL}."),
    "failed_release": (
        3,
        4,
        {},
        "Leaving the job alone: a release failed with older allocations still running, "
        "and scaling would restart its rollout.",
    ),
    "invalid_policy": (3, 3, {"detail": "x"}, "Not scaling, because the policy is invalid: x."),
    "no_job": (0, 0, {"detail": "x"}, "Nothing to scale: x. The policy applies once the job is run."),
    "not_scalable": (3, 3, {"detail": "the job is stopped"}, "Not scaling: the job is stopped."),
    "unsettled": (
        3,
        4,
        {"detail": "x"},
        "Waiting to go from 3 to 4: the last call got no clear answer, and may still take effect (x).",
    ),
    "nomad_failed": (3, 4, {"detail": "x"}, "Staying at 3, because a call to Nomad failed: x."),
    "provider_failed": (3, 4, {"detail": "x"}, "Staying at 3, because the pool's provider failed: x."),
    "store_failed": (
        3,
        4,
        {"detail": "x"},
        "Not going from 3 to 4: a scaling must be stored first, and that failed (x).",
    ),
    "asleep": (0, 0, {"detail": "a request comes"}, "Asleep, until a request comes."),
    "error": (3, 3, {"detail": "KeyError"}, "The evaluation failed, from a fault in Sherpa: KeyError."),
}


OF_OTHER_KINDS = (Reason.DISPATCH, Reason.RESIZE, Reason.TAKE_BACK, Reason.OUTSIDE_WINDOW)


@pytest.mark.parametrize("reason", [reason for reason in Reason if reason not in OF_OTHER_KINDS])
def test_every_reason_has_its_sentence(reason):
    count, wanted, fields, expected = SENTENCES[reason]
    decision = Choice(count, reason, 3, wanted, Bounds(5, 2, floor_by="a pin"), until=600, **fields)
    assert summary(decision) == expected


def test_a_reading_just_past_its_threshold_does_not_print_like_it():
    assert reading(Vote(ABOVE, 70.04)) == "CPU is 70.04%, above the scale-out threshold of 70%"


def test_a_clause_becomes_a_sentence_without_changing_a_key():
    assert [sentence("the job"), sentence("sherpa_task is x")] == ["The job.", "sherpa_task is x."]


def test_control_characters_are_spelled_out():
    assert printable("größe \x1b[2J\r\n\x9b\u202e") == "größe \\x1b[2J\\r\\n\\x9b\\u202e"
