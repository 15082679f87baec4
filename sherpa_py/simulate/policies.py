"""Reading the policy to simulate, from a policy file or a job file. A fault is a ValueError."""

from collections.abc import Collection, Mapping

from sherpa_py.nomad.calls import read_job
from sherpa_py.policy import parse
from sherpa_py.policy.model import Parsed
from sherpa_py.support import hcl, values
from sherpa_py.support.files import decoded
from sherpa_py.support.text import did_you_mean, quoted

_INSIDE = {"": "job", "job": "group", "group": "meta"}
_RENDER = "or let Nomad read it: nomad job run -output FILE > job.json"


def read_policy(data: bytes, file: str, group: str | None) -> tuple[Parsed, bool]:
    """Also returns whether the file is a job's."""
    text = decoded(data).strip()
    if text and not text.startswith(("{", "[")) and not file.lower().endswith(".json"):
        return _of_job(_metas_in_hcl(data), group), True
    document = values.json_document(data)
    fields = values.folded(document) if isinstance(document, dict) else {}
    for job in (fields.get("job"), document):
        if isinstance(job, dict) and "taskgroups" in values.folded(job):
            return _of_job({name: one.meta for name, one in read_job(job).groups.items()}, group), True
    if parse.holds_groups(document):
        return parse.from_json(document[_chosen(document, group)]), False
    return parse.from_json(document), False


def _metas_in_hcl(data: bytes) -> dict[str, dict[str, str]]:
    """Only the policies are worked out, so the rest of the job may use variables."""

    def wanted(kind: str, name: str) -> bool:
        return bool(parse.sherpa_keys({name: ""})) if kind == "meta" else name == _INSIDE.get(kind)

    try:
        top = hcl.read_blocks(data, "as a job file", {"job": 1, "group": 1, "meta": 0}, wanted)
    except ValueError as error:
        raise ValueError(f"{error}; {_RENDER}") from None
    return {
        group.label: {k: hcl.as_text(v) for meta in group.all("meta") for k, v in meta.settings.items()}
        for job in top.all("job")
        for group in job.all("group")
    }


def _of_job(metas: Mapping[str, Mapping[str, str]], group: str | None) -> Parsed:
    if not (names := [name for name, meta in metas.items() if parse.sherpa_keys(meta)]):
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
