"""A report as one caller may see it.

To read a pool takes only node rights, but its nodes run the jobs of every namespace, watched or not.
"""

from aiohttp import web

from sherpa_py.kinds.pool.decide.stored import ANY_NAMESPACE
from sherpa_py.model.report import Report
from sherpa_py.web import rights
from sherpa_py.web.context import CALLER


async def for_the_caller(request: web.Request, report: Report) -> Report:
    """Groups in namespaces that the caller may not read are counted, and not named."""
    named = report.logic.namespaces_named(report.evaluation)
    if CALLER not in request or not named:
        return report
    needed = {name: rights.right_to(rights.ANY_OTHER if name == ANY_NAMESPACE else name) for name in named}
    lacking = await request[CALLER].lacks(set(needed.values()))
    return report.withholding(frozenset(name for name in needed if needed[name] in lacking))
