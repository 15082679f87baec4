"""The docs' tables follow from the code. On a failure, paste in the rows that the message shows."""

import re
from pathlib import Path

import pytest

from sherpa_py.cli.flags import SERVER_FLAGS
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.keys import KEYS
from sherpa_py.support.text import duration

ROOT = Path(__file__).parents[2]


def key_rows():
    for key in KEYS:
        default = str(key.default).lower()
        if key.kind == "float" and key.default:
            default = duration(key.default)
        default = key.shown or ("off" if key.default in (None, ()) else default)
        yield f"| `{key.name}` | {default} | {key.meaning} |"


def flag_rows():
    for flag in SERVER_FLAGS:
        yield f"| `{flag.opts[0]}` | {flag.default or ''} | {flag.help} |"


@pytest.mark.parametrize(("page", "rows"), [("policies.md", key_rows), ("settings.md", flag_rows)])
def test_every_key_and_flag_has_its_row(page, rows):
    lines = (ROOT / "docs" / page).read_text().splitlines()
    assert [row for row in rows() if row not in lines] == []


def test_every_reason_has_a_row_that_says_what_to_do():
    rows = re.findall(r"^\| `(\w+)` \| .+ \| .+ \|$", (ROOT / "docs" / "reasons.md").read_text(), re.M)
    assert sorted(rows) == sorted(Reason)
