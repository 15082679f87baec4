"""The ways in which a valid policy can't do what it seems to.

A pitfall is trouble, but it changes no decision: the rest of the policy goes on scaling.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct

from sherpa_py.support.text import did_you_mean, nearest, quoted

IGNORED_KEY = "ignored_key"
MISPLACED_KEY = "misplaced_key"
CANNOT_WAKE = "cannot_wake"
NO_EFFECT = "no_effect"

# By kind, what follows from it. The warning that is shown beside this has the particulars.
CONSEQUENCES = {
    IGNORED_KEY: "A key in the policy has no effect, so it may not scale as meant.",
    MISPLACED_KEY: "Policy keys stand where Sherpa does not read them, so it may not scale as meant.",
    CANNOT_WAKE: "Sherpa will neither take it to 0 nor bring it back from there.",
    NO_EFFECT: "A part of the policy can't do what it says.",
}


class Pitfall(Struct, frozen=True):
    kind: str  # of the finding that reports it
    problem: str
    fix: str  # an order, such as "set min_count to 1"
    hint: str = ""  # what ends the warning in place of the fix, where the fix is a guess

    @property
    def warning(self) -> str:
        return self.problem + (self.hint or f"; {self.fix}")


def unknown_key(problem: str, key: str, known: Collection[str], cutoff: float = 0) -> Pitfall:
    """The pitfall of a key that is none of the known ones. Its warning names the nearest."""
    hint = did_you_mean(key, known, cutoff) or "; remove it"
    meant = nearest(key, known, cutoff=0.8)
    fix = f"rename {quoted(key)} to {quoted(meant)}" if meant else f"correct or remove {quoted(key)}"
    return Pitfall(IGNORED_KEY, problem, fix, hint)


def warnings_of(pitfalls: Iterable[Pitfall]) -> tuple[str, ...]:
    return tuple(pitfall.warning for pitfall in pitfalls)
