"""Checks the extra right that ending a deployment takes."""

from collections.abc import Mapping

from sherpa_py.decide.spec import Spec
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.model import GroupKey

_FIX = "Give NOMAD_TOKEN the capability submit-job there, or from Nomad 1.11.2 fail-deployment."


async def check_supersede(nomad: NomadCalls, running: Mapping[GroupKey, Spec]) -> list[Result]:
    """Nomad checks the token only for a deployment that exists, so this asks to end one that has ended."""
    keys = {key.namespace: spec.key_for("supersedes") for key, spec in running.items() if spec.supersedes}
    ended = {d.key.namespace: d for d in (await nomad.deployments() if keys else ()) if not d.active}
    results = []
    for namespace, key in sorted(keys.items()):
        right = f"end deployments in the namespace {namespace}, as {key} needs"
        try:
            if namespace not in ended:
                raise NomadError("Nomad has no finished deployment there to ask about")
            await nomad.fail_deployment(ended[namespace], lambda: None)
            results.append(Result(OK, "Nomad ACL", f"the token may {right}"))
        except NomadError as error:
            if error.status == 403:
                results.append(Result(FAULT, "Nomad ACL", f"the token may not {right}", _FIX))
            else:
                results.append(Result(WARNING, "Nomad ACL", f"can't tell if it may {right}: {error}", _FIX))
    return results
