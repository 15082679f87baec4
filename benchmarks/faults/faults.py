"""The kinds of fault, and the seeded order in which they are dealt."""

import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from benchmarks.faults.cluster import PATIENCE, Cluster, Replica
from benchmarks.faults.surroundings import SURROUNDINGS
from benchmarks.faults.traffic import MOVING, QUICK, Traffic
from benchmarks.faults.wires import Step, Trap
from devcluster.process import Process, wait_until

OUTAGE = 12  # longer than the lease, and than any call's time limit


@dataclass(frozen=True)
class Fault:
    kind: str
    step: Step | None  # None: at any moment, for a fault in the surroundings or to time the takeover
    job: str = ""
    late: bool = False  # the held message arrives only once scaling has resumed
    harsh: bool = False  # a cut is silent, an agent stays down past the lease, or a jump is of a month

    @property
    def timed(self) -> bool:
        return not self.step and self.kind in KINDS

    def __str__(self) -> str:
        if not self.step:
            return f"{self.kind}{', timed' * self.timed}{', harsh' * self.harsh}"
        return f"{self.kind} at {self.step} of {self.job}{', late' * self.late}{', harsh' * self.harsh}"


@dataclass
class Scene:
    fault: Fault
    cluster: Cluster
    traffic: Traffic
    victim: Replica
    trap: Trap | None
    takeover: float | None = None

    def pass_on(self) -> None:
        if self.trap and not self.fault.late:
            self.trap.let_go()

    def hand_over(self, number: int) -> None:
        began = time.monotonic()
        self.victim.sherpa.send(number)
        if self.trap:
            time.sleep(0.2)  # the signal must arrive before the held message does
        self.pass_on()
        self.cluster.leader(besides=self.victim)
        self.takeover = time.monotonic() - began


# Scaling must resume at each `yield`, which for a lost leader is before it comes back.


def _end(scene: Scene, number: int) -> Iterator[None]:
    scene.hand_over(number)
    yield
    wait_until(lambda: not scene.victim.sherpa.running, "the old leader to exit", PATIENCE)
    scene.victim.sherpa.start()


def _suspend(scene: Scene) -> Iterator[None]:
    scene.hand_over(signal.SIGSTOP)
    yield
    scene.victim.sherpa.send(signal.SIGCONT)


def _cut_consul(scene: Scene) -> Iterator[None]:
    scene.victim.consul.cut(scene.fault.harsh)
    scene.pass_on()
    scene.cluster.leader(besides=scene.victim)
    yield
    scene.victim.consul.mend()


def _cut_nomad(scene: Scene) -> Iterator[None]:
    scene.victim.nomad.cut(scene.fault.harsh)
    scene.pass_on()
    time.sleep(OUTAGE)
    scene.victim.nomad.mend()
    yield


def _drop(scene: Scene) -> Iterator[None]:
    assert scene.trap
    scene.trap.drop()
    yield


def _delay(scene: Scene) -> Iterator[None]:
    time.sleep(OUTAGE)
    scene.pass_on()
    yield


def _restart(scene: Scene, agent: Process | None) -> Iterator[None]:
    assert agent
    agent.stop(signal.SIGKILL)
    time.sleep(OUTAGE * scene.fault.harsh)
    agent.start()
    scene.pass_on()
    yield


def _release(scene: Scene) -> Iterator[None]:
    scene.traffic.release(scene.fault.job)
    scene.pass_on()
    yield


KINDS: dict[str, Callable[[Scene], Iterator[None]]] = {
    "kill": lambda scene: _end(scene, signal.SIGKILL),
    "restart": lambda scene: _end(scene, signal.SIGTERM),
    "suspend": _suspend,
    "cut-consul": _cut_consul,
    "cut-nomad": _cut_nomad,
    "drop": _drop,
    "delay": _delay,
    "restart-consul": lambda scene: _restart(scene, scene.cluster.consul),
    "restart-nomad": lambda scene: _restart(scene, scene.cluster.nomad),
    "release": _release,
}


def deal(seed: int, number: int, kinds: Sequence[str], steps: Sequence[Step]) -> list[Fault]:
    """Every kind comes at every step, or once if it has none, before any comes again."""
    chance = random.Random(seed)
    deck = [(kind, step) for kind in kinds for step in (steps if kind in KINDS else [None])]
    pairs: list[tuple[str, Step | None]] = []
    while deck and len(pairs) < number:
        pairs += chance.sample(deck, len(deck))
    jobs = [*MOVING, *QUICK]
    return [
        Fault(kind, step, chance.choice(jobs), chance.random() < 0.5, chance.random() < 0.5)
        for kind, step in pairs[:number]
    ]


def inject(fault: Fault, cluster: Cluster, traffic: Traffic) -> float | None:
    """Returns the seconds that a takeover took. Raises TimeoutError if the cluster does not recover."""
    if fault.kind in SURROUNDINGS:
        SURROUNDINGS[fault.kind](cluster, traffic, fault.harsh)
        traffic.wait_for_steps(*QUICK, timeout=PATIENCE)
        return None
    trap = cluster.set_trap(fault.step, fault.job) if fault.step else None
    victim = cluster.caught_by(trap, PATIENCE) if trap else cluster.leader()
    scene = Scene(fault, cluster, traffic, victim, trap)
    under_way: AbstractContextManager[None] = contextmanager(KINDS[fault.kind])(scene)
    with under_way:
        traffic.wait_for_steps(*QUICK, timeout=PATIENCE)
    if trap:
        trap.let_go()

    def agreed() -> bool:
        return {replica.known_leader() for replica in cluster.replicas} == {cluster.leader().sherpa.url}

    wait_until(agreed, "every server to know the leader", PATIENCE)
    return scene.takeover
