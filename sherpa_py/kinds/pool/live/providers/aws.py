"""An EC2 Auto Scaling group as a provider.

A desired capacity under the number of instances would let AWS choose what to end, so instances are only ever
ended by name. A write is sent again only if AWS says that it was throttled: one whose answer was lost may
have been done.
"""

import asyncio
import itertools
import os
import threading
from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any

import structlog

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.kinds.providers import Config, Provider, ProviderError
from sherpa_py.model.nodes import Machines
from sherpa_py.support import values
from sherpa_py.support.children import without_secrets
from sherpa_py.support.tasks import backoff, in_thread, monotonic
from sherpa_py.support.text import quoted

log = structlog.get_logger()

CONNECT_TIMEOUT, READ_TIMEOUT = 5, 15
READ_ATTEMPTS = 3
THROTTLED_FOR = 40  # seconds that one change goes on trying, which a new leader must be able to wait out
LONGEST_PAUSE = 8
ACTIVITIES = 20
_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded")
_CREDENTIALS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
# How the states in the desired capacity begin
_COUNTED = ("Pending", "InService", "Quarantined", "ReplacingRootVolume", "RootVolumeReplaced")
_REFRESHING = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")


class _ThrottledError(ProviderError):
    """AWS did nothing, and asks for a pause."""


class AwsProvider(Provider):
    id_key = "unique.platform.aws.instance-id"

    def __init__(self, block: Plugin) -> None:
        self._block = block
        self._clients: dict[int, Any] = {}  # by the number of attempts
        self._making = threading.Lock()
        self._warned = False

    async def status(self, config: Config) -> Machines:
        group, activities = await self._group(config), await self._activities(config)
        heeded = [] if self._ignores_events(config) else activities
        instances = tuple(one["InstanceId"] for one in _counted(group))
        changed_at, changed_outward = _last_change(heeded)
        return Machines(
            desired=group["DesiredCapacity"],
            instances=instances,
            protected=frozenset(instances) - self._removable(config, group),
            unready=await self._unready(config, group, heeded),
            floor=group["MinSize"],
            ceiling=group["MaxSize"],
            first_hand=True,
            zones=_zones(group),
            launch_error=_launch_error(activities),
            changed_at=changed_at,
            changed_outward=changed_outward,
        )

    async def resize(self, config: Config, count: int, previous: int) -> None:
        group = await self._group(config)
        if (desired := group["DesiredCapacity"]) > max(count, previous):
            raise ProviderError(f"the group was raised to {desired} meanwhile", refused=True)
        if (instances := len(_counted(group))) > count:
            raise ProviderError(f"the group has {instances} instances by now", refused=True)
        # A lower count is safe only on the read just made, so it does not wait out a throttle.
        until = monotonic() + (THROTTLED_FOR if count > previous else 0)
        # Not SetDesiredCapacity, which a role that was written for nomad-autoscaler does not allow.
        await self._write(
            "update_auto_scaling_group", until, AutoScalingGroupName=_name(config), DesiredCapacity=count
        )

    async def remove(self, config: Config, instances: Sequence[str]) -> None:
        # AWS ends a named instance whether it is protected or not, and in whichever group it is.
        if kept := sorted({*instances} - self._removable(config, await self._group(config))):
            raise ProviderError(f"{quoted(kept[0])} is protected, or not in service here", refused=True)
        until = monotonic() + THROTTLED_FOR
        for done, instance in enumerate(instances):
            try:
                await self._write(
                    "terminate_instance_in_auto_scaling_group",
                    until,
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
        if _is_suspended(group, "Terminate"):
            return set()
        honoured = self._switch(config, "scale_in_protection", True)
        return {
            one["InstanceId"]
            for one in group["Instances"]
            if (one["LifecycleState"], one["HealthStatus"].lower()) == ("InService", "healthy")
            and not (honoured and one.get("ProtectedFromScaleIn"))
        }

    async def _activities(self, config: Config) -> list[Any]:
        """Newest first, without those of the warm pool."""
        try:
            found = await self._call(
                "describe_scaling_activities",
                READ_ATTEMPTS,
                AutoScalingGroupName=_name(config),
                MaxRecords=ACTIVITIES,
            )
        except ProviderError:
            if self._ignores_events(config):
                return []
            raise
        return [one for one in found.get("Activities", ()) if "warm pool" not in _about(one).lower()]

    def _ignores_events(self, config: Config) -> bool:
        return self._switch(config, "ignore_asg_events", False)

    async def _unready(self, config: Config, group: Any, activities: list[Any]) -> str:
        if group.get("Status"):
            return "the Auto Scaling group is being deleted"
        weighted = any(one.get("WeightedCapacity", "1") != "1" for one in group["Instances"])
        if weighted or group.get("DesiredCapacityType", "units") != "units":
            return "the Auto Scaling group's capacity is weighted, and Sherpa counts instances"
        if activities and activities[0].get("Progress", 0) < 100:
            return f"AWS has not finished {quoted(_about(activities[0]), 200)}"
        newest = {"AutoScalingGroupName": _name(config), "MaxRecords": 1}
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

    async def _write(self, action: str, until: float, **arguments: Any) -> None:
        for failures in itertools.count(1):
            try:
                await self._call(action, **arguments)
                return
            except _ThrottledError:
                pause = backoff(failures, LONGEST_PAUSE)
                if monotonic() + pause > until:
                    raise
            await asyncio.sleep(pause)

    async def _call(self, action: str, attempts: int = 1, **arguments: Any) -> Any:
        try:
            return await in_thread(lambda: getattr(self._client(attempts), action)(**arguments))
        except ImportError:
            raise ProviderError("aws-asg needs boto3; install sherpa-py[aws]", refused=True) from None
        except Exception as error:  # botocore's errors, its parser's and its transport's share no base
            reply = getattr(error, "response", None) or {}
            rejected = 400 <= reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) < 500
            text = without_secrets(str(error), self._block.config)
            if reply.get("Error", {}).get("Code") in _THROTTLED:
                raise _ThrottledError(f"AWS: {text}", refused=True) from None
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


