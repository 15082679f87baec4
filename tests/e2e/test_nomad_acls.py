"""`--api-auth=nomad` against a Nomad with ACLs."""

import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from devcluster.agent import Agent
from devcluster.jobs import NO_DEPLOYMENTS, SECOND, group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.proxy import Proxy, Reply, Server
from devcluster.sherpa import Sherpa, run_cli
from devcluster.tls import Certificates
from sherpa_py.web import agent
from sherpa_py.web.app import build_app
from sherpa_py.web.context import WebSettings

CALLERS = ("nobody", "expired", "reader", "scaler", "manager")
# Who gets past the guard. The reader reads both namespaces, and the scaler reads and scales `ours` alone.
OPEN, ANY_TOKEN = set(CALLERS), {"reader", "scaler", "manager"}
READERS, SCALERS, MANAGERS = {"reader", "manager"}, {"scaler", "manager"}, {"manager"}
READ, WRITE = (ANY_TOKEN, READERS), (SCALERS, MANAGERS)
# By route, who is let through for `ours` and for `theirs`.
TABLE = {
    "GET /v1/system/health": (OPEN, OPEN),
    "GET /v1/health": (OPEN, OPEN),
    "GET /v1/system/leader": (OPEN, OPEN),
    "GET /v1/metrics": (ANY_TOKEN, ANY_TOKEN),
    **{f"{method} /v1/agent/reload": (MANAGERS, MANAGERS) for method in ("POST", "PUT")},
    **dict.fromkeys(
        [
            *(f"GET /v1/{path}" for path in ("system/info", "system/metrics", "openapi.json")),
            *(
                f"GET {path}"
                for path in ("/", "/ui", "/ui/", "/ui/events/", "/ui/sizes/", "/ui/static/{name}")
            ),
            "GET /v1/scale/status/{id}",
        ],
        (ANY_TOKEN, ANY_TOKEN),
    ),
    **dict.fromkeys(
        [
            *(f"GET /v1/{path}" for path in ("status", "policies", "scale/status", "audit", "events")),
            "GET /v1/report",
            *(
                f"GET /v1/{verb}/{{job}}{to}"
                for verb in ("policy", "explain", "record", "records", "history", "report")
                for to in ("", "/{group}")
            ),
            *("GET /ui/group", "GET /ui/events", "GET /ui/sizes", "GET /ui/sizes/job"),
        ],
        READ,
    ),
    **dict.fromkeys(
        [
            *(f"{method} /v1/scale/{{direction}}/{{job}}/{{group}}" for method in ("POST", "PUT")),
            *(f"{method} /v1/policy/{{job}}{to}" for method in ("POST", "DELETE") for to in ("", "/{group}")),
            *(f"POST /v1/namespace/{{namespace}}/{verb}" for verb in ("pause", "unpause", "unpin", "resume")),
            "POST /v1/pin/{job}",
            "POST /v1/pin/{job}/{group}",
            *(
                f"POST /v1/{verb}/{{job}}{to}"
                for verb in ("pause", "unpause", "unpin", "resume")
                for to in ("", "/{group}")
            ),
        ],
        WRITE,
    ),
    **{f"POST /v1/{verb}": (MANAGERS, MANAGERS) for verb in ("pause", "unpause", "unpin", "resume")},
    "GET /v1/sizes": READ,
    "GET /v1/sizes/{job}": READ,
    **{f"POST /v1/sizes/{{job}}/{verb}": (MANAGERS, MANAGERS) for verb in ("plan", "apply")},
    "GET /v1/gateways": (MANAGERS, MANAGERS),
    "POST /v1/gateways/{id}": (MANAGERS, MANAGERS),
    "GET /debug/pprof{profile}": (MANAGERS, MANAGERS),
}
BODIES = {
    "POST /v1/policy/{job}": {"web": {"Enabled": True}},
    "POST /v1/policy/{job}/{group}": {"Enabled": True},
    "POST /v1/sizes/{job}/apply": {"JobModifyIndex": 1},
    "POST /v1/pin/{job}": {"Max": 9},
    "POST /v1/pin/{job}/{group}": {"Max": 9},
}
FLAGS = ("--api-auth=nomad", "--ui", "--debug-enabled", "--log-level=debug")


