"""No command in the tutorial or a how-to can escape tests/slow/test_manual.py, and wrong output fails it."""

import pytest

from tests.support.manual import FOLLOWED_PAGES, Step, commands_in_sentences, first_missing, steps_of


def test_a_command_in_a_sentence_is_the_beginning_of_one_that_is_run():
    run = [line for page in FOLLOWED_PAGES for step in steps_of(page) for line in step.command.splitlines()]
    named = {command for page in FOLLOWED_PAGES for command in commands_in_sentences(page)}
    assert named
    for command in named:
        assert any(f"{line} ".startswith(f"{command} ") for line in run), f"no page runs `{command}`"


@pytest.fixture
def page(tmp_path):
    def write(text):
        (tmp_path / "page.md").write_text(f"# Title\n\n{text}\n")
        return tmp_path / "page.md"

    return write


@pytest.mark.parametrize(
    "block",
    [
        "```\nsherpa status\n```",
        "```bash\nsherpa status\n```",
        "    sherpa status",
        "<pre>sherpa status</pre>",
        "```console\nsherpa status\n```",
        "```hcl\nsherpa status\n```",
    ],
)
def test_a_block_that_would_not_be_run_is_refused(page, block):
    with pytest.raises(AssertionError, match=r"page\.md:3"):
        steps_of(page(block))


def test_a_block_in_a_list_is_run_and_a_command_in_a_table_is_seen(page):
    written = page("- Do this:\n\n  ~~~sh\n  ls\n  ~~~\n\n| A |\n|---|\n| `sherpa nap` on `shop:web` |")
    assert steps_of(written) == [Step("Title", "ls\n")]
    assert commands_in_sentences(written) == ["sherpa nap"]


SHOWN = ["shop:web (steady)", "2026-12-31 20:34:39 UTC: From 1 to 4: CPU is 236% for 1m3s."]


@pytest.mark.parametrize(
    ("output", "exact_numbers", "missing"),
    [
        (
            "shop:web  (steady)\nmore\n2030-01-01 01:02:03 UTC: From 1 to 4: CPU is 6.5% for 9s; so.",
            True,
            None,
        ),
        ("shop:web (steady)\n2030-01-01 01:02:03 UTC: From 1 to 5: CPU is 6% for 9s.", True, SHOWN[1]),
        ("shop:web (steady)\n2030-01-01 01:02:03 UTC: From 1 to 5: CPU is 6% for 9s.", False, None),
        ("shop:web (steady)\n2030-01-01 01:02:03 UTC: From 1 to 4: CPU is unknown.", False, SHOWN[1]),
        ("\n".join(reversed(SHOWN)), False, SHOWN[1]),
        ("shop:web (at_max)", False, SHOWN[0]),
    ],
)
def test_only_measured_figures_may_differ_from_the_page(output, exact_numbers, missing):
    assert first_missing(SHOWN, output, exact_numbers) == missing
