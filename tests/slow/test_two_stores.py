"""Two servers with a state file each, on one real Nomad."""

from devcluster.jobs import group, job, policy
from devcluster.process import wait_until


def test_both_say_that_the_other_scales_the_job_and_a_restart_alone_says_nothing(deploy, serve):
    shop = deploy(job("shop", group("web", 1, policy(min_count=1, max_count=5, cooldown=0))))
    servers = serve(), serve()
    for server in servers:
        server.wait_for_evaluations("shop", 1)
    for count, server in enumerate(servers, 2):
        wait_until(lambda s=server: s.request("POST", "/v1/scale/out/shop/web?count=1").ok, "the scaling")
        shop.wait_until_settled()
        assert shop.count() == count
    for count, server in zip((3, 2), servers, strict=True):
        (finding,) = wait_until(lambda s=server: s.status("shop")["Findings"], "the finding")
        assert f'another store scaled this job\'s group "web" to {count}' in finding
        assert 'kind="another_server"' in server.metrics()

    for server in servers:
        server.stop()
    servers[0].start()
    servers[0].wait_for_evaluations("shop", 2)
    assert servers[0].status("shop")["Findings"] == []
