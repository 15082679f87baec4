"""aws-asg on moto, on loopback."""

import os
import sys
import uuid
from datetime import UTC, datetime
from itertools import count

import boto3
import pytest

from devcluster.agent import Agent
from devcluster.nomad import Nomad
from devcluster.process import HttpProcess, free_port, wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.sherpa import run_cli
from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.kinds.pool.live.providers.aws import AwsProvider
from sherpa_py.kinds.providers import ProviderError
from tests.support.agents import nomad_block

KEYS = {"aws_access_key_id": "dummy-id", "aws_secret_access_key": "dummy-secret"}
REGION = "eu-west-1"
NOW = 1_800_000_000
TERMINATE = "TerminateInstanceInAutoScalingGroup"
POLICY = """
scaling "workers" {
  enabled = true
  min     = %d
  max     = 5
  policy {
    evaluation_interval = "1s"
    cooldown            = "1s"
    check "none" {
      strategy "fixed-value" {
        value = 0
      }
    }
    target "aws-asg" {
      aws_asg_name = "%s"
      node_pool    = "on-aws"
    }
  }
}
"""


class Moto(HttpProcess):
    def ready(self):
        return self.request("GET", "/moto-api/").ok


@pytest.fixture(scope="module")
def moto(folders):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        port = free_port()
        patch.setenv("AWS_ENDPOINT_URL", url := f"http://127.0.0.1:{port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        for name, value in KEYS.items():
            patch.setenv(name.upper(), value)
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
        with Moto(folders("moto"), command, url, {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}) as server:
            yield server


class Group:
    def __init__(self, url):
        self.aws = boto3.client("autoscaling", REGION, endpoint_url=url)
        self.name = uuid.uuid4().hex
        self.config = {"aws_asg_name": self.name}
        self.aws.create_launch_configuration(
            LaunchConfigurationName=self.name, ImageId="ami-12345678", InstanceType="t3.small"
        )
        self.call(
            "create_auto_scaling_group",
            LaunchConfigurationName=self.name,
            AvailabilityZones=[f"{REGION}a"],
            MinSize=0,
            MaxSize=4,
            DesiredCapacity=2,
        )

    def call(self, action, **arguments):
        return getattr(self.aws, action)(AutoScalingGroupName=self.name, **arguments)

    def instances(self):
        (group,) = self.aws.describe_auto_scaling_groups(AutoScalingGroupNames=[self.name])[
            "AutoScalingGroups"
        ]
        assert group["DesiredCapacity"] == len(group["Instances"])
        return sorted(one["InstanceId"] for one in group["Instances"])

    def protect(self, instance):
        self.call("set_instance_protection", InstanceIds=[instance], ProtectedFromScaleIn=True)


@pytest.fixture
def group(moto):
    return Group(moto.url)


@pytest.fixture
def front(moto, stack, monkeypatch):
    """Answers the actions in `replies` in moto's place: it has no activities, refreshes or faults."""
    proxy = stack.enter_context(Proxy(moto.url))
    proxy.replies = {}

    def answer(request):
        action = request.body.decode().partition("&")[0].removeprefix("Action=")
        return proxy.replies[action] if action in proxy.replies else proxy.forward(request)

    proxy.answer = answer
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    return proxy


@pytest.fixture
async def provider(moto):
    made = AwsProvider(Plugin("aws-asg", "aws-asg", config={"aws_region": REGION, **KEYS}), now=lambda: NOW)
    yield made
    await made.close()


async def test_it_grows_and_ends_just_the_named_instances(group, provider):
    await provider.resize(group.config, 4, 2)
    seen = await provider.status(group.config)
    assert (seen.desired, sorted(seen.instances), seen.floor, seen.ceiling) == (4, group.instances(), 0, 4)
    assert not seen.unready and not seen.protected
    first, second, third, fourth = group.instances()
    await provider.remove(group.config, [second, third])
    assert group.instances() == [first, fourth]


async def test_protection_holds_unless_it_is_switched_off(group, provider):
    kept, other = group.instances()
    group.protect(kept)
    assert (await provider.status(group.config)).protected == {kept}
    with pytest.raises(ProviderError, match="is protected") as failure:
        await provider.remove(group.config, [other, kept])
    assert failure.value.refused and group.instances() == [kept, other]
    await provider.remove({**group.config, "scale_in_protection": "false"}, [kept])
    assert group.instances() == [other]


async def test_nothing_may_go_while_terminate_is_suspended(group, provider):
    group.call("suspend_processes", ScalingProcesses=["Terminate"])
    assert (await provider.status(group.config)).protected == {*group.instances()}


async def test_it_ends_no_instance_of_another_group_and_never_lets_aws_choose(moto, group, provider):
    other = Group(moto.url)
    with pytest.raises(ProviderError, match="not in service here"):
        await provider.remove(group.config, other.instances()[:1])
    with pytest.raises(ProviderError, match="raised to 2"):
        await provider.resize(group.config, 1, 0)
    assert len(group.instances()) == len(other.instances()) == 2


async def test_a_wrong_or_missing_name_is_no_empty_group(provider):
    with pytest.raises(ProviderError, match=f'{REGION} has no Auto Scaling group "wrokers"'):
        await provider.status({"aws_asg_name": "wrokers"})
    with pytest.raises(ProviderError, match="needs aws_asg_name"):
        await provider.status({})


@pytest.mark.parametrize(
    ("action", "listed", "member", "unready"),
    [
        ("DescribeScalingActivities", "Activities", "<Progress>30</Progress>", True),
        ("DescribeScalingActivities", "Activities", "<Progress>100</Progress>", False),
        ("DescribeInstanceRefreshes", "InstanceRefreshes", "<Status>InProgress</Status>", True),
        ("DescribeInstanceRefreshes", "InstanceRefreshes", "<Status>Successful</Status>", False),
    ],
)
async def test_it_waits_for_what_aws_is_doing(group, front, provider, action, listed, member, unready):
    result = f"<{action}Result><{listed}><member>{member}</member></{listed}></{action}Result>"
    front.replies[action] = Reply(body=f"<{action}Response>{result}</{action}Response>".encode())
    assert bool((await provider.status(group.config)).unready) == unready


@pytest.mark.parametrize(("status", "refused"), [(403, True), (500, False), (None, False)])
async def test_a_failed_write_is_sent_once_and_shows_no_key(group, front, provider, status, refused):
    body = b"<ErrorResponse><Error><Code>No</Code><Message>not dummy-id</Message></Error></ErrorResponse>"
    front.replies[TERMINATE] = status and Reply(status, body)
    with pytest.raises(ProviderError) as failure:
        await provider.remove(group.config, group.instances())
    assert failure.value.refused == refused and "dummy" not in str(failure.value)
    assert sum(TERMINATE.encode() in request.body for request in front.requests) == 1


def error_reply(code):
    return Reply(400, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>".encode())


def answer_with_activities(front, *activities):
    members = ""
    for activity in activities:
        fields = {"Progress": 100, **activity}
        members += f"<member>{''.join(f'<{k}>{v}</{k}>' for k, v in fields.items())}</member>"
    action = "DescribeScalingActivities"
    result = f"<{action}Result><Activities>{members}</Activities></{action}Result>"
    front.replies[action] = Reply(body=f"<{action}Response>{result}</{action}Response>".encode())


async def test_a_throttled_batch_is_finished(group, front, provider):
    answer, calls = front.answer, count(1)

    def throttle_the_second(request):
        is_second = TERMINATE.encode() in request.body and next(calls) == 2
        return error_reply("Throttling") if is_second else answer(request)

    front.answer = throttle_the_second
    await provider.remove(group.config, group.instances())
    assert group.instances() == []


async def test_a_throttle_that_lasts_is_a_refusal(group, front, provider, monkeypatch):
    monkeypatch.setattr("sherpa_py.kinds.pool.live.providers.aws.THROTTLED_FOR", 1.5)
    front.replies[TERMINATE] = error_reply("Throttling")
    with pytest.raises(ProviderError, match="Throttling") as failure:
        await provider.remove(group.config, group.instances())
    assert failure.value.refused


@pytest.mark.parametrize(
    ("state", "counted"),
    [("ReplacingRootVolume:Wait", True), ("RootVolumeReplaced", True), ("Terminating:Wait", False)],
)
async def test_an_instance_is_counted_by_its_state(group, front, provider, state, counted):
    answer = front.answer

    def with_the_state(request):
        reply = answer(request)
        body = reply.body if isinstance(reply.body, bytes) else b"".join(reply.body)
        return Reply(reply.status, body.replace(b">InService<", f">{state}<".encode()))

    instances, front.answer = {*group.instances()}, with_the_state
    seen = await provider.status(group.config)
    assert {*seen.instances} == (instances if counted else set())


async def test_a_failed_launch_is_told_and_only_a_real_change_starts_a_cooldown(group, front, provider):
    launch = {"Description": "Launching a new EC2 instance"}
    failed = {"StatusCode": "Failed", "StatusMessage": "InsufficientInstanceCapacity"}
    done = {"StatusCode": "Successful", "EndTime": "2027-01-15T08:00:00Z"}
    answer_with_activities(front, launch | failed | {"EndTime": "2027-01-15T09:00:00Z"}, launch | done)
    seen = await provider.status(group.config)
    assert "InsufficientInstanceCapacity" in seen.launch_error
    assert (seen.changed_at, seen.changed_outward) == (1_800_000_000, True)
    answer_with_activities(front, launch | done, launch | failed)
    assert not (await provider.status(group.config)).launch_error


NO_CAPACITY = "We currently do not have sufficient m5.large capacity in the Availability Zone you requested."
NO_SPOT = "There is no Spot capacity available that matches your request. Launching EC2 instance failed."
NO_QUOTA = "You have requested more instances (7) than your current instance limit of 6 allows."
SPOT_REQUEST = {"Description": "Placing Spot instance request"}


def ended(status, seconds_ago=10, message=NO_CAPACITY):
    return {
        "Description": "Launching a new EC2 instance",
        "StatusCode": status,
        "StatusMessage": message,
        "EndTime": datetime.fromtimestamp(NOW - seconds_ago, UTC).isoformat(),
    }


def under_way(description="Launching a new EC2 instance", status="InProgress"):
    return {"Description": description, "StatusCode": status, "Progress": 30}


@pytest.mark.parametrize("ignore_asg_events", ["false", "true"])
@pytest.mark.parametrize("message", [NO_CAPACITY, NO_SPOT, NO_QUOTA])
async def test_a_launch_that_just_failed_means_sold_out(group, front, provider, message, ignore_asg_events):
    answer_with_activities(front, ended("Failed", message=message))
    seen = await provider.status({**group.config, "ignore_asg_events": ignore_asg_events})
    assert (seen.sold_out, seen.launch_error, seen.unready) == (True, f'"{message}"', "")


@pytest.mark.parametrize(
    ("activities", "sold_out", "unready"),
    [
        pytest.param([ended("Failed", 299)], True, False, id="recent"),
        pytest.param([ended("Failed", 301)], False, False, id="old"),
        pytest.param([ended("Successful"), ended("Failed", 60)], False, False, id="recovered"),
        pytest.param([ended("Cancelled") | {"Progress": 30}], True, False, id="cancelled halfway"),
        pytest.param([ended("Failed") | {"Description": "Terminating"}], False, False, id="no launch"),
        pytest.param([under_way(), ended("Failed")], True, False, id="retry"),
        pytest.param([under_way(), ended("Failed", 600)], False, True, id="new order"),
        pytest.param([under_way("Launching: i-0abc"), ended("Failed")], True, True, id="unlisted instance"),
        pytest.param([under_way("Terminating"), ended("Failed")], True, True, id="termination"),
        pytest.param([under_way(status="WaitingForSpotInstanceId")], False, False, id="open spot request"),
        pytest.param([ended("Failed") | SPOT_REQUEST], True, False, id="failed spot request"),
        pytest.param(
            [ended("Cancelled", message="Group size decreased while waiting") | SPOT_REQUEST],
            False,
            False,
            id="taken back",
        ),
    ],
)
async def test_the_activities_tell_whether_it_is_sold_out_and_whether_to_wait(
    group, front, provider, activities, sold_out, unready
):
    answer_with_activities(front, *activities)
    seen = await provider.status(group.config)
    assert (seen.sold_out, bool(seen.unready)) == (sold_out, unready)


async def test_an_instance_that_is_booting_does_not_hold_a_sold_out_group(group, front, provider):
    booting = under_way(f"Launching a new EC2 instance: {group.instances()[0]}", "MidLifecycleAction")
    answer_with_activities(front, booting, ended("Failed"))
    seen = await provider.status(group.config)
    assert seen.sold_out and not seen.unready


async def test_ignored_activities_that_cannot_be_read_do_not_mean_sold_out(group, front, provider):
    front.replies["DescribeScalingActivities"] = error_reply("AccessDenied")
    assert not (await provider.status({**group.config, "ignore_asg_events": "true"})).sold_out


async def test_zones_are_told_unless_aws_does_not_rebalance(group, provider):
    assert (await provider.status(group.config)).zones == dict.fromkeys(group.instances(), f"{REGION}a")
    group.call("suspend_processes", ScalingProcesses=["AZRebalance"])
    assert not (await provider.status(group.config)).zones


async def test_an_order_is_taken_back_only_as_far_as_the_instances(group, front, provider):
    await provider.resize(group.config, 2, 4)
    with pytest.raises(ProviderError, match="has 2 instances by now") as failure:
        await provider.resize(group.config, 1, 4)
    assert failure.value.refused and len(group.instances()) == 2


async def test_nonsense_is_a_failure(group, front, provider):
    front.replies["DescribeAutoScalingGroups"] = Reply(body=b"Welcome")
    with pytest.raises(ProviderError, match="AWS: "):
        await provider.status(group.config)


def test_an_agent_drains_and_ends_the_unprotected_node_and_grows_again(
    group, nomad, folders, stack, tmp_path
):
    kept, _ = instances = group.instances()
    group.protect(kept)
    for instance in instances:
        client = stack.enter_context(Nomad(folders("client"), join=nomad, node_pool="on-aws"))
        client.call("POST", "/v1/client/metadata", {"Meta": {AwsProvider.id_key: instance}})
    (policies := tmp_path / "policies").mkdir()
    (policies / "pool.hcl").write_text(POLICY % (0, group.name))
    target = f'target "aws-asg" {{\n driver = "aws-asg"\n config = {{ aws_region = "{REGION}" }}\n}}\n'
    config = f'{nomad_block(nomad, "")}{target}policy {{\n dir = "{policies}"\n}}\n'
    agent = stack.enter_context(Agent(tmp_path / "agent", config))
    wait_until(lambda: group.instances() == [kept], "the unprotected instance to end")
    assert "its provider is set to 1" in " ".join(run_cli("doctor", "--config", agent.config).stdout.split())

    (policies / "pool.hcl").write_text(POLICY % (3, group.name))
    wait_until(lambda: len(group.instances()) == 3, "the group to grow to its min")
    assert kept in group.instances() and "Traceback" not in agent.log
