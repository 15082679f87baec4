"""Checks of what dispatching takes."""

from collections.abc import Collection

from sherpa_py.doctor.result import OK, Result, permission
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.dispatching import DispatchCalls
from sherpa_py.support.text import plural

_FIX = (
    "Give NOMAD_TOKEN the capabilities dispatch-job and list-jobs there, as in config/nomad-acl-dispatch.hcl."
)


async def check_dispatching(nomad: DispatchCalls, dispatched: Collection[TargetKey]) -> list[Result]:
    """Checks the token in each namespace of these jobs. Raises NomadError."""
    if not dispatched:
        return []
    jobs = plural(len(dispatched), "parameterized job")
    results = [Result(OK, "Policies", f"{jobs} with a valid, enabled policy")]
    for namespace in sorted({key.namespace for key in dispatched}):
        allowed = await nomad.may_dispatch(namespace)
        results.append(permission("Nomad ACL", f"dispatch jobs in the namespace {namespace}", allowed, _FIX))
    return results