def rules(namespace, *capabilities):
    return f'namespace "{namespace}" {{ capabilities = {list(capabilities)} }}\n'.replace("'", '"')


@pytest.fixture(scope="module")
def shared(folders):
    with ExitStack() as stack:
        nomad = stack.enter_context(Nomad(folders("acl"), acl=True))
        expiring = nomad.call("POST", "/v1/acl/token", {"Type": "management", "ExpirationTTL": SECOND})
        tokens = {
            "nobody": "",
            "expired": expiring["SecretID"],
            "reader": nomad.create_token(rules("ours", "read-job") + rules("theirs", "read-job")),
            "scaler": nomad.create_token(rules("ours", "read-job", "scale-job")),
            "manager": nomad.http.headers["X-Nomad-Token"],
        }
        own = nomad.create_token(rules("*", "list-jobs", "read-job", "scale-job"))
        meta = policy(min_count=0, max_count=9, cooldown=0)
        for name in ("ours", "theirs"):
            nomad.create_namespace(name)
            for job_id in ("shop", f"only-{name}"):
                nomad.run(job(job_id, group("web", 0, meta, Update=NO_DEPLOYMENTS)), name)
        deployed = nomad.run(job("deployed", group("web", 1)), "ours")
        env = nomad.client_env | {"NOMAD_TOKEN": own, "NOMAD_NAMESPACE": "*"}
        sherpa = stack.enter_context(Sherpa(folders("sherpa"), env, *FLAGS))
        as_agent = stack.enter_context(Agent(folders("agent"), "", "--api-auth=nomad", env=env))

        def ask(who, method, path, body=None, **query):
            headers = {"X-Nomad-Token": tokens.get(who, who)} if who != "nobody" else {}
            server = as_agent if path in {route.path for route in agent.routes(None)} else sherpa
            return server.request(
                method, path, headers=headers, json=body, params=query, allow_redirects=False
            )

        wait_until(lambda: ask("manager", "GET", "/v1/status").text.count('"steady"') == 4, "the jobs")
        wait_until(lambda: ask("expired", "GET", "/v1/status").status_code != 200, "the token to expire")
        deployed.wait_for_deployment("successful")
        yield SimpleNamespace(nomad=nomad, sherpa=sherpa, tokens=tokens, ask=ask, env=env)
        assert [who for who, token in tokens.items() if token and token in sherpa.log] == []
        assert "Traceback" not in sherpa.log


def test_every_route_has_a_row():
    app = build_app(None, WebSettings("", ui=True, debug=True))
    app.add_routes(agent.routes(None))
    routes = app.router.routes()
    assert {f"{r.method} {r.resource.canonical}" for r in routes if r.method != "HEAD"} == TABLE.keys()


def test_every_route_admits_just_those_whom_nomad_would(shared):
    parts = {
        "job": "shop",
        "group": "web",
        "direction": "out",
        "id": "none",
        "name": "icon.svg",
        "profile": "",
    }
    query = {"job": "shop", "group": "web", "which": "latest"}
    wrong = []
    for route, admitted in TABLE.items():
        for namespace, allowed in zip(("ours", "theirs"), admitted, strict=True):
            method, path = route.format(**parts, namespace=namespace).split()
            for who in CALLERS:
                reply = shared.ask(who, method, path, BODIES.get(route), namespace=namespace, **query)
                done = {404} if "{id}" in route else {200, 201, 204, 302}
                if route.endswith("/apply"):
                    done = {409}  # Nothing is advised.
                if route == "POST /v1/gateways/{id}":
                    done = {400}  # It is no gateway's ID.
                if reply.status_code not in (done if who in allowed else {403 if who in ANY_TOKEN else 401}):
                    wrong.append((route, namespace, who, reply.status_code, reply.text[:100]))
    assert wrong == []


