"""An EC2 Auto Scaling group as a provider.

A desired capacity under the number of instances would let AWS choose what to end, so instances are only ever
ended by name. A write is sent again only if AWS says that it was throttled: one whose answer was lost may
have been done.

AWS accepts an order that it can't fill. Each attempt to launch is then an activity that fails at once, and it
tries again for as long as the order stands. So only the activities tell that a group is sold out.
"""

import asyncio
import itertools
import re
import threading
import time
from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any

import structlog

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.kinds.providers import Config, Provider, ProviderError
from sherpa_py.model.nodes import Machines
from sherpa_py.support import values
from sherpa_py.support.aws import Patience, aws_client
from sherpa_py.support.children import without_secrets
from sherpa_py.support.tasks import Clock, backoff, in_thread, monotonic
from sherpa_py.support.text import quoted

log = structlog.get_logger()

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 15
READ_ATTEMPTS = 3
THROTTLED_FOR = 40  # seconds that one change goes on trying, which a new leader must be able to wait out
LONGEST_PAUSE = 8
ACTIVITIES = 20  # how many of a group's latest are read
# Seconds that a failed launch counts. It is well under the time for which a sold-out pool is set aside, so
# that the next order is judged by its own launches.
SOLD_OUT_FOR = 300
_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded")
# How the states in the desired capacity begin
_COUNTED = ("Pending", "InService", "Quarantined", "ReplacingRootVolume", "RootVolumeReplaced")
_REFRESHING = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")
_FAILED = ("Failed", "Cancelled")
_WAITING_FOR_SPOT = ("PendingSpotBidPlacement", "WaitingForSpotInstanceRequestId", "WaitingForSpotInstanceId")
_INSTANCE_ID = re.compile(r"\bi-[0-9a-f]+\b")


class _ThrottledError(ProviderError):
    """AWS did nothing, and asks for a pause."""


