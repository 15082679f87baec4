"""The fault harness's checker must see each kind of violation, and none in a good history."""

from dataclasses import replace
from itertools import product

import pytest

from benchmarks.faults.checks import SECOND, Completed, History, Rules, Scaling, Span, Version, violations
from benchmarks.faults.faults import KINDS, deal
from benchmarks.faults.surroundings import SURROUNDINGS
from benchmarks.faults.wires import Step


class Timeline:
    """Release 1 of a job, with two groups of 2 that may run from 1 to 4, with a cooldown of 10 s."""

    def __init__(self):
        first = Version(0, 1, {"web": 2, "worker": 2})
        self.history = History("shop", Rules(1, 4, 10), {0: first}, releases=[1])
        self.events = []

    def version(self, at, release=None, **counts):
        versions = self.history.versions
        last = versions[max(versions)]
        versions[max(versions) + 1] = Version(at * SECOND, release or last.release, {**last.counts, **counts})
        return last

    def release(self, at, number, **counts):
        self.version(at, number, **counts)
        self.history.releases.append(number)

    def scale(self, at, count, group="web", release=None, reason=""):
        last = self.version(at, release, **{group: count})
        self.history.scalings[at * SECOND] = Scaling(group, f"event-{at}", reason)
        self.events.append(Completed(f"event-{at}", group, (at + 1) * SECOND, count - last.counts[group]))

    def kinds(self):
        return [violation.kind for violation in violations(self.history, self.events)]


@pytest.fixture
def shop():
    timeline = Timeline()
    timeline.scale(5, 3)
    return timeline


def test_steps_a_cooldown_apart_a_sibling_and_a_release_are_no_violation(shop):
    shop.scale(6, 1, "worker")
    shop.release(7, 2, web=1)
    shop.scale(15, 4)
    assert shop.kinds() == []


def test_a_second_step_within_the_cooldown_is_found_even_across_a_release(shop):
    shop.release(7, 2)
    shop.scale(14, 4)
    assert shop.kinds() == ["cooldown"]


@pytest.mark.parametrize("count", [0, 5])
def test_a_step_out_of_bounds_is_found(shop, count):
    shop.scale(20, count)
    assert shop.kinds() == ["bounds"]


def test_a_step_that_puts_an_older_release_back_is_found(shop):
    shop.release(19, 2)
    shop.scale(20, 4, release=1)
    assert shop.kinds() == ["reverted"]


def test_an_accepted_release_that_no_version_holds_is_found(shop):
    shop.history.releases.append(2)
    assert shop.kinds() == ["reverted"]


def test_a_step_decided_before_a_release_that_overwrites_its_count_is_found(shop):
    shop.release(19, 2, web=1)
    shop.scale(20, 4)
    shop.events[-1] = replace(shop.events[-1], change=1)
    assert shop.kinds() == ["stale"]


def test_a_call_that_changes_nothing_is_found(shop):
    shop.scale(20, 3)
    assert shop.kinds() == ["stale"]


@pytest.mark.parametrize(
    ("reason", "failed", "kinds"),
    [("retry_placement", {1}, []), ("retry_placement", {0}, ["stale"]), ("scale_out", {1}, ["stale"])],
)
def test_the_same_count_may_be_sent_again_only_as_a_retry_of_a_failed_deployment(shop, reason, failed, kinds):
    shop.history.failed |= failed
    shop.scale(20, 3, reason=reason)
    assert shop.kinds() == kinds


@pytest.mark.parametrize(
    ("at", "count", "kinds"), [(25, 2, ["blind"]), (25, 4, []), (19, 2, []), (31, 2, [])]
)
def test_only_a_scale_in_while_the_metric_source_is_broken_is_blind(shop, at, count, kinds):
    shop.history.blind.append(Span(20 * SECOND, 30 * SECOND, "partial"))
    shop.scale(at, count)
    assert shop.kinds() == kinds


def test_a_change_without_an_event_is_found(shop):
    shop.events.clear()
    assert shop.kinds() == ["events"]


def test_an_event_without_a_change_is_found(shop):
    shop.events.append(replace(shop.events[0], id="another"))
    assert shop.kinds() == ["events"]


def test_one_event_for_two_changes_is_found(shop):
    shop.version(20, web=4)
    shop.history.scalings[20 * SECOND] = Scaling("web", "event-5")
    assert shop.kinds() == ["events"]


def test_a_change_that_nomad_has_no_event_for_is_matched_by_its_time(shop):
    shop.version(20, web=4)
    assert shop.kinds() == ["events"]
    shop.events.append(Completed("settled", "web", 20 * SECOND + 128, 1))
    assert shop.kinds() == []


def test_a_version_that_was_never_seen_is_not_passed_in_silence(shop):
    shop.release(7, 2)
    shop.release(8, 3)
    del shop.history.versions[2]
    assert "unseen" in shop.kinds()


def test_a_seed_fixes_the_faults_and_deals_every_kind_at_every_step():
    kinds = [*KINDS, *SURROUNDINGS]
    faults = deal(1, 100, kinds, list(Step))
    assert faults == deal(1, 100, kinds, list(Step)) != deal(2, 100, kinds, list(Step))
    assert len(faults) == 100
    assert {(f.kind, f.step) for f in faults} == {*product(KINDS, Step), *product(SURROUNDINGS, [None])}
