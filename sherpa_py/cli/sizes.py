"""`sherpa sizes`: what each task reserves, uses and should reserve, from a server or from a file."""

from typing import Any

import click
import msgspec

from sherpa_py.cli.base import Command, Failure, Typed
from sherpa_py.cli.client import call, route
from sherpa_py.cli.files import read_file
from sherpa_py.cli.output import print_json, say
from sherpa_py.cli.sizes_apply import apply, document_of
from sherpa_py.cli.sizes_csv import print_csv
from sherpa_py.cli.sizes_text import print_list, print_tasks
from sherpa_py.kinds.size.decide.display import label_of
from sherpa_py.kinds.size.decide.documents import SizeList
from sherpa_py.support import values
from sherpa_py.support.text import did_you_mean, quoted

_PRICE = Typed("number", values.price)
_DECIMAL_MARKS = {"point": ".", "comma": ","}
_SERVER_OPTIONS = ("namespace", "cpu_price", "memory_price")
_HISTORY_OPTIONS = ("dates", "decimal")


class _SizesCommand(Command):
    """Hands over to `sizes apply` if its first argument is that word. After `--`, the word is a job's ID.

    It is no group, because a group would take every job's ID for the name of a command.
    """

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        place = self._place_of_first_argument(args)
        if place is None or args[place] != "apply":
            return super().make_context(info_name, args, parent, **extra)
        return apply.make_context(f"{info_name} apply", args[:place] + args[place + 1 :], parent, **extra)

    def _place_of_first_argument(self, words: list[str]) -> int | None:
        options = [param for param in (*self.params, *apply.params) if isinstance(param, click.Option)]
        take_a_value = {name for option in options if not option.is_flag for name in option.opts}
        is_a_value = False
        for place, word in enumerate(words):
            if is_a_value:
                is_a_value = False
            elif word == "--":
                return None
            elif word.startswith("-"):
                is_a_value = word in take_a_value
            else:
                return place
        return None


@click.command(
    cls=_SizesCommand,
    examples=[
        "sherpa sizes",
        "sherpa sizes --cpu-price 12 --memory-price 3.5 --format csv > sizes.csv",
        "sherpa sizes shop",
        "sherpa sizes apply shop",
        "sherpa sizes --history usage.csv",
    ],
)
@click.argument("job", required=False)
@click.option(
    "--namespace", help="One namespace; by default, all that the server watches, or its own for a JOB."
)
@click.option("--cpu-price", type=_PRICE, help="What 1,000 MHz cost a month; by default, the server's.")
@click.option("--memory-price", type=_PRICE, help="What 1 GiB costs a month; by default, the server's.")
@click.option(
    "--history",
    metavar="FILE",
    help="Ask no server, but read a table of timestamp,task,cpu,memory in MHz and MiB; - is standard input.",
)
@click.option(
    "--dates",
    type=click.Choice(["day-first", "month-first"], case_sensitive=False),
    help="How to read a date such as 01/02/2024, if the history does not show it.",
)
@click.option(
    "--decimal",
    type=click.Choice(list(_DECIMAL_MARKS), case_sensitive=False),
    help="The decimal mark, if the history does not show it. The other then marks thousands.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "csv"], case_sensitive=False),
    default="text",
    help="Print text, JSON or CSV.",
)
def sizes(job: str | None, history: str | None, form: str, **options: Any) -> None:
    """Advise on each task's CPU and memory; it needs no policy.

    Tasks at risk come first, and then the largest waste. With a JOB, it says why, and prints the resources
    block to paste. With --history, JOB is the name of a task or a job in the file.

    `sherpa sizes apply JOB` has Nomad make the change, and has a --help of its own. To see a job whose ID is
    "apply", write `sherpa sizes -- apply`.
    """
    if history is None:
        _refuse_any_of(_HISTORY_OPTIONS, options, "is for reading a file; give --history too")
        query = {name: options[name] for name in _SERVER_OPTIONS}
        reply = call("GET", route("sizes", job), **query)
    else:
        _refuse_any_of(_SERVER_OPTIONS, options, "needs a server: a history has no jobs and no reservations")
        reply = msgspec.to_builtins(_from_history(history, job, options["dates"], options["decimal"]))

    if form == "json":
        print_json(reply)
        return
    listing = document_of(reply, SizeList)
    if form == "csv":
        print_csv(listing.Tasks)
        for note in listing.Notes:
            say(f"Note: {note}", err=True)  # apart from what a spreadsheet reads
    elif job is None:
        print_list(listing)
    else:
        print_tasks(listing, options["namespace"])


def _refuse_any_of(names: tuple[str, ...], options: dict[str, Any], why: str) -> None:
    for name in names:
        if options[name] is not None:
            raise click.UsageError(f"--{name.replace('_', '-')} {why}")


def _from_history(path: str, task: str | None, dates: str | None, decimal: str | None) -> SizeList:
    # Not at the top, where every call to a server would pay for them.
    from sherpa_py.kinds.size.decide.rows import Prices
    from sherpa_py.simulate.usage import LARGEST_MIB, sizes_from_history

    day_first = None if dates is None else dates == "day-first"
    place = "standard input" if path == "-" else path
    with values.faults_at(place, Failure):
        data = read_file(path, LARGEST_MIB)
        listing = sizes_from_history(data, Prices(), day_first, _DECIMAL_MARKS.get(decimal or ""))
    if task is None:
        return listing
    chosen = [one for one in listing.Tasks if task in (one.Task, one.Job, label_of(one))]
    if not chosen:
        hint = did_you_mean(task, (one.Task for one in listing.Tasks))
        raise Failure(f"{place} has no task {quoted(task)}{hint}")
    return SizeList(Tasks=chosen, Notes=listing.Notes)
