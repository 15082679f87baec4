"""The entry point. Commands load on demand, so that a call to the API imports none of the server."""

import sys
from importlib import import_module

import click

from sherpa_py import __version__
from sherpa_py.cli.base import EXIT_INTERRUPTED, EXIT_USAGE, CommandGroup
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.text import printable

# Every other command is in the module of its own name.
_MODULES = dict.fromkeys(("pause", "pin", "resume", "unpause", "unpin"), "overrides")
_COMMANDS = [
    "agent",
    "audit",
    "completion",
    "doctor",
    "events",
    "explain",
    "gateway",
    "policy",
    "replay",
    "report",
    "scale",
    "server",
    "simulate",
    "sizes",
    "status",
    "store",
    "system",
    "tune",
    *_MODULES,
]


class _LazyGroup(CommandGroup):
    """Imports a command's module only when that command is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "validate" and not ctx.resilient_parsing:
            raise click.UsageError("there is no such command; run `sherpa policy validate FILE...`")
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"sherpa_py.cli.{_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    examples=["sherpa server", "sherpa sizes", "sherpa status", "sherpa explain shop"],
)
@click.version_option(__version__, prog_name="sherpa")
def sherpa() -> None:
    """An autoscaler for HashiCorp Nomad, which also advises on the size of each task."""


def main() -> None:
    """Runs a command, and turns each kind of failure into one line and its exit code."""
    try:
        code = sherpa.main(prog_name="sherpa", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = EXIT_USAGE
    except click.ClickException as error:
        click.echo(f"Error: {printable(' '.join(error.format_message().splitlines()))}", err=True)
        code = EXIT_USAGE if isinstance(error, click.UsageError) else error.exit_code
    except SettingError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        code = EXIT_USAGE
    except click.Abort:
        code = EXIT_INTERRUPTED
    sys.exit(code or 0)
