"""Seeded histories of a pool, through the whole engine in virtual time, and what must hold in each.

For half an hour the load changes, and faults come and go in the provider, the nodes and the leader. Then the
faults stop, though what they broke stays broken. `run` raises `BrokenPromiseError` unless:

- no instance is ended while it runs work, even if it is cut off from Nomad, unless it must make way: its
  node has been down for `join_timeout`, the max is filled, and no more go than there are ready nodes;
- no call of ours takes the ready nodes under the min;
- the pool has the right size within `SETTLES_WITHIN` of the faults' end;
- work waits, or an empty node stays, only for so long without the pool being troubled, with a remedy.
"""

import asyncio
import random
from collections import Counter
from math import ceil, inf

from structlog.testing import capture_logs

from sherpa_py.kinds.providers import ProviderError
from sherpa_py.nomad.model import NomadError
from sherpa_py.reporting.remedies import remedies
from tests.support.fake_pool import FIT, SIZE, WORKERS, FakePool, at_percent, pool_policy, work
from tests.support.virtual import World

MINUTE = 60
STEP = 30  # and most histories' interval
FAULTS_LAST = 30 * MINUTE
SETTLES_WITHIN = 60 * MINUTE
FIT_JOIN_TIMEOUT, PERCENT_JOIN_TIMEOUT = 5 * MINUTE, 15 * MINUTE
UNNEEDED_FOR, DRAIN_DEADLINE = MINUTE, 2 * MINUTE
IDLE_IN_SILENCE = UNNEEDED_FOR + DRAIN_DEADLINE + 5 * MINUTE
SLACK = 3 * STEP  # for an evaluation to see the start, and another the end
MEMORY, PER_NODE, TARGET = 3000, 2, 50


class BrokenPromiseError(AssertionError):
    def __init__(self, promise, history):
        super().__init__("\n".join([f"{promise}, with the seed {history.seed}:", *history.diary]))
        self.promise = promise


