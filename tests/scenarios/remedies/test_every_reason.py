"""Each reason has a test that brings it about, here or on a real Nomad."""

from importlib import import_module

from sherpa_py.model.reasons import TROUBLE, Reason


def reasons_in(module):
    """Those that its tests are marked with, by `about`."""
    marks = (mark for test in vars(import_module(module)).values() for mark in _marks_of(test))
    return {reason for mark in marks if mark.args[:1] == ("reason",) for reason in mark.args[1]}


def _marks_of(test):
    return test.pytestmark if callable(test) and "pytestmark" in getattr(test, "__dict__", ()) else ()


def test_every_trouble_has_a_test_that_follows_its_remedy():
    cured = reasons_in("tests.scenarios.remedies.test_cures") | reasons_in("tests.slow.test_remedies")
    assert TROUBLE - cured == set()


def test_every_other_reason_has_a_test_that_finds_no_remedy():
    assert reasons_in("tests.scenarios.remedies.test_no_trouble") == set(Reason) - TROUBLE
