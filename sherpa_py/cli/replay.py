"""`sherpa replay`."""

from typing import Any

import click
import msgspec

from sherpa_py.cli.base import EXIT_FAULTS, Command, Failure, format_option
from sherpa_py.cli.explanation import print_explanation
from sherpa_py.cli.files import read_file
from sherpa_py.cli.output import print_json, say
from sherpa_py.model.report import Report
from sherpa_py.record.file import LARGEST_FILE_MIB
from sherpa_py.replay import again
from sherpa_py.replay.reading import Record, read_record
from sherpa_py.replay.what_if import SettingsError, what_if
from sherpa_py.reporting.status import Section
from sherpa_py.support.text import moment, quoted


@click.command(
    cls=Command,
    examples=[
        "sherpa explain shop --record > shop.json",
        "sherpa replay shop.json",
        "sherpa replay shop.json --set max_count=9 --set target_cpu_percentage=60",
    ],
)
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Decide with this policy key changed. A check's setting is CHECK.KEY.",
)
@format_option
def replay(file: str, assignments: tuple[str, ...], form: str) -> None:
    """Decide a recorded decision again, with no cluster. FILE may be - for standard input.

    Exits 1 if this Sherpa does not decide as the record says.
    """
    settings = _settings(assignments)
    name = "standard input" if file == "-" else file
    try:
        record = read_record(read_file(file, LARGEST_FILE_MIB))
    except ValueError as error:
        raise Failure(f"can't replay {name}: {error}") from None
    try:
        result = _result(record, settings)
        lines = _verdict(result)
    except SettingsError as error:
        raise click.UsageError(f"--set: {error}") from None
    except Exception as error:  # A file can put any value in any field.
        cause = f"deciding on its values fails with {type(error).__name__}: {quoted(error, 200)}"
        raise Failure(f"can't replay {name}: {cause}; if it has not been edited, report this") from None
    if form == "json":
        print_json(result)
    else:
        shown = result["WithSettings"] or result["Replayed"]
        print_explanation(result | shown)
        for line in lines:
            say(line)
    if result["Differences"]:
        raise click.exceptions.Exit(EXIT_FAULTS)


def _settings(assignments: tuple[str, ...]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise click.UsageError(f"--set {quoted(assignment)}: write KEY=VALUE, such as max_count=9")
        if key in settings:
            raise click.UsageError(f"--set has {quoted(key)} twice; keep one")
        is_quoted = len(value) > 1 and value[0] == value[-1] == '"'  # as when it is pasted from a job file
        settings[key] = value[1:-1] if is_quoted else value
    return settings


def _result(record: Record, settings: dict[str, str]) -> dict[str, Any]:
    """What `--format json` prints."""
    recorded = record.recorded
    replayed = again.replay(record)
    as_recorded = again.report_of(record, recorded.evaluation, recorded.policy)
    sections = [Section(title, lines) for title, lines in record.file.Explanation.items()]
    with_settings = None
    if settings:
        other = what_if(record, settings)
        with_settings = _outcome(other.report, other.sections) | {"Set": settings, "Caveats": other.caveats}
    result = {
        "Namespace": recorded.key.namespace,
        "Job": recorded.key.job,
        "Group": recorded.key.group,
        "Kind": record.file.Kind,
        "Occasion": record.file.Occasion,
        "EventID": record.file.EventID,
        "Time": recorded.evaluation.time,
        "Differences": replayed.differences,
        "Recorded": _outcome(as_recorded, sections),
        "Replayed": _outcome(replayed.report, replayed.sections),
        "WithSettings": with_settings,
    }
    plain: dict[str, Any] = msgspec.to_builtins(result)
    return plain


def _outcome(report: Report, sections: list[Section]) -> dict[str, Any]:
    return {
        "Reason": report.reason,
        "Count": report.description.count,
        "Wanted": report.description.wanted,
        "Summary": sections[0].Sentences[0],
        "Explanation": sections,
    }


def _verdict(result: dict[str, Any]) -> list[str]:
    """The lines under the explanation."""
    when = moment(result["Time"])
    differences = result["Differences"]
    other = result["WithSettings"]
    if not differences and not other:
        return [f"This is the decision as it was recorded at {when}."]
    lines = [_in_one_line(f"Recorded at {when}", result["Recorded"])]
    if differences:
        lines.append(_in_one_line("Replayed", result["Replayed"]))
        lines.append(f"This Sherpa decides otherwise than the record says, in its {', '.join(differences)}.")
    if other:
        settings = ", ".join(f"{key}={value}" for key, value in other["Set"].items())
        lines.append(_in_one_line(f"With {settings}", other))
        lines += other["Caveats"]
    return lines


def _in_one_line(title: str, outcome: dict[str, Any]) -> str:
    return f"{title} ({outcome['Reason']}): {outcome['Summary']}"
