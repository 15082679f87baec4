"""The selectors of a query."""

import pytest

from sherpa_py.signals.promql import reads_of, written


@pytest.mark.parametrize(
    ("query", "selectors"),
    [
        ("vector(1) + 2", []),
        ("sum(rate(hits[1m] offset 1h)) / sum(hits)", ['{__name__="hits"}']),
        (
            r"""topk(scalar(k), max_over_time(a{b=~"\\d+", c!~'"', d!="é"}[5m:]))""",
            ['{__name__="k"}', r'{__name__="a",b=~"\\d+",c!~"\"",d!="é"}'],
        ),
        ('-{"a.b", "c d"="e"}', ['{__name__="a.b","c d"="e"}']),
        ('m{a="1" or b="2"}', ['{__name__="m",a="1"}', '{__name__="m",b="2"}']),
    ],
)
def test_each_is_found_once_and_written_as_it_was_meant(query, selectors):
    assert sorted(map(written, reads_of(query).selectors)) == sorted(selectors)


@pytest.mark.parametrize(
    "query",
    [
        "sum(",
        "WITH (x = a) x",
        "(" * 2000 + "a" + ")" * 2000,
        "a" * 5000,
        " + ".join(f"metric_{number}" for number in range(21)),
    ],
    ids=["broken", "dialect", "deep", "long", "many"],
)
def test_a_query_past_the_limits_or_in_another_dialect_has_no_list(query):
    assert reads_of(query) is None


@pytest.mark.parametrize(
    ("query", "seconds"),
    [("a", 0), ("rate(a[5m]) + b offset 1m", 300), ("max_over_time(rate(a[1m] offset 10s)[5m:])", 370)],
)
def test_ranges_and_offsets_add_up_to_its_reach(query, seconds):
    assert reads_of(query).reach == seconds
