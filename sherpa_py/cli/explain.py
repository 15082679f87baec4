"""`sherpa explain`."""

import click

from sherpa_py.cli.base import Command, format_option
from sherpa_py.cli.client import call, group_option, namespace_option, route
from sherpa_py.cli.output import print_json, say
from sherpa_py.support.text import printable


@click.command(cls=Command, examples=["sherpa explain shop", "sherpa explain shop --group-name web"])
@click.argument("job")
@group_option
@namespace_option
@format_option
def explain(job: str, group_name: str | None, namespace: str | None, form: str) -> None:
    """Say why a job's groups have the counts that they have."""
    reply = call("GET", route("explain", job, group_name), namespace=namespace)
    if form == "json":
        print_json(reply)
        return
    for group in reply["Groups"]:
        click.secho(printable(f"{group['Job']}:{group['Group']} ({group['Reason']})"), bold=True)
        for section in group["Explanation"]:
            say(f"  {section['Title']}")
            for sentence in section["Sentences"]:
                say(f"    {sentence}")
        say()
