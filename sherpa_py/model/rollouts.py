"""A job's rollout, as far as it keeps Sherpa from changing the job."""

from collections.abc import Iterator

from msgspec import Struct

from sherpa_py.model.decision import Finding

CANARY_WAITS = "canary_waits"


class Rollout(Struct, frozen=True):
    """Either a deployment that is under way, or a release that has failed half way."""

    deployment: str = ""  # its ID
    awaits_promotion: bool = False  # its canaries are healthy, and only an operator can promote them
    paused: bool = False
    revert_to: int | None = None  # after a failure, the oldest version of the job that still runs

    @property
    def has_failed(self) -> bool:
        return self.revert_to is not None

    @property
    def waits_for(self) -> str:
        """A clause on what the deployment needs from an operator, or nothing."""
        if self.awaits_promotion:
            return "its canaries wait to be promoted"
        return "it is paused" if self.paused else ""


def rollout_findings(rollout: Rollout | None) -> Iterator[Finding]:
    if rollout and rollout.awaits_promotion:
        yield Finding(
            CANARY_WAITS,
            f"The canaries of the deployment {rollout.deployment[:8]} are healthy, and wait to be promoted. "
            "Until that deployment ends, Nomad refuses to scale the job.",
        )