def test_lists_pages_metrics_and_hints_hold_only_what_the_caller_may_read(shared):
    ask = shared.ask
    ids = {
        n: ask("manager", "POST", f"/v1/scale/out/only-{n}/web", namespace=n).json()["ID"]
        for n in ("ours", "theirs")
    }
    for path, query in [
        *(
            (f"/v1/{path}", {"namespace": "*"})
            for path in ("status", "policies", "scale/status", "audit", "sizes", "events", "report")
        ),
        ("/v1/system/metrics", {"format": "prometheus"}),
        *((path, {}) for path in ("/v1/system/metrics", "/ui", "/ui/events", "/ui/sizes")),
    ]:
        narrow, wide = (ask(who, "GET", path, **query).text for who in ("scaler", "manager"))
        assert ("only-ours" in narrow, "theirs" in narrow, "only-theirs" in wide) == (True, False, True), path
    assert [ask("scaler", "GET", f"/v1/scale/status/{event}").status_code for event in ids.values()] == [
        200,
        404,
    ]
    for path in ("/v1/explain/only-theirs", "/v1/policy/only-theirs"):
        assert 'in the namespace "theirs"' in ask("reader", "GET", path, namespace="ours").text
        assert "namespace" not in ask("scaler", "GET", path, namespace="ours").text

    from_a_site = shared.sherpa.request(
        "POST", "/v1/pause/only-theirs", headers={"Sec-Fetch-Site": "cross-site"}
    )
    assert (from_a_site.status_code, "namespace" in from_a_site.text) == (403, False)

    ask("manager", "POST", "/v1/policy/secret-plan/web", {"Enabled": True}, namespace="theirs")
    assert ask("manager", "POST", "/v1/pause/secret-plan", namespace="theirs").ok
    ask("manager", "DELETE", "/v1/policy/secret-plan", namespace="theirs")
    wait_until(
        lambda: "secret-plan" in str(ask("manager", "GET", "/v1/status").json()["Problems"]), "a problem"
    )
    assert "The server has 1 problem" in ask("scaler", "GET", "/v1/status").json()["Problems"][0]
    assert "secret-plan" not in ask("scaler", "GET", "/ui").text


def test_the_status_has_only_the_pins_that_the_caller_may_read(shared):
    pin = shared.sherpa.request(
        "POST",
        "/v1/pin/only-theirs/web",
        headers={"X-Nomad-Token": shared.tokens["manager"]},
        params={"namespace": "theirs"},
        json={"Max": 9},
    )
    assert pin.ok
    narrow, wide = (
        shared.ask(who, "GET", "/v1/status", namespace="*").json() for who in ("scaler", "manager")
    )
    shared.ask("manager", "POST", "/v1/unpin/only-theirs/web", namespace="theirs")
    assert ("theirs" in str(narrow["Pins"]), "only-theirs" in str(wide["Pins"])) == (False, True)


def test_pausing_everything_needs_the_right_in_namespaces_to_come_too(shared):
    each = shared.nomad.create_token(rules("ours", "scale-job") + rules("theirs", "scale-job"))
    but_one = shared.nomad.create_token(rules("*", "scale-job") + rules("theirs", "deny"))
    everywhere = shared.nomad.create_token(rules("*", "submit-job"))
    statuses = [shared.ask(token, "POST", "/v1/unpause").status_code for token in (each, but_one, everywhere)]
    assert statuses == [403, 403, 200]


@pytest.mark.parametrize(
    ("fields", "lacking", "more"),
    [
        (
            {"TargetQuery": "taskgroup_avg_cpu/web/shop@theirs", "TargetQueryValue": 1},
            'read-job in the namespace "theirs"',
            rules("ours", "scale-job") + rules("theirs", "read-job"),
        ),
        (
            {"Supersede": True, "TargetCPUPercentage": 50},
            'fail-deployment in the namespace "ours"',
            rules("ours", "read-job", "scale-job", "fail-deployment"),
        ),
        (
            {"Enabled": True, "Resize": "up"},
            'submit-job in the namespace "ours"',
            rules("ours", "read-job", "submit-job"),
        ),
        (
            {"Regions": "global=1"},
            'read-job in the namespace "ours" in the region "global"',
            rules("ours", "scale-job", "read-job"),
        ),
    ],
)
def test_a_policy_needs_of_its_writer_the_rights_that_it_borrows(shared, fields, lacking, more):
    refused, written = (
        shared.ask(token, "POST", "/v1/policy/unrun/web", fields, namespace="ours")
        for token in map(
            shared.nomad.create_token,
            (rules("ours", "scale-job", *["read-job"] * ("Regions" not in fields)), more),
        )
    )
    assert (refused.status_code, lacking in refused.text, written.status_code) == (403, True, 201), (
        refused.text
    )


