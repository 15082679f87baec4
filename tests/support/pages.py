"""The UI's pages, rendered with no socket between the test and the engine."""

import html
import re

from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from sherpa_py.web.app import build_app
from sherpa_py.web.context import WebSettings


async def open_page(world, address) -> web.Response:
    app = build_app(world.engine, WebSettings("http://127.0.0.1:8000", ui=True))
    found = await app.router.resolve(make_mocked_request("GET", address, app=app))
    return await found.handler(make_mocked_request("GET", address, app=app, match_info=found))


def words_of(page):
    """What the page's main part says, on one line."""
    main = page.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    without_inline_tags = re.sub(r"</?(bdi|span|wbr|code|a|b)\b[^>]*>", "", main)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", without_inline_tags)).split())
