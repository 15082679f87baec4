"""Which records go when a shelf is full."""

from itertools import count

from sherpa_py.model.keys import TargetKey
from sherpa_py.record.file import Occasion
from sherpa_py.reporting.shelf import ENTRY_BYTES, Shelf, ShelvedRecord

NUMBERS = count()
EACH = 1000


def put(shelf, job, group="web"):
    key = TargetKey("default", job, group)
    shelf.put(
        ShelvedRecord(next(NUMBERS), key, Occasion.ACTION, 0, "scale_out", packed=bytes(EACH - ENTRY_BYTES))
    )
    assert shelf.size <= shelf.most_bytes
    return key


def test_a_job_with_many_groups_pushes_out_its_own_records():
    shelf = Shelf(100 * EACH, 5)
    quiet = [put(shelf, f"quiet-{number}") for number in range(50)]
    crowd = [put(shelf, "crowd", f"group-{number}") for number in range(500)]
    assert all(shelf.of(key) for key in quiet)
    assert shelf.of(crowd[-1]) and not shelf.of(crowd[0])


def test_older_records_go_before_any_targets_newest():
    shelf = Shelf(100 * EACH, 5)
    quiet = put(shelf, "quiet")
    busy = [put(shelf, f"busy-{number % 80}") for number in range(1000)]
    assert all(shelf.of(key) for key in (quiet, *busy))


def test_among_equals_the_oldest_goes():
    shelf = Shelf(100 * EACH, 5)
    keys = [put(shelf, f"job-{number}") for number in range(300)]
    kept = [bool(shelf.of(key)) for key in keys]
    assert kept == sorted(kept) and sum(kept) >= 90


def test_a_target_keeps_its_last_few_and_gives_their_room_back():
    shelf = Shelf(100 * EACH, 5)
    for _ in range(9):
        key = put(shelf, "shop")
    assert (len(shelf.of(key)), shelf.size) == (5, 5 * EACH)
    shelf.discard(key)
    assert shelf.size == 0
