"""Graceful scale-in, with the example worker or with a test's own server on an allocation's port."""

import json
import signal
import subprocess
import sys
from itertools import repeat

import pytest

from devcluster.binaries import binary
from devcluster.jobs import PYTHON, WARMUP, Load, group, job, policy
from devcluster.nomad import RunningJob
from devcluster.process import HttpProcess, clean_environment, free_port, wait_until
from devcluster.proxy import Reply, Server
from devcluster.workers import DRAIN_PORT, WORKER, Demand, Queue, following

ENDLESS = 3600


@pytest.fixture
def queue(tmp_path):
    return Queue(tmp_path / "queue")


@pytest.fixture
def demand(stack):
    return stack.enter_context(Demand(web=1))


def by_index(running):
    return [a["ID"] for a in sorted(running.running(), key=lambda a: a["Name"])]


def port_of(running, allocation):
    whole = running.nomad.get(f"/v1/allocation/{allocation}", namespace=running.namespace)
    return whole["AllocatedResources"]["Shared"]["Ports"][0]["Value"]


@pytest.fixture
def applications(stack):
    """Listens on each allocation's port in its place. They are busy until told otherwise."""

    def listen(running):
        ports = [port_of(running, allocation) for allocation in by_index(running)]
        return [stack.enter_context(Server(lambda request: Reply(202), port)) for port in ports]

    return listen


def methods(server):
    return [request.method for request in server.requests]


def test_scale_in_goes_from_the_top_down_as_far_as_allocations_are_idle(deploy, serve, demand, applications):
    shop = deploy(job("shop", group("web", 4, following(drain_port="drain"), Networks=DRAIN_PORT)))
    ids, apps = by_index(shop), applications(shop)
    apps[3].answer = apps[1].answer = lambda request: Reply(200)
    sherpa = serve(**demand.env)

    shop.wait_for_count(3)
    shop.wait_until_settled()
    waiting = sherpa.wait_for_reason("shop", "draining")
    assert f"allocation {ids[2][:8]} (index 2) is not yet known to be idle" in waiting["Summary"]
    sherpa.wait_for_evaluations("shop", 2)
    assert by_index(shop) == ids[:3]

    apps[2].answer = lambda request: Reply(200)
    shop.wait_for_count(1)
    assert [event["Count"] for event in shop.scalings()] == [3, 1]
    assert not any("drain-timeout" in event["Meta"] for event in shop.scalings())
    assert apps[0].requests == []
    asked = {(r.method, r.target, json.loads(r.body)["LeaseSeconds"]) for app in apps for r in app.requests}
    assert asked == {("POST", "/drain", 60)}


def test_a_drain_is_called_off_by_load_by_a_pause_and_by_losing_the_policy(
    deploy, serve, demand, applications
):
    shop = deploy(job("shop", group("web", 2, Networks=DRAIN_PORT)))
    top = applications(shop)[1]
    sherpa = serve(**demand.env)
    policy = {"Enabled": True, "MinCount": 1, "Warmup": 0, "ScaleInDelay": 1, "DrainPort": "drain"}
    policy |= {"TargetQuery": "web", "TargetQueryValue": 1, "DrainPath": "/admin/drain?by=sherpa"}

    def hears(method):
        wait_until(lambda: methods(top)[-1:] == [method], f"a {method}")

    sherpa.call("POST", "/v1/policy/shop/web", policy)
    hears("POST")
    demand.needs["web"] = 2
    hears("DELETE")

    demand.needs["web"] = 1
    hears("POST")
    sherpa.call("POST", "/v1/pause/shop/web", {})
    hears("DELETE")
    sherpa.wait_for_evaluations("shop", 2)
    assert methods(top)[-1] == "DELETE"

    sherpa.call("POST", "/v1/resume/shop/web", {})
    hears("POST")
    sherpa.call("DELETE", "/v1/policy/shop/web")
    hears("DELETE")
    assert methods(top).count("DELETE") == 3
    assert {request.target for request in top.requests} == {"/admin/drain?by=sherpa"}
    assert shop.scalings() == []


