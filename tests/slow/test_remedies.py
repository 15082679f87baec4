"""Each trouble clears on a real Nomad once its remedy is followed to the letter.

The commands are pasted into a shell, as printed. tests/scenarios/remedies has the troubles that need an
injected fault or much time, and sees to it that no reason is left out.
"""

import re
import threading

import pytest

from devcluster.binaries import binary
from devcluster.jobs import (
    NO_DEPLOYMENTS,
    NO_RESTARTS,
    group,
    job,
    parameterized,
    policy,
    rescheduled_after,
    task,
)
from devcluster.process import wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.stats import CpuReadings
from devcluster.workers import Demand, following
from sherpa_py.model.reasons import Reason
from tests.support import blocks
from tests.support.empty_pool import FIXED_AT_ZERO, folder_with_a_pool
from tests.support.pasting import Shell, about, command_in, commands_in, named

RESTARTS = "and run the job again, which restarts the group's allocations"
CRASH = task("/bin/sh", "-c", "exit 3")
TOO_LARGE = task(memory=900_000)


class OnCall:
    """Someone who watches one target, in a shell that has the server's variables."""

    def __init__(self, sherpa, nomad, folder, job_id, group_name):
        self.sherpa = sherpa
        self._target = (job_id, group_name)
        # Only --namespace may tell Nomad's commands where to look.
        self._for_nomad = Shell(folder, nomad.client_env, binary("nomad"))
        self._for_sherpa = Shell(folder, sherpa.env | {"SHERPA_ADDR": sherpa.url})

    def paste(self, command, exits=0):
        shell = self._for_nomad if command.startswith("nomad") else self._for_sherpa
        return shell.paste(command, exits)

    def wait_for(self, condition, what):
        def reached():
            row = self.sherpa.status(*self._target)
            return row if row and condition(row) else None

        return wait_until(reached, what, timeout=120)

    def remedy_for(self, reason):
        return self.wait_for(lambda row: row["Reason"] == reason, reason)["Remedies"][0]

    def see_it_clear(self):
        def is_well(row):
            return row["Reason"] in ("steady", "at_min") and not row["Trouble"]

        assert self.wait_for(is_well, "the trouble to clear")["Remedies"] == []


@pytest.fixture
def demand(stack):
    return stack.enter_context(Demand(web=1, **{"vector(1)": 1}))  # `doctor` asks for that


@pytest.fixture
def on_call(nomad, serve, demand, tmp_path):
    def start(*flags, job_id="shop", group_name="web", **env):
        return OnCall(serve(*flags, **demand.env | env), nomad, tmp_path, job_id, group_name)

    return start


def shop(meta=None, count=1, tasks=None, **more):
    return job("shop", group("web", count, meta or following(), tasks, **more))


@about(Reason.AT_MAX)
def test_a_pin_lifts_the_ceiling(deploy, on_call, demand, reason):
    running = deploy(shop(following(max_count=1)))
    demand.needs["web"] = 2
    operator = on_call()
    operator.paste(command_in(operator.remedy_for(reason), "sherpa pin"))
    operator.see_it_clear()
    assert running.count() == 2


@about(Reason.AT_MAX)
def test_raising_a_scaling_blocks_max_restarts_nothing(deploy, on_call, demand, reason):
    def spec(**bounds):
        follow = blocks.check("web", "pass-through", query_window="instant")
        block = blocks.scaling(follow, evaluation_interval="1s", cooldown="1s", high=1)
        return blocks.shop(block | bounds, count=1)

    running = deploy(spec())
    (first,) = running.by_index()
    demand.needs["web"] = 2
    operator = on_call("--policy-engine-nomad-scaling-enabled")
    key = named(r"Raise (\w+) in the job's scaling block .* restarts nothing", operator.remedy_for(reason))
    running.nomad.run(spec(**{key.title(): 5}), running.namespace)
    running.wait_for_count(2)
    operator.see_it_clear()
    assert running.by_index()[0] == first


@about(Reason.NO_DATA, Reason.INVALID_POLICY)
def test_correcting_the_key_that_is_named_restarts_the_allocations(deploy, on_call, reason):
    right = following()
    wrong = following("wbe") if reason is Reason.NO_DATA else following(warmup="soon")
    running = deploy(shop(wrong))
    before = running.by_index()
    operator = on_call()
    remedy = operator.remedy_for(reason)
    for command in commands_in(remedy):
        assert "wbe" in operator.paste(command, exits=1)
    key = named(rf"Correct (?:the query in )?(\w+),? {RESTARTS}", remedy)
    deploy(shop(wrong | {key: right[key]}))
    operator.see_it_clear()
    assert running.by_index() != before


