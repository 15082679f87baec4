import json
from collections import Counter

import pytest

from benchmarks.cost.cluster import places
from benchmarks.cost.recording import measured_job, record
from benchmarks.cost.stand_in import StandIn
from devcluster.binaries import VERSIONS


def shape(value, path=""):
    """Every path in a reply, with the type found there."""
    if isinstance(value, dict):
        # Pids is keyed by process ID.
        inner = (shape(v, f"{path}.{'pid' if k.isdigit() else k}") for k, v in value.items())
        return set().union(*inner)
    if isinstance(value, list):
        return set().union(*(shape(item, f"{path}[]") for item in value))
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def size(value):
    return len(json.dumps(value, separators=(",", ":")))


def test_its_replies_have_the_shape_and_size_of_a_real_agents(nomad, namespace, deploy, stack, tmp_path):
    deploy(measured_job(0, 1))
    real = record(nomad, namespace)
    ours = record(stack.enter_context(StandIn(tmp_path / "stand-in", 5)))

    assert ours.keys() == real.keys()
    copied = nomad.node()["Version"] == VERSIONS["nomad"]
    if "PlanAnnotations" not in real["evaluation_event"]["Payload"]["Evaluation"]:  # as in older releases
        del ours["evaluation_event"]["Payload"]["Evaluation"]["PlanAnnotations"]
    for name in real:
        if name == "node":  # much of it depends on the machine
            assert ours[name].keys() >= real[name].keys() or not copied
            assert len(shape(ours[name]) & shape(real[name])) >= 0.6 * len(shape(real[name]))
            continue
        if copied:
            assert shape(ours[name]) == shape(real[name]), name
        else:  # releases add and drop a few fields
            assert len(shape(ours[name]) & shape(real[name])) >= 0.8 * len(shape(real[name])), name
        assert size(ours[name]) == pytest.approx(size(real[name]), rel=0.1 if copied else 0.25), name


def test_it_pages_its_lists_and_counts_what_it_served(stack, tmp_path):
    stand_in = stack.enter_context(StandIn(tmp_path / "stand-in", 25))
    listed, received, query = [], 0, {"per_page": 10, "next_token": 0}
    while query["next_token"] is not None:
        page = stand_in.request(
            "GET", "/v1/allocations", params=query, headers={"Accept-Encoding": "identity"}
        )
        listed += page.json()
        received += len(page.content)
        query["next_token"] = page.headers.get("X-Nomad-NextToken")

    assert [a["ID"] for a in listed] == [place.id for place in places(25)]
    assert set(Counter(a["JobID"] for a in listed).values()) == {5}
    tally = stand_in.take()
    assert tally.calls == {"GET /v1/allocations": 3}
    assert received < tally.bytes < received + 3 * 500
    assert stand_in.peek().calls == {}