def test_a_request_drains_first_and_says_so_unless_it_is_forced(deploy, serve, applications):
    shop = deploy(
        job("shop", group("web", 3, policy(min_count=1, cooldown=0, drain_port="drain"), Networks=DRAIN_PORT))
    )
    top = applications(shop)[2]
    sherpa = serve()
    sherpa.wait_for_reason("shop", "steady")

    asked = sherpa.cli("scale", "in", "shop", "--group-name", "web", "--meta", "reason=night")
    assert (asked.returncode, "from 3 to 2 once" in asked.stderr) == (0, True)
    assert "it was requested" in sherpa.wait_for_reason("shop", "draining")["Summary"]
    sherpa.stop()
    sherpa.start()
    sherpa.wait_for_evaluations("shop", 2)
    assert (shop.count(), set(methods(top))) == (3, {"POST"})

    top.answer = lambda request: Reply(200)
    shop.wait_for_count(2)
    event_id = asked.stdout.split()[2]
    (event,) = wait_until(lambda: sherpa.get("/v1/scale/status").get(event_id), "the event").values()
    assert (event["Source"], event["Status"], event["Meta"]) == ("API", "Completed", {"reason": "night"})

    shop.wait_until_settled()
    forced = sherpa.cli("scale", "in", "shop", "--group-name", "web", "--force")
    assert (forced.returncode, shop.count()) == (0, 1)


def test_after_the_timeout_the_scale_in_goes_ahead_and_its_event_says_so(deploy, serve, demand, queue):
    queue.add(ENDLESS, ENDLESS)
    shop = deploy(job("shop", queue.workers(2, following(drain_port="drain", drain_timeout=4))))
    wait_until(lambda: len(queue.holders()) == 2, "both workers to have a job")
    sherpa = serve(**demand.env)

    deadline = sherpa.wait_for_reason("shop", "draining")["Until"]
    shop.wait_for_count(1)
    (scaling,) = wait_until(shop.scalings, "Nomad's event")
    assert scaling["Time"] / 1e9 >= deadline
    assert "still busy" in scaling["Meta"]["drain-timeout"]
    (event,) = wait_until(lambda: sherpa.get("/v1/explain/shop/web")["Groups"][0]["Events"], "our event")
    assert "still busy" in event["Meta"]["drain-timeout"]


@pytest.mark.parametrize(("keys", "flags"), [({"dry_run": True}, ()), ({}, ("--dry-run",))])
def test_a_dry_run_drains_nothing(deploy, serve, demand, applications, keys, flags):
    shop = deploy(job("shop", group("web", 2, following(drain_port="drain", **keys), Networks=DRAIN_PORT)))
    apps = applications(shop)
    sherpa = serve(*flags, **demand.env)

    assert sherpa.wait_for_reason("shop", "dry_run")["Wanted"] == 1
    sherpa.wait_for_evaluations("shop", 2)
    assert [app.requests for app in apps] == [[], []]
    assert shop.count() == 2


def test_only_a_200_means_idle_and_no_redirect_is_followed_and_no_token_sent(
    deploy, serve, demand, applications, stack
):
    shop = deploy(job("shop", group("web", 2, following(drain_port="drain"), Networks=DRAIN_PORT)))
    top = applications(shop)[1]
    elsewhere = stack.enter_context(Server(lambda request: Reply(200)))
    answers = [
        lambda: Reply(307, headers={"Location": elsewhere.url}),
        lambda: Reply(302, headers={"Location": elsewhere.url}),
        lambda: Reply(204),
        lambda: Reply(500),
        lambda: None,
        lambda: top.closing.wait() and None,
        lambda: Reply(202, repeat(b"x" * 65536)),
    ]
    counts = []

    def answer(request):
        counts.append(shop.count())
        return answers.pop(0)() if answers else Reply(200)

    top.answer = answer
    secret = "5ec2e700-0000-4000-8000-000000000000"
    tokens = ("NOMAD_TOKEN", "SHERPA_API_TOKEN", "SHERPA_METRIC_PROVIDER_PROMETHEUS_TOKEN")
    serve(**demand.env, **dict.fromkeys(tokens, secret))

    shop.wait_for_count(1)
    assert counts[:8] == [2] * 8
    assert elsewhere.requests == []
    assert secret in str(demand.requests)
    assert secret not in str(top.requests)


