"""The names of targets and of jobs."""

from typing import NamedTuple


class TargetKey(NamedTuple):
    """Names one target. A kind whose targets are no task groups has a namespace that starts with @."""

    namespace: str
    job: str
    group: str

    @property
    def job_key(self) -> "JobKey":
        return JobKey(self.namespace, self.job)

    @property
    def is_in_nomad(self) -> bool:
        """Whether its namespace is one of Nomad's, as opposed to a kind's own."""
        return not self.namespace.startswith("@")

    @property
    def label(self) -> str:
        return f"{self.job}:{self.group}"


class JobKey(NamedTuple):
    namespace: str
    job: str

    def group(self, name: str) -> TargetKey:
        return TargetKey(self.namespace, self.job, name)


EVERYTHING = TargetKey("", "", "")  # a pause of all jobs; a pause of one job has "" as its group
