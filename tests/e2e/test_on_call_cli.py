"""The commands of an incident, against a real Nomad that also holds the store."""

import json

from devcluster.jobs import NO_DEPLOYMENTS, SECOND, group, job, policy
from devcluster.process import wait_until
from devcluster.sherpa import run_cli
from tests.support.empty_pool import FIXED_AT_ZERO, folder_with_a_pool

TOKEN = {"SHERPA_API_TOKEN": "short"}


def test_an_incident_leaves_the_launch_pin_and_a_trail_that_outlasts_the_server(nomad, namespace, serve):
    meta = policy(min_count=0, cooldown=0)
    nomad.run(job("shop", group("web", 0, meta, Update=NO_DEPLOYMENTS)), namespace)
    slow = nomad.run(job("slow", group("web", 1, meta, Update={"MinHealthyTime": 280 * SECOND})), namespace)
    slow.wait_for_deployment("running")
    sherpa = serve("--storage-nomad-enabled", **TOKEN)
    sherpa.http.headers["Authorization"] = f"Bearer {TOKEN['SHERPA_API_TOKEN']}"
    wait_until(lambda: sherpa.status("shop") and sherpa.status("slow"), "the jobs")
    assert "the API token is short enough to guess" in sherpa.log

    def cli(*words):
        done = sherpa.cli(*words, **TOKEN)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    cli("scale", "out", "shop", "--group-name=web", "--meta", "reason=sale:a=1", "--meta", "b=2")
    [[event]] = map(dict.values, sherpa.get("/v1/scale/status").values())
    assert (event["Meta"], event["From"], event["To"]) == ({"reason": "sale", "a": "1", "b": "2"}, 0, 1)
    assert cli("scale", "status", "--namespace=*").splitlines()[1].split()[:3] == [
        namespace,
        event["ID"],
        "shop:web",
    ]
    assert "waits until the job's deployment ends" in cli(
        "pin", "slow", "--group-name=web", "--min=2", "--reason=launch"
    )
    cli("pause", "--all", "--reason=outage")
    assert 'Ended the pause of every job, set until it is resumed ("outage")' in cli(
        "unpause", "--all", "--reason=over"
    )
    assert sherpa.status("slow")["Pin"]["Reason"] == "launch"
    cli("pause", "slow")
    assert f"Ended the pin of slow:web in {namespace}" in cli("unpin", "--all")
    assert (sherpa.status("slow")["Pin"], bool(sherpa.status("slow")["Pause"])) == (None, True)

    sherpa.stop()
    sherpa.start()
    wait_until(lambda: sherpa.get("/v1/audit"), "the lead")
    entries = json.loads(cli("audit", "--format=json"))["Entries"]
    assert [(e["Action"], e["Reason"]) for e in reversed(entries)] == [
        *(("scale", "sale"), ("pin", "launch"), ("pause", "outage")),
        *(("unpause", "over"), ("pause", ""), ("unpin", "")),
    ]
    assert {(e["Who"], e["From"]) for e in entries} == {("the API token", "127.0.0.1")}


def test_a_pin_needs_a_groups_name_only_where_several_groups_have_a_policy(nomad, namespace, serve, tmp_path):
    def stopped(name, meta=None):
        return group(name, 0, meta, Update=NO_DEPLOYMENTS)

    enabled = policy(min_count=0)
    disabled = enabled | {"sherpa_enabled": "false"}
    nomad.run(job("shop", stopped("cache"), stopped("web", enabled)), namespace)
    nomad.run(job("search", stopped("api", enabled), stopped("cache"), stopped("index", disabled)), namespace)
    nomad.run(job("plain", stopped("web")), namespace)
    folder = folder_with_a_pool(tmp_path, FIXED_AT_ZERO)
    sherpa = serve("--policy-dir", str(folder))
    wait_until(lambda: sherpa.status("shop") and sherpa.status("search", "api"), "the jobs")
    sherpa.wait_for_evaluations("workers", 1, "nodes")

    def pin(*words):
        done = sherpa.cli("pin", *words, "--max=3")
        return done.returncode, done.stdout + done.stderr

    assert pin("shop") == (0, "Pinned shop:web to at most 3 until it is resumed.\n")
    assert pin("workers") == (0, "Pinned workers:nodes to at most 3 until it is resumed.\n")
    for name, refusal in (
        ("search", '400: several groups of this job have a policy: "api", "index"; name one'),
        ("plain", "409: a pin needs a valid, enabled policy"),
        ("shpo", '404: there is no job "shpo"; did you mean "shop"'),
    ):
        code, said = pin(name)
        assert (code, refusal in said) == (70, True), said
    pinned = sherpa.call("POST", "/v1/unpin")["Overrides"]
    assert {(held["Job"], held["Group"]) for held in pinned} == {("shop", "web"), ("workers", "nodes")}

    assert pin("search", "--group-name=api") == (0, "Pinned search:api to at most 3 until it is resumed.\n")
    assert pin("workers", "--group-name=nodes") == (
        0,
        "Pinned workers:nodes to at most 3 until it is resumed.\n",
    )


def test_doctor_reports_a_namespace_that_does_not_exist(nomad, namespace, tmp_path):
    env = {"NOMAD_NAMESPACE": f"{namespace},mistyped", "STATE_DIRECTORY": str(tmp_path)}
    done = run_cli("doctor", "--format=json", env=nomad.client_env | env)
    assert (done.returncode, done.stdout.count("doesn't exist"), "mistyped" in done.stdout) == (1, 1, True)