def test_an_allocation_that_is_busy_by_cpu_is_not_stopped_yet(deploy, serve, demand, tmp_path):
    loads = [Load(tmp_path / str(index), demand=1.5 * (index == 1)) for index in range(3)]
    burner = loads[0].task()
    burner["Config"]["args"][2] = f"{tmp_path}/${{NOMAD_ALLOC_INDEX}}"
    shop = deploy(job("shop", group("web", 3, following(busy_cpu_percentage=40, warmup=WARMUP), [burner])))
    ids = by_index(shop)
    sherpa = serve(**demand.env)

    shop.wait_for_count(2)
    shop.wait_until_settled()
    assert ids[1][:8] in sherpa.wait_for_reason("shop", "draining")["Summary"]
    sherpa.wait_for_evaluations("shop", 2)
    assert by_index(shop) == ids[:2]

    loads[1].set(0)
    shop.wait_for_count(1)


def test_a_change_of_leader_in_mid_drain_strands_nothing_and_cuts_nothing_short(
    deploy, serve, demand, in_consul, applications, queue
):

    shop = deploy(job("shop", queue.workers(2, following(drain_port="drain"))))
    top = by_index(shop)[1]
    queue.add_open_ended(2)
    wait_until(lambda: len(queue.holders()) == 2, "both workers to have a job")
    meta = following("mail", drain_port="drain")
    mail = deploy(job("mail", group("web", 2, meta, Networks=DRAIN_PORT)))
    mailer = applications(mail)[1]
    demand.needs["mail"] = 1

    first = serve(**demand.env, **in_consul)
    deadline = first.wait_for_reason("shop", "draining")["Until"]
    wait_until(lambda: mailer.requests, "the other drain to begin")
    second = serve(**demand.env, **in_consul)
    first.stop(signal.SIGKILL)
    demand.needs["mail"] = 2
    queue.add(ENDLESS)

    wait_until(second.leads, "the other server to lead")
    wait_until(lambda: methods(mailer)[-1] == "DELETE", "the drain that is no longer needed to be called off")
    assert second.wait_for_reason("shop", "draining")["Until"] == deadline
    assert shop.count() == 2

    queue.finish(top)
    shop.wait_for_count(1)
    assert top not in by_index(shop.wait_until_settled())
    assert queue.holders("done") == [top]
    assert top not in queue.holders()
    assert mail.scalings() == []


def test_the_example_worker_resumes_on_a_delete_and_when_its_lease_ends(stack, queue, tmp_path):
    port = free_port()
    env = {"NOMAD_IP_drain": "127.0.0.1", "NOMAD_PORT_drain": str(port), "NOMAD_ALLOC_ID": "one"}
    env["QUEUE_DIR"] = str(queue.folder)
    command, url = [sys.executable, WORKER], f"http://127.0.0.1:{port}"
    worker = stack.enter_context(HttpProcess(tmp_path / "worker", command, url, env))

    def drain(seconds):
        return worker.request("POST", "/drain", json={"LeaseSeconds": seconds}).status_code

    queue.add_open_ended(1)
    queue.add(0)
    wait_until(queue.holders, "a job to be taken")
    assert drain(ENDLESS) == 202
    queue.finish("one")
    wait_until(lambda: drain(ENDLESS) == 200, "the worker to be idle")
    assert len(queue.holders("done")) == 1

    assert worker.request("DELETE", "/drain").status_code == 200
    wait_until(lambda: len(queue.holders("done")) == 2, "work to go on after the DELETE")

    wait_until(lambda: drain(ENDLESS) == 200, "the worker to be idle")
    queue.add(0)
    assert [drain(bad) for bad in ("soon", None, -1)] == [400] * 3
    assert drain(0.5) == 200
    wait_until(lambda: len(queue.holders("done")) == 3, "work to go on after the lease")


def test_the_example_job_runs_with_a_valid_policy_and_answers_at_its_port(
    nomad, namespace, serve, demand, queue
):
    variables = [f"-var=python={PYTHON}", f"-var=queue_dir={queue.folder}"]
    subprocess.run(
        [binary("nomad"), "job", "run", "-detach", *variables, "drain-worker.nomad.hcl"],
        cwd=WORKER.parent,
        env=clean_environment() | nomad.client_env | {"NOMAD_NAMESPACE": namespace},
        check=True,
    )
    example = RunningJob(nomad, namespace, "drain-worker")
    queue.add_open_ended(3)
    wait_until(lambda: len(queue.holders()) == len(example.running("worker")) == 3, "three busy workers")

    row = serve(**demand.env).wait_for_reason("drain-worker", "no_data", "worker")
    assert (row["Faults"], row["Warnings"]) == ([], [])
    port = port_of(example, queue.holders()[0])
    assert nomad.http.post(f"http://127.0.0.1:{port}/drain", json={"LeaseSeconds": 1}).status_code == 202
