import json

from devcluster.jobs import WARMUP, Load, group, job, policy
from devcluster.process import wait_until


def test_a_group_beside_one_without_a_policy_goes_in_and_out_again(
    deploy, serve, in_consul, consul, consul_path, namespace, tmp_path
):
    load = Load(tmp_path / "load", demand=0.1)
    meta = policy(
        min_count=1,
        max_count=2,
        cooldown=3,
        warmup=WARMUP,
        scale_in_delay=3,
        scale_out_cpu_percentage_threshold=70,
        scale_in_cpu_percentage_threshold=30,
    )
    shop = deploy(job("shop", group("cache"), group("web", 2, meta, [load.task()])))
    sherpa = serve(**in_consul)

    shop.wait_for_count(1)
    sherpa.wait_for_reason("shop", "at_min")
    load.set(1.8)
    shop.wait_for_count(2)

    assert [(e["PreviousCount"], e["Count"]) for e in shop.scalings()] == [(2, 1), (1, 2)]
    assert shop.count("cache") == 1
    wait_until(
        lambda: sum(key.startswith("state/events/") for key in consul.tree(consul_path)) == 2, "events"
    )
    stored = consul.tree(consul_path)
    latest = json.loads(stored["state/latest-events/shop:web"])
    assert latest["ID"] == shop.scalings()[-1]["Meta"]["sherpa_event_id"]
    assert (latest["Status"], latest["Source"]) == ("Completed", "InternalAutoscaler")
    assert latest["Details"] == {"Count": 1, "Direction": "out"}
    assert latest["Meta"]["nomad-cpu-threshold"] == "70.00"
    assert float(latest["Meta"]["nomad-cpu-value"]) > 70
    in_force = json.loads(stored[f"ext/groups/{namespace}/shop/web"])["Policy"]
    assert (in_force["MinCount"], in_force["MaxCount"]) == (1, 2)
