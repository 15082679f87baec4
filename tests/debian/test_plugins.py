"""The plugin host, against the plugin in plugin/, which is built on Debian's go-plugin."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil
import pytest
from structlog.testing import capture_logs

from devcluster.agent import Agent
from devcluster.jobs import NO_DEPLOYMENTS, group, job
from devcluster.process import wait_until
from devcluster.sherpa import run_cli
from sherpa_py.compat.nomad_autoscaler import plugin_host
from sherpa_py.kinds.pool.live.providers import plugin as target_plugin
from sherpa_py.kinds.pool.live.providers.listed import open_providers
from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.readings import Advice, AtLeast, Series, Unknown
from sherpa_py.scaling.spec import Question, Signal
from sherpa_py.signals.plugins import advised, plugin_sources
from sherpa_py.signals.sources import read_all
from sherpa_py.support.endpoint import Endpoint
from tests.support.blocks import check, compiled, scaling
from tests.support.sources import config_of

POOL = {"node_class": "hosted", "size": "small"}
POLICY = """
scaling "workers" {
  enabled = true
  min     = 2
  max     = 5
  policy {
    evaluation_interval = "1s"
    check "room" {
      strategy "fit" {}
    }
    target "target" {
      node_class = "hosted"
    }
  }
}
"""


@pytest.fixture(scope="module")
def plugin_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    go = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0"}
    source = Path(__file__).parent / "plugin"
    subprocess.run(["go", "build", "-o", folder / "own"], cwd=source, env=os.environ | go, check=True)
    return folder


class Files:
    """One plugin's block, and the folder through which a test talks to it."""

    def __init__(self, parent, kind):
        self.folder = parent / kind
        self.folder.mkdir()
        self.block = (
            f'{kind} "{kind}" {{\n driver = "own"\n args = ["{kind}", "{self.folder}"]\n'
            ' config = { api_token = "s3cret" }\n}\n'
        )

    def __setitem__(self, name, value):
        (self.folder / "next").write_text(str(value))
        (self.folder / "next").rename(self.folder / name)

    def __getitem__(self, name):
        return json.loads((self.folder / name).read_text())


@pytest.fixture
def target(tmp_path):
    return Files(tmp_path, "target")


@pytest.fixture
def apm(tmp_path):
    return Files(tmp_path, "apm")


@pytest.fixture
def strategy(tmp_path):
    return Files(tmp_path, "strategy")


@pytest.fixture
def endpoint():
    return Endpoint("http://127.0.0.1:1", {"X-Nomad-Token": "first-token"})


@pytest.fixture
async def host(plugin_dir, endpoint):
    async with AsyncExitStack() as stack:
        yield lambda block, folder=plugin_dir: open_providers(
            config_of(f'plugin_dir = "{folder}"\n{block}'), endpoint, stack
        )["target"]


@pytest.fixture
async def sources(plugin_dir, apm, strategy, endpoint):
    opened = plugin_sources(
        config_of(f'plugin_dir = "{plugin_dir}"\n{apm.block}{strategy.block}'), endpoint, 0
    )
    yield opened
    for source in opened.values():
        await source.close()