class AwsProvider(Provider):
    id_key = "unique.platform.aws.instance-id"

    def __init__(self, block: Plugin, now: Clock = time.time) -> None:
        self._block = block
        self._now = now
        self._clients: dict[int, Any] = {}  # by the number of attempts
        self._making = threading.Lock()
        self._warned = False

    async def status(self, config: Config) -> Machines:
        group = await self._group(config)
        activities = await self._activities(config)
        heeded = [] if self._ignores_events(config) else activities
        instances = tuple(instance["InstanceId"] for instance in _counted(group))
        changed_at, changed_outward = _last_change(heeded)
        failed_launch = _failed_launch(activities)
        sold_out = failed_launch is not None and self._now() - _ended_at(failed_launch) < SOLD_OUT_FOR
        return Machines(
            desired=group["DesiredCapacity"],
            instances=instances,
            protected=frozenset(instances) - self._removable(config, group),
            unready=await self._unready(config, group, heeded, sold_out),
            floor=group["MinSize"],
            ceiling=group["MaxSize"],
            first_hand=True,
            zones=_zones(group),
            launch_error=_why_it_failed(failed_launch) if failed_launch else "",
            sold_out=sold_out,
            changed_at=changed_at,
            changed_outward=changed_outward,
        )

    async def resize(self, config: Config, count: int, previous: int) -> None:
        group = await self._group(config)
        desired = group["DesiredCapacity"]
        if desired > max(count, previous):
            raise ProviderError(f"the group was raised to {desired} meanwhile", refused=True)
        instances = len(_counted(group))
        if instances > count:
            raise ProviderError(f"the group has {instances} instances by now", refused=True)
        # A lower count is safe only on the read just made, so it does not wait out a throttle.
        until = monotonic() + (THROTTLED_FOR if count > previous else 0)
        # Not SetDesiredCapacity, which a role that was written for nomad-autoscaler does not allow.
        await self._write(
            "update_auto_scaling_group", until, AutoScalingGroupName=_name(config), DesiredCapacity=count
        )

    async def remove(self, config: Config, instances: Sequence[str]) -> None:
        # AWS ends a named instance whether it is protected or not, and in whichever group it is.
        removable = self._removable(config, await self._group(config))
        kept = sorted(set(instances) - removable)
        if kept:
            raise ProviderError(f"{quoted(kept[0])} is protected, or not in service here", refused=True)
        until = monotonic() + THROTTLED_FOR
        for ended, instance in enumerate(instances):
            try:
                await self._write(
                    "terminate_instance_in_auto_scaling_group",
                    until,
                    InstanceId=instance,
                    ShouldDecrementDesiredCapacity=True,
                )
            except ProviderError as error:
                # Once an instance has ended, it is no longer true that nothing was changed.
                raise ProviderError(str(error), refused=error.refused and not ended) from None

    async def close(self) -> None:
        for client in tuple(self._clients.values()):
            client.close()

    async def _group(self, config: Config) -> Any:
        name = _name(config)
        found = await self._call("describe_auto_scaling_groups", READ_ATTEMPTS, AutoScalingGroupNames=[name])
        if not found.get("AutoScalingGroups"):
            region = self._client(READ_ATTEMPTS).meta.region_name
            text = f"{region} has no Auto Scaling group {quoted(name)}; check aws_asg_name and aws_region"
            raise ProviderError(text, refused=True)
        return found["AutoScalingGroups"][0]

    def _removable(self, config: Config, group: Any) -> set[str]:
        """Returns the IDs of the instances that may be ended."""
        if _is_suspended(group, "Terminate"):
            return set()
        instances = [instance for instance in group["Instances"] if _is_in_service(instance)]
        if self._switch(config, "scale_in_protection", True):
            instances = [instance for instance in instances if not instance.get("ProtectedFromScaleIn")]
        return {instance["InstanceId"] for instance in instances}

    async def _activities(self, config: Config) -> list[Any]:
        """Returns the group's latest activities, newest first, without those of the warm pool."""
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
        activities = found.get("Activities", ())
        return [activity for activity in activities if "warm pool" not in _about(activity).lower()]

    def _ignores_events(self, config: Config) -> bool:
        return self._switch(config, "ignore_asg_events", False)

    async def _unready(self, config: Config, group: Any, activities: list[Any], sold_out: bool) -> str:
        """Returns why the group must not be changed just now, or "" if it may."""
        if group.get("Status"):
            return "the Auto Scaling group is being deleted"
        weighted = any(instance.get("WeightedCapacity", "1") != "1" for instance in group["Instances"])
        if weighted or group.get("DesiredCapacityType", "units") != "units":
            return "the Auto Scaling group's capacity is weighted, and Sherpa counts instances"
        if activities and _must_wait_for(activities[0], group, sold_out):
            return f"AWS has not finished {quoted(_about(activities[0]), 200)}"
        if await self._is_refreshing(_name(config)):
            return "an instance refresh is under way"
        return ""

    async def _is_refreshing(self, name: str) -> bool:
        """Waiting for a refresh is a courtesy, as only drained nodes are ended. So a failure means no."""
        try:
            found = await self._call("describe_instance_refreshes", AutoScalingGroupName=name, MaxRecords=1)
        except ProviderError as error:
            if not self._warned:
                log.warning("can't tell whether an instance refresh is under way", error=str(error))
            self._warned = True
            return False
        self._warned = False
        return any(refresh["Status"] in _REFRESHING for refresh in found.get("InstanceRefreshes", ()))

    def _switch(self, config: Config, key: str, default: bool) -> bool:
        """Returns a true-or-false setting of the policy's target block, or else of the agent's."""
        raw = config.get(key) or self._block.config.get(key)
        with values.faults_at(f"{key} = {quoted(raw)}", partial(ProviderError, refused=True)):
            return values.boolean(raw) if raw else default

    async def _write(self, action: str, until: float, **arguments: Any) -> None:
        """Makes a call that changes the group, and repeats it up to `until` while AWS throttles it."""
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
            raise self._as_provider_error(error, action) from None

    def _as_provider_error(self, error: Exception, action: str) -> ProviderError:
        reply = getattr(error, "response", None) or {}
        text = f"AWS: {without_secrets(str(error), self._block.config)}"
        if reply.get("Error", {}).get("Code") in _THROTTLED:
            return _ThrottledError(text, refused=True)
        was_rejected = 400 <= reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) < 500
        only_reads = action.startswith("describe_")
        return ProviderError(text, refused=was_rejected or only_reads)

    def _client(self, attempts: int) -> Any:
        """Returns boto3's client. It blocks: the import is slow, and finding credentials may take a call."""
        with self._making:
            if attempts not in self._clients:
                patience = Patience(CONNECT_TIMEOUT, READ_TIMEOUT, attempts)
                self._clients[attempts] = aws_client("autoscaling", self._block.config, patience)
            return self._clients[attempts]


