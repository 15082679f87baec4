"""Nomad's conventions: token files, SIGHUP and a list of namespaces, under ACLs."""

import re
import signal
from pathlib import Path

from devcluster.jobs import group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.sherpa import run_cli

RIGHTS = (Path(__file__).parents[2] / "config/nomad-acl.hcl").read_text()


def test_two_namespaces_with_a_token_file_that_gains_rights_in_just_those(stack, folders, launch, tmp_path):
    nomad = stack.enter_context(Nomad(folders("acl"), acl=True))
    for name in ("shop", "search", "other"):
        nomad.create_namespace(name)
    # As the file says to, this repeats its namespace block alone.
    block = re.search(r'namespace "default" \{.*?\}\n', RIGHTS, re.DOTALL)[0]
    for_shop = RIGHTS.replace('"default"', '"shop"')
    narrow = nomad.create_token(for_shop)
    wide = nomad.create_token(for_shop + block.replace('"default"', '"search"'))
    (file := tmp_path / "token").write_text(narrow)
    env = nomad.client_env | {"NOMAD_NAMESPACE": "shop, search", "NOMAD_TOKEN_FILE": str(file)}
    sherpa = launch(env)
    wait_until(lambda: "in the namespace search" in sherpa.log, "the missing right to be named")

    file.write_text(wide)
    sherpa.send(signal.SIGHUP)
    wait_until(lambda: "sherpa_event_stream_up 1.0" in sherpa.metrics(), "both streams")
    spec = job("web", group("web", 0, policy(min_count=1)))
    unwatched, *watched = (nomad.run(spec, name) for name in ("other", "shop", "search"))
    for running in watched:
        running.wait_for_count(1)
    assert unwatched.count() == 0
    assert [
        sherpa.request("GET", f"/v1/scale/status?namespace={n}").status_code for n in ("search", "other")
    ] == [200, 400]
    assert sherpa.get("/v1/system/info")["Namespace"] == "shop,search"
    assert narrow not in sherpa.log and wide not in sherpa.log

    said = run_cli("doctor", env=sherpa.env | {"NOMAD_TOKEN": wide}).stdout
    assert all(f"may scale jobs in the namespace {name}" in said for name in ("shop", "search"))
    assert "NOMAD_TOKEN is set, so NOMAD_TOKEN_FILE is not read" in said


def test_the_apis_token_follows_its_file_unasked(serve, tmp_path):
    (file := tmp_path / "token").write_text("old")
    sherpa = serve(
        "--api-token-file",
        str(file),
        "--api-protect-reads",
        NOMAD_TOKEN="a-token",
        NOMAD_TOKEN_FILE="/absent",
    )

    def accepts(token):
        return sherpa.request("GET", "/v1/system/info", auth=("", token)).ok

    assert accepts("old")
    file.write_text("new")
    wait_until(lambda: accepts("new"), "the new token")
    assert not accepts("old")
    assert sherpa.log.count("NOMAD_TOKEN is set, so NOMAD_TOKEN_FILE is not read") == 1
