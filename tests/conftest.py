"""Real agents. Each test worker starts one Nomad and one Consul, and each test gets its own part of them."""

import shutil
import tempfile
import uuid
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

from devcluster.consul import Consul
from devcluster.nomad import Nomad
from devcluster.sherpa import Sherpa

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def folders():
    """Makes folders for agents. Their paths are short, since Nomad puts Unix sockets in them."""
    root = Path(tempfile.mkdtemp(prefix="sherpa-")).resolve()
    root.chmod(0o755)
    numbers = count()
    yield lambda name: root / f"{name}{next(numbers)}"
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture(scope="session")
def nomad(folders):
    with Nomad(folders("nomad")) as agent:
        yield agent


@pytest.fixture(scope="session")
def consul(folders):
    with Consul(folders("consul")) as agent:
        yield agent


@pytest.fixture
def stack():
    with ExitStack() as entered:
        yield entered


@pytest.fixture
def namespace(nomad):
    name = f"test-{uuid.uuid4().hex[:8]}"
    nomad.create_namespace(name)
    yield name
    nomad.purge_all(name)


@pytest.fixture
def deploy(nomad, namespace):
    """Runs a job in the test's namespace, and waits until it has settled."""
    return lambda spec: nomad.run(spec, namespace).wait_until_settled()


@pytest.fixture
def launch(stack, tmp_path):
    """Starts a Sherpa server with these variables. Its log is shown on failure, and holds no traceback."""
    servers = []

    def start(env, *flags, **options):
        servers.append(Sherpa(tmp_path / f"sherpa{len(servers)}", env, *flags, **options))
        return stack.enter_context(servers[-1])

    yield start
    for server in servers:
        server.stop()
        print(f"--- {server.folder.name}\n{server.log[-20000:]}")
    assert not any("Traceback" in server.log for server in servers)


@pytest.fixture
def serve(nomad, namespace, launch):
    """Starts a Sherpa server for the test's namespace."""
    return lambda *flags, **env: launch({**nomad.client_env, "NOMAD_NAMESPACE": namespace, **env}, *flags)


@pytest.fixture
def consul_path():
    return f"sherpa-{uuid.uuid4().hex[:8]}/"


@pytest.fixture
def in_consul(consul, consul_path):
    """The variables that put a server's state under the test's own path in Consul."""
    enabled = {"SHERPA_STORAGE_CONSUL_ENABLED": "true", "SHERPA_STORAGE_CONSUL_PATH": consul_path}
    return consul.client_env | enabled
