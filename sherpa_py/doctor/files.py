"""Checks policy files and job files, for `sherpa policy validate`."""

import asyncio
import os
from contextlib import closing
from dataclasses import dataclass, field

from sherpa_py.nomad.calls import NomadCalls, read_job
from sherpa_py.nomad.model import Job, NomadError
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy import parse
from sherpa_py.support import values
from sherpa_py.support.files import decoded, read_bytes
from sherpa_py.support.text import quoted


@dataclass
class Checked:
    file: str
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, where: str, parsed: parse.Parsed) -> None:
        self.faults += (where + fault.message for fault in parsed.faults)
        self.warnings += (where + warning for warning in parsed.warnings)


def check_file(file: str) -> Checked:
    checked = Checked(file)
    try:
        raw = read_bytes(file)
        text = decoded(raw).strip()
        if not text:
            raise ValueError("the file is empty")
        if text.startswith(("{", "[")) or file.lower().endswith(".json"):
            check_json(values.json_document(raw), checked)
        else:
            _check_job(asyncio.run(_parse_hcl(text)), checked)
    except OSError as error:
        checked.faults.append(f"can't read it: {error.strerror}")
    except ValueError as error:
        checked.faults.append(str(error))
    except NomadError as error:
        # Nomad's servers can't read local files or be given variables; its own command can.
        local = "filesystem function" in str(error) or "ariable" in str(error)
        hint = "; try `nomad job run -output FILE | sherpa policy validate -`" if local else ""
        checked.faults.append(f"the Nomad at NOMAD_ADDR did not parse it as HCL: {error}{hint}")
    return checked


async def _parse_hcl(text: str) -> Job:
    with closing(NomadCalls(nomad_settings(os.environ))) as nomad:
        return await nomad.parse(text)


def check_json(document: object, checked: Checked) -> None:
    fields = values.folded(document) if isinstance(document, dict) else {}
    for candidate in (fields.get("job"), document):
        if isinstance(candidate, dict) and "taskgroups" in values.folded(candidate):
            return _check_job(read_job(candidate), checked)
    if isinstance(document, dict) and parse.holds_groups(document):
        for name, parsed in parse.from_groups(document).items():
            checked.add(f"group {quoted(name)}: ", parsed)
        return None
    return checked.add("", parse.from_json(document))


def _check_job(job: Job, checked: Checked) -> None:
    checked.warnings += job.misplaced
    policies = job.policies()
    for name, group in job.groups.items():
        where = f"group {quoted(name)}: "
        checked.add(where, policies.get(name, parse.Parsed()))
        checked.warnings += (where + warning for warning in group.misplaced)
    enabled = {name: p.policy for name, p in policies.items() if p.policy and p.policy.enabled}
    if enabled and job.type != "service":
        checked.faults.append(f"it is a {job.type} job, and only services scale; remove the policy")
    for name, policy in enabled.items():
        here = policy.overflow_group and policy.overflow_job in (None, job.key.job)
        if here and (policy.overflow_group == name or policy.overflow_group not in job.groups):
            checked.faults.append(
                f"group {quoted(name)}: sherpa_overflow_group = {quoted(policy.overflow_group)}: "
                "name another group of this job, or set sherpa_overflow_job"
            )
    if not any(parsed.present for parsed in policies.values()) and not checked.warnings:
        checked.warnings.append("no group has a policy")
