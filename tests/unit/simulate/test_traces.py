"""Traces as people export them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.traces import Hints, read_trace

START = 1706688000  # 2024-01-31 08:00 UTC
EXPECTED = Trace((START, START + 60, START + 180), (10.5, 1200, 0))
ISO = ("2024-01-31 08:00:00", "2024-01-31 08:01:00", "2024-01-31 08:03:00")


def table(times=ISO, loads=("10.5", "1200", "0"), head="timestamp,value\n", row="{},{}\n"):
    return head + "".join(row.format(*pair) for pair in zip(times, loads, strict=True))


def clocked(form):
    return table([form.format(minute) for minute in (0, 1, 3)])


EPOCH = (START, START + 60, START + 180)
INFLUX_HEAD = (
    "#group,false,false,true,true,false,false,true,true,true\n"
    "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string\n"
    "#default,mean,,,,,,,,\n"
    ",result,table,_start,_stop,_time,_value,_field,unit,host\n"
)


def influx(host="a", loads=("10.5", "1200", "0")):
    row = f",,0,2024-01-31T07:00:00.123456789Z,2024-01-31T09:00:00Z,{{}},{{}},busy,seconds,{host}\r\n"
    return table([f"{time.replace(' ', 'T')}Z" for time in ISO], loads, INFLUX_HEAD, row) + "\r\n"


def numbered(head, times):
    return head + "".join(f"{n},{row}\n" for n, row in enumerate(table(times, head="").splitlines()))


SAME = {
    "an id first": numbered("id,created_at,requests\n", EPOCH),
    "an id and dates": numbered("id,created_at,requests\n", ISO),
    "an unnamed index first": numbered(",when,requests\n", EPOCH),
    "load first, without a header": table(EPOCH, head="", row="{1},{0}\n"),
    "a minute since the epoch": table(EPOCH, head="minute,requests\n"),
    "influxdb 2": influx(),
    "influxdb 2 without annotations": influx().split("\n", 3)[3],
    "kibana": table(
        [f'"Jan 31, 2024 @ 08:0{minute}:00.000"' for minute in (0, 1, 3, 4)],
        ("10.5", '"1,200"', "0", "(empty)"),
        head='"@timestamp per minute","200"\n',
    ),
    "kibana 6": clocked('"January 31st 2024, 08:0{}:00.000"'),
    "plain": table(),
    "no header": table(head=""),
    "titles": table(head="Requests, by minute\nExported 2024-02-01\n\ntimestamp,value\n"),
    "a title with a comma, over semicolons": table(
        loads=("10,5", "1200", "0"), head="Requests, by minute\n\ntimestamp;value\n", row="{};{}\n"
    ),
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
    text = "seconds;load\n" + "".join(f"{n};1\n" for n in range(40_000)) + "40000;1\xa0200\n"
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
        (table(loads=("950", "1.200", "0")), "line 3: .* thousands or decimals; give --decimal"),
        ("Datum,Last\n31.01.2024,950\n01.02.2024,1.200\n", "line 3: .* give --decimal"),
        ("Datum\tLast\n31.01.2024\t1.100\n01.02.2024\t1.200\n", "line 2: .* give --decimal"),
        (",requests\n0,5\n1,6\n2,7\n", "which column holds the time; .* --time-column"),
        ("id,step,requests\n1,0,5\n2,60,6\n", '--time-column: "id", "step", "requests"'),
        ("id,when,ms\n1,1706688000,5\n2,1706688060,6\n", "--time-column"),
        ("Minuten,Bytes\n0,1500000000\n5,1700000000\n9,1600000000\n", "--time-column"),
        ("id,created_at\n1,1706688000\n2,1706688060\n", "no column holds a load"),
        ("day,hour,requests\n1,0,5\n1,1,6\n", "--time-column"),
        (table(head="opened,load,closed\n", row="{0},{1},{0}\n"), '--time-column: "opened", "closed"'),
        ("0,5\n1,6\n2,7\n", "line 1: .* only number the rows; .* --time-unit"),
        ("hour,load\n22,5\n23,6\n0,7\n", "line 4: .* starts again"),
        ("time,load\n09:00,1\n17:00,2\n09:30,3\n", "line 4: .* has no date"),
        (influx() + influx("b"), 'several series; .* 2 "_field=busy,unit=seconds,host=b"'),
        (influx() + influx().replace("host", "zone"), "line 12: a table with other columns"),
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
    assert read_trace(data, hints=Hints(day_first=False)).seconds == 86400
    assert read_trace(data, hints=Hints(day_first=True)).seconds == 29 * 86400


def test_a_year_that_comes_first_is_followed_by_the_month():
    assert read_trace(b"2024/01/02,1\n2024/01/03,2\n", hints=Hints(day_first=True)).seconds == 86400


@pytest.mark.parametrize(
    ("heading", "seconds"),
    [
        ("minute", 300),
        ("time_ms", 0.005),
        ("Time (h)", 18000),
        ("elapsedMinutes", 300),
        ("minute_of_day", 300),
    ],
)
def test_a_heading_gives_the_unit(heading, seconds):
    assert read_trace(f"requests_per_minute,{heading}\n7,0\n8,5\n".encode()) == Trace((0, seconds), (7, 8))


def test_the_time_column_and_its_unit_can_be_given():
    data = b"id,step,requests\n1,0,5\n2,90,6\n"
    with pytest.raises(ValueError, match=r'"step", which names no unit; .* --time-unit'):
        read_trace(data, hints=Hints(["step"]))
    for name in ("STEP", "2"):
        assert read_trace(data, hints=Hints([name], 60)) == Trace((0, 5400), (5, 6))
    with pytest.raises(ValueError, match='did you mean "step"'):
        read_trace(data, hints=Hints(["stepp"]))
    with pytest.raises(ValueError, match="--time-unit does not apply"):
        read_trace(table().encode(), hints=Hints(time_unit=60))


def test_a_date_and_a_clock_time_can_be_given():
    data = table([t.replace(" ", ",") for t in ISO], head="on,from,load,to\n", row="{},{},23:00\n").encode()
    assert read_trace(data, hints=Hints(["on", "from"])) == EXPECTED


@pytest.mark.parametrize("order", [1, -1])
def test_clock_times_run_on_over_midnight(order):
    rows = ["23:00,1", "23:30,2", "00:30,3", "11:00,4", "22:00,5", "01:00,6"][::order]
    trace = read_trace("\n".join(rows).encode())
    assert (trace.times[0], trace.seconds, trace.values) == (23 * 3600, 26 * 3600, (1, 2, 3, 4, 5, 6))


def test_the_decimal_mark_can_be_given():
    data = b"Datum,Last\n31.01.2024,950\n01.02.2024,1.200\n"
    assert read_trace(data, hints=Hints(decimal=",")).values == (950, 1200)
    assert read_trace(data, hints=Hints(decimal=".")).values == (950, 1.2)


def test_three_decimals_throughout_are_decimals():
    assert read_trace(table(loads=("950.000", "1.200", "0")).encode()).values == (950, 1.2, 0)


def test_one_of_influxdbs_series_is_chosen_by_a_tag():
    data = (influx("a", ("1", "2", "3")) + influx("b")).encode()
    assert read_trace(data, "host=b") == read_trace(data, "b") == EXPECTED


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
