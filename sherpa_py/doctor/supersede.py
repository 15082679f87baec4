"""Checks the extra right that ending a deployment takes."""

from collections.abc import Mapping

from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import Deployment, NomadError

_FIX = "Give NOMAD_TOKEN the capability submit-job there, or from Nomad 1.11.2 fail-deployment."


async def check_supersede(nomad: NomadCalls, running: Mapping[TargetKey, GroupSpec]) -> list[Result]:
    """One result for each namespace in which a policy may end deployments."""
    policy_keys = {
        key.namespace: spec.key_for("supersedes") for key, spec in running.items() if spec.supersedes
    }
    if not policy_keys:
        return []
    ended = {one.key.namespace: one for one in await nomad.deployments() if not one.active}
    results = []
    for namespace, policy_key in sorted(policy_keys.items()):
        right = f"end deployments in the namespace {namespace}, as {policy_key} needs"
        results.append(await _try_to_end(nomad, ended.get(namespace), right))
    return results


async def _try_to_end(nomad: NomadCalls, ended: Deployment | None, right: str) -> Result:
    """Nomad checks the token only for a deployment that exists, so this asks to end one that has ended."""
    if not ended:
        return _unsure(right, "Nomad has no finished deployment there to ask about")
    try:
        await nomad.fail_deployment(ended, lambda: None)
    except NomadError as error:
        if error.status == 403:
            return Result(FAULT, "Nomad ACL", f"the token may not {right}", _FIX)
        return _unsure(right, str(error))
    return Result(OK, "Nomad ACL", f"the token may {right}")


def _unsure(right: str, cause: str) -> Result:
    return Result(WARNING, "Nomad ACL", f"can't tell if it may {right}: {cause}", _FIX)
