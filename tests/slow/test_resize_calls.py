"""Registering a job again with other sizes, on a real Nomad."""

import asyncio
import json
from contextlib import AsyncExitStack, closing
from pathlib import Path

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, SECOND, group, job, task
from devcluster.process import wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.sherpa import run_cli
from sherpa_py.model.keys import JobKey
from sherpa_py.model.sizes import Resize, Size
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError, Version
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.store.places import InNomad
from sherpa_py.store.variables import VariableStore
from sherpa_py.store.view import StoreView
from tests.support.agents import guarded  # noqa: F401

CONFIG = Path(__file__).parents[2] / "config"
SECRET = "hunter2-s3cret"
SMALLER = [Resize("web", "app", Size(100, 64), Size(50, 32, 128))]
NOWHERE = [{"LTarget": "${node.class}", "Operand": "=", "RTarget": "none"}]
OF_A_VERSION = ("Version", "SubmitTime", "ModifyIndex", "JobModifyIndex", "Stable", "Status", "VersionTag")


@pytest.fixture
def connect(stack):
    def connected(url, **env):
        calls = NomadCalls(nomad_settings({"NOMAD_ADDR": url, **env}))
        return stack.enter_context(closing(calls)).resizing

    return connected


@pytest.fixture
def calls(connect, nomad):
    return connect(nomad.url)


@pytest.fixture
def proxy(stack, nomad):
    return stack.enter_context(Proxy(nomad.url))


def newest(running):
    return running.get("/versions")["Versions"][0]


def as_it_is(running):
    """The first two arguments of a resize."""
    return JobKey(running.namespace, running.id), newest(running)["JobModifyIndex"]


def differences(old, new, path=()):
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if repr(old) == repr(new) else {path: new}
    bookkeeping = ("CreateIndex", "ModifyIndex") if path else OF_A_VERSION
    names = (old.keys() | new.keys()).difference(bookkeeping)
    return {
        k: v for name in names for k, v in differences(old.get(name), new.get(name), (*path, name)).items()
    }


def crowded_job(job_id, kind):
    """It is placed nowhere, since no driver would take its config."""
    app = task() | {
        "Env": {"PASSWORD": SECRET, "ODD": '<é\u2028"\\\x01😀>'},
        "Templates": [
            {"EmbeddedTmpl": '{{ env "A" }}\r\n', "DestPath": "local/a", "Wait": {"Min": 1, "Max": 9}}
        ],
        "Artifacts": [{"GetterSource": "http://127.0.0.1:1/a", "GetterHeaders": {"Key": SECRET}}],
        "Identity": {"Env": True},
        "Identities": [{"Name": "other", "Audience": ["a"], "TTL": 3600 * SECOND, "File": True}],
        "KillSignal": "SIGINT",
        "Actions": [{"Name": "look", "Command": "/bin/ls"}],
    }
    app["Config"] |= {"large": 2**63 - 1, "odd": 2**53 + 1, "tiny": 1e-300, "nested": [{"a": [0.1, None, 5]}]}
    setup = task(name="setup") | {
        "Lifecycle": {"Hook": "prestart"},
        "Resources": {"Cores": 1, "MemoryMB": 20},
    }
    check = {"Type": "http", "Path": "/", "Interval": 9 * SECOND, "Timeout": SECOND, "Header": {"A": ["b"]}}
    web = group(
        "web",
        1,
        {"a": "b"},
        [app, setup],
        Networks=[{"DynamicPorts": [{"Label": "http", "To": 80}]}],
        Services=[{"Name": "shop", "PortLabel": "http", "Provider": "nomad", "Checks": [check]}],
        Volumes={"data": {"Name": "data", "Type": "host", "Source": "data"}},
        ShutdownDelay=SECOND,
    )
    other = {"Name": "other", "Tasks": [task()]}
    if kind == "service":
        web["Scaling"] = {"Min": 0, "Max": 9, "Policy": {"cooldown": "1m", "check": [{"a": [{"b": 0.5}]}]}}
        web["Spreads"] = [{"Attribute": "${node.datacenter}", "Weight": 50}]
        web["Update"] |= {"Canary": 1, "AutoRevert": True}
        web["Count"] = 3
        other["Count"] = 0
    return job(
        job_id, web, other, Type=kind, Constraints=NOWHERE, Priority=70, Meta={"team": "a"}, Name="Shop"
    )


