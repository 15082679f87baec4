"""For tests of several Sherpa servers behind wires that can be cut."""

import pytest

from benchmarks.faults.cluster import Cluster
from benchmarks.faults.load import Gauges


@pytest.fixture
def cluster(stack, nomad, consul, namespace, consul_path, launch):
    return Cluster(stack, launch, nomad, consul, namespace, consul_path)


@pytest.fixture
def gauges(stack):
    return stack.enter_context(Gauges())