@about(Reason.NO_DATA, Reason.NOMAD_FAILED)
def test_nomad_is_brought_back(nomad, deploy, on_call, demand, stack, reason):
    deploy(
        shop(policy(min_count=1, warmup=0, target_cpu_percentage=70) if reason is Reason.NO_DATA else None)
    )
    way = stack.enter_context(CpuReadings(nomad.url, 50))
    operator = on_call(**way.env)
    operator.see_it_clear()
    answer = way.answer
    way.answer = lambda request: None
    demand.needs["web"] = 2
    remedy = operator.remedy_for(reason)
    assert remedy.startswith("Nomad does not answer. Bring it back")
    assert "can't reach" in operator.paste(command_in(remedy, "sherpa doctor"), exits=1)
    way.answer = answer
    operator.see_it_clear()


@about(Reason.NOMAD_FAILED)
def test_the_token_gets_its_right(nomad, deploy, on_call, demand, stack, reason):
    def refusing(request):
        is_a_scaling = request.method == "POST" and request.path.endswith("/scale")
        return Reply(403, b"Permission denied") if is_a_scaling else way.forward(request)

    deploy(shop())
    way = stack.enter_context(Proxy(nomad.url))
    way.answer = refusing
    demand.needs["web"] = 2
    operator = on_call(NOMAD_ADDR=way.url)
    remedy = operator.remedy_for(reason)
    assert remedy.startswith("Give the server a NOMAD_TOKEN")
    assert "scale-job" in operator.paste(command_in(remedy, "sherpa doctor"), exits=1)
    way.answer = way.forward
    operator.see_it_clear()


@about(Reason.UNSETTLED)
def test_a_call_whose_answer_is_lost_only_needs_waiting_for(nomad, deploy, on_call, demand, stack, reason):
    def losing(request):
        is_our_scaling = request.method == "POST" and request.path == "/v1/job/shop/scale"
        if is_our_scaling and not told.is_set():
            return None
        return way.forward(request)

    told = threading.Event()
    running = deploy(shop(following(max_count=2)))
    way = stack.enter_context(Proxy(nomad.url))
    way.answer = losing
    demand.needs["web"] = 2
    operator = on_call(NOMAD_ADDR=way.url)
    remedy = operator.remedy_for(reason)
    told.set()
    assert remedy.startswith("Wait")
    operator.paste(command_in(remedy, "sherpa doctor"))
    operator.see_it_clear()
    assert running.counts_sent() == [2]


@about(Reason.STORE_FAILED)
def test_the_store_is_brought_back(consul, in_consul, deploy, on_call, demand, stack, reason):
    def refusing(request):
        return Reply(500, b"no space left on device") if request.path == "/v1/txn" else way.forward(request)

    deploy(shop())
    way = stack.enter_context(Proxy(consul.url))
    operator = on_call(**in_consul | {"CONSUL_HTTP_ADDR": way.url})
    operator.see_it_clear()
    way.answer = refusing
    demand.needs["web"] = 2
    remedy = operator.remedy_for(reason)
    assert "no space left" in operator.paste(command_in(remedy, "sherpa doctor"), exits=1)
    way.answer = way.forward
    operator.see_it_clear()


@about(Reason.FAILING)
def test_the_cause_of_a_crash_is_found_and_mended(nomad, namespace, on_call, tmp_path, reason):
    dependency = tmp_path / "dependency"
    tasks = [task("/bin/sh", "-c", f"test -e {dependency} && exec sleep 86400 || exit 3")]
    again = {"RestartPolicy": NO_RESTARTS, "ReschedulePolicy": rescheduled_after(5), "Update": NO_DEPLOYMENTS}
    nomad.run(shop(policy(min_count=1, warmup=0), tasks=tasks, **again), namespace)
    operator = on_call()
    assert "Exit Code: 3" in operator.paste(command_in(operator.remedy_for(reason), "nomad alloc status"))
    dependency.touch()
    operator.see_it_clear()


