import argparse
import asyncio

import looptime
import structlog

from benchmarks.pools import prices, replay, speed
from tests.support.fake_pool import without_threads

UNTUNED_SEEDS = (101, 102, 103, 104, 105)  # The settings were chosen on the seeds 1 to 3.


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pools")
    parser.add_argument("part", choices=("replay", "prices", "speed"))
    parser.add_argument("--hours", type=float, default=12)
    parser.add_argument("--seeds", type=int, nargs="+", default=UNTUNED_SEEDS)
    parser.add_argument("--work", choices=replay.WORKLOADS, action="append")
    parser.add_argument("--market", choices=prices.MARKETS, action="append")
    options = parser.parse_args()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory(), processors=[])
    if options.part == "speed":
        asyncio.run(speed.report())
        return
    with without_threads():
        loop = looptime.patch_event_loop(asyncio.SelectorEventLoop(), _enabled=True, noop_cycles=1)
        if options.part == "prices":
            report = prices.report(options.market or list(prices.MARKETS), options.hours, options.seeds)
        else:
            report = replay.report(options.work or list(replay.WORKLOADS), options.hours, options.seeds)
        loop.run_until_complete(report)


if __name__ == "__main__":
    main()
