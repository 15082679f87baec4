"""Jobs, groups and namespaces that Sherpa does not see, on a real Nomad with ACLs."""

import json

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.sherpa import run_cli

SCALING = ["list-jobs", "read-job", "scale-job"]


def idle(name, meta=None):
    return job(name, group("web", 0, meta, Update=NO_DEPLOYMENTS))


def token_for(nomad, *namespaces):
    return nomad.create_token(
        "".join(f'namespace "{n}" {{ capabilities = {json.dumps(SCALING)} }}\n' for n in namespaces)
    )


@pytest.fixture(scope="module")
def guarded(folders):
    """`shop` runs in `default`. `payroll` has a policy and runs in `finance`, and `wiki` has none."""
    with Nomad(folders("acl"), acl=True) as nomad:
        for name in ("finance", "docs"):
            nomad.create_namespace(name)
        nomad.run(idle("shop", policy(min_count=0)))
        nomad.run(idle("payroll", policy(min_count=0)), "finance")
        nomad.run(idle("wiki"), "docs")
        yield nomad


@pytest.fixture
def env(guarded):
    """Watches `default`, with a token that sees every namespace."""
    return guarded.client_env | {"NOMAD_TOKEN": token_for(guarded, "*")}


@pytest.fixture
def watch(env, launch):
    def start(*flags, **more):
        sherpa = launch(env | more, *flags)
        sherpa.wait_for_reason("shop", "steady")
        return sherpa

    return start


def test_explain_names_the_unwatched_namespace_and_its_fix_works(watch):
    sherpa = watch()
    for named in ([], ["--namespace", "finance"]):
        told = sherpa.cli("explain", "payroll", *named)
        assert (told.returncode, "set NOMAD_NAMESPACE=default,finance " in told.stderr) == (70, True)
    mistyped = sherpa.cli("explain", "payroll", "--namespace", "finanse").stderr
    assert 'Nomad has no namespace "finanse"; did you mean "finance"' in mistyped
    watch(NOMAD_NAMESPACE="default,finance").wait_for_reason("payroll", "steady")


def test_a_server_whose_token_cant_look_elsewhere_says_what_it_watches(guarded, watch):
    told = watch(NOMAD_TOKEN=token_for(guarded, "default")).cli("explain", "payroll").stderr
    assert ('watches only "default"' in told, "finance" in told) == (True, False)


def test_a_caller_hears_only_of_the_namespaces_that_it_may_read(guarded, env, launch, tmp_path):
    sherpa = launch(env, "--api-auth=nomad")
    outsider, insider = token_for(guarded, "default"), token_for(guarded, "finance")
    wait_until(lambda: sherpa.cli("explain", "shop", NOMAD_TOKEN=outsider).returncode == 0, "the job")
    file = tmp_path / "policy.json"
    file.write_text('{"web": {"Enabled": true}}')
    for command in (["explain", "payroll"], ["policy", "write", "payroll", file]):
        told = sherpa.cli(*command, NOMAD_TOKEN=outsider).stderr
        assert ("no job" in told, "finance" in told) == (True, False)
    assert sherpa.cli("policy", "delete", "payroll", NOMAD_TOKEN=outsider).returncode == 0
    for named in ([], ["--namespace", "finance"]):
        told = sherpa.cli("explain", "payroll", *named, NOMAD_TOKEN=insider).stderr
        assert 'add "finance" to NOMAD_NAMESPACE' in told
        assert '"default"' not in told


def test_doctor_finds_policies_and_named_jobs_in_unwatched_namespaces(env):
    def examine(*words):
        done = run_cli("doctor", "--format=json", *words, env=env)
        return done.returncode, [one for one in json.loads(done.stdout) if one["Level"] != "ok"]

    code, (warning,) = examine()
    assert (code, '"payroll"' in warning["Finding"], "=default,finance " in warning["Fix"]) == (0, True, True)
    for words in (["wiki"], ["wiki", "--namespace=docs"]):
        code, (_, fault) = examine(*words)
        assert (code, fault["Subject"], "NOMAD_NAMESPACE=default,docs " in fault["Fix"]) == (1, "wiki", True)
    assert examine("shop")[0] == 0


def test_policy_write_keeps_a_policy_for_what_is_missing_and_names_the_nearest(guarded, watch, tmp_path):
    sherpa = watch(NOMAD_NAMESPACE="*")
    file = tmp_path / "policy.json"
    file.write_text('{"Enabled": true, "MinCount": 0, "TargetCPUPercentage": 70}')
    for words, warning in [
        ("shpo --group web", 'no job "shpo" in the namespace "default"; did you mean "shop"?'),
        ("shop --group wbe", 'no group "wbe"; did you mean "web"?'),
        ("ledger --group web --namespace finanse", 'no namespace "finanse"; did you mean "finance"?'),
        ("payroll --group web", 'the job is in the namespace "finance"'),
        ("shop --group web", "nothing could wake the group"),
    ]:
        name, *flags = words.split()
        done = sherpa.cli("policy", "write", name, file, *flags)
        assert (done.returncode, warning in done.stderr) == (0, True), done.stderr
    assert not sherpa.wait_for_reason("shpo", "no_job")["Trouble"]
    assert 'in the namespace "finance"' in sherpa.cli("explain", "payroll", "--namespace=docs").stderr
    assert "CPU at 70%" in sherpa.cli("policy", "list").stdout
    early = guarded.run(idle("shpo"))
    wait_until(lambda: sherpa.status("shpo")["Count"] == 0, "the policy to apply")
    early.stop(purge=True)
    sherpa.wait_for_reason("shpo", "no_job")


@pytest.mark.parametrize(("verb", "body"), [("pause", {}), ("pin", {"Max": 3})])
def test_a_job_that_was_just_run_can_be_paused_or_pinned(guarded, watch, stack, verb, body):
    def without_news(request):
        if request.path == "/v1/event/stream":
            return Reply(500)
        if has_started and request.path == "/v1/jobs":
            return listings[-1]
        reply = proxy.forward(request)
        if request.path == "/v1/jobs":
            listings.append(reply)
        return reply

    has_started, listings = False, []
    proxy = stack.enter_context(Proxy(guarded.url))
    proxy.answer = without_news
    sherpa = watch(NOMAD_ADDR=proxy.url)
    has_started = True

    new = guarded.run(idle(f"new-{verb}", policy(min_count=0)))
    stack.callback(new.stop, purge=True)
    assert sherpa.request("POST", f"/v1/{verb}/{new.id}", json=body).status_code == 201
    assert sherpa.request("POST", f"/v1/{verb}/never-run", json=body).status_code == 404
