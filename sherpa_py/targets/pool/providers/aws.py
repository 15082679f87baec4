"""An EC2 Auto Scaling group as a provider.

Lowering the desired capacity would let AWS choose what to end, so it is only ever lowered by ending a named
instance. No write is retried, since one whose answer was lost may have been done.
"""

import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import structlog

from sherpa_py.agent.config import Plugin
from sherpa_py.decide.pool.model import Machines
from sherpa_py.support import values
from sherpa_py.support.children import without_secrets
from sherpa_py.support.tasks import in_thread
from sherpa_py.support.text import quoted
from sherpa_py.targets.pool.providers.base import Config, Provider, ProviderError

log = structlog.get_logger()

CONNECT_TIMEOUT, READ_TIMEOUT = 5, 15
READ_ATTEMPTS = 3
_CREDENTIALS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_COUNTED = ("Pending", "InService", "Quarantined")  # how the states in the desired capacity begin
_REFRESHING = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")


class AwsProvider(Provider):
    id_key = "unique.platform.aws.instance-id"

    def __init__(self, block: Plugin) -> None:
        self._block = block
        self._clients: dict[int, Any] = {}  # by the number of attempts
        self._making = threading.Lock()
        self._warned = False

    async def status(self, config: Config) -> Machines:
        group = await self._group(config)
        counted = [one for one in group["Instances"] if one["LifecycleState"].startswith(_COUNTED)]
        return Machines(
            desired=group["DesiredCapacity"],
            instances=tuple(one["InstanceId"] for one in counted),
            protected=frozenset(one["InstanceId"] for one in counted) - self._removable(config, group),
            unready=await self._unready(config, group),
            floor=group["MinSize"],
            ceiling=group["MaxSize"],
        )

    async def resize(self, config: Config, count: int, previous: int) -> None:
        if (desired := (await self._group(config))["DesiredCapacity"]) > count:
            raise ProviderError(f"the group was raised to {desired} meanwhile", refused=True)
        # Not SetDesiredCapacity, which a role that was written for nomad-autoscaler does not allow.
        await self._call(
            "update_auto_scaling_group", AutoScalingGroupName=_name(config), DesiredCapacity=count
        )

    async def remove(self, config: Config, instances: Sequence[str]) -> None:
        # AWS ends a named instance whether it is protected or not, and in whichever group it is.
        if kept := sorted({*instances} - self._removable(config, await self._group(config))):
            raise ProviderError(f"{quoted(kept[0])} is protected, or not in service here", refused=True)
        for done, instance in enumerate(instances):
            try:
                await self._call(
                    "terminate_instance_in_auto_scaling_group",
                    InstanceId=instance,
                    ShouldDecrementDesiredCapacity=True,
                )
            except ProviderError as error:
                raise ProviderError(str(error), error.refused and not done) from None

    async def close(self) -> None:
        for client in tuple(self._clients.values()):
            client.close()

    async def _group(self, config: Config) -> Any:
        names = [_name(config)]
        found = await self._call("describe_auto_scaling_groups", READ_ATTEMPTS, AutoScalingGroupNames=names)
        if not found.get("AutoScalingGroups"):
            region = self._client(READ_ATTEMPTS).meta.region_name
            text = f"{region} has no Auto Scaling group {quoted(names[0])}; check aws_asg_name and aws_region"
            raise ProviderError(text, refused=True)
        return found["AutoScalingGroups"][0]

    def _removable(self, config: Config, group: Any) -> set[str]:
        if any(process["ProcessName"] == "Terminate" for process in group.get("SuspendedProcesses", ())):
            return set()
        honoured = self._switch(config, "scale_in_protection", True)
        return {
            one["InstanceId"]
            for one in group["Instances"]
            if (one["LifecycleState"], one["HealthStatus"].lower()) == ("InService", "healthy")
            and not (honoured and one.get("ProtectedFromScaleIn"))
        }

    async def _unready(self, config: Config, group: Any) -> str:
        if group.get("Status"):
            return "the Auto Scaling group is being deleted"
        weighted = any(one.get("WeightedCapacity", "1") != "1" for one in group["Instances"])
        if weighted or group.get("DesiredCapacityType", "units") != "units":
            return "the Auto Scaling group's capacity is weighted, and Sherpa counts instances"
        newest = {"AutoScalingGroupName": _name(config), "MaxRecords": 1}
        if not self._switch(config, "ignore_asg_events", False):
            found = await self._call("describe_scaling_activities", READ_ATTEMPTS, **newest)
            for activity in found.get("Activities", ()):
                about = activity.get("Description", "")
                if activity.get("Progress", 0) < 100 and "warm pool" not in about.lower():
                    return f"AWS has not finished {quoted(about, 200)}"
        return "an instance refresh is under way" if await self._refreshing(newest) else ""

    async def _refreshing(self, newest: dict[str, Any]) -> bool:
        """Waiting for one is a courtesy, since only drained nodes are ended. So no failure stops the pool."""
        try:
            found = await self._call("describe_instance_refreshes", **newest)
        except ProviderError as error:
            if not self._warned:
                log.warning("can't tell whether an instance refresh is under way", error=str(error))
            self._warned = True
            return False
        self._warned = False
        return any(refresh["Status"] in _REFRESHING for refresh in found.get("InstanceRefreshes", ()))

    def _switch(self, config: Config, key: str, default: bool) -> bool:
        raw = config.get(key) or self._block.config.get(key)
        with values.faults_at(f"{key} = {quoted(raw)}", partial(ProviderError, refused=True)):
            return values.boolean(raw) if raw else default

    async def _call(self, action: str, attempts: int = 1, **arguments: Any) -> Any:
        try:
            return await in_thread(lambda: getattr(self._client(attempts), action)(**arguments))
        except ImportError:
            raise ProviderError("aws-asg needs boto3; install sherpa-py[aws]", refused=True) from None
        except Exception as error:  # botocore's errors, its parser's and its transport's share no base
            reply = getattr(error, "response", None) or {}
            rejected = 400 <= reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) < 500
            text = without_secrets(str(error), self._block.config)
            raise ProviderError(f"AWS: {text}", refused=rejected or action.startswith("describe_")) from None

    def _client(self, attempts: int) -> Any:
        """Blocks: the import is slow, and finding credentials may take a call."""
        import boto3
        import botocore.config

        with self._making:
            if attempts not in self._clients:
                session = boto3.Session(**{key: self._block.setting(key).value for key in _CREDENTIALS})
                self._clients[attempts] = session.client(
                    "autoscaling",
                    self._block.setting("aws_region").value or _region_of(session),
                    config=botocore.config.Config(
                        connect_timeout=CONNECT_TIMEOUT,
                        read_timeout=READ_TIMEOUT,
                        retries={"mode": "standard", "total_max_attempts": attempts},
                    ),
                )
            return self._clients[attempts]


def _region_of(session: Any) -> str:
    """Go's SDK reads AWS_REGION, and boto3 does not."""
    return os.environ.get("AWS_REGION") or session.region_name or "us-east-1"


def _name(config: Config) -> str:
    if not (name := config.get("aws_asg_name", "").strip()):
        raise ProviderError("the policy's target block needs aws_asg_name; add it", refused=True)
    return name
