"""Takes decisions through their record and back."""

from concurrent.futures import Future
from contextlib import contextmanager
from unittest import mock

from sherpa_py.record.file import Occasion
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.reporting.drafts import Draft, write_record
from sherpa_py.reporting.reporter import Reporter


def file_of(report):
    return write_record(Draft(report, Occasion.LATEST, report.evaluation.time))


def differences(report):
    return replay(read_record(file_of(report))).differences


@contextmanager
def replaying_everything():
    """Replays each evaluation as it is published. Yields the reasons of those that it has replayed."""
    publish = Reporter.publish
    reasons = []
    faults = []

    def publish_and_replay(self, key, *rest):
        publish(self, key, *rest)
        report = self.reports[key]
        reasons.append(report.reason.value)
        try:
            faults.extend((report.summary, part) for part in differences(report))
        except Exception as error:  # The target's loop would swallow it.
            faults.append((report.summary, repr(error)))

    with mock.patch.object(Reporter, "publish", publish_and_replay):
        yield reasons
    assert not faults, faults[:3]


class _NoThread:
    def __init__(self, *_):
        pass

    def submit(self, call, *arguments):
        done = Future()
        done.set_result(call(*arguments))
        return done


def written_at_once():
    """Virtual time would race ahead while the recorder's thread works."""
    return mock.patch("sherpa_py.reporting.recorder.ThreadPoolExecutor", _NoThread)
