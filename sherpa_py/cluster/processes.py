"""Tells whether a raw_exec task keeps starting processes, whose CPU Nomad misses.

raw_exec scans a task's processes every five seconds, and counts the CPU only of those that it finds in two
scans. A task that works in short-lived children therefore reads as idle at full load. The stats list the
processes of the latest scan, so such a task shows by having new ones in one list after another.
"""

from math import inf

from sherpa_py.model.allocations import Processes

NEXT_SCAN_WITHIN = 5.5  # seconds
PROVEN_AFTER = 2 * NEXT_SCAN_WITHIN
CALM_AFTER = 20  # seconds without a new process


class ProcessWatch:
    """Follows one task's list of processes. Times are on its client's clock."""

    __slots__ = ("_arrived_at", "_changing", "_known", "_looked_at")

    def __init__(self, pids: tuple[str, ...], taken_at: float) -> None:
        self._known = pids
        self._looked_at = taken_at
        self._changing = False
        # A lone process is the task itself. Whether others last is for the next scans to show.
        self._arrived_at = taken_at if len(pids) > 1 else -inf

    def see(self, pids: tuple[str, ...], taken_at: float) -> Processes:
        since_arrival = taken_at - self._arrived_at
        if pids != self._known and not set(pids) <= set(self._known):
            # However seldom the task is read, new processes in two readings in a row are a sign too.
            no_calm_scan_seen = self._looked_at - self._arrived_at < NEXT_SCAN_WITHIN
            self._changing = since_arrival < CALM_AFTER or no_calm_scan_seen
            self._arrived_at = taken_at
        elif since_arrival >= CALM_AFTER:
            self._changing = False
        self._known = pids
        self._looked_at = taken_at

        if self._changing:
            return Processes.CHANGING
        if taken_at - self._arrived_at < PROVEN_AFTER:
            return Processes.NEW
        return Processes.STEADY
