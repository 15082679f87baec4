"""What every command shares: the global options, value types and exit codes."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import click

from sherpa_py.support import values
from sherpa_py.support.since import seconds_back
from sherpa_py.support.text import quoted

EXIT_FAULTS = 1  # a check ran, and found something wrong
EXIT_DECLINED = 1  # the user was asked, and said no
EXIT_USAGE = 64
EXIT_FAILED = 70
EXIT_NOT_YET = 75  # a later start may work
EXIT_INTERRUPTED = 130

GLOBAL_OPTIONS = {
    "addr": "The Sherpa server's address (SHERPA_ADDR; default http://127.0.0.1:8000).",
    "client-ca-path": "A CA file to verify that server with.",
    "client-cert-path": "A client certificate to show it.",
    "client-cert-key-path": "That certificate's key.",
}

# What Sherpa 0.4.2 calls `--group`, in `scale` and in `policy`.
OTHER_SPELLINGS_OF_GROUP = ("--group-name", "--policy-group-name")


class Failure(click.ClickException):
    """The command was understood, but could not be carried out."""

    exit_code = EXIT_FAILED


class Typed(click.ParamType[Any]):
    """An option value, read by one of the readers that policies use."""

    def __init__(self, name: str, read: Callable[[Any], Any]) -> None:
        self.name = name
        self._read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(value)
        except ValueError as error:
            self.fail(f"{quoted(value)}: {error}", param, ctx)


BOOLEAN = Typed("true|false", values.boolean)
COUNT = Typed("number", values.count)
DURATION = Typed("duration", values.seconds)
SINCE = Typed("duration|time", lambda raw: seconds_back(raw, time.time()))

format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="Print text or JSON.",
)


class GroupOption(click.Option):
    """The option `--group`. It also takes the other spellings, which help and errors leave out."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        super().add_to_parser(parser, ctx)
        parser.add_option(obj=self, opts=OTHER_SPELLINGS_OF_GROUP, dest=self.name)


def _remember(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
    """Keeps a global option where the command that finally runs can find it."""
    if value is not None:
        ctx.meta[param.opts[0].removeprefix("--")] = value


def _is_boolean(word: str) -> bool:
    try:
        values.boolean(word)
    except ValueError:
        return False
    return True


def _with_booleans_spelt_out(words: list[str], params: Sequence[click.Parameter]) -> list[str]:
    """Turns a bare `--flag` into `--flag=true`, or click would take the next word for its value.

    A next word such as `false` is still taken, since that is what its writer means.
    """
    options = [param for param in params if isinstance(param, click.Option)]
    booleans = {name for option in options if option.flag_value == "true" for name in option.opts}
    end = words.index("--") if "--" in words else len(words)
    spelt_out = list(words)
    for place, (word, following) in enumerate(pairwise(words[:end])):
        if word in booleans and not _is_boolean(following):
            spelt_out[place] = f"{word}=true"
    return spelt_out


class Command(click.Command):
    """A command that takes the global options, wherever they stand, and ends its help with examples."""

    def __init__(self, *args: Any, examples: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        self.params += [
            click.Option([f"--{name}"], help=meaning, expose_value=False, callback=_remember)
            for name, meaning in GLOBAL_OPTIONS.items()
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, _with_booleans_spelt_out(args, self.params))
        except click.NoSuchOption as error:
            meant = [name for name in error.possibilities or () if name not in OTHER_SPELLINGS_OF_GROUP]
            raise click.NoSuchOption(error.option_name, possibilities=meant, ctx=ctx) from None

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {example}\n")


class CommandGroup(Command, click.Group):
    """A command with subcommands, each of which is a `Command`."""

    command_class: ClassVar[type[click.Command]] = Command  # type: ignore[misc]
