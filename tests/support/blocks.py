"""nomad-autoscaler's policies, in the shape in which Nomad returns them."""

from devcluster.jobs import group, job
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from tests.support.virtual import WEB


def check(name="load", strategy="target-value", settings=None, **keys):
    """By default it reads the Prometheus query of its own name."""
    body = {"source": "prometheus", "query": name, **keys, "strategy": [{strategy: [settings or {}]}]}
    return {name: [body]}


def target_value(name="load", target=10.0, **keys):
    return check(name, "target-value", {"target": target}, **keys)


def threshold(name, settings, **keys):
    return check(name, "threshold", {"within_bounds_trigger": 1.0, **settings}, **keys)


def scaling(*checks, low=1, high=100, enabled=True, **policy):
    return {"Min": low, "Max": high, "Enabled": enabled, "Policy": {"check": list(checks), **policy}}


def shop(block, count=2, meta=None, **more):
    return job("shop", group("web", count, meta, Scaling=block, **more))


def compiled(block, dialect=NO_CONFIG):
    return read_job(shop(block)).block_policies(dialect)[WEB]
