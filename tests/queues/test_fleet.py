"""A thousand groups on one Redis."""

import signal

from redis import Redis as Client

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from devcluster.redis import PASSWORD, Redis
from sherpa_py.signals.redis_reader import MOST_CONNECTIONS
from tests.support.sources import apm

JOBS = 50
GROUPS_IN_A_JOB = 20
GROUPS = JOBS * GROUPS_IN_A_JOB


def sleeping(name, source, key):
    meta = policy(min_count=0, target_query=key, target_query_source=source, target_query_value=10)
    return group(name, 0, meta, Update=NO_DEPLOYMENTS)


def test_a_thousand_groups_share_a_few_connections_and_their_hung_source_delays_no_other(
    stack, folders, nomad, namespace, redis, name, serve_with
):
    crowded = stack.enter_context(Redis(folders("redis")))
    watcher = stack.enter_context(Client(host="127.0.0.1", port=crowded.port, password=PASSWORD))
    for number in range(JOBS):
        groups = [sleeping(f"g{n}", "crowded", f"jobs:{number}:{n}") for n in range(GROUPS_IN_A_JOB)]
        nomad.run(job(f"many{number}", *groups), namespace)
    other = nomad.run(job("other", sleeping("web", "redis", name)), namespace)
    blocks = apm("redis", "crowded", address=crowded.address) + apm("redis", address=redis.address)
    connections_before = watcher.info()["total_connections_received"]

    sherpa = serve_with(blocks, REDISCLI_AUTH=PASSWORD, SHERPA_AUTOSCALER_EVALUATION_INTERVAL="3")

    def reads():
        return watcher.info("commandstats").get("cmdstat_llen", {}).get("calls", 0)

    def rows():
        return [row for row in sherpa.get("/v1/status")["Groups"] if row["Job"] != "other"]

    def blind():
        return sum(row["Reason"] == "no_data" for row in rows())

    def all_are_read():
        return sum(row["Reason"] == "steady" for row in rows()) == GROUPS

    wait_until(lambda: reads() >= 2 * GROUPS, "two reads for each group")
    wait_until(all_are_read, "every group to have its figure", every=1)
    connections = watcher.info()["total_connections_received"] - connections_before
    print(f"{reads()} reads over {connections} connections")
    assert 1 <= connections <= MOST_CONNECTIONS

    crowded.send(signal.SIGSTOP)
    wait_until(lambda: blind() > GROUPS / 2, "the hang to show", every=1)
    redis.call("RPUSH", name, "a")
    other.wait_for_count(1)
    evaluations = {("other", "web"): set(), ("many0", "g0"): set()}

    def other_has_had_six():
        for (job_id, group_name), times in evaluations.items():
            times.add(sherpa.status(job_id, group_name)["EvaluatedAt"])
        return len(evaluations["other", "web"]) >= 6

    wait_until(other_has_had_six, "the other group's evaluations", every=0.5)
    # Had it waited for the hung source, it would have had no more evaluations than a group on that.
    assert len(evaluations["many0", "g0"]) < 6

    crowded.send(signal.SIGCONT)
    wait_until(all_are_read, "every group to recover", every=1)
    wait_until(
        lambda: watcher.info()["connected_clients"] <= MOST_CONNECTIONS + 1, "no connection to be left"
    )
