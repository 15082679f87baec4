"""Has the Nomad at NOMAD_ADDR parse a job in HCL, since only Nomad knows all of that language."""

import os
import re
from collections.abc import Iterator
from contextlib import closing

from sherpa_py.doctor.job_variables import JobVariables
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy.jobs import Job
from sherpa_py.support.faults import one_error
from sherpa_py.support.foreground import run_in_foreground

_NOT_PARSED = "the Nomad at NOMAD_ADDR did not parse it as HCL"
_OPENING = "Failed to parse job: "
_PARSE_IT_LOCALLY = "try `nomad job run -output FILE | sherpa policy validate -`"
_UNSET = re.compile(r'Unset variable "([\w-]+)"')
_OF_A_VALUE = re.compile(r"Invalid value for variable|unable to parse var content")
_PLACE = re.compile(r"input\.hcl:(\d+)[\d,-]*: ")  # Nomad gives this name to the job and to its variables.


def parse_job(text: str, variables: JobVariables | None = None) -> Job:
    """Raises ValueError with each fault. The variables are by default the environment's."""
    given = (variables or JobVariables(os.environ)).for_job(text)
    return run_in_foreground(_parse(text, given))


async def _parse(text: str, variables: str) -> Job:
    try:
        with closing(NomadCalls(nomad_settings(os.environ))) as nomad:
            return await nomad.parse(text, variables)
    except NomadError as error:
        raise one_error(_faults_in(error)) from None


def _faults_in(error: NomadError) -> Iterator[str]:
    if error.status == 403:
        yield f"{_NOT_PARSED}: {error}; give NOMAD_TOKEN the capability parse-job, or {_PARSE_IT_LOCALLY}"
    elif error.status == 400 and error.lines:
        yield from (_in_our_words(line.removeprefix(_OPENING)) for line in error.lines)
    else:
        yield f"{_NOT_PARSED}: {error}"


def _in_our_words(fault: str) -> str:
    if unset := _UNSET.search(fault):
        return f'the variable "{unset[1]}" has no value; give it one with -var {unset[1]}=VALUE or -var-file'
    if _OF_A_VALUE.search(fault):
        return f"Nomad did not take a variable's value: {_PLACE.sub('', fault)}"
    placed = _PLACE.sub(r"line \1: ", fault)
    if "filesystem function" in fault:  # Nomad's servers can't read local files. Its own command can.
        return f"{_NOT_PARSED}: {placed.removesuffix('.')}; {_PARSE_IT_LOCALLY}"
    return f"{_NOT_PARSED}: {placed}"
