"""Warns of pauses that hold many jobs. Under one, nothing scales though every other check passes."""

from collections.abc import Iterator

from sherpa_py.doctor.result import WARNING, Result
from sherpa_py.model.commands import unpause_command
from sherpa_py.model.limits import Pause
from sherpa_py.reporting.overrides import wide_pause_in_words
from sherpa_py.store.schema import key_of
from sherpa_py.store.tables import Tables


def check_pauses(stored: Tables, now: float) -> Iterator[Result]:
    for name, override in sorted(stored.pauses.items()):
        pause = Pause(key_of(name), override)
        if pause.is_wide and override.lasts(now):
            fix = f"If that is no longer meant, run {unpause_command(pause.scope)}."
            yield Result(WARNING, "Pauses", wide_pause_in_words(pause), fix)