@pytest.mark.parametrize(("job_id", "kind"), [("team/é?#%:a/summary-x", "service"), ("agent", "system")])
async def test_only_the_figures_differ_between_the_two_versions(nomad, namespace, calls, job_id, kind):
    running = nomad.run(crowded_job(job_id, kind), namespace)
    has_tags = Version.read(nomad.node()["Version"]) >= (1, 9, 0) and "/" not in job_id
    if has_tags:
        nomad.call("POST", f"{running._path}/versions/good/tag", {"Version": 0}, namespace=namespace)
    resizes = [*SMALLER, Resize("web", "setup", Size(0, 20, cores=1), Size(0, 40, cores=1))]

    evaluation = await calls.register(*as_it_is(running), resizes, lambda: None)

    new, old = running.get("/versions")["Versions"]
    tasks = ("TaskGroups", 0, "Tasks")
    assert differences(old, new) == {
        (*tasks, 0, "Resources", "CPU"): 50,
        (*tasks, 0, "Resources", "MemoryMB"): 32,
        (*tasks, 0, "Resources", "MemoryMaxMB"): 128,
        (*tasks, 1, "Resources", "MemoryMB"): 40,
    }
    assert (bool(old.get("VersionTag")), new.get("VersionTag")) == (has_tags, None)
    assert nomad.get(f"/v1/evaluation/{evaluation}", namespace=namespace)["JobID"] == job_id
    key = JobKey(namespace, job_id)
    before, after = await calls.sizes_at(key, 0), await calls.sizes_at(key, 1)
    assert (before.sizes["web", "app"], after.sizes["web", "app"]) == (Size(100, 64), Size(50, 32, 128))
    assert after.submitted_at == new["SubmitTime"] / 1e9
    assert await calls.sizes_at(key, 2) is await calls.sizes_at(JobKey(namespace, "none"), 0) is None


async def test_a_proxy_is_resized_though_its_block_sets_its_size(nomad, namespace, calls):
    connect = {"SidecarService": {}, "SidecarTask": {"Resources": {"CPU": 300, "MemoryMB": 200}}}
    service = {"Name": "shop", "PortLabel": "80", "Connect": connect}
    running = nomad.run(job("shop", group(Networks=[{"Mode": "bridge"}], Services=[service])), namespace)
    resize = Resize("web", "connect-proxy-shop", Size(300, 200), Size(300, 100))
    await calls.register(*as_it_is(running), [resize], lambda: None)
    new, old = running.get("/versions")["Versions"]
    assert {path[2]: value for path, value in differences(old, new).items()} == {
        "Tasks": 100,
        "Services": 100,
    }


async def test_the_new_version_has_the_source_text_of_the_one_before_it(nomad, namespace, calls):
    for release in ("first", "second"):
        spec = job("shop", group(count=0, meta={"release": release}))
        body = {"Job": spec, "Submission": {"Source": release, "Format": "hcl2", "VariableFlags": {"a": "b"}}}
        nomad.call("POST", "/v1/jobs", body, namespace=namespace)
    index = nomad.get("/v1/job/shop", namespace=namespace)["JobModifyIndex"]
    await calls.register(JobKey(namespace, "shop"), index, SMALLER, lambda: None)
    source = nomad.get("/v1/job/shop/submission", namespace=namespace, version=2)
    assert (source["Source"], source["VariableFlags"]) == ("second", {"a": "b"})


async def test_a_plan_says_what_is_replaced_and_what_would_not_fit_and_changes_nothing(deploy, calls):
    shop = deploy(job("shop", group("web", 2), group("api", 1, Update={"Canary": 1})))
    huge = Resize("api", "app", Size(100, 64), Size(100, 10**7))
    fits = await calls.plan(*as_it_is(shop), SMALLER)
    assert 'Group "web": 2 allocations replaced' in fits.lines
    assert fits.warnings[-1].startswith("Memory oversubscription is not enabled")
    assert not any("error" in warning or "no room" in warning for warning in fits.warnings)
    too_large = await calls.plan(*as_it_is(shop), [huge])
    assert too_large.lines[0].startswith('Group "api": 1 allocation started as a canary')
    assert too_large.warnings[0] == 'Group "api": 1 allocation would find no room: memory exhausted on 1 node'
    assert shop.get()["Version"] == 0

    await calls.register(*as_it_is(shop), SMALLER, lambda: None)
    wait_until(lambda: len(shop.get("/deployments")) == 2, "the resize's deployment")
    deployments = await calls.deployments(JobKey(shop.namespace, "shop"))
    assert ([one.job_version for one in deployments], deployments[0].status) == ([0, 1], "successful")


def idle_shop(**meta):
    return job("shop", group("web", 1, meta, Update=NO_DEPLOYMENTS), Constraints=NOWHERE)


