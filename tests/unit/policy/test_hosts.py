"""The keys for a group's requests, and what `validate` and `doctor` say of hosts."""

import json

import pytest

from devcluster.jobs import policy, web_service
from sherpa_py.doctor.files import check_file, refuse_shared_hosts
from sherpa_py.doctor.gateways import check_gateways
from sherpa_py.doctor.result import FAULT, OK, WARNING
from sherpa_py.kinds.group.decide.stored import StoredGateway, StoredRoute
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy.parse import from_json, from_meta
from sherpa_py.policy.resolver import MetaPolicies, Resolver
from sherpa_py.store.tables import Tables


def meta(**keys):
    return policy(**{"min_count": 0, "http_host": "shop.example.com", "http_port": "http"} | keys)


@pytest.mark.parametrize(
    ("typed", "hosts"),
    [
        (" Shop.Example.COM. ", ("shop.example.com",)),
        ("a.example.com,b.example.com, a.example.com,", ("a.example.com", "b.example.com")),
        ("bücher.example", ("xn--bcher-kva.example",)),
        ("127.0.0.1", ("127.0.0.1",)),
    ],
)
def test_a_host_is_read_as_a_browser_sends_it_and_survives_the_store(typed, hosts):
    parsed = from_meta(
        meta(http_host=typed, http_quiet_paths="/healthz,/a", http_quiet_agents="Uptime Robot")
    )
    assert parsed.spec.http.hosts == hosts
    assert (parsed.spec.http.quiet_paths, parsed.spec.http.quiet_agents) == (
        ("/healthz", "/a"),
        ("Uptime Robot",),
    )
    assert from_json(parsed.document).spec.http == parsed.spec.http


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"http_host": "https://shop.example.com"}, "with no scheme"),
        ({"http_host": "shop.example.com:8080"}, "with no scheme"),
        ({"http_host": "*.example.com"}, "or wildcard"),
        ({"http_host": "a.example.com b.example.com"}, "write a name"),
        ({"http_host": "a..b"}, "write a name"),
        ({"http_host": ",".join(f"h{number}" for number in range(21))}, "the limit is 20"),
        ({"http_port": ""}, "set both or neither"),
        ({"http_host": "", "http_port": "", "target_concurrency": 5}, "set a host"),
        ({"http_quiet_paths": "healthz"}, "write paths"),
        ({"idle_after": 0}, "at least 1s"),
    ],
)
def test_a_mistake_is_named(keys, fault):
    assert fault in from_meta(meta(**keys)).problem


def test_a_host_a_port_and_a_min_of_0_are_a_whole_policy(tmp_path):
    file = tmp_path / "shop.json"
    file.write_text(json.dumps(web_service("shop", 1, meta())))
    checked = check_file(str(file), strict=True)
    assert (checked.faults, checked.warnings) == ([], [])
    assert from_meta(meta()).spec.cooldown_out == 0


def test_validate_finds_a_port_that_the_group_lacks_and_a_host_that_is_claimed_twice(tmp_path):
    for name, keys in (("shop", {}), ("blog", {}), ("wiki", {"http_port": "htp"})):
        (tmp_path / name).write_text(json.dumps(web_service(name, 1, meta(**keys))))
    shop, again, blog, wiki = files = [
        check_file(str(tmp_path / name)) for name in ("shop", "shop", "blog", "wiki")
    ]
    refuse_shared_hosts(files)
    assert shop.faults == again.faults == []
    assert blog.faults == ['"shop.example.com" is claimed by "web" in shop too; keep one']
    assert 'no such port label; did you mean "http"?' in wiki.faults[0]


def test_doctor_names_the_second_claim_and_a_lack_of_gateways():
    specs = [
        web_service(name, 1, meta()) | {"CreateIndex": index} for index, name in enumerate(("blog", "shop"))
    ]
    jobs = {job.key: job for job in map(read_job, specs)}
    resolver = Resolver([MetaPolicies()])
    policies = {key: resolver.resolve(key, jobs[key.job_key]) for key in resolver.keys(jobs.values())}
    stored = Tables("default")

    def found():
        return [(result.level, result.subject) for result in check_gateways(policies, jobs, stored)]

    assert found() == [(FAULT, "shop:web"), (WARNING, "Gateways")]
    stored.routes["default", "shop", "web"] = StoredRoute(from_meta(meta()).spec.http, 0)
    stored.gateways["@gateways", "0123abcd", ""] = StoredGateway("edge:8080")
    assert found() == [(FAULT, "blog:web"), (OK, "Gateways")]
