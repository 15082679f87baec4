"""The queries and the `apm` block of a Redis source. tests/queues has the tests on a real server."""

import pytest

from sherpa_py.signals import redis
from sherpa_py.signals.redis_query import RedisQueue, queues_in
from sherpa_py.signals.service import NoHostError
from sherpa_py.support.endpoint import SettingError
from tests.support.sources import apm, config_of

JOBS = RedisQueue("jobs")
WORKING = RedisQueue("jobs:working")


def service(environ=None, **config):
    return redis.from_block(config_of(apm("redis", **config)).apms["redis"], "Redis", environ or {})


@pytest.mark.parametrize(
    ("query", "queues"),
    [
        ("jobs", [JOBS]),
        (' "jobs" ;\n', [JOBS]),
        ("jobs + jobs", [JOBS]),
        ("jobs+jobs:working", [JOBS, WORKING]),
        ("jobs,\r\n jobs:working;", [JOBS, WORKING]),
        ("'jobs' + 'jobs:working'", [JOBS, WORKING]),
        ('"jobs + jobs:working"', [JOBS, WORKING]),
        ("'a+b *'", [RedisQueue("a+b *")]),
        ("{jobs}/é + group", [RedisQueue("{jobs}/é"), RedisQueue("group")]),
        ('jobs + events GROUP "my workers"', [JOBS, RedisQueue("events", "my workers")]),
    ],
)
def test_a_query_is_read_as_it_was_meant(query, queues):
    assert queues_in(query) == queues


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (" ", "lacks a key"),
        ("jobs +", "lacks a key"),
        ("LLEN jobs", "is not a key"),
        ("events group", "is not a key"),
        ("jobs\nFLUSHALL", "is not a key"),
        ('"jobs', "is not a key"),
        ('""', "no name in it"),
        ("jobs:*", "is a pattern"),
        ("+".join(map(str, range(33))), "at most 32"),
        ("x" * 5000, "over 4096"),
    ],
    ids=lambda text: text[:20],
)
def test_a_query_that_is_no_sum_of_keys_meets_an_objection(query, cause):
    assert cause in redis.SERVICE.objection(query)
    assert redis.SERVICE.misses_work_in_progress(query) is None


def test_only_a_lone_list_misses_its_work_in_progress():
    misses = redis.SERVICE.misses_work_in_progress
    assert '"jobs + jobs:working"' in misses("jobs")
    assert misses("jobs + jobs:working") is None
    assert misses("events group workers") is None


@pytest.mark.parametrize(
    ("address", "shown", "user", "password"),
    [
        ("cache.internal", "redis://cache.internal:6379/0", "", None),
        (" REDIS://:s3cret@[::1]:7000/2/ ", "redis://[::1]:7000/2", "", "s3cret"),
        ("rediss://me:s3@c#r:e+t%2F@cache?db=4", "rediss://cache:6379/4", "me", "s3@c#r:e+t/"),
        ("unix://:s3cret@/run/redis.sock?db=1", "unix:///run/redis.sock?db=1", "", "s3cret"),
    ],
)
def test_an_address_is_shown_without_its_credentials(address, shown, user, password):
    described = service(address=address)
    assert described.shown == shown
    assert described.login.user == user
    assert (described.login.password and described.login.password.value) == password
    assert "s3" not in repr(described)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"address": "http://cache"}, "must begin with redis://"),
        ({"address": "redis://:s3cret/more@cache"}, "write / as %2F"),
        ({"address": "redis://me:12/s3cret@cache"}, "write / as %2F"),
        ({"address": "redis://me:12?s3cret@cache"}, "write / as %2F"),
        ({"address": "redis://s3cret@cache"}, "a user and no password"),
        ({"address": "redis://cache:99999"}, "is not an address"),
        ({"address": "redis://one,two"}, "several hosts"),
        ({"address": "redis://cache/jobs"}, "must be a number"),
        ({"address": "redis://cache/1", "database": "2"}, "two different databases"),
        ({"address": "redis://cache?password=s3cret"}, "no parameter but db"),
        ({"address": "redis://cache", "skip_verify": "true"}, "must begin with rediss://"),
        ({"address": "unix://run/redis.sock"}, "whole path"),
        ({"address": "redis://cache", "username": "sherpa", "password": ""}, "a user and no password"),
    ],
)
def test_a_wrong_block_is_refused_without_showing_its_password(config, cause):
    with pytest.raises(SettingError, match=cause) as refusal:
        service(**config)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("address", ["", "redis://", "redis://:s3cret@:/0"])
def test_an_address_that_has_lost_its_host_leads_nowhere_else(address):
    with pytest.raises(NoHostError):
        service({"REDIS_URL": "redis://other"}, address=address)
