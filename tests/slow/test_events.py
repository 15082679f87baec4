"""Events on real agents: each is there once after a change of leader and a restart, in every store."""

import json

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until

STORES = ("sqlite", "consul", "nomad")


@pytest.fixture
def servers(request, serve, in_consul, consul_path):
    """A leader, and in a shared store a standby. With this interval a hold is long after 15 s."""
    in_nomad = {"SHERPA_STORAGE_NOMAD_ENABLED": "true", "SHERPA_STORAGE_NOMAD_PATH": consul_path}
    env = {"sqlite": {}, "consul": in_consul, "nomad": in_nomad}[request.param]
    first = serve("--autoscaler-evaluation-interval=0.5", **env)
    wait_until(first.leads, "the lead")
    return [first, serve("--autoscaler-evaluation-interval=0.5", **env)] if env else [first]


def events_once(sherpa, condition, what):
    """Waits until the whole list, oldest first, meets the condition."""

    def listed():
        reply = sherpa.request("GET", "/v1/events")
        if not reply.ok or reply.json()["Notes"]:
            return None
        events = reply.json()["Events"][::-1]
        return events if condition(events) else None

    return wait_until(listed, what, 120)


def without_lengths(events):
    return [event | {"Seconds": None} for event in events]


@pytest.mark.parametrize("servers", STORES, indirect=True)
def test_events_are_whole_after_a_change_of_leader_and_a_restart(servers, nomad, namespace, deploy):
    def shop_with(count):
        return job(
            "shop", group("web", count, policy(min_count=1, max_count=9, cooldown=0), Update=NO_DEPLOYMENTS)
        )

    def scale_by_hand(count):
        body = {"Count": count, "Target": {"Group": "web"}, "Message": "by hand"}
        nomad.call("POST", f"/v1/job/{shop.id}/scale", body, namespace=namespace)

    first = servers[0]
    last = servers[-1]
    shop = deploy(shop_with(1))
    first.wait_for_evaluations("shop", 1)
    assert first.cli("pin", "shop", "--min=2", "--reason=launch").returncode == 0
    events_once(first, lambda events: len(events) == 1, "the pin's scaling")
    wait_until(
        lambda: first.cli("scale", "out", "shop", "--group=web", "--reason=sale").returncode == 0, "a request"
    )
    scale_by_hand(4)
    events_once(first, lambda events: len(events) == 3, "the scaling by hand")
    deploy(shop_with(2))
    events_once(first, lambda events: len(events) == 4, "the redeploy")
    assert first.cli("pause", "shop", "--reason=migration").returncode == 0
    before = events_once(first, lambda events: len(events) == 5, "the hold")
    assert [(event["Reason"], event["From"], event["To"], event["Behind"]) for event in before] == [
        ("below_floor", 1, 2, {"Kind": "pin", "Name": "", "Reason": "launch"}),
        ("request", 2, 3, {"Kind": "request", "Name": "anonymous", "Reason": "sale"}),
        ("scale_call", 3, 4, None),
        ("redeploy", 4, 2, None),
        ("paused", None, None, {"Kind": "pause", "Name": "", "Reason": "migration"}),
    ]

    if last is not first:
        first.stop()
        wait_until(last.leads, "the standby to lead")
        last.wait_for_reason("shop", "paused")
        assert without_lengths(events_once(last, bool, "the events")) == without_lengths(before)
    last.stop()
    scale_by_hand(3)
    first.start()
    after = events_once(first, lambda events: len(events) > 5, "the scaling that nobody watched")
    assert without_lengths(after[:-1]) == without_lengths(before)
    assert (after[-1]["Kind"], after[-1]["From"], after[-1]["To"]) == ("other", 2, 3)

    assert first.cli("unpause", "shop").returncode == 0
    ended = events_once(first, lambda events: not events[4]["Ongoing"], "the hold to end")
    assert len(ended) == 6 and ended[4]["Seconds"] >= before[4]["Seconds"]
    assert (
        json.loads(first.cli("events", "shop", "--since=7d", "--format=json").stdout)["Events"] == ended[::-1]
    )
    text = first.cli("events", "shop", "--group=web", "--since=7d").stdout
    assert all(words in text for words in ("out by 1, from 1 to 2", "held for", "launch", "sale", "by hand"))
    own = first.cli("scale", "status", "shop").stdout
    assert [row.split("  ")[-1].strip() for row in own.splitlines()] == [
        "Reason",
        "request: sale",
        "below_floor",
    ]
    typo = first.cli("scale", "status", "shpo")
    assert typo.returncode != 0 and 'did you mean "shop"' in typo.stderr
