"""`defaults` blocks, and the policies that they give."""

import json

from sherpa_py.nomad.calls import read_job
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from sherpa_py.policy.autoscaler.sources import Blocks, Files
from sherpa_py.policy.defaults.source import Defaults
from sherpa_py.policy.files import read_policy_file
from sherpa_py.policy.resolver import Resolver, policy_sources

TRACKING = {"enabled": True, "max_count": 20, "target_cpu_percentage": 70}


def defaults(name="web-tier", match='job = "*"', more="", **keys):
    """A block with exactly these keys. `more` stands beside its match."""
    lines = "".join(f"    {key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f'defaults "{name}" {{\n  match {{\n    {match}\n  }}\n  {more}\n  sherpa {{\n{lines}  }}\n}}\n'


def resolver_of(files, stored=None, meta=True, blocks=True):
    """As a server has it. `files` is one file's text, or the texts by name."""
    files = {"web.hcl": files} if isinstance(files, str) else files
    held = {name: read_policy_file(text.encode(), name, NO_CONFIG) for name, text in files.items()}
    of_files = Files()
    of_files.hold({name: file.policies for name, file in held.items()})
    selectors = Defaults(reads_own_keys=meta, reads_blocks=blocks)
    selectors.hold(held)
    of_jobs = [Blocks(NO_CONFIG)] if blocks else []
    return Resolver([*policy_sources(stored or {}, True, meta), of_files, *of_jobs, selectors])


def resolved(files, spec, group="web", **server):
    job = read_job(spec)
    return resolver_of(files, **server).resolve(job.key.group(group), job)
