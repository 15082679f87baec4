import click
import pytest

from benchmarks.gateway import WrkRun, read_wrk

OUTPUT = """
    Latency    92.15ms   27.26ms 171.29ms   71.73%
  Latency Distribution
     50%  864.00us
     75%  111.89ms
     90%  128.39ms
     99%    1.50s
  3219 requests in 3.03s, 411.81KB read
Requests/sec:   1062.56
"""


def test_latencies_are_read_in_microseconds():
    assert read_wrk(OUTPUT) == WrkRun(3219, 1062.56, 864, 1_500_000)


def test_a_run_with_failed_requests_gives_no_figure():
    with pytest.raises(click.ClickException):
        read_wrk(OUTPUT + "  Non-2xx or 3xx responses: 1\n")