def test_pools_need_node_rights(shared):
    tokens = [shared.nomad.create_token(f'node {{ policy = "{level}" }}') for level in ("read", "write")]
    for method, path, statuses in (("GET", "explain", [403, 404, 404]), ("POST", "pause", [403, 403, 404])):
        replies = [
            shared.ask(who, method, f"/v1/{path}/none", namespace="@pools") for who in ("scaler", *tokens)
        ]
        assert [reply.status_code for reply in replies] == statuses


def test_the_cli_sends_its_token_and_the_trail_names_the_token_but_never_holds_it(shared):
    token, cli = shared.tokens["scaler"], shared.sherpa.cli
    refused = cli("pause", "only-ours", NOMAD_TOKEN=token)
    assert "lacks scale-job in the server's default namespace" in refused.stderr
    assert 'in the namespace "ours"' in refused.stderr
    assert (
        cli(
            "pause", "only-ours", "--namespace=ours", "--for=1s", f"--reason=see {token}", NOMAD_TOKEN=token
        ).returncode
        == 0
    )
    entry = shared.ask("reader", "GET", "/v1/audit", job="only-ours").json()["Entries"][0]
    accessor = shared.nomad.request("GET", "/v1/acl/token/self", headers={"X-Nomad-Token": token}).json()[
        "AccessorID"
    ]
    assert (entry["Action"], entry["Who"], entry["From"], entry["Reason"]) == (
        "pause",
        f"({accessor})",
        "127.0.0.1",
        "see <hidden>",
    )
    shared.ask("manager", "POST", "/v1/unpause")


def test_a_verdict_is_kept_briefly_and_with_no_verdict_the_answer_is_no(shared, stack, launch):
    proxy = stack.enter_context(Proxy(shared.nomad.url))
    sherpa = launch(shared.env | {"NOMAD_ADDR": proxy.url}, *FLAGS)

    def status(who):
        return sherpa.request("GET", "/v1/policies?namespace=ours", auth=("", shared.tokens[who])).status_code

    wait_until(lambda: status("scaler") == 200, "the lead")
    statuses = [status("scaler") for _ in range(20)]
    assert (set(statuses), sum("acl-check" in request.path for request in proxy.requests) < 10) == (
        {200},
        True,
    )
    for answer in (None, Reply(500, b"No cluster leader"), Reply(404, b"no route"), Reply(200, b"<html>")):
        proxy.answer = lambda sent, answer=answer: answer if "acl-check" in sent.path else proxy.forward(sent)
        assert status("reader") == 503
    proxy.answer = lambda sent: Reply(500, b"No cluster leader")
    assert status("manager") == 503
    proxy.answer = proxy.forward
    assert status("reader") == 200


@pytest.mark.parametrize("typed", [" ", "hunter2", "a.b.c", "cut short"])
def test_a_blank_or_mistyped_password_is_asked_for_again(shared, typed):
    password = shared.tokens["reader"][:-1] if typed == "cut short" else typed
    reply = shared.sherpa.request("GET", "/ui", auth=("me", password))
    assert (reply.status_code, reply.headers.get("WWW-Authenticate")) == (401, 'Basic realm="Sherpa"')


def test_a_password_may_be_pasted_with_a_space(shared):
    assert shared.sherpa.request("GET", "/ui", auth=("me", f"{shared.tokens['reader']} ")).status_code == 200


