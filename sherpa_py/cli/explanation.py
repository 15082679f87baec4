"""Prints a target's explanation, the same for `explain` and for `replay`."""

from typing import Any

import click

from sherpa_py.cli.output import say
from sherpa_py.support.text import printable


def print_explanation(group: dict[str, Any]) -> None:
    click.secho(printable(f"{group['Job']}:{group['Group']} ({group['Reason']})"), bold=True)
    for section in group["Explanation"]:
        say(f"  {section['Title']}")
        for sentence in section["Sentences"]:
            say(f"    {sentence}")
    say()
