"""Commands for a reader to paste. Each comes in backticks, with its values quoted for a shell."""

from collections.abc import Collection
from shlex import quote

from sherpa_py.model.keys import TargetKey
from sherpa_py.support.text import did_you_mean

_SUBCOMMAND_OF_SIZES = "apply"


def shell_word(text: str) -> str:
    """Quotes one value. A backtick would end the command, and a control character can't be shown."""
    if text.isprintable() and "`" not in text:
        return quote(text)
    return f"$'{''.join(map(_escaped, text))}'"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "`'\\":
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))


def job_meant(name: str, known: Collection[TargetKey]) -> str:
    """What ends the refusal of a job that there isn't.

    A group is shown as JOB:GROUP, but can't be asked for in that form, since a job's ID may hold a colon.
    """
    for key in known:
        if name == f"{key.job}:{key.group}":
            return f"; did you mean `{shell_word(key.job)} --group {shell_word(key.group)}`?"
    return did_you_mean(name, (key.job for key in known))


def sherpa_command(verb: str, key: TargetKey, *options: str, file: str = "", to_file: str = "") -> str:
    """A command on a target, or on a whole job if the key has no group. The options are quoted already."""
    scope = [f"--group {shell_word(key.group)}"] if key.group else []
    scope.append(f"--namespace {shell_word(key.namespace)}")
    arguments = [shell_word(key.job), file]
    is_mistakable = key.job.startswith("-") or (verb == "sizes" and key.job == _SUBCOMMAND_OF_SIZES)
    words = [*scope, *options, "--", *arguments] if is_mistakable else [*arguments, *scope, *options]
    return _in_backticks("sherpa", verb, *words, to_file and f"> {to_file}")


def nomad_command(verb: str, namespace: str, *arguments: object) -> str:
    """A command of Nomad's own, such as `job status`, on things in one namespace."""
    words = [shell_word(str(argument)) for argument in arguments]
    end_of_flags = "--" if str(arguments[0]).startswith("-") else ""
    return _in_backticks("nomad", verb, f"-namespace {shell_word(namespace)}", end_of_flags, *words)


def _in_backticks(*words: str) -> str:
    return f"`{' '.join(filter(None, words))}`"


def job_status_command(key: TargetKey) -> str:
    return nomad_command("job status", key.namespace, key.job)


def sizes_command(key: TargetKey, verb: str = "sizes") -> str:
    """The command that shows the advised sizes of a target's job, or with `sizes apply`, applies them."""
    return sherpa_command(verb, key.job_key.group(""))


def unpause_command(scope: TargetKey) -> str:
    """The command that ends the pause of this scope and no other."""
    only = "" if scope.group else "--only"
    if scope.job:
        return sherpa_command("unpause", scope, only)
    namespace = scope.namespace and f"--namespace {shell_word(scope.namespace)}"
    return _in_backticks("sherpa unpause --all", only, namespace)
