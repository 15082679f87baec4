"""Links between the project's pages, as they work in the repository. `make docs` checks them on the site."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from tests.support.manual import ROOT, parse, spans_of

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md", *MANUAL]
SOURCE_FOLDERS = ("sherpa_py", "devcluster", "benchmarks", "config", "systemd", "tests")
SOURCE_SUFFIXES = {".py", ".html", ".js", ".hcl", ".yml", ".json", ".env", ".conf", ".service"}
PATH_OF_A_PAGE = re.compile(r"(?<![\w/])(?:docs|benchmarks)/[\w/-]+\.md(?:#[\w-]+)?")


@cache
def anchors_of(page):
    """As GitHub makes them of the headings."""
    anchors = set()
    seen = Counter()
    for opening, heading in pairwise(parse(page)):
        if opening.type == "heading_open":
            text = "".join(span.content for span in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return anchors


def links_of(page):
    """Those within the project, of images too."""
    addresses = (span.attrs.get("href") or span.attrs.get("src") for span in spans_of(page))
    return [address for address in addresses if address and not urlsplit(address).scheme]


def target_of(link, page):
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def leads_somewhere(link, page):
    target = target_of(link, page)
    anchor = urlsplit(link).fragment
    return target.exists() and (not anchor or anchor in anchors_of(target))


def broken_links(page):
    return [link for link in links_of(page) if not leads_somewhere(link, page)]


def test_every_link_and_anchor_leads_somewhere():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_missing_page_anchor_or_image_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `fit` rule\n\n```sh\n# comment\n```\n\n"
        "[a](#the-fit-rule) [b](#comment) [c\nd](none.md) ![e](none.png) [f](https://example.com)\n\n"
        "| g |\n|---|\n| [h](page.md#none) |\n"
    )
    assert broken_links(page) == ["#comment", "none.md", "none.png", "page.md#none"]


def test_every_page_that_the_code_names_exists():
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    sources = [path for path in files if path.suffix in SOURCE_SUFFIXES] + [ROOT / "Dockerfile"]
    named = {link for path in sources for link in PATH_OF_A_PAGE.findall(path.read_text(errors="replace"))}
    assert "docs/storage.md" in named
    assert [link for link in sorted(named) if not leads_somewhere(link, ROOT / "README.md")] == []


def test_the_home_page_lists_every_page():
    home = ROOT / "docs/index.md"
    listed = {target_of(link, home) for link in links_of(home)}
    assert [page.name for page in MANUAL if page not in {home, *listed}] == []
