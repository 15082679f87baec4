"""Children that keep failing, and how much that slows dispatching down.

It is worked out from the children themselves, so it passes to a new leader with nothing stored. One success
ends it, and so does a new version of the job.
"""

from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from sherpa_py.model.children import Child, ChildState

IN_A_ROW = 3  # fewer may be bad luck, or bad messages
LONGEST_WAIT = 600  # seconds


class Failures(Struct, frozen=True):
    in_a_row: int
    latest: str  # the ID of the child
    wait: float  # seconds between two dispatches, each of one child


def failures_among(ended: Sequence[Child], interval: float) -> Failures | None:
    """`ended` has the last to end last. The wait doubles with each dispatch whose children failed."""
    judged = (child for child in reversed(ended) if child.state is not ChildState.STOPPED)
    failed = list(takewhile(lambda child: child.state is ChildState.FAILED, judged))
    if len(failed) < IN_A_ROW:
        return None
    dispatches = len({child.batch for child in failed})
    return Failures(len(failed), failed[0].id, min(interval * 2**dispatches, LONGEST_WAIT))
