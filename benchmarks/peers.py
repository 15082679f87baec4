"""Models of other autoscalers' published rules, not the programs. Each has a min of 1 and no max."""

from collections import deque
from math import ceil

from sherpa_py.simulate.plant import Plant, Rule, SimulatedRun, Trace, replay


def hpa(trace: Trace, startup: float, target: float) -> SimulatedRun:
    """The Kubernetes Horizontal Pod Autoscaler."""
    peaks: deque[tuple[float, int]] = deque()  # of the last 300 s, falling

    def rule(plant: Plant) -> int:
        wanted = _proportional(plant, target, tolerance=0.1)
        while peaks and peaks[-1][1] <= wanted:
            peaks.pop()
        peaks.append((plant.now, wanted))
        while peaks[0][0] <= plant.now - 300:
            peaks.popleft()
        return min(peaks[0][1], max(2 * plant.count, 4))

    return _run(trace, startup, target, rule, interval=15)


def nomad_autoscaler(trace: Trace, startup: float, target: float) -> SimulatedRun:
    """HashiCorp's, with its target-value strategy."""

    def rule(plant: Plant) -> int:
        if plant.now < plant.last_scaled + 300:
            return plant.count
        return _proportional(plant, target, tolerance=0.01)

    return _run(trace, startup, target, rule, interval=10)


def old_sherpa(trace: Trace, startup: float) -> SimulatedRun:
    """Sherpa 0.4.2, with thresholds of 70% and 30%."""

    def rule(plant: Plant) -> int:
        if plant.now < plant.last_scaled + 180:
            return plant.count
        return max(plant.count + (plant.cpu > 70) - (plant.cpu < 30), 1)

    return _run(trace, startup, 70, rule, interval=60)


def _proportional(plant: Plant, target: float, tolerance: float) -> int:
    ratio = plant.cpu / target
    return plant.count if abs(ratio - 1) <= tolerance else _count(plant.serving * ratio)


def _count(need: float) -> int:
    return max(ceil(need - 1e-9), 1)


def _run(trace: Trace, startup: float, target: float, rule: Rule, interval: float) -> SimulatedRun:
    """The trace's unit is one allocation."""
    plant = Plant(_count(100 * trace.values[0] / target), 1, startup, trace.times[0])
    return replay(trace, plant, rule, interval)