def _counted(group: Any) -> list[Any]:
    return [one for one in group["Instances"] if one["LifecycleState"].startswith(_COUNTED)]


def _is_suspended(group: Any, process: str) -> bool:
    return any(one["ProcessName"] == process for one in group.get("SuspendedProcesses", ()))


def _zones(group: Any) -> dict[str, str]:
    """Empty unless AWS would end an instance to even them out."""
    if _is_suspended(group, "AZRebalance"):
        return {}
    return {one["InstanceId"]: one["AvailabilityZone"] for one in _counted(group)}


def _about(activity: Any) -> str:
    return str(activity.get("Description", ""))


def _is_launch(activity: Any) -> bool:
    return _about(activity).startswith("Launching")


def _launch_error(activities: list[Any]) -> str:
    """Why the last launch that has ended failed, if it did."""
    for activity in filter(_is_launch, activities):
        if activity.get("StatusCode") == "Successful":
            break
        if activity.get("StatusCode") in ("Failed", "Cancelled"):
            return quoted(activity.get("StatusMessage") or _about(activity), 400)
    return ""


def _last_change(activities: list[Any]) -> tuple[float, bool]:
    """When the group last gained or lost an instance, and whether it gained one."""
    done = (one for one in activities if one.get("StatusCode") == "Successful" and one.get("EndTime"))
    return max(((one["EndTime"].timestamp(), _is_launch(one)) for one in done), default=(-inf, False))


def _region_of(session: Any) -> str:
    """Go's SDK reads AWS_REGION, and boto3 does not."""
    return os.environ.get("AWS_REGION") or session.region_name or "us-east-1"


def _name(config: Config) -> str:
    if not (name := config.get("aws_asg_name", "").strip()):
        raise ProviderError("the policy's target block needs aws_asg_name; add it", refused=True)
    return name
