"""Which zeros mean the default: those of Sherpa 0.4.2's client, and those in the store."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sherpa_py.compat.sherpa_0_4 import zeros
from sherpa_py.policy.parse import from_json, from_request
from sherpa_py.store.tables import Tables

CHECK = {"Enabled": True, "Provider": "prometheus", "Query": "sum(queue)"}
CHECK |= {"ComparisonOperator": "greater-than", "ComparisonValue": 100, "Action": "scale-out"}
THRESHOLDS = [f"Scale{way}{of}PercentageThreshold" for way in ("Out", "In") for of in ("CPU", "Memory")]
OF_THE_OLD_CLIENT = {
    "Enabled": True,
    **dict.fromkeys(("Cooldown", "MaxCount", "MinCount", "ScaleOutCount", "ScaleInCount"), 0),
    **dict.fromkeys((*THRESHOLDS, "ExternalChecks")),
}
EVERY_FIELD = OF_THE_OLD_CLIENT | dict(zip(THRESHOLDS, (70, 70, 30, 30), strict=True))
EVERY_FIELD |= {"MaxCount": 9, "ScaleOutCount": 1, "ScaleInCount": 1, "ExternalChecks": {"q": CHECK}}


@pytest.mark.parametrize(
    ("sent", "agent", "meant"),
    [
        (OF_THE_OLD_CLIENT, "Go-http-client/1.1", (2, 180)),
        (OF_THE_OLD_CLIENT, "a proxy", (2, 180)),
        (EVERY_FIELD, "Go-http-client/2.0", (2, 180)),
        (EVERY_FIELD, "curl/8.5.0", (0, 0)),
        ({"MinCount": 0, "Cooldown": 0, "MaxCount": None}, "Go-http-client/1.1", (0, 0)),
    ],
)
def test_only_the_zeros_of_sherpa_042s_client_mean_the_default(sent, agent, meant):
    for body, group in ((sent, "web"), ({"web": sent}, None)):
        spec = from_request(zeros.from_client(body, group, agent), group)["web"].spec
        assert (spec.min_count, spec.cooldown_in) == meant


def test_the_old_clients_empty_file_is_refused():
    with pytest.raises(ValueError, match="empty"):
        from_request(zeros.from_client(OF_THE_OLD_CLIENT | {"Enabled": False}, "web", ""), "web")


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ({}, (2, 180, 180)),
        ({"ScaleToZero": True}, (0, 180, 180)),
        ({"TargetCPUPercentage": 70}, (2, 0, 0)),
        ({"ScaleOutCooldown": 0}, (2, 0, 180)),
        ({"ScaleOutCooldown": 0, "ScaleInCooldown": 60}, (2, 0, 60)),
    ],
)
def test_stored_zeros_read_as_they_were_meant(stored, meant):
    counts = {"Enabled": True, "MinCount": 0, "MaxCount": 0, "Cooldown": 0}
    spec = Tables("default").policies.decode(json.dumps(counts | stored).encode()).spec
    assert (spec.min_count, spec.cooldown_out, spec.cooldown_in, spec.max_count) == (*meant, 10)


@given(
    st.dictionaries(
        st.sampled_from(["MinCount", "Cooldown", "ScaleInCooldown", "TargetCPUPercentage", *THRESHOLDS[:1]]),
        st.sampled_from([0, 5]),
    )
)
def test_a_policy_behaves_the_same_after_being_stored(fields):
    table = Tables("default").policies
    written = from_json({"Enabled": True} | fields)
    again = table.decode(table.encode(written))
    assert again.spec == written.spec
    assert again.document["Cooldown"] == written.document["Cooldown"]
