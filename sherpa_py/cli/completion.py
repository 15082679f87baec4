"""`sherpa completion`."""

import click
from click.shell_completion import get_completion_class

from sherpa_py.cli.base import Command


@click.command(cls=Command, examples=['eval "$(sherpa completion bash)"', "sherpa completion fish | source"])
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a shell's completion script."""
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "sherpa", "_SHERPA_COMPLETE").source())
