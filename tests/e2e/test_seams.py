"""A policy source, a metric source and a strategy that the package has never heard of."""

import asyncio
from contextlib import AsyncExitStack

from msgspec import Struct

from devcluster.jobs import group, job
from sherpa_py.cli.server import server
from sherpa_py.cli.settings import read_settings
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Origin, Parsed
from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Role, Rule, Signal, Vote
from sherpa_py.server.run import build
from sherpa_py.server.settings import server_settings
from sherpa_py.support.tasks import first_of
from sherpa_py.web.operating import explanation


class Turnstile:
    visitors = Unknown("the gates are not open yet")

    async def read(self, signal):
        return self.visitors

    async def close(self):
        pass


class OneForEach(Struct, frozen=True):
    limit: float
    role: Role = Role.TARGET

    def vote(self, rule, visitors, at, state):
        need = int(visitors // self.limit)
        return Vote(rule, visitors, wants=None if need == at.count else need, least=need), state

    def explain(self, vote):
        return f", with one guide for each {self.limit}"


class Notebook(dict):
    origin = Origin("notebook", "is written in the notebook", "the notebook", "save it", "tear it out")

    def named(self):
        return list(self)

    def find(self, key, job):
        return self.get(key)


async def test_they_scale_a_real_job_and_explain_themselves(nomad, namespace, deploy, tmp_path):
    shop, key, turnstile = deploy(job("shop", group())), TargetKey(namespace, "shop", "web"), Turnstile()
    rule = Rule("visitors", "the crowd", Signal("turnstile", "inside"), OneForEach(10))
    notebook = Notebook({key: Parsed(GroupSpec(min_count=1, max_count=5, rules=(rule,)))})
    flags = ["--autoscaler-evaluation-interval=0.5", f"--storage-path={tmp_path}/state.db"]
    environ = nomad.client_env | {"NOMAD_NAMESPACE": namespace}
    settings = server_settings(read_settings(server.make_context("server", flags).params, environ))

    async def until_it_says(*texts):
        async with asyncio.timeout(90):
            while not (engine.term and all(text in str(explanation(engine.term, key)) for text in texts)):
                await asyncio.sleep(0.1)

    async def story():
        await until_it_says("written in the notebook", "the crowd is unknown (the gates are not open yet)")
        for turnstile.visitors, way, count in ((30, "out", 3), (20, "in", 2)):
            await until_it_says(
                f"UTC: Scaling {way} from", f"crowd is {turnstile.visitors}, with one guide for each 10"
            )
            assert shop.count() == count

    async with AsyncExitStack() as stack:
        engine = build(settings, stack, {"turnstile": turnstile}, [notebook])
        assert await first_of(story=story(), engine=engine.run()) == "story"
