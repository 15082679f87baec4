"""A pool's report as one caller may see it.

To read a pool takes only node rights, but its nodes run the jobs of every namespace, watched or not.
"""

from aiohttp import web
from msgspec.structs import replace

from sherpa_py.decide.pool.observation import PoolObservation, state_of
from sherpa_py.decide.pool.stored import ANY_NAMESPACE
from sherpa_py.reporting.report import Report
from sherpa_py.web import rights
from sherpa_py.web.context import CALLER


async def for_the_caller(request: web.Request, report: Report) -> Report:
    """Groups in namespaces that the caller may not read are counted, and not named."""
    evaluation, seen = report.evaluation, report.evaluation.observation
    if CALLER not in request or not isinstance(seen, PoolObservation):
        return report
    needed = {
        name: rights.right_to(rights.ANY_OTHER if name == ANY_NAMESPACE else name)
        for name in state_of(evaluation.state.own).account.namespaces()
    }
    lacking = await request[CALLER].lacks(set(needed.values()))
    discreet = replace(seen, unreadable=frozenset(name for name in needed if needed[name] in lacking))
    reworded = dict(zip(seen.findings(evaluation), discreet.findings(evaluation), strict=True))
    return replace(
        report,
        evaluation=replace(evaluation, observation=discreet),
        findings=tuple(reworded.get(finding, finding) for finding in report.findings),
    )
