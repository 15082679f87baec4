"""`sherpa sizes` on a real server, as on the first day: there is no policy, and no history."""

import json

from devcluster.jobs import group, job, task
from devcluster.process import wait_until


def test_an_oversized_task_is_found_and_resized_only_when_that_is_asked_for(deploy, serve, nomad, namespace):
    deploy(job("apply", group("web", 2, None, [task(memory=640)]))).wait_for_deployment("successful")
    sherpa = serve()
    assert "`sherpa sizes`" in sherpa.cli("status").stdout

    def in_nomad():
        (web,) = nomad.call("GET", "/v1/job/apply", namespace=namespace)["TaskGroups"]
        return web["Count"], web["Tasks"][0]["Resources"]["MemoryMB"]

    wait_until(lambda: '"provisional"' in sherpa.request("GET", "/v1/sizes").text, "a provisional figure")
    (found,) = json.loads(sherpa.cli("sizes", "--format", "json", "--memory-price", "1024").stdout)["Tasks"]
    lower = found["Provisional"]["MemoryMB"]
    assert found["SavedMoney"] == found["SavedMemoryMB"] == 2 * (640 - lower)
    assert f"memory = 640 # provisionally {lower}" in sherpa.cli("sizes", "--", "apply").stdout
    mistyped = sherpa.cli("sizes", "aply")
    assert (mistyped.returncode, 'did you mean "apply"' in mistyped.stderr) == (70, True)

    too_early = sherpa.cli("sizes", "apply", "apply", "--yes")
    assert (too_early.returncode, "--provisional" in too_early.stdout) == (0, True)
    assert in_nomad() == (2, 640)

    applied = sherpa.cli("sizes", "apply", "apply", "--provisional", "--yes", "--reason", "a review")
    assert (applied.returncode, in_nomad()) == (0, (2, lower)), applied.stderr
    assert "a review" in sherpa.cli("audit").stdout
    sherpa.wait_for_reason("apply", "steady", "@sizes")
    status = sherpa.cli("status").stdout
    assert status.splitlines()[1].split()[:6] == ["apply:@sizes", "-", "-", "-", "-", "-"]
    assert "`sherpa sizes`" in status
    event_id = applied.stdout.partition("\nID")[2].split()[1]
    event = sherpa.cli("scale", "status", event_id).stdout
    assert ("The action set no count: resizing" in event, "sherpa_" in event) == (True, False)
