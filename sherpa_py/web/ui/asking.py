"""What the pages share in reading a request: who answers it, which job it names, and what it searches for."""

import unicodedata
from collections.abc import Awaitable, Callable
from functools import wraps

from aiohttp import web
from aiohttp.typedefs import Handler

from sherpa_py.control import commands
from sherpa_py.core.term import Term
from sherpa_py.model.keys import JobKey
from sherpa_py.model.report import Overview
from sherpa_py.support.text import sentence
from sherpa_py.web import context, refusals, rights
from sherpa_py.web.operating import seen_overview
from sherpa_py.web.ui.render import render

MOST_WORDS = 10


def on_the_leader(show: Callable[[web.Request, Term, Overview], Awaitable[web.Response]]) -> Handler:
    """Runs on the leader, and shows a refusal as a page that goes on refreshing."""

    @wraps(show)
    async def handler(request: web.Request) -> web.Response:
        overview = None
        try:
            term = await context.leading(request)
            overview = await seen_overview(request, term, await rights.sight(request))
            return await show(request, term, overview)
        except commands.RefusedError as error:
            if error.status < 400:
                raise
            told = await refusals.for_the_caller(request, error)
            return render(
                request, "error.html", overview, told.status, refusal=sentence(str(told)), choices=()
            )

    return handler


async def job_asked_for(request: web.Request) -> tuple[JobKey, str | None]:
    """Returns the job and the group that the address names, if the caller may read them."""
    name = request.query.get("job")
    if not name:
        raise context.ReplyError(400, "the address names no job; pick a group in the fleet")
    job = context.job_key(request, name)
    await rights.require(request, [rights.right_to(job.namespace)])
    return job, request.query.get("group") or None


def search_words(request: web.Request) -> list[str]:
    return _folded(request.query.get("q", "")).split()[:MOST_WORDS]


def matches(words: list[str], *fields: str) -> bool:
    text = _folded(" ".join(fields)) if words else ""
    return all(word in text for word in words)


def _folded(text: str) -> str:
    """Returns text in the form in which it is searched.

    A reason is `at_max` in logs and "at max" on a page, and both find it. Keyboards differ in the
    width of letters, and in whether they type a joiner.
    """
    return unicodedata.normalize("NFKC", text).casefold().replace("_", " ").replace("\u200c", "")
