"""One group, taken through the pure decision function an evaluation at a time."""

from devcluster.jobs import policy
from sherpa_py.decide.census import Allocation, Phase, Sample, Task, TaskSample, take_census
from sherpa_py.decide.decision import decide
from sherpa_py.decide.model import Evaluation, Memory, Snapshot
from sherpa_py.decide.wording import findings, summary
from sherpa_py.policy.parse import from_meta

INTERVAL = 10
THRESHOLDS = {"scale_out_cpu_percentage_threshold": 70, "scale_in_cpu_percentage_threshold": 30}
QUERY = {"target_query": "need", "target_query_value": 1}


def allocation(index, phase=Phase.RUNNING, name=None):
    running = phase is not Phase.PENDING
    task = Task("app", 100, 100, lasting=True, pending=not running, running=running, started_at=0)
    return Allocation(name or f"a{index}", index, "node", phase, 0, (task,))


class Timeline:
    def __init__(self, **keys):
        parsed = from_meta(policy(**{"min_count": 1, "cooldown": 0, "warmup": 0, "scale_in_delay": 0} | keys))
        assert parsed.policy, parsed.faults
        self.policy, self.memory, self.now = parsed.policy, Memory(), 0

    def step(self, count, cpu=(), need=None, allocations=None, after=INTERVAL, **facts):
        """`cpu` holds each index's percentage, or None for silence. `facts` go into the snapshot."""
        self.now += after
        allocations = list(map(allocation, range(count))) if allocations is None else allocations
        samples = {
            f"a{index}": Sample({"app": TaskSample(percent, 10, self.now)})
            for index, percent in enumerate(cpu)
            if percent is not None
        }
        census, _ = take_census(self.policy, allocations, samples, {}, self.now)
        snapshot = Snapshot(count, census, {} if need is None else {"need": need}, **facts)
        self.decision, self.memory = decide(self.policy, snapshot, self.memory, self.now)
        evaluation = Evaluation(self.now, self.decision, self.memory, self.policy, snapshot)
        self.summary, self.findings = summary(evaluation), [found.kind for found in findings(evaluation)]
        return self.decision.count, self.decision.reason.value

    def change_leader(self):
        self.memory = Memory(kept=self.memory.kept)

    @property
    def draining(self):
        return set(self.memory.kept.waiting)