@pytest.mark.parametrize("rival", ["release", "scale", "purge"])
@pytest.mark.parametrize("when", ["before the read", "before the write"])
async def test_a_change_in_the_same_moment_is_not_overwritten(nomad, namespace, calls, rival, when):
    shop = nomad.run(idle_shop(), namespace)
    key, index = as_it_is(shop)
    interfere = {
        "release": lambda: nomad.run(idle_shop(release="2"), namespace),
        "scale": lambda: shop.scale(3),
        "purge": lambda: shop.stop(purge=True),
    }[rival]
    if when == "before the read":
        interfere()
    with pytest.raises(NomadError) as failure:
        await calls.register(key, index, SMALLER, interfere)
    assert (failure.value.conflict, failure.value.refused) == (True, True)
    if rival == "purge":
        assert nomad.get("/v1/jobs", namespace=namespace) == []
    else:
        assert shop.get()["Version"] == 1
        assert shop.get()["TaskGroups"][0]["Tasks"][0]["Resources"]["CPU"] == 100


async def test_a_release_that_slips_past_nomads_check_is_put_back(nomad, namespace, connect, proxy):
    """Before 2.0.1, Nomad checks the index ahead of the write. The proxy makes that gap certain."""
    shop = nomad.run(idle_shop(), namespace)

    def release_first(request):
        if request.path == "/v1/jobs":
            nomad.run(idle_shop(release="2"), namespace)
            request.body = request.body.replace(b'"EnforceIndex": true', b'"EnforceIndex":false')
        return proxy.forward(request)

    proxy.answer = release_first
    with pytest.raises(NomadError, match="was put back") as failure:
        await connect(proxy.url).register(*as_it_is(shop), SMALLER, lambda: None)
    assert (failure.value.conflict, failure.value.refused) == (True, True)
    now, _, release, _ = shop.get("/versions")["Versions"]
    assert (differences(release, now), now["TaskGroups"][0]["Meta"]) == ({}, {"release": "2"})


@pytest.mark.parametrize(
    ("resize", "said", "conflict"),
    [
        (Resize("web", "app", Size(200, 64), Size(50, 64)), "has changed", True),
        (Resize("web", "gone", Size(100, 64), Size(50, 64)), "has changed", True),
        (Resize("web", "app", Size(100, 64), Size(100, 64)), "no size would change", False),
        (Resize("web", "app", Size(100, 64), Size(100, 64, 32)), "should be larger than MemoryMB", False),
        (Resize("web", "app", Size(100, 64), Size(100, 5)), "minimum MemoryMB value is 10", False),
    ],
)
async def test_sizes_that_cannot_be_applied_are_refused(nomad, namespace, calls, resize, said, conflict):
    shop = nomad.run(idle_shop(), namespace)
    with pytest.raises(NomadError, match=said) as failure:
        await calls.register(*as_it_is(shop), [resize], pytest.fail)
    assert (failure.value.refused, failure.value.conflict, shop.get()["Version"]) == (True, conflict, 0)


async def test_a_job_that_nomad_would_change_in_other_ways_is_not_registered(
    nomad, namespace, connect, proxy
):
    shop = nomad.run(idle_shop(password=SECRET), namespace)

    def misread(request):
        request.headers["Accept-Encoding"] = "identity"
        reply = proxy.forward(request)
        return Reply(reply.status, reply.body.replace(SECRET.encode(), b"other"))

    proxy.answer = misread
    with pytest.raises(NomadError, match=r"more than the sizes.*web > Meta\[password\]") as failure:
        await connect(proxy.url).register(*as_it_is(shop), SMALLER, pytest.fail)
    assert failure.value.refused


@pytest.mark.parametrize(
    ("route", "reply", "refused"),
    [
        ("/versions", None, True),
        ("/plan", None, True),
        ("/plan", Reply(500, SECRET.encode()), True),
        ("/submission", Reply(502), True),
        ("/v1/jobs", Reply(500, f"1 error occurred:\n\t* bad template {SECRET}".encode()), True),
        ("/v1/jobs", Reply(400, SECRET.encode()), True),
        ("/v1/jobs", Reply(500, b"leadership lost while committing log"), False),
        ("/v1/jobs", Reply(504, SECRET.encode()), False),
        ("/v1/jobs", None, False),
    ],
)
async def test_a_failure_says_if_the_write_may_have_landed_and_quotes_nothing(
    nomad, namespace, connect, proxy, route, reply, refused
):
    shop = nomad.run(idle_shop(password=SECRET), namespace)
    proxy.answer = lambda request: reply if request.path.endswith(route) else proxy.forward(request)
    with pytest.raises(NomadError) as failure:
        await connect(proxy.url).register(*as_it_is(shop), SMALLER, lambda: None)
    assert (failure.value.refused, failure.value.conflict) == (refused, False)
    assert SECRET not in str(failure.value)


async def test_a_guard_that_raises_stops_the_write(nomad, namespace, calls):
    shop = nomad.run(idle_shop(), namespace)
    with pytest.raises(ZeroDivisionError):
        await calls.register(*as_it_is(shop), SMALLER, lambda: 1 / 0)
    assert shop.get()["Version"] == 0


