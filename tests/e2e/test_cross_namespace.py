"""A policy in a job may not read beyond the job's namespace, unless the operator allows it."""

import json

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from devcluster.sherpa import run_cli
from sherpa_py.doctor.files import check_file
from tests.support.blocks import scaling, shop, target_value

FLAG = "--policy-allow-cross-namespace"
THEIRS = "taskgroup_avg_cpu/web/payroll@theirs"


def in_meta(query, source="nomad-apm"):
    meta = policy(min_count=0, target_query=query, target_query_value=10, target_query_source=source)
    return job("shop", group("web", 0, meta, Update=NO_DEPLOYMENTS))


def in_a_block(query, source="nomad-apm"):
    return shop(scaling(target_value(source=source, query=query), low=0), count=0)


@pytest.mark.parametrize(
    ("spec", "refused"),
    [
        (in_meta(THEIRS), 'the namespace "theirs"'),
        (in_a_block(THEIRS), 'the namespace "theirs"'),
        (in_a_block(THEIRS, source="a-plugin"), 'the namespace "theirs"'),
        (in_a_block("taskgroup_avg_cpu/web/a@default@theirs"), 'the namespace "theirs"'),
        (in_a_block("node_percentage-allocated_cpu/big/node_class", "a-plugin"), "the cluster's nodes"),
        (in_a_block("taskgroup_avg_cpu/web/payroll@default"), None),
        (in_meta("taskgroup_requests / taskgroup_size / 2", source="prometheus"), None),
    ],
)
def test_validate_refuses_a_query_that_leaves_the_jobs_namespace(tmp_path, spec, refused):
    (file := tmp_path / "job.json").write_text(json.dumps(spec))
    faults = check_file(str(file)).faults
    if refused:
        (fault,) = faults
        assert f"reads {refused}" in fault and FLAG in fault
    else:
        assert faults == []


def test_validate_takes_the_flag(tmp_path):
    (file := tmp_path / "job.json").write_text(json.dumps(in_meta(THEIRS)))
    assert [run_cli("policy", "validate", *flags, file).returncode for flags in ([], [FLAG])] == [1, 0]


@pytest.mark.parametrize("written", [in_meta, in_a_block])
def test_the_server_and_doctor_refuse_it_unless_the_operator_allows_it(nomad, namespace, serve, written):
    nomad.run(written(THEIRS), namespace)
    blocks = "--policy-engine-nomad-scaling-enabled"
    strict, lenient = serve(blocks, "--dry-run"), serve(blocks, "--dry-run", FLAG)
    assert FLAG in strict.wait_for_reason("shop", "invalid_policy")["Faults"][0]
    assert wait_until(lambda: lenient.status("shop"), "the group")["Faults"] == []
    assert FLAG in run_cli("doctor", blocks, env=strict.env).stdout
    assert FLAG not in run_cli("doctor", blocks, FLAG, env=strict.env).stdout


def test_a_policy_that_the_operator_wrote_may_read_another_namespace(nomad, namespace, serve):
    nomad.run(in_meta(THEIRS), namespace)
    sherpa = serve()
    sherpa.wait_for_reason("shop", "invalid_policy")
    fields = {"MinCount": 1, "TargetQuery": THEIRS, "TargetQueryValue": 10, "TargetQuerySource": "nomad-apm"}
    sherpa.call("POST", "/v1/policy/shop/web", {"Enabled": True, **fields})
    wait_until(lambda: sherpa.status("shop")["Faults"] == [], "the API's policy to hold")
