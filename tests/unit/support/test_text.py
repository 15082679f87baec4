from math import inf, nextafter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sherpa_py.support.text import AS_WRITTEN, figure, percentage

NUMBERS = st.floats(allow_nan=False)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.004, "0.004"), (2 / 3, "0.667"), (1234567.8, "1234568"), (1e300, "1e+300"), (inf, "inf")],
)
def test_a_figure_keeps_its_whole_part_and_its_first_digits(value, text):
    assert figure(value) == text


def test_a_percentage_is_whole_unless_that_hides_something():
    shown = [percentage(95.2, 70), percentage(70.04, 70), percentage(69.7, 70), percentage(0.004)]
    assert shown == ["95%", "70.04%", "69.7%", "0.004%"]


def test_decimals_are_kept_even_as_zeros():
    assert [figure(value, digits=2, decimals=2) for value in (95, 0.004, 0)] == ["95.00", "0.004", "0.00"]


@given(NUMBERS, NUMBERS)
def test_a_figure_is_on_the_right_side_of_the_number_beside_it(value, limit):
    shown = float(figure(value, limit))
    assert (shown < limit, shown > limit) == (value < limit, value > limit)


@pytest.mark.parametrize("limit", [0.1, 70, 0.7005, 1e-12])
def test_the_nearest_reading_does_not_print_like_its_limit(limit):
    assert figure(nextafter(limit, inf), limit) != figure(limit, digits=AS_WRITTEN)
