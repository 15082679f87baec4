"""The sizes of all tasks, and those of one job. Both show a page of a `SizeList`, so their size is fixed."""

from aiohttp import web

from sherpa_py.core.term import Term
from sherpa_py.kinds.size.decide import display
from sherpa_py.kinds.size.decide.documents import Swing, TaskSize, Verdict
from sherpa_py.model.report import Overview
from sherpa_py.support.hcl_writing import block_lines
from sherpa_py.web import sizes
from sherpa_py.web.ui.asking import job_asked_for, matches, on_the_leader, search_words
from sherpa_py.web.ui.render import page_of, render
from sherpa_py.web.ui.size_chart import draw_sizes
from sherpa_py.web.ui.times import reader_zone

routes = web.RouteTableDef()

MOST_SWINGS = 10
CHARTED_TASKS = 10  # on one page


@routes.get("/ui/sizes")
@on_the_leader
async def all_sizes(request: web.Request, term: Term, overview: Overview) -> web.Response:
    listing = await sizes.listing(request)
    words = search_words(request)
    tasks = listing.Tasks
    swings = listing.Swings
    if words:
        tasks = [task for task in tasks if matches(words, *_searched(task))]
        swings = [swing for swing in swings if matches(words, swing.Namespace, f"{swing.Job}:{swing.Group}")]
    subsets: dict[str, list[TaskSize]] = {"": tasks, **{verdict: [] for verdict in Verdict}}
    for task in tasks:
        subsets[task.Verdict].append(task)
    show = request.query.get("show", "")
    if show not in subsets:
        show = ""
    return render(
        request,
        "sizes.html",
        overview,
        listing=listing,
        page=page_of(request, subsets[show]),
        show=show,
        counts={name: len(rows) for name, rows in subsets.items()},
        swings=_with_blocks(swings),
        more_swings=len(swings[MOST_SWINGS:]),
    )


@routes.get("/ui/sizes/job")
@on_the_leader
async def sizes_of_a_job(request: web.Request, term: Term, overview: Overview) -> web.Response:
    job, group = await job_asked_for(request)
    listing = await sizes.listing(request, job)
    tasks = [task for task in listing.Tasks if group in (None, task.Group)]
    swings = [swing for swing in listing.Swings if group in (None, swing.Group)]
    page = page_of(request, tasks, CHARTED_TASKS)
    return render(
        request,
        "job_sizes.html",
        overview,
        key=job.group(group or ""),
        listing=listing,
        page=page,
        charts=[draw_sizes(task, term.now(), reader_zone(request)) for task in page.rows],
        is_whole_job=len(tasks) == len(listing.Tasks),
        is_changed=any(map(display.is_changed, listing.Tasks)),
        is_provisional=any(map(display.is_provisional, listing.Tasks)),
        swings=_with_blocks(swings),
        more_swings=len(swings[MOST_SWINGS:]),
    )


def _searched(task: TaskSize) -> tuple[str, ...]:
    return task.Namespace or "", display.label_of(task), display.VERDICT_WORDS[task.Verdict]


def _with_blocks(swings: list[Swing]) -> list[tuple[Swing, list[str]]]:
    """Returns the first swings, each with the lines of its policy."""
    return [(swing, block_lines("meta", swing.Meta)) for swing in swings[:MOST_SWINGS]]
