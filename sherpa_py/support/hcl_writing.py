"""Blocks of HCL for users to paste into a job file."""

from collections.abc import Mapping

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


def block_lines(kind: str, settings: Mapping[str, str | int], comments: Mapping[str, str] = {}) -> list[str]:
    """Writes a block with its equals signs lined up. `comments` follow the settings that they name."""
    width = max(map(len, settings), default=0)
    lines = {name: f"  {name:{width}} = {_value(value)}" for name, value in settings.items()}
    longest = max(map(len, lines.values()), default=0)
    for name, comment in comments.items():
        lines[name] = f"{lines[name]:{longest}} # {comment}"
    return [f"{kind} {{", *lines.values(), "}"]


def _value(value: str | int) -> str:
    if isinstance(value, int):
        return str(value)
    escaped = "".join(map(_character, value))
    without_templates = escaped.replace("${", "$${").replace("%{", "%%{")
    return f'"{without_templates}"'


def _character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    return f"\\U{ord(character):08x}"
