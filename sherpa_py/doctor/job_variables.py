"""Gives a job in HCL its variables as `nomad job run` does: `NOMAD_VAR_*`, then each file, then each `-var`.

Nomad's servers take variables only as the text of one file, in which no name may repeat. So each value is
kept here as an HCL expression, and the file is made anew for each job, of those that the job declares.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sherpa_py.support import values
from sherpa_py.support.files import decoded
from sherpa_py.support.hcl import read_sources
from sherpa_py.support.text import did_you_mean, quoted

FLAG = "-var"
_PREFIX = "NOMAD_VAR_"
_DECLARATION = re.compile(r'^[ \t]*variable[ \t]+"?([\w-]+)', re.MULTILINE)
_PLAIN_DEFAULT = re.compile(r'["\d-]|<<|null')


class _Value(NamedTuple):
    text: str
    origin: str  # the flag, a file's name, or nothing for the environment
    is_expression: bool = False  # otherwise the variable's type says whether it is one


class JobVariables:
    def __init__(self, environ: Mapping[str, str]) -> None:
        ours = {name: text for name, text in environ.items() if name.startswith(_PREFIX)}
        self._values = {name.removeprefix(_PREFIX): _Value(text, "") for name, text in ours.items()}
        self._declared: set[str] = set()  # by the jobs that were read so far
        self.has_served_a_job = False

    def add_file(self, data: bytes, file: str) -> None:
        """Takes a file of variables, in HCL or JSON. Raises ValueError."""
        for name, expression in _expressions_in(data, file).items():
            self._values[name] = _Value(expression, file, is_expression=True)

    def add_flags(self, pairs: Sequence[tuple[str, str]]) -> None:
        for name, text in pairs:
            self._values[name] = _Value(text, FLAG)

    def for_job(self, job: str) -> str:
        """The file of variables for this job. No value that it does not declare is sent to Nomad."""
        self.has_served_a_job = True
        if not self._values:
            return ""
        takes_text = _declared_in(job)
        self._declared.update(takes_text)
        lines = []
        for name in sorted(takes_text.keys() & self._values.keys()):
            value = self._values[name]
            is_literal = takes_text[name] and not value.is_expression
            lines.append(f"{name} = {_literal(value.text) if is_literal else value.text}\n")
        return "".join(lines)

    def undeclared(self) -> Iterator[tuple[str, str]]:
        """Yields a message, after its origin, for each value of a flag or a file that no job has taken."""
        for name, value in self._values.items():
            if value.origin and name not in self._declared:
                hint = did_you_mean(name, self._declared) or "; declare it, or leave it out"
                yield value.origin, f"no job in HCL declares the variable {quoted(name)}{hint}"


def _declared_in(job: str) -> dict[str, bool]:
    """By name, whether each variable takes a flag's value as plain text, and not as an expression."""
    try:
        blocks = read_sources(job, "the job")
    except ValueError:
        # Nomad's parser may take what ours does not, and will name the fault if there is one.
        return dict.fromkeys(_DECLARATION.findall(job), True)
    declared = {block.label: _takes_text(block.settings) for block in blocks.all("variable")}
    for block in blocks.all("variables"):
        declared |= {name: _takes_text({"default": default}) for name, default in block.settings.items()}
    return declared


def _takes_text(declaration: Mapping[str, str]) -> bool:
    if "type" in declaration:
        return declaration["type"] in ("string", "number")
    return bool(_PLAIN_DEFAULT.match(declaration.get("default", "null")))


def _expressions_in(data: bytes, file: str) -> Mapping[str, str]:
    text = decoded(data) if data else ""
    if file.lower().endswith(".json") or text.lstrip().startswith("{"):
        document = values.json_document(text)
        if not isinstance(document, dict):
            raise ValueError("write a JSON object that maps variables to their values")
        return {name: _literal(value) for name, value in document.items() if name != "//"}
    whole = read_sources(text, file)
    for block in whole.blocks:
        raise ValueError(f"{block.place}: a file of variables has no blocks; write NAME = VALUE")
    return whole.settings


def _literal(value: object) -> str:
    """JSON is an HCL expression, once nothing in it opens a template."""
    return json.dumps(value, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")
