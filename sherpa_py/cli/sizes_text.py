"""What `sherpa sizes` prints for people: the list of all tasks, or one job's tasks with their reasons."""

import click

from sherpa_py.cli.output import say, say_wrapped
from sherpa_py.cli.sizes_table import (
    PROVISIONAL_MARK,
    advised_cell,
    colour_of,
    print_table,
    right_aligned,
    saving_cell,
    spans_namespaces,
)
from sherpa_py.kinds.size.decide import display
from sherpa_py.kinds.size.decide.display import figure, size_figure
from sherpa_py.kinds.size.decide.documents import SizeList, Swing, TaskSize, Verdict
from sherpa_py.support.hcl_writing import block_lines
from sherpa_py.support.text import moment, plural, printable


def print_list(listing: SizeList) -> None:
    if not listing.Tasks:
        say_wrapped("No task is listed. Sherpa watches the running tasks of service and system jobs.")
        _print_notes(listing)
        return
    is_from_a_server = display.is_in_nomad(listing.Tasks[0])
    print_table(listing)
    say()
    if is_from_a_server:
        say_wrapped(display.reserved_in_words(listing.Totals))
        say_wrapped(display.saving_in_words(listing.Totals))
    say_wrapped(display.WHAT_USED_MEANS)
    if any(map(display.is_provisional, listing.Tasks)):
        say_wrapped(display.WHAT_PROVISIONAL_MEANS, f"{PROVISIONAL_MARK} ")
    _print_notes(listing)
    _print_swings(listing.Swings, several_namespaces=spans_namespaces(listing.Tasks))
    if listing.Swings:
        say()
    command = "sherpa sizes JOB" if is_from_a_server else "sherpa sizes --history FILE TASK"
    say_wrapped(f"`{command}` says why, and prints the block to paste.")


def print_tasks(listing: SizeList, namespace: str | None) -> None:
    """`namespace` is the one that the user named, which the commands that are suggested must name too."""
    if not listing.Tasks:
        say_wrapped(
            "The job has no task to size. Sherpa watches the running tasks of service and system jobs."
        )
        _print_notes(listing)
        return
    with_namespace = spans_namespaces(listing.Tasks)
    for task in listing.Tasks:
        _print_task(task, with_namespace)
        say()
    first = listing.Tasks[0]
    if first.Job and display.is_in_nomad(first):
        _print_next_steps(listing, first.Job, namespace)
    _print_notes(listing)
    _print_swings(listing.Swings, several_namespaces=False)


def _print_task(task: TaskSize, with_namespace: bool) -> None:
    about = [display.verdict_in_words(task)]
    if display.is_in_nomad(task):
        about.append(plural(task.Allocations, "allocation"))
    if with_namespace:
        about.append(f"in {task.Namespace}")
    click.secho(printable(f"{display.label_of(task)} ({', '.join(about)})"), bold=True, fg=colour_of(task))
    for line in _lines_of_sizes(task):
        say(f"  {line}".rstrip())
    if task.ReadyAt is not None and display.is_provisional(task):
        say_wrapped(f"Provisional until {moment(task.ReadyAt)}.", f"  {PROVISIONAL_MARK} ")
    say()
    for reason in task.Why:
        say_wrapped(reason, "  - ")
    block = display.resources_block(task)
    if block:
        say()
        _print_block(block)


def _lines_of_sizes(task: TaskSize) -> list[str]:
    sizings = display.sizings_of(task)
    reserved = [size_figure(sizing.reserved) for sizing in sizings]
    if display.reserves_cores(task):
        reserved[0] = "cores"
    columns = {
        "Reserved": reserved,
        "Used": [figure(sizing.used) for sizing in sizings],
        "Advised": [advised_cell(sizing) for sizing in sizings],
        "Saving": [saving_cell(sizing) for sizing in sizings],
    }
    if not display.is_in_nomad(task):
        del columns["Reserved"], columns["Saving"]
    names = ["", *(f"{sizing.setting} ({sizing.unit})" for sizing in sizings)]
    width = max(map(len, names))
    aligned = [right_aligned([title, *cells]) for title, cells in columns.items()]
    return ["  ".join([name.ljust(width), *cells]) for name, *cells in zip(names, *aligned, strict=True)]


def _print_next_steps(listing: SizeList, job: str, namespace: str | None) -> None:
    is_changed = any(map(display.is_changed, listing.Tasks))
    is_provisional = any(map(display.is_provisional, listing.Tasks))
    if all(task.Verdict is Verdict.NO_DATA for task in listing.Tasks):
        say_wrapped("There is no advice yet. It usually begins a minute or two after a task has started.")
        return
    if not is_changed and not is_provisional:
        say("No change is advised.")
        return
    say_wrapped(display.saving_in_words(listing.Totals))
    if is_changed:
        say_wrapped("Put the figures in the job file, or change the running job:")
        say(f"  {display.apply_command(job, namespace)}")
    if is_provisional:
        say_wrapped(display.APPLYING_PROVISIONALLY)
        say(f"  {display.apply_command(job, namespace, provisional=True)}")
    say_wrapped(display.JOB_FILE_WINS)


def _print_notes(listing: SizeList) -> None:
    for note in listing.Notes:
        say_wrapped(note, "Note: ")


def _print_swings(swings: list[Swing], several_namespaces: bool) -> None:
    for swing in swings:
        name = f"{swing.Job}:{swing.Group}"
        if several_namespaces:
            name += f" in {swing.Namespace}"
        say()
        click.secho(printable(f"{name} (its load swings, and it has no policy)"), bold=True)
        say_wrapped(f"{swing.Why} A policy to start from, for the group:", "  ")
        say()
        _print_block(block_lines("meta", swing.Meta))


def _print_block(lines: list[str]) -> None:
    for line in lines:
        say(f"  {line}")
