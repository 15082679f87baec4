"""One group, taken through the pure decision function an evaluation at a time."""

from msgspec.structs import replace

from devcluster.jobs import policy
from sherpa_py.kinds.group.decide.census import take_census
from sherpa_py.kinds.group.decide.decision import SecondSample, decide
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.observation import GroupInputs, GroupObservation
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.allocations import Allocation, Phase, Sample, Task, TaskSample
from sherpa_py.model.decision import Basis, Evaluation
from sherpa_py.policy.parse import from_meta
from sherpa_py.scaling.choice import Constraints
from sherpa_py.scaling.inputs import Fetched

INTERVAL = 10
THRESHOLDS = {"scale_out_cpu_percentage_threshold": 70, "scale_in_cpu_percentage_threshold": 30}
QUERY = {"target_query": "need", "target_query_value": 1}


def allocation(index, phase=Phase.RUNNING, name=None):
    running = phase is not Phase.PENDING
    task = Task("app", 100, 100, lasting=True, pending=not running, running=running, started_at=0)
    return Allocation(name or f"a{index}", index, "node", phase, 0, (task,))


def evaluate(spec, state, now, count, census, answer=None, pause=None, last_scaled=-float("inf"), **seen):
    """Decides as the daemon would, where a second sample is like the first. `answer` is every query's."""
    inputs = GroupInputs(
        seen=GroupObservation(count, census=census, **seen),
        answers={} if answer is None else dict.fromkeys(spec.queries, answer),
        constraints=Constraints(pause, last_scaled=last_scaled, time_of_day=now),
    )
    decision = decide(spec, inputs, state, now)
    if decision.need == SecondSample():
        inputs, state = replace(inputs, fetched=Fetched(sampled_twice=True)), decision.state
        decision = decide(spec, inputs, state, now)
    assert decision.need is None
    return Evaluation(now, decision.state, Basis(spec, inputs, state, now), decision)


def described(evaluation):
    return GroupLogic().describe(evaluation)


class Timeline:
    def __init__(self, **keys):
        parsed = from_meta(policy(**{"min_count": 1, "cooldown": 0, "warmup": 0, "scale_in_delay": 0} | keys))
        assert parsed.spec, parsed.faults
        self.spec, self.state, self.now = parsed.spec, GroupState(), 0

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
        self.decision, self.state = evaluation.decision.why, evaluation.state
        self.summary = described(evaluation).summary
        self.findings = [found.kind for found in described(evaluation).findings]
        return self.decision.count, self.decision.reason.value

    def change_leader(self):
        self.state = GroupState(stored=self.state.stored)

    @property
    def draining(self):
        return set(self.state.stored.waiting)
