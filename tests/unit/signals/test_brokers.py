"""What the drivers for RabbitMQ, NATS and SQS make of blocks and queries. tests/queues has the servers."""

import base64
import json
import subprocess
import sys

import pytest

from devcluster.proxy import Reply, Server
from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.signals import sqs
from sherpa_py.signals.drivers import DRIVERS
from sherpa_py.signals.service import NoHostError
from sherpa_py.support.endpoint import SettingError
from tests.support.one_source import ask_once

SEED = "SU" + "A" * 56


def described(driver, config, environ=None):
    return DRIVERS[driver].module.from_block(Plugin(driver, driver, config=config), driver, environ or {})


@pytest.mark.parametrize(
    ("driver", "query"),
    [
        *(("rabbitmq", query) for query in ("", "shop/", "..", "../users", "%2e%2e/x", "a/..%2Fb", "a\nb")),
        *(("rabbitmq", query) for query in ("q" * 256, "amqp://localhost/jobs")),
        *(("nats", query) for query in ("", "jobs", "jobs.workers", "jobs/*", "jobs/>", "a/b.c", "a b c")),
        *(("nats", query) for query in ("a/b\r\nPUB x 0", "a/b\x00", "a/" + "b" * 256)),
        *(
            ("aws-sqs", query)
            for query in ("", "a b", "a/b", "q" * 81, "arn:aws:sns:eu-west-1:123456789012:a")
        ),
        ("aws-sqs", "https://user@localhost/123456789012/jobs?Action=PurgeQueue"),
    ],
)
def test_a_query_that_is_not_just_a_name_is_objected_to(driver, query):
    assert "write" in DRIVERS[driver].service.objection(query)


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("sqs.eu-west-1.amazonaws.com", "eu-west-1"),
        ("sqs.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("us-gov-west-1.queue.amazonaws.com", "us-gov-west-1"),
        ("vpce-0a1b-c2d3.sqs.us-west-2.vpce.amazonaws.com", "us-west-2"),
        ("queue.amazonaws.com", "us-east-1"),
    ],
)
def test_of_a_url_at_aws_only_the_name_the_account_and_the_region_are_kept(host, region):
    queue = sqs._queue_in(f"https://{host}/123456789012/jobs.fifo")
    assert queue == ("jobs.fifo", "123456789012", region, "")


@pytest.mark.parametrize(
    ("driver", "config", "cause"),
    [
        ("rabbitmq", {"address": "amqp://u:hunter2@localhost/shop"}, "http://HOST:15672"),
        ("rabbitmq", {"address": "localhost:5672"}, "http://HOST:15672"),
        ("rabbitmq", {"address": "localhost:15672", "password": "hunter2"}, "username is missing"),
        ("nats", {"address": "ws://u:hunter2@localhost"}, "not an address of NATS"),
        ("nats", {"address": "nats://u:hunter2/x@localhost"}, "percent-encode"),
        ("nats", {"address": "u:hunter2@localhost,v:hunter2@localhost"}, "different credentials"),
        ("nats", {"address": "localhost", "password": "hunter2"}, "username goes with"),
        ("nats", {"address": "localhost", "token": "hunter2", "nkey_seed": SEED}, "exclude each other"),
        ("nats", {"address": "localhost", "nkey_seed": "hunter2"}, "begins with SU"),
        ("nats", {"address": "localhost", "nkey_seed_file": SEED}, "path of its file"),
        ("nats", {"address": "localhost", "creds_file": __file__}, "does not hold"),
        ("nats", {"address": "localhost", "domain": "a.>"}, "without a dot"),
        ("aws-sqs", {"aws_secret_access_key": "hunter2"}, "go together"),
        ("aws-sqs", {"address": "https://localhost/123456789012/jobs"}, "a queue's URL"),
    ],
)
def test_a_block_that_cannot_work_is_refused_without_its_secret(driver, config, cause):
    with pytest.raises(SettingError, match=cause) as raised:
        described(driver, config)
    assert "hunter2" not in str(raised.value) and SEED not in str(raised.value)


@pytest.mark.parametrize("driver", ["rabbitmq", "nats", "aws-sqs", "http"])
def test_an_address_that_a_template_left_empty_falls_back_on_nothing(driver):
    with pytest.raises(NoHostError):
        described(driver, {"address": ""}, {"NATS_URL": "nats://localhost"})


def test_a_nats_block_with_credentials_takes_none_from_variables_and_shows_none():
    service = described("nats", {"address": "u:hunter2@localhost, [::1]:5"}, {"NATS_TOKEN": "other"})
    assert (service.access.user, service.access.password.value, service.access.token) == (
        "u",
        "hunter2",
        None,
    )
    assert service.shown == "nats://localhost:4222, nats://[::1]:5"
    assert "hunter2" not in repr(service)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("<html>", "not as its management API does"),
        (json.dumps({}), "has no statistics"),
        (json.dumps({"state": "stopped", "messages_ready": 0, "messages_unacknowledged": 0}), '"stopped"'),
    ],
)
async def test_a_reply_of_rabbitmq_without_live_figures_is_not_0(body, cause):
    with Server(lambda request: Reply(200, body.encode())) as server:
        assert cause in await ask_once("rabbitmq", {"address": server.url}, "jobs")


def test_checking_a_query_imports_no_extra():
    code = (
        "import sys; from sherpa_py.signals import nats, sqs;"
        "nats.SERVICE.objection('a/b'); sqs.SERVICE.objection('a');"
        "sys.exit(bool({'nats', 'boto3', 'botocore'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("in_address", "keys", "sent"),
    [
        ("me%40shop", {"password": "key"}, "me@shop:key"),
        ("me:old", {"password": "key"}, "me:key"),
        ("old:p%40ss", {"username": "me"}, "me:p@ss"),
    ],
)
def test_what_the_keys_leave_out_of_a_login_comes_from_the_address(in_address, keys, sent):
    service = described("rabbitmq", {"address": f"http://{in_address}@localhost:15672", **keys})
    assert service.endpoint.headers_now() == {
        "Authorization": f"Basic {base64.b64encode(sent.encode()).decode()}"
    }


async def test_a_library_for_nats_that_will_not_load_is_the_cause(monkeypatch):
    for module in ("nats_connection", "nats_reader"):
        monkeypatch.delitem(sys.modules, f"sherpa_py.signals.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "nats.aio.client", None)
    with Server(lambda request: Reply()) as server:
        address = server.url.replace("http", "nats")
        assert "won't load" in await ask_once("nats", {"address": address}, "jobs/workers")