def left_of(plugin):
    """What still runs in the process group that the plugin led."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == plugin and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
    return found


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():
            await asyncio.sleep(0.1)


async def recovered(provider):
    async with asyncio.timeout(90):
        while True:
            with suppress(ProviderError):
                return await provider.status(POOL)
            await asyncio.sleep(0.1)


async def test_a_target_is_configured_asked_scaled_and_stopped(host, target, monkeypatch):
    monkeypatch.setenv("SHERPA_API_TOKEN", "ours")
    provider = host(target.block)
    target["count"] = 2
    assert (await provider.status(POOL)).desired == 2
    told = {"api_token": "s3cret", "nomad_address": "http://127.0.0.1:1", "nomad_token": "first-token"}
    assert told.items() <= target["SetConfig.json"]["Config"].items()
    assert "SHERPA_API_TOKEN=ours" not in target["environment.json"]
    for count, previous, direction in ((5, 2, 3), (0, 5, 2)):
        await provider.resize(POOL, count, previous)
        asked = target["Scale.json"]
        assert (target["count"], asked["Action"]["Direction"], asked["Config"]) == (count, direction, POOL)
    target["last_event"] = 1_800_000_000 * 10**9
    assert (await provider.status(POOL)).changed_at == 1_800_000_000
    target["unready"] = "yes"
    machines = await provider.status(POOL)
    assert machines.unready and not machines.counted
    assert left_of(target["pid"])
    await provider.close()
    await until(lambda: not left_of(target["pid"]))


async def test_it_gets_a_renewed_token_or_none(host, target, endpoint, monkeypatch):
    monkeypatch.setattr(plugin_host, "PING_EVERY", 0.1)
    await (provider := host(target.block)).status(POOL)
    endpoint.headers["X-Nomad-Token"] = "second-token"
    await until(lambda: target["SetConfig.json"]["Config"]["nomad_token"] == "second-token")
    await provider.close()
    await host(target.block.replace('api_token = "s3cret"', "nomad_config_inherit = false")).status(POOL)
    assert target["SetConfig.json"]["Config"] == {"nomad_config_inherit": "false"}


@pytest.mark.parametrize(
    ("fault", "said", "refused"),
    [
        ("skip", "skipped Scale: no node is empty", True),
        ("s3cret and first-token are void", "failed in Scale: <hidden> and <hidden> are void", False),
        ("crash", "Scale", False),
    ],
)
async def test_a_failed_scale_is_told_and_not_repeated(host, target, fault, said, refused):
    provider = host(target.block)
    target["Scale.fault"] = fault
    target["count"] = 1
    with pytest.raises(ProviderError, match=said) as failure:
        await provider.resize(POOL, 2, 1)
    assert failure.value.refused == refused
    target["Scale.fault"] = ""
    assert (await recovered(provider)).desired == 1


async def test_a_hang_or_a_negative_count_is_a_failure(host, target, monkeypatch):
    provider = host(target.block)
    target["count"] = -1
    with pytest.raises(ProviderError, match="a count of -1"):
        await provider.status(POOL)
    monkeypatch.setattr(target_plugin, "STATUS_TIMEOUT", 0.2)
    target["Status.fault"] = "hang"
    with pytest.raises(ProviderError, match="no answer to Status"):
        await provider.status(POOL)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_dead_or_frozen_plugin_is_replaced(host, target, monkeypatch, number):
    provider = host(target.block)
    target["count"] = 3
    monkeypatch.setattr(plugin_host, "PING_EVERY", 0.1)
    await provider.status(POOL)
    monkeypatch.setattr(plugin_host, "PING_LIMIT", 2)
    os.kill(first := target["pid"], number)
    await until(lambda: not left_of(first))
    assert (await recovered(provider)).desired == 3 and target["pid"] != first


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo 'panic: s3cret is wrong' >&2", "ended as it started; it last said panic: <hidden> is wrong"),
        ("echo '1|1|unix|/nowhere|netrpc|'; sleep 600", "is not one of nomad-autoscaler 0.3 or later"),
        ('exec "%s/own" "$@"', 'calls itself "own"'),
    ],
)
async def test_a_program_that_is_no_such_plugin_is_named_and_ended(host, target, plugin_dir, script, said):
    program = target.folder / "other"
    program.write_text(f'#!/bin/sh\necho $$ >"$2/pid"\n{script.replace("%s", str(plugin_dir))}\n')
    program.chmod(0o755)
    with pytest.raises(ProviderError, match=said):
        await host(target.block.replace('"own"', '"other"'), target.folder).status(POOL)
    await until(lambda: not left_of(target["pid"]))


async def test_a_plugin_may_print_any_amount_and_it_is_logged_without_secrets(host, target):
    line = "the token is s3cret"
    provider = host(target.block)
    target["count"] = 2
    target["Status.print"] = f"{line}\n" * 10_000
    with capture_logs() as logs:
        assert (await provider.status(POOL)).desired == 2
        await until(lambda: sum(entry.get("said") == "the token is <hidden>" for entry in logs) == 20_000)
    assert "s3cret" not in str(logs)


async def test_a_plugin_from_before_output_was_streamed_works(host, target):
    target["no-stdio"] = "yes"
    target["count"] = 2
    assert (await host(target.block).status(POOL)).desired == 2


async def test_a_plugin_of_another_kind_is_refused(host, target):
    with pytest.raises(ProviderError, match="belongs in no target block"):
        await host(target.block.replace('["target"', '["apm"')).status(POOL)


async def test_a_source_gives_its_points_in_order_and_no_points_is_not_zero(sources, apm):
    apm["load"] = "1 2 0"
    apm["broken"] = "1 NaN"
    assert await sources["apm"].read(Signal("apm", "load", window=60)) == Series((1, 2, 0))
    span = apm["Query.json"]["Range"]
    assert span["To"]["seconds"] - span["From"]["seconds"] == 60
    for query in ("nothing", "broken"):
        assert isinstance(await sources["apm"].read(Signal("apm", query, window=60)), Unknown)


@pytest.mark.parametrize(
    ("each", "answer", "advice"),
    [
        ("10", Series((45, 20)), Advice(20, 3, 5)),
        ("10", 30.0, Advice(30, 3, 3)),
        ("10", 0.0, Advice(0, 3, 0)),
        ("10", -10.0, Unknown('the plugin "own" gave a count of -1')),
        ("", 30.0, Unknown('the plugin "own" failed in Run: each is missing')),
        ("10", Unknown("away"), Unknown("away")),
        ("10", AtLeast(1.0, "away"), Unknown("the value is only a lower bound: away")),
    ],
)
async def test_a_strategy_advises_only_on_whole_readings(sources, each, answer, advice):
    asked = Signal("apm", "load", window=60, question=Question("strategy", "busy", (("each", each),)))
    assert await advised(sources, {asked: answer}, 3) == {asked: advice}


@pytest.mark.parametrize(("down_to", "advice"), [(1, Advice(1, 3, 1)), (3, Advice(3, 3, 3, True))])
async def test_a_strategy_with_no_query_is_asked_with_no_points(
    plugin_dir, strategy, sources, down_to, advice
):
    dialect = config_of(f'plugin_dir = "{plugin_dir}"\n{strategy.block}').dialect
    block = scaling({"clock": [{"strategy": [{"strategy": [{"down_to": down_to}]}]}]})
    readings = await read_all(sources, compiled(block, dialect).spec.queries)
    assert list((await advised(sources, readings, 3)).values()) == [advice]
    assert not strategy["Run.json"]["Points"]


async def test_an_external_nomad_apm_gets_the_queries_that_ours_lacks_in_full(plugin_dir, apm, endpoint):
    shutil.copy(plugin_dir / "own", apm.folder / "nomad-apm")
    block = f'apm "nomad-apm" {{\n driver = "nomad-apm"\n args = ["apm", "{apm.folder}"]\n}}'
    config = config_of(f'plugin_dir = "{apm.folder}"\n{block}')
    (apm.folder / "taskgroup_avg_gpu/web").mkdir(parents=True)
    apm["taskgroup_avg_gpu/web/shop@default"] = 7
    checks = [check(query, "pass-through", source="") for query in ("avg_gpu", "avg_cpu")]
    spec = compiled(scaling(*checks), config.dialect).spec
    assert [rule.signal.own for rule in spec.rules] == [False, True]
    opened = plugin_sources(config, endpoint, 0)
    async with AsyncExitStack() as stack:
        for source in opened.values():
            stack.push_async_callback(source.close)
        assert list((await read_all(opened, spec.queries)).values()) == [Series((7,))]


def test_an_agent_scales_through_all_three_and_leaves_none_when_killed(
    nomad, namespace, deploy, plugin_dir, target, apm, strategy, stack, tmp_path
):
    busy = {"source": "apm", "query": "load", "strategy": [{"strategy": [{"each": 10}]}]}
    policy = {"evaluation_interval": "1s", "cooldown": "1s", "check": [{"busy": [busy]}]}
    block = {"Min": 1, "Max": 5, "Enabled": True, "Policy": policy}
    shop = deploy(job("shop", group(Scaling=block, Update=NO_DEPLOYMENTS)))
    (policies := tmp_path / "policies").mkdir()
    (policies / "pool.hcl").write_text(POLICY)
    target["count"] = 0
    apm["load"] = 25
    config = (
        f'plugin_dir = "{plugin_dir}"\npolicy {{\n dir = "{policies}"\n}}\n'
        f'nomad {{\n address = "{nomad.url}"\n namespace = "{namespace}"\n}}\n'
        f"{target.block}{apm.block}{strategy.block}"
    )
    agent = stack.enter_context(Agent(tmp_path / "agent", config))
    wait_until(lambda: (shop.count(), target["count"]) == (3, 2), "the group and the pool to grow")
    wait_until(lambda: "which asks for a count of 3" in agent.log, "the decision in the log")

    first = strategy["pid"]
    agent.configure(config.replace(strategy.block, strategy.block.replace("s3cret", "an0ther")))
    agent.call("POST", "/v1/agent/reload")
    os.kill(apm["pid"], signal.SIGKILL)
    apm["load"] = 15
    wait_until(lambda: shop.count() == 2, "the group to shrink through new plugins")
    assert strategy["pid"] != first and "Traceback" not in agent.log and "s3cret" not in agent.log

    running = [first, *(plugin["pid"] for plugin in (target, apm, strategy))]
    agent.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(left_of, running)), "the plugins to end with the agent")

    strategy["Run.fault"] = "out of order"
    said = " ".join(run_cli("doctor", "--config", agent.config).stdout.split())
    assert "its provider is set to 2" in said and "failed in Run: out of order" in said
    wait_until(lambda: not any(left_of(p["pid"]) for p in (target, apm, strategy)), "doctor's plugins to end")