@about(Reason.UNPLACED)
def test_a_job_that_finds_no_room_reserves_less(nomad, namespace, on_call, reason):
    nomad.run(shop(tasks=[TOO_LARGE], Update=NO_DEPLOYMENTS), namespace)
    operator = on_call()
    remedy = operator.remedy_for(reason)
    operator.paste("sherpa pause shop")
    assert operator.remedy_for(Reason.PAUSED) == remedy
    operator.paste("sherpa unpause shop")
    assert '"memory" exhausted' in operator.paste(command_in(remedy, "nomad job status"))
    assert "reserve less in the job" in remedy
    nomad.run(shop(Update=NO_DEPLOYMENTS), namespace)
    operator.see_it_clear()


@about(Reason.FAILED_RELEASE)
def test_a_failed_release_is_reverted(nomad, namespace, deploy, on_call, reason):
    one_by_one = {"Update": {"MaxParallel": 1, "ProgressDeadline": 0}, "RestartPolicy": NO_RESTARTS}
    meta = following(min_count=2)
    deploy(shop(meta, 2, **one_by_one))
    deploy(shop(meta | {"release": "2"}, 2, **one_by_one))
    nomad.run(shop(meta, 2, [CRASH], **one_by_one), namespace).wait_for_deployment("failed")
    operator = on_call()
    revert = command_in(operator.remedy_for(reason), "nomad job revert")
    assert revert.endswith(" shop 1")
    operator.paste(revert)
    operator.see_it_clear()


@about(Reason.DEPLOYING)
@pytest.mark.parametrize("needed", [1, 2], ids=["at rest", "overloaded"])
def test_a_canary_is_named_at_once_and_promoted(nomad, namespace, deploy, on_call, demand, reason, needed):
    running = deploy(shop(Update={"Canary": 1}))
    operator = on_call()
    operator.see_it_clear()
    nomad.run(shop(following() | {"release": "2"}, Update={"Canary": 1}), namespace)
    running.wait_for_deployment("running")
    demand.needs["web"] = needed
    then = reason if needed > 1 else Reason.STEADY
    row = operator.wait_for(lambda row: row["Remedies"] and row["Reason"] == then, "the canary to be named")
    assert "wait to be promoted" in row["Findings"][0]
    assert "2 allocations running and past warm-up, though the count is 1" in operator.paste(
        "sherpa explain shop"
    )
    (remedy,) = row["Remedies"]
    operator.paste(command_in(remedy, "nomad deployment promote"))
    operator.see_it_clear()


@about(Reason.NOT_SCALABLE)
def test_a_stopped_job_is_started(nomad, deploy, on_call, reason):
    version = re.search(r"(\d+)\.(\d+)", nomad.get("/v1/agent/self")["config"]["Version"]["Version"])
    running = deploy(job("shop", group("web", 1)))
    operator = on_call()
    wait_until(operator.sherpa.leads, "the lead")
    operator.sherpa.call("POST", "/v1/policy/shop/web", {"Enabled": True, "MinCount": 1, "Warmup": 0})
    running.stop()
    remedy = operator.remedy_for(reason)
    if tuple(map(int, version.groups())) >= (1, 10):
        operator.paste(command_in(remedy, "nomad job start"))
    else:
        deploy(job("shop", group("web", 1)))
    operator.see_it_clear()


@about(Reason.FAILING, Reason.UNPLACED)
def test_a_parameterized_job_is_mended(nomad, namespace, on_call, reason):
    nomad.run(
        parameterized("render", following(min_count=0), [CRASH if reason is Reason.FAILING else TOO_LARGE]),
        namespace,
    )
    operator = on_call(job_id="render", group_name="@dispatch")
    row = operator.wait_for(lambda row: row["Reason"] == reason and "`" in row["Remedies"][0], reason)
    (command,) = commands_in(row["Remedies"][0])
    nomad.run(parameterized("render", following(min_count=0)), namespace)
    operator.paste(command)
    operator.see_it_clear()


@about(Reason.PROVIDER_FAILED)
def test_a_pools_provider_is_mended(on_call, tmp_path, reason):
    credentials = tmp_path / "credentials"
    check = f"test -e {credentials} || {{ echo no credentials >&2; exit 1; }}"
    folder = folder_with_a_pool(tmp_path, FIXED_AT_ZERO, first=check)
    operator = on_call(job_id="workers", group_name="nodes", SHERPA_POLICY_DIR=str(folder))
    assert "no credentials" in operator.paste(
        command_in(operator.remedy_for(reason), "sherpa doctor"), exits=1
    )
    credentials.touch()
    operator.see_it_clear()
