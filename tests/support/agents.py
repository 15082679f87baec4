"""Agents, and jobs with scaling blocks, on a Nomad with ACLs."""

import pytest

from devcluster.agent import Agent
from devcluster.jobs import NO_DEPLOYMENTS, group, job
from devcluster.nomad import Nomad

SCALE = 'namespace "default" { policy = "scale" }'  # the token that nomad-autoscaler's documentation gives


@pytest.fixture(scope="module")
def guarded(folders):
    with Nomad(folders("nomad"), acl=True) as nomad:
        yield nomad


@pytest.fixture
def start_agent(guarded, stack, tmp_path):
    agents = []

    def start(config, *flags, **env):
        agents.append(Agent(tmp_path / f"agent{len(agents)}", config, *flags, env=env))
        return stack.enter_context(agents[-1])

    yield start
    for agent in agents:
        agent.stop()
        print(f"--- {agent.folder.name}\n{agent.log[-20000:]}")
    guarded.purge_all("default")
    assert not any("Traceback" in agent.log for agent in agents)


def nomad_block(nomad, token):
    return f'nomad {{\n  address = "{nomad.url}"\n  token = "{token}"\n}}\n'


def following(name, source, query, cooldown="1s"):
    """A job whose count is its query's value."""
    check = {"source": source, "query": query, "strategy": [{"pass-through": [{}]}]}
    policy = {"evaluation_interval": "1s", "cooldown": cooldown, "check": [{"load": [check]}]}
    scaling = {"Min": 1, "Max": 9, "Enabled": True, "Policy": policy}
    return job(name, group(Scaling=scaling, Update=NO_DEPLOYMENTS))