def token_for(nomad, *files):
    """A token with the shipped policies of these names."""
    for name in files:
        rules = (CONFIG / f"{name}.hcl").read_text()
        nomad.call("POST", f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules})
    return nomad.call("POST", "/v1/acl/token", {"Type": "client", "Policies": files})["SecretID"]


async def test_the_shipped_policy_for_sizes_is_what_applying_takes(guarded, connect):  # noqa: F811
    scaler = connect(guarded.url, NOMAD_TOKEN=token_for(guarded, "nomad-acl"))
    resizer = connect(guarded.url, NOMAD_TOKEN=token_for(guarded, "nomad-acl", "nomad-acl-sizes"))
    shop = guarded.run(idle_shop())
    assert (await scaler.may_submit("default"), await scaler.oversubscribes()) == (False, None)
    with pytest.raises(NomadError, match=r"403: NOMAD_TOKEN needs submit-job$") as failure:
        await scaler.register(*as_it_is(shop), SMALLER, pytest.fail)
    assert failure.value.refused

    assert (await resizer.may_submit("default"), await resizer.oversubscribes()) == (True, False)
    guarded.call("POST", "/v1/operator/scheduler/configuration", {"MemoryOversubscriptionEnabled": True})
    assert await resizer.oversubscribes() is True
    await resizer.register(*as_it_is(shop), SMALLER, lambda: None)
    assert shop.get()["Version"] == 1

    with_a_volume = guarded.run(crowded_job("data", "service"))
    with pytest.raises(NomadError, match="submit-job, and the right to mount the job's host volumes"):
        await resizer.register(*as_it_is(with_a_volume), SMALLER, lambda: None)
    guarded.purge_all("default")


def test_doctor_fails_for_the_right_to_submit_only_once_a_policy_asks_for_it(guarded, tmp_path):  # noqa: F811
    def examine(*policies):
        env = {"NOMAD_TOKEN": token_for(guarded, *policies), "SHERPA_STORAGE_PATH": str(tmp_path / "db")}
        done = run_cli("doctor", "--format", "json", env=guarded.client_env | env)
        found = json.loads(done.stdout)
        levels = ("ok", "warning", "fault")
        return done.returncode, {level: str([r for r in found if r["Level"] == level]) for level in levels}

    guarded.run(idle_shop())
    code, found = examine("nomad-acl")
    assert code == 0
    assert "applying them needs submit-job" in found["ok"] and "memory_max needs operator" in found["ok"]

    guarded.run(idle_shop(sherpa_resize="both"))
    code, found = examine("nomad-acl")
    assert code == 1 and "nomad-acl-sizes.hcl" in found["fault"]
    code, found = examine("nomad-acl", "nomad-acl-sizes")
    assert (code, found["warning"]) == (0, "[]")
    assert "1 group that Sherpa may resize" in found["ok"]

    held = {"sherpa_enabled": "true", "sherpa_resize": "up", "sherpa_target_cpu_percentage": "70"}
    guarded.run(job("bad", group("a", 0, {"sherpa_resize": "down"}), group("b", 0, held)))
    code, found = examine("nomad-acl", "nomad-acl-sizes")
    assert code == 1 and 'sherpa_resize = "down"' in found["fault"] and "CPU will never" in found["warning"]
    guarded.purge_all("default")


async def test_the_default_policies_are_enough_to_sample_and_to_store_sizes(guarded):  # noqa: F811
    """For a job that has no policy."""
    shop = guarded.run(job("plain", group(Update=NO_DEPLOYMENTS))).wait_until_settled()
    (allocation,) = shop.by_index()
    for name in ("nomad-acl", "sherpa-job-acl"):
        settings = nomad_settings(guarded.client_env | {"NOMAD_TOKEN": token_for(guarded, name)})
        async with AsyncExitStack() as stack, asyncio.timeout(30):
            feeds = NomadFeeds(settings, 1)
            stack.push_async_callback(feeds.close)
            while "app" not in await feeds.stats(allocation):
                await asyncio.sleep(0.2)
    async with AsyncExitStack() as stack:
        api = InNomad(settings, "default", "sherpa/").api(stack, 4)
        writer, reader = (StoreView(VariableStore(api, "default", lambda: True), "default") for _ in range(2))
        kept, dropped = ("default", "plain", "web"), ("default", "gone", "web")
        await writer.write(writer.sizes.put(kept, b"{}"), writer.sizes.put(dropped, b"{}"))
        await writer.write(writer.sizes.drop(dropped))
        await reader.read_sizes()
    assert reader.sizes == {kept: b"{}"}
    guarded.purge_all("default")
