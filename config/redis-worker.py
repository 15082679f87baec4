"""A worker on the Redis list `jobs`. See docs/how-to/queue-worker.md.

Its job file puts drain-worker.py beside it as drain_worker.py, which answers Sherpa's requests for a drain.
"""

import os
import time

from drain_worker import serve
from redis import Redis

redis = Redis.from_url(os.environ["REDIS_URL"])


def claim() -> bytes | None:
    return redis.lmove("jobs", "jobs:working")


def perform(message: bytes) -> None:
    time.sleep(5)  # Your work goes here.
    redis.pipeline().rpush("jobs:done", message).lrem("jobs:working", 1, message).execute()


serve(claim, perform)