class History:
    def __init__(self, seed):
        self.seed, self.dice, self.diary = seed, random.Random(seed), []
        self.fit = self.dice.random() < 0.75
        self.least = self.dice.choice([0, 0, 1, 2, 3])
        self.most = self.least + self.dice.choice([2, 3, 8])
        self.world = World([])
        self.began = self.world.now()
        self.pool = FakePool(self.world, self._policy())
        self.pool.before, self.pool.after = self._before_call, self._after_call
        self.pool.refuses = lambda load, node: node in self.bad
        self.bad = set()  # nodes that take no work
        self.faults = {}  # by name, when it ends and how
        self.failing = {}  # by a call's verb, the share of them that fail, and whether after taking effect
        self.join_timeout = FIT_JOIN_TIMEOUT if self.fit else PERCENT_JOIN_TIMEOUT
        self.down_since = {}  # by node
        self.leaders = 1
        self.lie = None  # how many instances the status admits to
        self.making_way = set()  # the nodes that the call under way may end with their work
        self.ready_before = 0
        self.under_min = False
        self.silent = Counter()  # by what waits, for how long it has without a word
        self.newest = {}  # by group, its newest allocation
        self.last_said = ""

    def _policy(self):
        if self.fit:
            settings = f"unneeded_for = {UNNEEDED_FOR}\n join_timeout = {FIT_JOIN_TIMEOUT}"
            checks = FIT % f"{settings}\n allow_disruption = true"
        else:
            checks = f'cooldown = "1m"\n{at_percent(TARGET)}'
        interval = self.dice.choice([10, STEP, STEP, STEP])
        checks = f'evaluation_interval = "{interval}s"\n{checks}'
        self.note(
            f"{'fit' if self.fit else 'a percentage'}, from {self.least} to {self.most}, each {interval}"
        )
        return pool_policy(
            checks, f"node_drain_deadline = {DRAIN_DEADLINE}", least=self.least, most=self.most
        )

    def note(self, text):
        self.diary.append(f"{self.world.now() - self.began:6.0f} {text}")

    async def run(self):
        with capture_logs() as logs:
            await self._run()
        self._expect(not any(line.get("exc_info") for line in logs), "an evaluation failed")

    async def _run(self):
        random.seed(self.seed)  # the jitter of the engine's pauses
        self.pool.boot = self.boot = self.dice.choice([20, 60, 150])
        for _ in range(self.dice.randint(0, self.most)):
            self.pool.add()
        self._change_load()
        await self.world.start(interval=STEP)
        try:
            for _ in range(FAULTS_LAST // STEP):
                await self._stir()
                await self._step()
            self._end_faults(inf)
            await self._maybe_close_the_cloud()
            await self._settle()
        finally:
            await self.world.stop()

    async def _maybe_close_the_cloud(self):
        """It never launches another instance, but the work goes too, after a last peak."""
        if self.dice.random() < 0.2 and len(self.pool.ready()) >= max(self.least, 1):
            self.pool.capacity = 0
            self.set_load(a=self.most, b=self.most)
            await self._step()
            self.set_load(a=0, b=0)

    async def _settle(self):
        right_for = 0
        for step in range(SETTLES_WITHIN // STEP + 4):
            await self._step()
            right_for = right_for + 1 if self._has_right_size() else 0
            if right_for == 4:
                self.settled_in = (step - 2) * STEP
                return
        self.note(f"{self.pool.desired} {self.pool.instances} {self.world.explain(WORKERS)['Explanation']}")
        self._expect(False, "it did not reach the right size")

    async def _step(self):
        await asyncio.sleep(STEP)
        self.pool.step()
        report = self.world.term.report(WORKERS)
        if (said := f"{report.reason} {[finding.kind for finding in report.findings]}") != self.last_said:
            self.last_said = said
            self.note(f"  {said} {report.summary}")
        self._expect(not self.pool.killed, "a node was ended with its work")
        self._expect(not self.under_min, "the nodes fell under the min")
        self._watch_for_silence(report)

    def _expect(self, holds, otherwise):
        if not holds:
            raise BrokenPromiseError(otherwise, self)

    def _empty_nodes(self):
        busy = {allocation.node for allocation in self.pool.allocations.values()}
        return [name for name in self.pool.ready() if name not in busy]

    def _watch_for_silence(self, report):
        limits = {}
        for load in self.pool.work.values():
            newest = max((allocation.created for allocation in self.pool.of(load)), default=0)
            if load.queued and newest <= self.newest.get(load.name, 0):
                limits[load.name] = self.join_timeout
            self.newest[load.name] = max(newest, self.newest.get(load.name, 0))
        if len(self.pool.ready()) > (self.least if self.fit else self._enough()):
            limits |= dict.fromkeys(self._empty_nodes(), IDLE_IN_SILENCE)
        silence = 0 if report.troubled and remedies(report) else STEP
        self.silent = Counter({name: self.silent[name] + silence for name in limits})
        for name, limit in limits.items():
            self._expect(not silence or self.silent[name] <= limit + SLACK, "something waited in silence")

    def _has_right_size(self):
        pool, ready = self.pool, self.pool.ready()
        if any(load.queued for load in pool.work.values()) or pool.closed() or pool.unfilled:
            return False
        if len(ready) < self.least or pool.desired > self.most:
            return False
        findings = self.world.findings(WORKERS)
        if not all(self._may_stay(name, findings) for name in pool.instances if name not in ready):
            return False
        return len(ready) <= self._enough()

    def _may_stay(self, instance, findings):
        """One without a ready node may stay while its place is not needed, but not in silence."""
        if instance in self.down_since:
            return "node_down" in findings
        # A leader that finds a node initializing can't know who ordered it.
        return self.leaders > 1 and instance in self.pool.nodes and "not_joined" in findings

    def _enough(self):
        """The most nodes that the policy has a use for."""
        allocations = sum(load.count for load in self.pool.work.values())
        if self.fit:
            return max(self.least, ceil(allocations / PER_NODE))
        return max(self.least, ceil(allocations * MEMORY / SIZE.memory * 100 / TARGET), 1)

    def _before_call(self, call):
        self.ready_before = len(self.pool.ready())
        self.making_way = self._may_make_way(call)
        if call == "status":
            self._maybe_lie()
        self._maybe_fail(call, afterwards=False)

    def _may_make_way(self, call):
        verb, *names = call.split()
        is_full = len(self.pool.instances) >= self.most or self.pool.lag
        if verb != "remove" or not is_full or len(names) > max(self.ready_before, 1):
            return set()
        long_ago = self.world.now() - self.join_timeout
        return {name for name in names if self.down_since.get(name, inf) <= long_ago}

    def _maybe_lie(self):
        """It lies only while Nomad has more nodes up, or just down, than it admits to. No other lie shows."""
        pool = self.pool
        pool.told = {name: value for name, value in pool.told.items() if name not in ("desired", "instances")}
        if self.lie is None:
            return
        nodes = [pool.nodes[name] for name in pool.instances if name in pool.nodes]
        lately = self.world.now() - MINUTE
        shown = [node for node in nodes if node.eligible and self.down_since.get(node.id, inf) > lately]
        if len(shown) > self.lie:
            pool.told |= {"desired": self.lie, "instances": tuple(pool.instances)[: self.lie]}

    def _after_call(self, call):
        if call.startswith(("resize", "remove")):
            self.note(f"    {call}")
            self.pool.killed = [a for a in self.pool.killed if a.node not in self.making_way]
            self.under_min |= len(self.pool.ready()) < min(self.ready_before, self.least)
        self._maybe_fail(call, afterwards=True)

    def _maybe_fail(self, call, afterwards):
        verb = call.split()[0]
        share, when = self.failing.get(verb, (0, None))
        if when == afterwards and self.dice.random() < share:
            if verb in ("status", "resize", "remove"):
                raise ProviderError("it broke", refused=not afterwards and self.dice.random() < 0.5)
            raise NomadError("it broke", 500)

    async def _stir(self):
        self._end_faults(self.world.now())
        if self.dice.random() < (0.7 if self.pool.lag else 0.15):  # a lag only shows while much changes
            self._change_load()
        if self.dice.random() < 0.01:
            self.note("a new leader")
            self.leaders += 1
            await self.world.stop()
            await self.world.start(interval=STEP)
            self.silent.clear()
        if self.dice.random() < 0.12:
            name = self.dice.choice(sorted(FAULTS))
            if name not in self.faults and (mend := FAULTS[name](self)):
                lasts = self.dice.choice([1, 3, 10, 25]) * MINUTE
                self.faults[name] = self.world.now() + lasts, mend
                self.note(f"{name} for {lasts}")

    def _end_faults(self, now):
        for name, (ends, mend) in list(self.faults.items()):
            if ends <= now:
                del self.faults[name]
                mend()

    def _change_load(self):
        """The two groups together always fit in the max."""
        number = self.dice.choice(
            [0, self.dice.randint(0, self.most), self.dice.randint(0, self.most), self.most]
        )
        self.set_load(**{self.dice.choice("ab"): number})

    def set_load(self, **counts):
        for name, number in counts.items():
            self.pool.run(work(name, 100, MEMORY, number))
            self.note(f"{name} has {number}")

    def setting(self, name, value):
        """Sets one of the fake's faults, and returns what ends it."""
        before = getattr(self.pool, name)
        setattr(self.pool, name, value)
        return lambda: setattr(self.pool, name, before)

    def telling(self, **fields):
        self.pool.told = self.pool.told | fields

        def mend():
            self.pool.told = {name: value for name, value in self.pool.told.items() if name not in fields}

        return mend

    def calls_fail(self, *verbs):
        how = self.dice.choice([0.05, 0.5, 1]), self.dice.random() < 0.3
        self.failing.update(dict.fromkeys(verbs, how))
        return lambda: self.failing.update(dict.fromkeys(verbs, (0, None)))

    def cut_off(self, names, status):
        for name in names:
            self.pool.cut_off(name, status)
            if status == "down":
                self.down_since[name] = self.world.now()
        self.note(f"{status}: {names}")

    def any_node(self):
        return self.dice.choice(self.pool.ready() or [None])


def _lags(history):
    """It does so as the load peaks, when the most is ordered."""
    history.set_load(a=history.most, b=history.most)
    return history.setting("lag", history.dice.choice([30, 100]))


def _lies(history):
    """It admits to none of its instances, or only to some."""
    history.lie = history.dice.choice([0, history.dice.randint(0, history.most)])
    return lambda: setattr(history, "lie", None)


def _cuts_off(history, most, status):
    """In the end the nodes come back, or are down for good."""
    pool, ready = history.pool, history.pool.ready()
    if not ready:
        return None
    names = history.dice.sample(ready, min(most, len(ready)))
    history.cut_off(names, status)
    for_good = history.dice.random() < (0.6 if most == 1 else 0.2)

    def mend():
        left = [name for name in names if name in pool.instances]
        if for_good:
            history.cut_off([name for name in left if name not in history.down_since], "down")
            return
        for name in left:
            pool.reconnect(name)
            history.down_since.pop(name, None)

    return mend


def _partitions(history, status):
    return _cuts_off(history, history.dice.choice([2, 3, history.most]), status)


def _loses_an_instance(history):
    if name := history.any_node():
        history.pool.lose(name)
        history.note(f"{name} is lost")


def _has_a_bad_node(history):
    if history.fit and not history.bad and (empty := history._empty_nodes()):
        history.bad.add(empty[0])
        history.note(f"{empty[0]} is bad")


FAULTS = {
    "lags": _lags,
    "lies": _lies,
    "is deaf": lambda history: history.setting("deaf", True),
    "is unready": lambda history: history.telling(unready="it is busy"),
    "clamps": lambda history: history.setting("limit", history.dice.randint(0, history.most)),
    "has no capacity": lambda history: history.setting("capacity", history.dice.randint(0, history.most)),
    "status fails": lambda history: history.calls_fail("status"),
    "writes fail": lambda history: history.calls_fail("resize", "remove"),
    "Nomad fails": lambda history: history.calls_fail("cluster", "close", "drain", "reopen"),
    "loses an instance": _loses_an_instance,
    "instances never join": lambda history: history.setting("boot", inf),
    "nodes stay initializing": lambda history: history.setting("joins_as", {"status": "initializing"}),
    "a node goes down": lambda history: _cuts_off(history, 1, "down"),
    "nodes are cut off": lambda history: _partitions(history, "down"),
    "nodes are disconnected": lambda history: _partitions(history, "disconnected"),
    "a node is bad": _has_a_bad_node,
    "a drain is stuck": lambda history: history.setting("stuck", {history.any_node()}),
}
