"""The memory that a killed task was last seen to use."""

from collections.abc import Sequence

from sherpa_py.model.allocations import Sample
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.model.sizes import MIB, Kill


class LastReadings:
    def __init__(self) -> None:
        # By allocation, of this sweep and of the one before.
        self._samples: dict[str, Sample] = {}
        self._earlier_samples: dict[str, Sample] = {}
        self._before_kills: dict[TargetKey, dict[Kill, float | None]] = {}

    def begin_sweep(self, killed: Sequence[TargetKey]) -> None:
        """`killed` are the groups whose kills are still remembered."""
        self._earlier_samples = self._samples
        self._samples = {}
        self._before_kills = {key: self._before_kills[key] for key in killed if key in self._before_kills}

    def note_sample(self, allocation_id: str, sample: Sample) -> None:
        self._samples[allocation_id] = sample

    def note_kills(self, key: TargetKey, kills: Sequence[Kill]) -> None:
        """It must be told of a kill before the next sample, which is of the task after its restart."""
        known = self._before_kills.get(key, {})
        self._before_kills[key] = {kill: known.get(kill) or self._reading_before(kill) for kill in kills}

    def before(self, key: TargetKey, kill: Kill) -> float | None:
        """In MiB."""
        return self._before_kills.get(key, {}).get(kill)

    def _reading_before(self, kill: Kill) -> float | None:
        for samples in (self._samples, self._earlier_samples):
            sample = samples.get(kill.allocation)
            taken = sample.tasks.get(kill.task) if sample else None
            if taken and taken.taken_at <= kill.time and not isinstance(taken.memory, Unknown):
                return taken.memory / MIB
        return None
