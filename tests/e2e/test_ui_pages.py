"""The UI without a browser. tests/ui has the rest."""

from devcluster.jobs import group, job, policy
from devcluster.process import free_port, wait_until

MARKUP = "<script>alert(1)</script>"


def test_there_is_no_ui_unless_it_is_asked_for(serve):
    sherpa = serve()
    for path in ("/", "/ui", "/ui/events", "/ui/static/style.css"):
        assert sherpa.request("GET", path, allow_redirects=False).status_code == 404
    assert "without --ui" in sherpa.request("GET", "/ui").text


def test_pages_escape_users_text_and_take_any_query(nomad, namespace, serve):
    nomad.run(job(MARKUP, group(MARKUP, 0, policy(max_count=MARKUP))), namespace)
    sherpa = serve("--ui", "--dry-run")
    sherpa.wait_for_reason(MARKUP, "invalid_policy", MARKUP)

    def get(path, **query):
        return sherpa.request("GET", path, params=query, allow_redirects=False)

    assert (get("/").status_code, get("/").headers["Location"]) == (302, "/ui")
    for reply, status in (
        (get("/ui", q=MARKUP, page="-1", show=MARKUP), 200),
        (get("/ui", page="9" * 5000), 200),
        (get("/ui/group", job=MARKUP, group=MARKUP), 200),
        (get("/ui/events", job=MARKUP, group=MARKUP, page="two"), 200),
        (get("/ui/group", job=MARKUP[:-1], group="web"), 404),
        (get("/ui/group", job="shop", group="web", namespace=MARKUP), 400),
    ):
        assert reply.status_code == status
        assert MARKUP not in reply.text
        assert "&lt;script&gt;alert(1)&lt;/script&gt;" in reply.text
        assert "changes nothing" in reply.text
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")
    assert "did you mean" in get("/ui/group", job=MARKUP[:-1], group="web").text
    assert 'value="a\\u202eb"' in get("/ui", q="a\u202eb").text
    assert get("/ui?q=%ff%00").status_code == 200
    assert get("/ui/group").status_code == 400
    assert get("/ui/static/missing.css").status_code == 404


def test_protected_pages_ask_a_browser_for_the_token(serve):
    sherpa = serve("--ui", SHERPA_API_TOKEN="open-sesame")
    refused = sherpa.request("GET", "/ui", auth=("anyone", "wrong"))
    assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, 'Basic realm="Sherpa"')
    wait_until(lambda: sherpa.request("GET", "/ui", auth=("anyone", "open-sesame")).ok, "the fleet page")


def test_a_fleet_that_cant_be_read_is_not_shown_as_empty(launch):
    sherpa = launch({"NOMAD_ADDR": f"http://127.0.0.1:{free_port()}"}, "--ui")
    wait_until(lambda: "Server problem" in sherpa.request("GET", "/ui").text, "the problem to show")
    assert "Waiting for Nomad" in sherpa.request("GET", "/ui").text


def test_a_cluster_without_a_leader_gets_a_page_that_says_so(serve):
    sherpa = serve("--ui", "--storage-consul-enabled", CONSUL_HTTP_ADDR=f"127.0.0.1:{free_port()}")
    reply = sherpa.request("GET", "/ui")
    assert (reply.status_code, reply.headers["Content-Type"]) == (503, "text/html; charset=utf-8")
    assert "No cluster leader found" in reply.text
