"""A report or a record as one caller may see it.

To read a pool takes only node rights, but its nodes run the jobs of every namespace, watched or not.
"""

from aiohttp import web

from sherpa_py.kinds.pool.decide.stored import ANY_NAMESPACE
from sherpa_py.model.report import Report
from sherpa_py.web import rights
from sherpa_py.web.context import CALLER, ReplyError


async def for_the_caller(request: web.Request, report: Report) -> Report:
    """Groups in namespaces that the caller may not read are counted, and not named."""
    named = report.logic.namespaces_named(report.evaluation)
    if CALLER not in request or not named:
        return report
    needed = {name: rights.right_to(rights.ANY_OTHER if name == ANY_NAMESPACE else name) for name in named}
    lacking = await request[CALLER].lacks(set(needed.values()))
    return report.withholding(frozenset(name for name in needed if needed[name] in lacking))


async def require_for_a_record(request: web.Request, namespaces: frozenset[str] | None) -> None:
    """A record that looks beyond its own namespace tells of every job, and can't be had in part."""
    if namespaces is None or CALLER not in request:
        return
    every = (namespaces - {ANY_NAMESPACE}) | {rights.ANY_OTHER}
    if await request[CALLER].lacks({rights.right_to(name) for name in every}):
        needed = f"{rights.right_to('')} in every namespace"
        raise ReplyError(403, f"permission denied: this record tells of all jobs, so it needs {needed}")