def test_while_nomad_rejects_registrations_a_scaler_may_pause_but_not_scale(shared):
    def reject(on):
        shared.nomad.call("PUT", "/v1/operator/scheduler/configuration", {"RejectJobRegistration": on})

    scaler = shared.nomad.create_token(rules("ours", "scale-job"))
    reader = shared.nomad.create_token(rules("ours", "read-job"))
    reject(True)
    try:
        pauses = [shared.ask(token, "POST", "/v1/pause/shop", namespace="ours") for token in (reader, scaler)]
        resumed = shared.ask(scaler, "POST", "/v1/resume/shop", namespace="ours")
        scaled = shared.ask(scaler, "POST", "/v1/scale/out/shop/web", namespace="ours")
    finally:
        reject(False)
    assert [reply.status_code for reply in (*pauses, resumed, scaled)] == [403, 201, 200, 403]
    assert "despite reject_job_registration" in scaled.text


def test_a_caller_learns_of_no_watched_namespace_that_it_may_not_read(shared, launch):
    sherpa = launch(shared.env | {"NOMAD_NAMESPACE": "theirs,ours"}, *FLAGS)
    scaler, manager = ({"X-Nomad-Token": shared.tokens[who]} for who in ("scaler", "manager"))

    def get(path, headers=scaler, **query):
        return sherpa.request("GET", path, headers=headers, params=query)

    wait_until(lambda: "only-ours" in get("/v1/status").text, "the jobs")
    assert get("/v1/system/info").json()["Namespace"] == "ours"
    assert get("/v1/system/info", manager).json()["Namespace"] == "theirs,ours"
    assert get("/v1/status", manager, namespace="unwatched").status_code == 400
    for path in ("/v1/status", "/v1/policies", "/v1/explain/shop", "/ui/group"):
        assert "theirs" not in get(path, job="shop").text
        watched, unwatched = (get(path, job="shop", namespace=name) for name in ("theirs", "unwatched"))
        assert (watched.status_code, unwatched.status_code) == (403, 403)
        assert "theirs" not in unwatched.text


def test_sherpas_own_lack_of_rights_names_the_namespace_in_the_log_alone(shared, launch):
    own = shared.nomad.create_token(rules("ours", "list-jobs", "read-job", "scale-job"))
    sherpa = launch(shared.env | {"NOMAD_NAMESPACE": "ours,theirs", "NOMAD_TOKEN": own}, *FLAGS)
    health = "/v1/system/health"
    wait_until(lambda: sherpa.request("GET", health).status_code == 503, "the failure to show")
    assert "in the namespace theirs" in sherpa.log
    assert sherpa.request("GET", health).text.endswith("; the server's log has the cause\n")
    for path in ("/v1/status", "/ui"):
        told = sherpa.request("GET", path, headers={"X-Nomad-Token": shared.tokens["scaler"]}).text
        assert ("Nomad answered 403" in told, "theirs" in told) == (True, False)


def test_a_nomad_without_acls_vouches_for_nobody(serve):
    reply = serve("--api-auth=nomad").request("POST", "/v1/pause", headers={"X-Nomad-Token": "anything"})
    assert (reply.status_code, "ACLs are off" in reply.text) == (503, True)


def test_the_cli_gives_nomads_token_only_when_asked_and_never_from_https_to_http(tmp_path):
    def asking(request):
        return (
            None
            if "X-Nomad-Token" in request.headers
            else Reply(401, headers={"WWW-Authenticate": "X-Nomad-Token"})
        )

    def sent(server):
        return [request.headers.get("X-Nomad-Token") for request in server.requests]

    certificates, context = Certificates(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)
    other, plain = Server(lambda request: Reply(401, headers={"WWW-Authenticate": "Bearer"})), Server(asking)
    secure = Server(lambda request: asking(request) or Reply(307, headers={"Location": plain.url}))
    secure.listener.socket = context.wrap_socket(secure.listener.socket, server_side=True)
    with other, plain, secure:
        for url in (other.url, secure.url.replace("http", "https")):
            env = {"NOMAD_TOKEN": "mine", "SHERPA_ADDR": url}
            run_cli("status", "--client-ca-path", certificates.ca, env=env)
    assert (sent(other), sent(secure), sent(plain)) == ([None], [None, "mine"], [None])
