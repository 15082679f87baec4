"""Checks policy files and job files, for `sherpa policy validate`."""

import asyncio
import os
from contextlib import closing
from dataclasses import dataclass, field

from msgspec.structs import replace

from sherpa_py.nomad.calls import NomadCalls, read_job
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy import parse
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.model import Parsed
from sherpa_py.policy.resolver import Resolver, overflow_target, policy_sources
from sherpa_py.support import values
from sherpa_py.support.files import decoded, read_bytes
from sherpa_py.support.text import quoted


@dataclass
class Checked:
    file: str
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, where: str, parsed: Parsed) -> None:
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
    resolver = Resolver(policy_sources({}, api=False, meta=True))
    policies = {key: resolver.resolve(key, job) for key in map(job.key.group, job.groups)}
    for key, policy in policies.items():
        where, spec = f"group {quoted(key.group)}: ", policy.parsed.spec
        checked.add(where, replace(policy.parsed, warnings=policy.warnings))
        if spec and spec.enabled and policy.unscalable:
            checked.faults.append(f"{where}{policy.unscalable}; remove the policy")
        target = overflow_target(key, policy.running)
        if spec and target and target.job_key == job.key and (target == key or target not in policies):
            fix = "name another group of this job, or its job too"
            checked.faults.append(f"{where}{spec.key_for('overflow_to')} = {quoted(target.group)}: {fix}")
    if not any(policy.origin for policy in policies.values()) and not checked.warnings:
        checked.warnings.append("no group has a policy")
