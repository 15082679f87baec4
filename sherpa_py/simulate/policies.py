"""Reading the policy to simulate, from a policy file or a job file. A fault is a ValueError."""

from collections.abc import Collection, Mapping
from typing import Any

from sherpa_py.model.policy import Parsed
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy import parse
from sherpa_py.support import hcl, values
from sherpa_py.support.files import decoded
from sherpa_py.support.text import did_you_mean, quoted

_INSIDE = {"": "job", "job": "group", "group": "meta"}  # for each kind of block, the one that is read in it
_RENDER = "or let Nomad read it: nomad job run -output FILE > job.json"


def read_policy(data: bytes, file: str, group: str | None) -> tuple[Parsed, bool]:
    """Returns the policy in a file, and whether that file is a job's."""
    if _is_hcl(decoded(data).strip(), file):
        return _of_job(_metas_in_hcl(data), group), True
    document = values.json_document(data)
    job = _job_in(document)
    if job is not None:
        metas = {name: task_group.meta for name, task_group in read_job(job).groups.items()}
        return _of_job(metas, group), True
    if parse.holds_groups(document):
        return parse.from_json(document[_chosen(document, group)]), False
    return parse.from_json(document), False


def _is_hcl(text: str, file: str) -> bool:
    if not text or file.lower().endswith(".json"):
        return False
    return not text.startswith(("{", "["))


def _job_in(document: object) -> dict[str, Any] | None:
    """Returns the job that a JSON document is, or that it holds under `Job`."""
    if not isinstance(document, dict):
        return None
    for job in (values.folded(document).get("job"), document):
        if isinstance(job, dict) and "taskgroups" in values.folded(job):
            return job
    return None


def _metas_in_hcl(data: bytes) -> dict[str, dict[str, str]]:
    """Returns each group's `sherpa_` keys. Only those are worked out, so the rest may use variables."""

    def wanted(kind: str, name: str) -> bool:
        if kind == "meta":
            return bool(parse.sherpa_keys({name: ""}))
        return name == _INSIDE.get(kind)

    try:
        top = hcl.read_blocks(data, "as a job file", {"job": 1, "group": 1, "meta": 0}, wanted)
    except ValueError as error:
        raise ValueError(f"{error}; {_RENDER}") from None
    return {group.label: _meta_of(group) for job in top.all("job") for group in job.all("group")}


def _meta_of(group: hcl.Block) -> dict[str, str]:
    return {key: hcl.as_text(value) for meta in group.all("meta") for key, value in meta.settings.items()}


def _of_job(metas: Mapping[str, Mapping[str, str]], group: str | None) -> Parsed:
    names = [name for name, meta in metas.items() if parse.sherpa_keys(meta)]
    if not names:
        raise ValueError("no group in it has sherpa_ keys in its meta; give a JSON policy, or a job that has")
    meta = metas[_chosen(names, group)]
    ours = {key.strip().lower(): meta[key] for key in parse.sherpa_keys(meta)}
    # A policy that is being tried out need not be enabled yet.
    return parse.from_meta(ours | {"sherpa_enabled": "true"})


def _chosen(groups: Collection[str], group: str | None) -> str:
    names = ", ".join(map(quoted, groups))
    if group is None and len(groups) > 1:
        raise ValueError(f"it holds several groups; choose one with --group: {names}")
    if group is not None and group not in groups:
        hint = did_you_mean(group, groups) or f"; choose from {names}"
        raise ValueError(f"it has no group {quoted(group)} with a policy{hint}")
    return next(iter(groups)) if group is None else group
