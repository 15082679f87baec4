"""A real server's record, from `sherpa explain --record` to `sherpa replay`."""

import html
import json
import re

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from devcluster.sherpa import run_cli


def test_an_actions_record_is_saved_and_replayed_with_no_server(nomad, namespace, serve, tmp_path):
    name = "shop/größe"
    groups = [
        group(one, 0, policy(min_count=low), Update=NO_DEPLOYMENTS) for one, low in (("web", 1), ("idle", 0))
    ]
    nomad.run(job(name, *groups), namespace)
    sherpa = serve("--ui")

    def saved(*options):
        return sherpa.cli("explain", name, "--namespace", namespace, "--record", *options)

    wait_until(lambda: saved().returncode == 0, "the action")
    action = tmp_path / "action.json"
    action.write_text(saved().stdout, encoding="utf-16")
    assert "has not scaled it" in saved("--group-name=idle").stderr
    assert "write action, change, latest" in saved("--which=all").stderr
    listed = sherpa.cli("explain", name, "--list-records").stdout
    assert re.search(r"web +action +below_floor", listed)

    explained = sherpa.cli("explain", name, "--group-name=idle").stdout
    latest = tmp_path / "latest.json"
    latest.write_text(saved("--group-name=idle", "--which=latest").stdout)

    page = sherpa.request("GET", "/ui/group", params={"job": name, "group": "web"}).text
    links = re.findall(r'href="(/v1/record/[^"]+)"', page)
    downloads = [sherpa.get(html.unescape(link)) for link in links]
    assert [download["Occasion"] for download in downloads] == ["latest", "action"]

    sherpa.stop()
    assert run_cli("replay", str(latest)).stdout.startswith(explained.partition("  Last actions")[0])
    result = json.loads(run_cli("replay", str(action), "--set", "min_count=3", "--format=json").stdout)
    assert (result["Job"], result["Differences"]) == (name, [])
    assert (result["Replayed"]["Count"], result["WithSettings"]["Count"]) == (1, 3)
