"""What a config allows of its sources, and what `validate` and `doctor` make of a policy's queries."""

import json
import sys

import pytest

from devcluster.jobs import group, job, parameterized, policy
from devcluster.proxy import Reply, Server
from sherpa_py.cli.settings import read_settings
from sherpa_py.doctor.files import check_file
from sherpa_py.doctor.result import FAULT, WARNING
from sherpa_py.doctor.services import check_sources
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.namespaces import Namespaces
from sherpa_py.policy.parse import from_meta
from sherpa_py.signals.plugins import plugin_sources
from sherpa_py.signals.sources import services
from sherpa_py.support.endpoint import Endpoint, SettingError
from tests.support.sources import NO_FLAGS, apm, config_of

REDIS = apm("redis", address="redis://127.0.0.1:1")
POLICY_FILE = """
scaling "mail" {
  enabled = true
  max     = 5
  policy {
    sherpa {
      target_query        = "jobs"
      target_query_source = "redis"
      target_query_value  = 10
    }
    target "nomad-target" {
      Namespace = "%s"
      Job       = "mail"
      Group     = "work"
    }
  }
}
"""
SEVEN = json.dumps({"status": "success", "data": {"resultType": "scalar", "result": [0, "7"]}}).encode()


def limited(block, namespaces):
    return block.replace("  config", f"  namespaces = {namespaces}\n  config")


def following(query, source=None, **keys):
    named = {"target_query_source": source} if source else {}
    return policy(min_count=0, target_query=query, target_query_value=1, **named, **keys)


@pytest.mark.parametrize("typed", ['["shop", "team-*"]', '[" shop ", "team-*",]', '"shop, team-*"'])
def test_namespaces_are_a_list_or_one_text(typed):
    namespaces = config_of(limited(REDIS, typed)).apms["redis"].namespaces
    assert [namespaces.admit(name) for name in ("shop", "team-a", "shops", "@pools")] == [
        True,
        True,
        False,
        True,
    ]


@pytest.mark.parametrize("typed", ["[]", '""', '[""]', '"shop team"', '[["shop"]]'])
def test_namespaces_that_name_none_are_refused_and_never_mean_all(typed):
    with pytest.raises((ValueError, SettingError), match="write namespaces as a list of names"):
        config_of(limited(REDIS, typed))


def test_a_limit_that_would_limit_nothing_is_refused():
    with pytest.raises(SettingError, match="move it out of config"):
        services(config_of(apm("redis", address="redis://127.0.0.1:1", namespaces="shop")), NO_FLAGS, {})
    with pytest.raises((ValueError, SettingError), match="reads only its own namespace"):
        config_of(limited(apm("nomad-apm"), '["shop"]'))


def test_the_limit_holds_for_a_plugin_and_for_a_prometheus_that_a_flag_replaces():
    blocks = (apm("prometheus", address="http://127.0.0.1:1"), apm("a-plugin"))
    config = config_of("".join(limited(block, '["shop"]') for block in blocks))
    flags = read_settings({"metric_provider_prometheus_addr": "http://127.0.0.1:2"}, {}).prometheus
    flagged = services(config, flags, {})["prometheus"]
    hosted = plugin_sources(config, Endpoint("http://127.0.0.1:1"), 1)["a-plugin"]
    assert flagged.shown == "http://127.0.0.1:2"
    assert flagged.terms.namespaces == hosted.terms.namespaces == Namespaces(("shop",))


async def test_doctor_sends_no_query_from_a_namespace_that_the_source_is_not_open_to():
    with Server(lambda request: Reply(body=SEVEN)) as server:
        config = config_of(limited(apm("prometheus", address=server.url), '["shop"]'))
        policies = {
            TargetKey(namespace, namespace, "web"): from_meta(following(f"{namespace}_load")).spec
            for namespace in ("shop", "other")
        }
        results = await check_sources(services(config, NO_FLAGS, {}), policies)
    (fault,) = [result for result in results if result.level == FAULT]
    assert fault.subject == "other:web" and 'not open to the namespace "other"' in fault.finding
    asked = " ".join(request.target for request in server.requests)
    assert "shop_load" in asked and "other_load" not in asked


async def test_doctor_names_the_extra_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    (result,) = await check_sources(services(config_of(REDIS), NO_FLAGS, {}), {})
    assert result.level == FAULT
    assert "sherpa-py[redis]" in result.finding and ".[redis]" in result.fix


@pytest.mark.parametrize(
    ("meta", "is_asked"),
    [
        (following("jobs", "redis"), True),
        (following("jobs + jobs:working", "redis"), False),
        (following("jobs", "redis", drain_port="http"), False),
    ],
)
async def test_doctor_asks_for_a_drain_where_a_source_cannot_see_work_in_progress(meta, is_asked):
    policies = {TargetKey("default", "mail", "worker"): from_meta(meta).spec}
    results = await check_sources(services(config_of(REDIS), NO_FLAGS, {}), policies)
    fixes = [result.fix for result in results if result.level == WARNING]
    assert ["sherpa_drain_port" in fix and "jobs:working" in fix for fix in fixes] == [True] * is_asked


def test_an_external_plugin_that_has_a_new_drivers_name_is_still_used(tmp_path):
    for name in ("redis", "prometheus"):
        (tmp_path / name).touch(0o755)
    config = config_of(
        f'plugin_dir = "{tmp_path}"\n' + REDIS + apm("prometheus", address="http://127.0.0.1:1")
    )
    assert list(services(config, NO_FLAGS, {})) == ["prometheus"]
    assert list(plugin_sources(config, Endpoint("http://127.0.0.1:1"), 1)) == ["redis"]


@pytest.mark.parametrize(
    ("meta", "namespace", "faults", "warnings"),
    [
        (following("jobs", "redis"), "shop", [], []),
        (following("jobs", "reddis"), "shop", ['no source "reddis"; did you mean "redis"?'], []),
        (following("jobs", "redis"), "other", ['not open to the namespace "other"'], []),
        (following("LLEN a b c", "redis"), "shop", ["write a key"], []),
        (following("jobs"), "shop", [], ['if it is meant for "redis", name that']),
        (following("a", "redis", max_count_query="b", max_count_query_source="db"), "shop", ['"db"'], []),
    ],
)
@pytest.mark.parametrize("is_dispatched", [False, True])
def test_validate_holds_each_query_against_the_config(
    tmp_path, meta, namespace, faults, warnings, is_dispatched
):
    spec = parameterized("mail", meta) if is_dispatched else job("mail", group("work", 0, meta))
    file = tmp_path / "job.json"
    file.write_text(json.dumps(spec | {"Namespace": namespace}))
    checked = check_file(str(file), config=config_of(limited(REDIS, '["shop"]')))
    for wanted, found in ((faults, checked.faults), (warnings, checked.warnings)):
        assert all(part in text and 'group "work"' in text for part, text in zip(wanted, found, strict=True))


@pytest.mark.parametrize(("namespace", "faults"), [("shop", 0), ("other", 1)])
def test_validate_holds_a_policy_file_to_the_namespace_of_its_target(tmp_path, namespace, faults):
    file = tmp_path / "mail.hcl"
    file.write_text(POLICY_FILE % namespace)
    checked = check_file(str(file), config=config_of(limited(REDIS, '["shop"]')))
    assert ["not open to the namespace" in fault for fault in checked.faults] == [True] * faults