def _counted(group: Any) -> list[Any]:
    """Returns the instances that are part of the group's desired capacity."""
    return [instance for instance in group["Instances"] if instance["LifecycleState"].startswith(_COUNTED)]


def _is_in_service(instance: Any) -> bool:
    return bool(instance["LifecycleState"] == "InService" and instance["HealthStatus"].lower() == "healthy")


def _is_suspended(group: Any, process: str) -> bool:
    return any(suspended["ProcessName"] == process for suspended in group.get("SuspendedProcesses", ()))


def _zones(group: Any) -> dict[str, str]:
    """Returns each instance's zone, or nothing if AWS would not end an instance to even them out."""
    if _is_suspended(group, "AZRebalance"):
        return {}
    return {instance["InstanceId"]: instance["AvailabilityZone"] for instance in _counted(group)}


def _about(activity: Any) -> str:
    return str(activity.get("Description", ""))


def _is_launch(activity: Any) -> bool:
    return _about(activity).startswith(("Launching", "Placing Spot instance request"))


def _must_wait_for(activity: Any, group: Any, sold_out: bool) -> bool:
    """Whether the activity holds the group. Retries must not keep an order from being taken back."""
    status = activity.get("StatusCode")
    if status in _FAILED or activity.get("Progress", 0) >= 100:
        return False
    if status in _WAITING_FOR_SPOT:
        return False  # The request may stay open for as long as the order stands.
    if sold_out and _is_launch(activity):
        # A count that left out an instance on its way would make AWS end one of its own choice.
        listed = {instance["InstanceId"] for instance in group["Instances"]}
        return not listed.issuperset(_INSTANCE_ID.findall(_about(activity)))
    return True


def _failed_launch(activities: list[Any]) -> Any:
    """Returns the latest launch that has ended if it failed, and otherwise None."""
    for activity in filter(_is_launch, activities):
        if activity.get("StatusCode") == "Successful":
            return None
        if activity.get("StatusCode") in _FAILED and not _was_taken_back(activity):
            return activity
    return None


def _was_taken_back(launch: Any) -> bool:
    return "Group size decreased" in launch.get("StatusMessage", "")


def _why_it_failed(activity: Any) -> str:
    return quoted(activity.get("StatusMessage") or _about(activity), 400)


def _ended_at(activity: Any) -> float:
    moment = activity.get("EndTime") or activity.get("StartTime")
    return moment.timestamp() if moment else -inf


def _last_change(activities: list[Any]) -> tuple[float, bool]:
    """Returns when the group last gained or lost an instance, and whether it gained one."""
    changes = [
        (activity["EndTime"].timestamp(), _is_launch(activity))
        for activity in activities
        if activity.get("StatusCode") == "Successful" and activity.get("EndTime")
    ]
    return max(changes, default=(-inf, False))


def _name(config: Config) -> str:
    name = config.get("aws_asg_name", "").strip()
    if not name:
        raise ProviderError("the policy's target block needs aws_asg_name; add it", refused=True)
    return name
