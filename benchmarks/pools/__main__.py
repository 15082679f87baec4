import argparse
import asyncio

import looptime
import structlog

from benchmarks.pools import replay, speed
from tests.support.fake_pool import without_threads


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pools")
    parser.add_argument("part", choices=("replay", "speed"))
    parser.add_argument("--hours", type=float, default=12)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--work", choices=replay.WORKLOADS, action="append")
    options = parser.parse_args()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory(), processors=[])
    if options.part == "speed":
        asyncio.run(speed.report())
        return
    with without_threads():
        loop = looptime.patch_event_loop(asyncio.SelectorEventLoop(), _enabled=True, noop_cycles=1)
        loop.run_until_complete(
            replay.report(options.work or list(replay.WORKLOADS), options.hours, options.seed)
        )


if __name__ == "__main__":
    main()
