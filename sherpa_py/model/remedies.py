"""What to do about the troubles that any kind of target can have. Each kind adds its own."""

from shlex import quote

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.reasons import Reason

DOCTOR = "Run `sherpa doctor` with the server's variables"

# By reason, or by a finding's kind.
COMMON_REMEDIES: dict[str, str] = {
    Reason.INVALID_POLICY: "Correct {faulty}, and {to_change}.",
    Reason.UNSETTLED: "Wait, since Sherpa finds out by itself. If this lasts, check the way to Nomad.",
    Reason.NOMAD_FAILED: f"{DOCTOR}, to check the way to Nomad and the token's rights.",
    Reason.STORE_FAILED: f"{DOCTOR}, to check the store and its token, or look at the state file's disk.",
    Reason.ERROR: "Report it, with the traceback from the server's log.",
}


def unpause_command(scope: TargetKey) -> str:
    """The command that ends the pause of this scope and no other, quoted for a shell."""
    words = ["sherpa unpause", quote(scope.job) if scope.job else "--all"]
    if scope.group:
        words.append(f"--group {quote(scope.group)}")
    else:
        words.append("--only")
    if scope.namespace:
        words.append(f"--namespace {quote(scope.namespace)}")
    return f"`{' '.join(words)}`"


def sizes_command(key: TargetKey) -> str:
    """The command that shows the advised sizes of a target's job, quoted for a shell."""
    return f"`sherpa sizes {quote(key.job)} --namespace {quote(key.namespace)}`"
