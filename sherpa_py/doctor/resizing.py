"""Checks of what resizing takes. Advice needs no right beyond scaling's, so only a policy makes a fault."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.resizing import ResizeCalls
from sherpa_py.policy.resizing import Resizing, never_resized
from sherpa_py.support.text import plural

_SUBJECT = "Sizes"
_POLICY = "as in config/nomad-acl-sizes.hcl"


def check_resize_keys(
    resizings: Mapping[TargetKey, Resizing], policies: Mapping[TargetKey, Resolved]
) -> Iterator[Result]:
    """Reports what is wrong with each group's keys, and then how many groups may be resized."""
    for key, resizing in resizings.items():
        if not resizing.origin:
            continue
        parsed = policies[key].parsed
        for fault in resizing.faults:
            if fault not in parsed.faults:  # Those are reported with the policy.
                yield Result(FAULT, key.label, fault.message, f"Correct it and {resizing.origin.to_change}.")
        for warning in never_resized(replace(parsed, resize=resizing.policy)):
            yield Result(WARNING, key.label, warning, "To have it resized, scale on a query instead.")
    resized = [key for key, resizing in resizings.items() if resizing.policy]
    if resized:
        yield Result(OK, _SUBJECT, f"{plural(len(resized), 'group')} that Sherpa may resize by itself")


async def check_resize_rights(
    nomad: ResizeCalls, namespaces: Iterable[str], resizings: Mapping[TargetKey, Resizing]
) -> list[Result]:
    """One result for each of these namespaces and each in which a policy resizes, and one for memory_max."""
    asked_in = {key.namespace for key, one in resizings.items() if one.policy and not one.policy.dry_run}
    results = []
    for namespace in sorted({*namespaces, *asked_in}):
        results.append(await _check_submitting(nomad, namespace, is_needed=namespace in asked_in))
    results.append(await _check_oversubscription(nomad))
    return results


async def _check_submitting(nomad: ResizeCalls, namespace: str, is_needed: bool) -> Result:
    right = f"submit jobs in the namespace {namespace}"
    fix = f"Give NOMAD_TOKEN the capability submit-job there, {_POLICY}."
    try:
        allowed = await nomad.may_submit(namespace)
    except NomadError as error:
        finding = f"can't tell if the token may {right}, as resizing needs: {error}"
        return Result(WARNING, _SUBJECT, finding, fix) if is_needed else Result(OK, _SUBJECT, finding)
    if allowed:
        return Result(OK, _SUBJECT, f"the token may {right}, so sizes can be applied")
    if is_needed:
        return Result(
            FAULT, _SUBJECT, f"the token may not {right}, and a policy there asks for resizing", fix
        )
    finding = (
        f"the token may not {right}, so sizes are only advised; applying them needs submit-job, {_POLICY}"
    )
    return Result(OK, _SUBJECT, finding)


async def _check_oversubscription(nomad: ResizeCalls) -> Result:
    try:
        oversubscribes = await nomad.oversubscribes()
    except NomadError as error:
        return Result(OK, _SUBJECT, f"can't tell if the cluster oversubscribes memory: {error}")
    if oversubscribes is None:
        finding = "the token may not see if the cluster oversubscribes memory; advice on memory_max needs "
        return Result(OK, _SUBJECT, finding + f'operator {{ policy = "read" }}, {_POLICY}')
    if oversubscribes:
        return Result(OK, _SUBJECT, "the cluster oversubscribes memory, so memory_max is advised too")
    return Result(OK, _SUBJECT, "the cluster does not oversubscribe memory, so no memory_max is advised")
