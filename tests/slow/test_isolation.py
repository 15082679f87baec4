"""One job's input harms no other."""

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy


def test_a_time_zone_that_names_a_module_stays_with_its_job(deploy, serve):
    def run(name, **keys):
        return deploy(job(name, group("web", 1, policy(warmup=0, **keys), Update=NO_DEPLOYMENTS)))

    bad = run("bad", schedule_x="cron=0 8 * * *; for=1h; tz=__init__/x; min=3")
    good = run("good", min_count=2)
    sherpa = serve()

    good.wait_for_count(2, timeout=30)
    assert "__init__/x" in sherpa.wait_for_reason("bad", "invalid_policy")["Summary"]
    assert sherpa.get("/v1/system/health")["status"] == "ok"
    assert bad.counts_sent() == []
