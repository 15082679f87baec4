"""On each real store: the chart, the report and a simulation, through a change of leader and a restart."""

import json
import signal
import time

import pytest
from msgspec.structs import replace

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from devcluster.sherpa import run_cli
from sherpa_py.model.history import HOUR
from tests.support.defaults import defaults
from tests.support.histories import daily_slots, import_history


@pytest.fixture(params=["sqlite", "consul", "nomad"])
def storage(request, nomad, namespace, tmp_path):
    env = {**nomad.client_env, "NOMAD_NAMESPACE": namespace, "SHERPA_UI": "true"}
    if request.param == "consul":
        return env | request.getfixturevalue("in_consul")
    if request.param == "nomad":
        return env | {"SHERPA_STORAGE_NOMAD_ENABLED": "true"}
    return env | {"SHERPA_STORAGE_PATH": str(tmp_path / "state.db")}


def reported(server):
    """The job's row, once the server leads and has read the history."""

    def row():
        result = server.cli("report", "--since", "14d", "--format", "json")
        return result.returncode == 0 and json.loads(result.stdout)["Groups"][0]

    wait_until(server.leads, "a leader")
    return wait_until(row, "the report")


def journal_pages(storage):
    values = json.loads(run_cli("store", "export", "-", env=storage).stdout)["Values"]
    return {key for key in values if key.startswith("ext/journal/")}


def test_the_days_before_and_the_last_minutes_outlast_every_server(storage, deploy, launch, tmp_path):
    slots = daily_slots(time.time() - HOUR, days=9)
    outs = sum(slot.scale_outs for slot in slots)
    hours = sum(slot.count_seconds for slot in slots) / HOUR
    import_history(storage, slots, tmp_path)
    meta = policy(min_count=2, max_count=8, target_cpu_percentage=70)
    deploy(job("shop", group("web", 1, meta, Update=NO_DEPLOYMENTS)))
    first = launch(storage)
    wait_until(lambda: reported(first)["ScaleOuts"] == outs + 1, "the scaling to the min")

    # The next page may still lack the scaling, so the leader is killed after two.
    for _ in range(2):
        known = journal_pages(storage)
        wait_until(lambda known=known: journal_pages(storage) - known, "a page of the journal")
    standby = None if "SHERPA_STORAGE_PATH" in storage else launch(storage)
    first.stop(signal.SIGKILL)
    second = standby or launch(storage)
    assert reported(second)["ScaleOuts"] == outs + 1
    second.wait_for_evaluations("shop", 2)
    covered = reported(second)["CoveredSeconds"]
    second.stop()

    third = launch(storage)
    row = reported(third)
    assert (row["Peak"], row["ScaleOuts"]) == (8, outs + 1)
    assert row["CoveredSeconds"] >= covered - 1 and hours < row["UsedHours"] < hours + 1
    page = third.request("GET", "/ui/group?job=shop&range=14d").text
    assert time.strftime("since %b %d %H:%M UTC", time.gmtime(slots[0].start)) in page


def test_a_jobs_own_history_is_replayed_under_its_policy_and_under_another(
    nomad, namespace, deploy, launch, tmp_path
):
    storage = {**nomad.client_env, "NOMAD_NAMESPACE": namespace, "SHERPA_STORAGE_PATH": str(tmp_path / "db")}
    import_history(storage, daily_slots(time.time(), days=1), tmp_path)
    deploy(job("shop", group("web", 2, policy(min_count=2, max_count=20, target_cpu_percentage=70))))
    server = launch(storage)
    reported(server)
    server.wait_for_evaluations("shop", 1)
    roomier = tmp_path / "roomier.json"
    roomier.write_text('{"MaxCount": 20, "TargetCPUPercentage": 35}')
    present, other = (
        json.loads(server.cli("simulate", *files, "--job", "shop", "--format", "json").stdout)
        for files in ((), (roomier,))
    )
    assert present["AllocationHours"] == pytest.approx(present["Real"]["AllocationHours"], rel=0.25)
    assert other["AllocationHours"] == pytest.approx(2 * present["AllocationHours"], rel=0.15)

    assert 'did you mean "shop"' in server.cli("simulate", "--job", "shpo").stderr
    assert 'did you mean "shop"' in server.cli("report", "shpo").stderr
    roomier.write_text('{"TargetQuery": "jobs", "TargetQueryValue": 5}')
    assert "has no readings for TargetQuery" in server.cli("simulate", roomier, "--job", "shop").stderr
    assert "allocation-hours against" in server.cli("report", "shop", "--group", "web").stdout


def test_a_max_that_nobody_wrote_cuts_no_simulation_of_a_jobs_history(
    nomad, namespace, deploy, launch, tmp_path
):
    storage = {**nomad.client_env, "NOMAD_NAMESPACE": namespace, "SHERPA_STORAGE_PATH": str(tmp_path / "db")}
    slots = daily_slots(time.time(), days=1)
    tenfold = [
        replace(
            slot,
            mean_count=slot.mean_count * 10,
            peak_count=slot.peak_count * 10,
            cpu_load=slot.cpu_load * 10,
        )
        for slot in slots
    ]
    import_history(storage, tenfold, tmp_path)
    deploy(job("shop", group("web", 2)))
    (folder := tmp_path / "policies").mkdir()
    (folder / "web.hcl").write_text(defaults(enabled=True, target_cpu_percentage=70))
    server = launch(storage, "--policy-dir", str(folder))
    reported(server)
    server.wait_for_evaluations("shop", 1)
    for files in ((), (folder / "web.hcl",)):
        done = server.cli("simulate", *files, "--job", "shop", "--format", "json")
        assert done.returncode == 0, done.stderr
        outcome = json.loads(done.stdout)
        assert outcome["AllocationHours"] == pytest.approx(outcome["Real"]["AllocationHours"], rel=0.25)
        assert "nobody wrote a MaxCount" in done.stderr
