"""Traces as people export them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.traces import read_trace

START = 1706688000  # 2024-01-31 08:00 UTC
EXPECTED = Trace((START, START + 60, START + 180), (10.5, 1200, 0))
ISO = ("2024-01-31 08:00:00", "2024-01-31 08:01:00", "2024-01-31 08:03:00")


def table(times=ISO, loads=("10.5", "1200", "0"), head="timestamp,value\n", row="{},{}\n"):
    return head + "".join(row.format(*pair) for pair in zip(times, loads, strict=True))


def clocked(form):
    return table([form.format(minute) for minute in (0, 1, 3)])


SAME = {
    "plain": table(),
    "no header": table(head=""),
    "titles": table(head="Requests, by minute\nExported 2024-02-01\n\ntimestamp,value\n"),
    "comments and blank rows": table(row="{},{}\n,\n# checked\n\n"),
    "repeated headers": table(row="{},{}\ntimestamp,value\n"),
    "carriage returns": table().replace("\n", "\r"),
    "tabs": table().replace(",", "\t"),
    "padding": table(row=" {} , {} ,\n"),
    "decimal commas": table(loads=("10,5", "1.200", "0"), head="Zeit;Last\n", row="{};{}\n"),
    "quoted thousands": table(loads=("10.5", '"1,200"', "0")),
    "spaced thousands": table(loads=("10.5", "1\N{NO-BREAK SPACE}200", "0")),
    "load first": table(head="value,time\n", row="{1},{0}\n"),
    "out of order": table(ISO[::-1], ("0", "1200", "10.5")),
    "a row twice": table() + f"{ISO[0]},10.5\n",
    "gaps": table() + "2024-01-31 08:02:00,\n2024-01-31 08:02:30,NaN\n",
    "date and time apart": table([t.replace(" ", ",") for t in ISO], head="date,time,value\n"),
    "epoch": table([START, START + 60, START + 180]),
    "epoch milliseconds": table([1000 * t for t in (START, START + 60, START + 180)]),
    "epoch nanoseconds": table([10**9 * t for t in (START, START + 60, START + 180)]),
    "offset": clocked("2024-01-31T09:0{}:00+01:00"),
    "zulu": clocked("2024-01-31T08:0{}:00.000Z"),
    "german": clocked("31.01.2024 08:0{}"),
    "american": clocked("1/31/24 8:0{} AM"),
    "british": clocked("31/01/2024 08:0{}:00"),
    "access log": clocked("31/Jan/2024:08:0{}:00 +0000"),
    "access log without seconds": clocked("31/Jan/2024:08:0{}"),
    "east of Greenwich": clocked("31 Jan 2024 09:0{}:00 GMT+0100"),
    "a gap first": table(head="timestamp,value\n2024-01-31 07:59:00,\n"),
    "compact": clocked("20240131080{}00"),
    "grafana": table(
        loads=("10.5 req/s", "1.20K req/s", "0 req/s"), head='\ufeffsep=,\n"Time","sum(a{b=""c""})"\n'
    ),
    "a series named for a status": table(head='"Time","200"\n'),
    "grafana series as rows": table(head="sep=;\nSeries;Time;Value\n", row='"web";{};{}\n'),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_exports_read_the_same(text):
    assert read_trace(text.encode()) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["Größe", "€", "requêtes"])
def test_encodings(encoding, name):
    assert read_trace(table(head=f"Zeit,{name}\n").encode(encoding), name.lower()) == EXPECTED
    assert read_trace(f"t;{name}\n0;1\xa0200\n9;2\n".encode(encoding), name) == Trace((0, 9), (1200, 2))


def test_one_accent_may_come_late():
    text = "".join(f"{n};1\n" for n in range(40_000)) + "40000;1\xa0200\n"
    assert read_trace(text.encode("cp1252")).values[-1] == 1200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("PK\3\4\0\0", "not a text file"),
        ("time,value\n0,1\n", "fewer than two"),
        ("time,value\nmorning,1\nnoon,2\n", "line 2: .* is not a sample"),
        (table(loads=("1", "lots", "2")), 'line 3: "lots" is not a number'),
        (table(loads=("lots", "1", "2")), 'line 2: "lots" is not a number'),
        (table(loads=("1", "2", "-3")), "line 4: .* can't be a load"),
        (table(loads=("1", "2", "1e999")), "line 4: .* can't be a load"),
        (table(loads=("1", "2,5", "3")), "line 3: it has 3 cells under 2 headings"),
        (table(loads=("1", '"1,200"', "3")), "line 3: .* thousands or decimals"),
        (table(loads=("1.5", '"2,5"', "3")), "line 3: .* decimal mark"),
        (table(loads=("1 ms", "2 s", "3 ms")), "line 3: .* another unit"),
        (table(("soon", *ISO[1:])), 'line 2: "soon" is not a time'),
        (table((*ISO[:2], "2024-02-30 08:00")), "line 4: .* is not a time"),
        *(
            (table((*ISO[:2], time)), "line 4: .* is not a time")
            for time in ("2024-31-01 08:03", "2024-01-31 08:03 CST", "2024-01-31 8.03", "May")
        ),
        (table(("13/01/2024", "14/01/2024", "01/15/2024")), "line 4: .* is not a time"),
        (table((*ISO[:2], ISO[0])), "line 4: .* also on line 2"),
        (table((*ISO[:2], "2042-01-31 08:03")), "line 4: .* three years"),
        (clocked("01/02/2024 08:0{}"), "line 2: .* day or the month first"),
        (table(("45322.25", "45322.5", "45323")), "line 2: .* spreadsheet"),
        (table(head="time,a,b\n", row="{},{},1\n"), '--column: "a", "b"'),
    ],
)
def test_faults_name_their_line(text, message):
    with pytest.raises(ValueError, match=message):
        read_trace(text.encode())


def test_a_column_is_chosen_by_name_or_number():
    data = table(head="time,cache,web\n", row="{},7,{}\n").encode()
    assert read_trace(data, " WEB") == read_trace(data, "3") == EXPECTED
    with pytest.raises(ValueError, match='did you mean "web"'):
        read_trace(data, "webb")


def test_the_order_of_day_and_month_can_be_given():
    data = b"01/02/2024,1\n01/03/2024,2\n"
    assert read_trace(data, day_first=False).seconds == 86400
    assert read_trace(data, day_first=True).seconds == 29 * 86400


def test_a_year_that_comes_first_is_followed_by_the_month():
    assert read_trace(b"2024/01/02,1\n2024/01/03,2\n", day_first=True).seconds == 86400


def test_seconds_may_start_at_0():
    assert read_trace(b"0 5\n30 6\n") == Trace((0, 30), (5, 6))


@given(st.sampled_from(list(SAME.values())), st.integers(0, 120), st.text('0129,.;:-/"e \n#T', max_size=6))
def test_a_damaged_file_gives_a_trace_or_a_message_of_ours(text, at, damage):
    try:
        trace = read_trace((text[:at] + damage + text[at + 1 :]).encode())
    except ValueError as error:
        assert str(error).startswith(("line ", "it ", "several "))
    else:
        assert list(trace.times) == sorted(set(trace.times))
        assert min(trace.values) >= 0
