"""The names of targets and of jobs."""

from typing import NamedTuple

from sherpa_py.support.text import quoted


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

    @property
    def scopes(self) -> tuple["TargetKey", ...]:
        """The key itself and each wider scope that covers it, narrowest first. An empty name means all."""
        wider = (self.job_key.group(""), whole_namespace(self.namespace), EVERYTHING)
        return tuple(dict.fromkeys((self, *wider)))

    @property
    def extent(self) -> str:
        """How much the key covers as a scope: a group, a job, a namespace or everything."""
        if self.job:
            return "group" if self.group else "job"
        return "namespace" if self.namespace else "everything"

    @property
    def scope_in_words(self) -> str:
        if self.job:
            return quoted(self.label.removesuffix(":"))
        if not self.namespace:
            return "everything"
        if self.is_in_nomad:
            return f"the namespace {quoted(self.namespace)}"
        return f"all {self.namespace.removeprefix('@')}"


class JobKey(NamedTuple):
    namespace: str
    job: str

    def group(self, name: str) -> TargetKey:
        return TargetKey(self.namespace, self.job, name)


EVERYTHING = TargetKey("", "", "")  # a pause of all jobs; a pause of one job has "" as its group


def whole_namespace(name: str) -> TargetKey:
    """Returns the scope of every job in a namespace."""
    return TargetKey(name, "", "")
