"""With no API token, a stranger reads through Sherpa what Nomad itself would show one.

Every request comes from loopback, and is a stranger's by its headers.
"""

import pytest

from devcluster.agent import Agent
from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import free_port, wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.tls import Certificates

PROXIED = {"X-Forwarded-For": "192.0.2.7"}
REBOUND = {"Host": "site.test:8000"}
METRICS = "/v1/system/metrics?format=prometheus"
LISTS = ("/v1/status", "/v1/policies?namespace=*", METRICS, "/ui")


def idle(name):
    return job(name, group("web", 0, policy(min_count=0), Update=NO_DEPLOYMENTS))


def read(sherpa, path, headers=PROXIED):
    return sherpa.request("GET", path, headers=headers)


@pytest.fixture(scope="module")
def guarded(folders):
    """A Nomad with ACLs, and a job in each of the namespaces `public` and `secret`."""
    with Nomad(folders("acl"), acl=True) as nomad:
        for name in ("public", "secret"):
            nomad.create_namespace(name)
            nomad.run(idle(f"{name}-shop"), name)
        yield nomad


@pytest.fixture
def watching(guarded):
    token = guarded.http.headers["X-Nomad-Token"]
    return guarded.client_env | {"NOMAD_TOKEN": token, "NOMAD_NAMESPACE": "secret,public"}


def test_where_nomad_is_open_a_stranger_reads_everything(deploy, serve):
    deploy(idle("shop"))
    sherpa = serve("--ui")
    wait_until(lambda: sherpa.status("shop"), "the job")
    assert [path for path in LISTS if "shop" not in read(sherpa, path).text] == []


def test_under_acls_only_this_machine_reads(watching, launch):
    sherpa = launch(watching, "--ui", "--debug-enabled", "--api-allow-anonymous-writes")
    wait_until(lambda: sherpa.status("secret-shop") and sherpa.status("public-shop"), "the jobs")
    for path in (*LISTS, "/v1/explain/secret-shop", "/v1/audit", "/v1/system/info", "/debug/pprof/"):
        assert read(sherpa, path, {}).status_code == 200
        for headers in (PROXIED, REBOUND):
            refusal = read(sherpa, path, headers)
            assert (refusal.status_code, "--api-protect-reads=false" in refusal.text) == (403, True), path
    assert read(sherpa, "/v1/system/health").ok
    assert read(sherpa, "/v1/system/leader").json()["IsSelf"]

    def pause(path):
        return sherpa.request("POST", f"/v1/pause/{path}", headers=PROXIED)

    assert pause("public-shop?namespace=public").status_code == 201
    misplaced = pause("secret-shop?namespace=public")
    assert (misplaced.status_code, "namespace" in misplaced.text) == (404, False)
    assert pause("shop?namespace=other").text == 'this server does not watch the namespace "other"\n'


def test_an_anonymous_policy_opens_just_its_namespaces(guarded, watching, launch, stack):
    rules = 'namespace "public" { policy = "read" }'
    guarded.call("POST", "/v1/acl/policy/anonymous", {"Name": "anonymous", "Rules": rules})
    stack.callback(guarded.call, "DELETE", "/v1/acl/policy/anonymous")
    sherpa = launch(watching, "--ui", "--debug-enabled")
    wait_until(lambda: sherpa.status("secret-shop") and sherpa.status("public-shop"), "the jobs")
    for path in (*LISTS, "/v1/system/info"):
        shown = read(sherpa, path).text
        assert ("public" in shown, "secret" in shown) == (True, False), path
    assert read(sherpa, "/v1/explain/public-shop?namespace=public").ok
    for path in ("/v1/explain/secret-shop", "/v1/policies", "/ui/group?job=secret-shop", "/debug/pprof/"):
        assert read(sherpa, path).status_code == 403, path


def test_the_agents_metrics_are_closed_like_any_read_until_the_flag_opens_them(watching, stack, tmp_path):
    closed = stack.enter_context(Agent(tmp_path / "closed", "", env=watching | {"STATE_DIRECTORY": "."}))
    opened = stack.enter_context(
        Agent(tmp_path / "open", "", "--api-protect-reads=false", env=watching | {"STATE_DIRECTORY": "."})
    )
    assert [read(agent, "/v1/metrics").status_code for agent in (closed, opened)] == [403, 200]
    assert read(closed, "/v1/health").ok


def test_a_nomad_that_mutual_tls_alone_guards_is_not_open(stack, folders, launch, tmp_path):
    nomad = stack.enter_context(Nomad(folders("tls"), tls=Certificates(tmp_path / "tls")))
    sherpa = launch(nomad.client_env)
    wait_until(lambda: "sherpa_nomad_up 1.0" in sherpa.metrics(), "Nomad to be read")
    assert [read(sherpa, path).status_code for path in ("/v1/status", METRICS)] == [403, 403]


def test_a_nomad_that_a_proxys_password_alone_guards_is_not_open(nomad, stack, serve):
    proxy = stack.enter_context(Proxy(nomad.url))
    proxy.answer = lambda sent: proxy.forward(sent) if "Authorization" in sent.headers else Reply(401)
    sherpa = serve(NOMAD_ADDR=proxy.url, NOMAD_HTTP_AUTH="sherpa:password")
    wait_until(lambda: "sherpa_nomad_up 1.0" in sherpa.metrics(), "Nomad to be read")
    assert read(sherpa, "/v1/status").status_code == 403


def test_while_nomad_is_away_a_stranger_gets_only_the_servers_own_series(launch):
    sherpa = launch({"NOMAD_ADDR": f"http://127.0.0.1:{free_port()}"})
    policy_route = "/v1/policy/shop/web"
    wait_until(lambda: sherpa.request("POST", policy_route, json={"Enabled": True}).ok, "the lead")
    wait_until(lambda: "shop" in sherpa.metrics(), "the group's series")
    assert read(sherpa, policy_route).status_code == 503
    scraped = read(sherpa, METRICS).text
    assert ("sherpa_nomad_up 0" in scraped, "shop" in scraped) == (True, False)
