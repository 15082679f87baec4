"""Turns a template into a reply, and the words and links that the pages share."""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from msgspec import to_builtins

from sherpa_py import __version__
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.listed import logic_of
from sherpa_py.kinds.size.decide import display
from sherpa_py.model.policy import Spec
from sherpa_py.model.reasons import ACTIONS, Reason
from sherpa_py.model.report import Overview, Report
from sherpa_py.reporting import overrides, status
from sherpa_py.support.text import duration, moment, plural, printable, sentence
from sherpa_py.web.context import ENGINE, SETTINGS, WebSettings
from sherpa_py.web.ui import actions
from sherpa_py.web.ui.times import clock, localized, reader_zone, verbatim

PAGE_SIZE = 50
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_TONES = {
    **dict.fromkeys(ACTIONS, "acting"),
    **dict.fromkeys((Reason.STEADY, Reason.AT_MIN), "fine"),
    **dict.fromkeys((Reason.DISABLED, Reason.PENDING, Reason.NO_JOB), "off"),
}


class Page(NamedTuple):
    rows: Sequence[Any]
    number: int
    last: int
    skipped: int
    total: int


def page_of(request: web.Request, rows: Sequence[Any], size: int = PAGE_SIZE) -> Page:
    """Returns the page that is asked for, or the nearest one, since a list can shrink under an open page."""
    last = max(ceil(len(rows) / size), 1)
    try:
        number = min(max(int(request.query.get("page", "1")), 1), last)
    except ValueError:
        number = 1
    skipped = (number - 1) * size
    return Page(rows[skipped : skipped + size], number, last, skipped, len(rows))


def render(
    request: web.Request, template: str, overview: Overview | None, code: int = 200, **values: object
) -> web.Response:
    engine = request.app[ENGINE]
    problems = list(overview.problems) if overview else []
    stuck = engine.stuck
    if stuck:
        problems.append(sentence(stuck))
    zone = reader_zone(request)
    html = _templates.get_template(template).render(
        path=request.path,
        query=request.query,
        now=engine.now(),
        zone=zone,
        settings=engine.settings,
        problems=problems,
        has_standbys=engine.lease.shared,
        overview=overview,
        code=code,
        token_name=_token_name(request.app[SETTINGS]),
        **values,
    )
    return web.Response(status=code, text=localized(html, zone), content_type="text/html", headers=HEADERS)


def _token_name(settings: WebSettings) -> str | None:
    """Names the token that a write needs, if it needs one."""
    if settings.nomad_acls:
        return "Nomad token"
    return "API token" if settings.token else None


@pass_context
def _clock(page: Context, timestamp: float, form: str = "%H:%M:%S") -> str:
    return clock(timestamp, form, page["zone"])


def _link(path: str, **query: object) -> str:
    """Makes a link. Names go in the query, since a browser folds a path's `..` away even when quoted."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{path}?{given}" if given else path


def _tone(report: Report) -> str:
    return "trouble" if report.stuck else _TONES.get(report.reason, "waiting")


def _reads_stats(spec: Spec | None) -> bool:
    return isinstance(spec, GroupSpec) and spec.needs_stats


def _ago(seconds: float) -> str:
    """Words a time span in its largest whole unit."""
    unit = next((size for size in (86400, 3600, 60) if seconds >= size), 1)
    return duration(max(seconds, 0) // unit * unit)


def _visible(value: object) -> object:
    """Makes control characters visible. Escaping stops markup, but not those that reorder or hide text."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=PackageLoader("sherpa_py.web.ui"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    link=_link,
    display=display,
    logic_of=logic_of,
    reads_stats=_reads_stats,
    plural=plural,
    pin_in_words=overrides.pin_in_words,
    wide_pause_in_words=overrides.wide_pause_in_words,
    unpause=actions.unpause,
    unpin=actions.unpin,
    pause_in_words=overrides.pause_in_words,
    version=__version__,
)
_templates.filters.update(
    ago=_ago,
    builtins=to_builtins,
    clock=_clock,
    duration=duration,
    moment=moment,
    row=status.row,
    sentence=sentence,
    tone=_tone,
    verbatim=verbatim,
)
