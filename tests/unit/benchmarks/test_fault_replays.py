"""The harness's check of records can fail."""

import pytest

from benchmarks.faults.replays import FOLDER, check_replays
from sherpa_py.kinds.group.decide.census import take_census
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.model.policy import FROM_META, Parsed, Resolved
from sherpa_py.model.report import first_report
from sherpa_py.record.file import Occasion
from sherpa_py.reporting.drafts import Draft, write_record
from tests.support.timeline import QUERY, Timeline, allocation, evaluate
from tests.support.virtual import WEB


def record_of_a_scale_out():
    line = Timeline(**QUERY)
    census, _ = take_census(line.spec, [allocation(0)], {}, {}, 0)
    evaluation = evaluate(line.spec, line.state, 0, 1, census, 2.5)
    report = first_report(WEB, GroupLogic(), evaluation, Resolved(Parsed(line.spec), FROM_META), (), None)
    return write_record(Draft(report, Occasion.ACTION, 0, "one")), report.description.count


RECORD, COUNT = record_of_a_scale_out()
EVENT = {"ID": "one", "Source": "InternalAutoscaler", "To": COUNT}


@pytest.mark.parametrize(
    ("record", "event", "replayed", "kinds"),
    [
        (RECORD, EVENT, 1, []),
        (RECORD, EVENT | {"ID": "by hand", "Source": "API"}, 1, []),
        (RECORD, EVENT | {"ID": "other"}, 1, ["unrecorded"]),
        (RECORD, EVENT | {"ID": "other", "Meta": {"error": "the call never reached Nomad"}}, 1, []),
        (RECORD, EVENT | {"ID": "other", "Meta": {"error": "Nomad refused it"}}, 1, ["unrecorded"]),
        (RECORD, EVENT | {"To": 99}, 1, ["replay"]),
        (RECORD.replace(b'"deploying":false', b'"deploying":true'), EVENT, 0, ["replay", "replay"]),
        (RECORD[:-9], EVENT, 0, ["replay", "unrecorded"]),
    ],
    ids=[
        "sound",
        "a request",
        "no record",
        "no call",
        "a failed call",
        "another count",
        "another decision",
        "cut short",
    ],
)
def test_each_action_needs_a_record_that_replays_to_it(tmp_path, record, event, replayed, kinds):
    (tmp_path / FOLDER).mkdir()
    (tmp_path / FOLDER / "one.json").write_bytes(record)
    number, violations = check_replays([tmp_path], [event])
    assert (number, [violation.kind for violation in violations]) == (replayed, kinds)
