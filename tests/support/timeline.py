"""One group, taken through the pure decision function an evaluation at a time."""

from devcluster.jobs import policy
from sherpa_py.decide.group.census import Allocation, Phase, Sample, Task, TaskSample, take_census
from sherpa_py.decide.group.decision import decide
from sherpa_py.decide.group.observation import GroupObservation
from sherpa_py.decide.model import Constraints, ControllerState, Evaluation
from sherpa_py.decide.wording import summary
from sherpa_py.policy.parse import from_meta

INTERVAL = 10
THRESHOLDS = {"scale_out_cpu_percentage_threshold": 70, "scale_in_cpu_percentage_threshold": 30}
QUERY = {"target_query": "need", "target_query_value": 1}


def allocation(index, phase=Phase.RUNNING, name=None):
    running = phase is not Phase.PENDING
    task = Task("app", 100, 100, lasting=True, pending=not running, running=running, started_at=0)
    return Allocation(name or f"a{index}", index, "node", phase, 0, (task,))


def evaluate(spec, state, now, count, census, answer=None, pause=None, last_scaled=-float("inf"), **seen):
    """`answer` is every query's, if they have one."""
    seen = GroupObservation(count, census=census, **seen)
    readings = {} if answer is None else dict.fromkeys(spec.queries, answer)
    constraints = Constraints(spec.limits_at(now), pause, last_scaled)
    return Evaluation(now, *decide(spec, seen, readings, constraints, state, now), spec, seen)


class Timeline:
    def __init__(self, **keys):
        parsed = from_meta(policy(**{"min_count": 1, "cooldown": 0, "warmup": 0, "scale_in_delay": 0} | keys))
        assert parsed.spec, parsed.faults
        self.spec, self.state, self.now = parsed.spec, ControllerState(), 0

    def step(self, count, cpu=(), need=None, allocations=None, after=INTERVAL, **facts):
        """`cpu` holds each index's percentage, or None for silence. `facts` go to `evaluate`."""
        self.now += after
        allocations = list(map(allocation, range(count))) if allocations is None else allocations
        samples = {
            f"a{index}": Sample({"app": TaskSample(percent, 10, self.now)})
            for index, percent in enumerate(cpu)
            if percent is not None
        }
        census, _ = take_census(self.spec, allocations, samples, {}, self.now)
        evaluation = evaluate(self.spec, self.state, self.now, count, census, need, **facts)
        self.decision, self.state, self.summary = evaluation.decision, evaluation.state, summary(evaluation)
        self.findings = [found.kind for found in evaluation.observation.findings(evaluation)]
        return self.decision.count, self.decision.reason.value

    def change_leader(self):
        self.state = ControllerState(self.state.stored)

    @property
    def draining(self):
        return set(self.state.stored.waiting)
