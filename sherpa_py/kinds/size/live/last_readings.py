"""The memory that a killed task was last seen to use."""

from collections.abc import Sequence

from sherpa_py.cluster.kills import reading_before
from sherpa_py.model.allocations import Sample
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.sizes import Kill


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
        samples = (self._samples, self._earlier_samples)
        known = self._before_kills.get(key, {})
        self._before_kills[key] = {
            kill: known.get(kill) or reading_before(kill, kills, samples) for kill in kills
        }

    def before(self, key: TargetKey, kill: Kill) -> float | None:
        """In MiB."""
        return self._before_kills.get(key, {}).get(kill)
