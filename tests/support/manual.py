"""Reads the commands out of the tutorial and the how-tos, and holds real output against what they show.

Every block of code on those pages is one of three kinds, and any other is an error:

- `sh`: commands whose output is not shown.
- `console`: commands after `$ `, each followed by its output.
- `hcl` or `python`: an excerpt from a file in config/, which the commands use.
"""

import re
from pathlib import Path
from textwrap import dedent, indent
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"
BEFORE_EACH_HOW_TO = ROOT / "docs/how-to/index.md"
HOW_TOS = sorted(set((ROOT / "docs/how-to").rglob("*.md")) - {BEFORE_EACH_HOW_TO})
FOLLOWED_PAGES = [TUTORIAL, BEFORE_EACH_HOW_TO, *HOW_TOS]

# What differs from one run to the next, the longest first
_MEASURED = re.compile(
    r"""
      \d{4}-\d\d-\d\d(\ \d\d:\d\d:\d\d)? | \d\d:\d\d:\d\d   # a date or a time
    | (?<=127\.0\.0\.1:)\d+ | (?<=localhost:)\d+            # a port
    | \b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b         # an ID
    | \b(\d+[dhms])+\b                                      # a duration
    | [\d.]+%
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+([.,]\d+)*")
# A word with arguments, unlike a setting such as `count = 1` or `telemetry { ... }`
_COMMAND = re.compile(r"[a-z.][\w./-]* [^={]")


class Step(NamedTuple):
    section: str  # the heading above it
    command: str
    shown: tuple[str, ...] = ()


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans_of(page):
    """The links, the code and the other pieces of its sentences."""
    return [span for token in parse(page) for span in token.children or ()]


def steps_of(page):
    steps = []
    section = ""
    tokens = parse(page)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            section = tokens[index + 1].content
        elif token.type in ("fence", "code_block", "html_block"):
            steps += _steps_of_block(token, section, f"{page.name}:{token.map[0] + 1}")
    return steps


def _steps_of_block(block, section, where):
    if block.info == "sh":
        return [Step(section, block.content)]
    if block.info == "console":
        before, *sessions = re.split(r"^\$ ", block.content, flags=re.MULTILINE)
        assert not before, f"{where}: output with no command above it"
        lines_of_each = (session.splitlines() for session in sessions)
        return [Step(section, command, tuple(shown)) for command, *shown in lines_of_each]
    assert block.info in ("hcl", "python"), f"{where}: a block that is neither run nor an excerpt"
    assert _is_excerpt(block.content), f"{where}: no file in config/ has these lines"
    return []


def _is_excerpt(text):
    at_each_depth = [indent(dedent(text), " " * depth) for depth in range(0, 10, 2)]
    files = (path.read_text() for path in (ROOT / "config").rglob("*") if path.is_file())
    return any(excerpt in file for file in files for excerpt in at_each_depth)


def commands_in_sentences(page):
    code = (span.content for span in spans_of(page) if span.type == "code_inline")
    return [text for text in code if _COMMAND.match(text)]


def _shape(line, exact_numbers):
    line = _MEASURED.sub("#", line)
    if not exact_numbers:
        line = _NUMBER.sub("#", line)
    # Headroom and the like follow a semicolon in some runs, and not in others.
    return line.partition(";")[0].rstrip(".").split()


def first_missing(shown, output, exact_numbers):
    """The first of the shown lines that the output lacks, or None.

    They must come in their order. The output may have more lines, and more at the end of a line.
    """
    real = (_shape(line, exact_numbers) for line in output.splitlines())
    for line in filter(str.strip, shown):
        wanted = _shape(line, exact_numbers)
        if not any(_begins_with(words, wanted) for words in real):
            return line
    return None


def _begins_with(words, wanted):
    return " ".join(words[: len(wanted)]).rstrip(".,") == " ".join(wanted)
