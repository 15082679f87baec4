"""nomad-autoscaler's config files and flags."""

import json
import re
from pathlib import Path

import pytest

from sherpa_py.cli.agent import agent
from sherpa_py.cli.settings import read_settings
from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.compat.nomad_autoscaler.config_files import load_config
from sherpa_py.compat.nomad_autoscaler.keys import KEYS, flag_of
from sherpa_py.doctor.config import check_agent_config, is_agent_config
from sherpa_py.nomad.settings import checked_nomad
from sherpa_py.server.settings import server_settings
from sherpa_py.support.endpoint import SettingError
from tests.support.sources import config_of

HCL = """# For the café's shop
log_level = "DEBUG"
http {
  bind_port = 9999
}
nomad {
  address   = "http://127.0.0.1:14646"
  namespace = ["shop", "search"]
}
policy {
  default_cooldown = "1m30s"
  source "file" {
    enabled = false
  }
}
apm "main" {
  driver = "prometheus"
  config = {
    address     = "http://127.0.0.1:9090"
    skip_verify = true
  }
}
"""
JSON = {
    "log_level": "DEBUG",
    "http": [{"bind_port": "9999"}],
    "nomad": {"address": "http://127.0.0.1:14646", "namespace": ["shop", "search"]},
    "policy": {"default_cooldown": "90s", "source": {"file": {"enabled": False}}},
    "apm": {
        "main": {"driver": "prometheus", "config": {"address": "http://127.0.0.1:9090", "skip_verify": True}}
    },
}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.hcl", HCL.encode()),
        ("a.hcl", HCL.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.hcl", HCL.replace("\n", "\r\n").encode("utf-16")),
        ("a.hcl", HCL.rstrip().encode("cp1252")),
        ("a.json", json.dumps(JSON).encode()),
    ],
    ids=["plain", "notepad", "powershell", "ansi", "json"],
)
def test_a_file_means_the_same_however_it_is_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    config = load_config([str(tmp_path)], as_agent=True)
    assert config.given == {
        "log_level": "DEBUG",
        "http.bind_port": 9999,
        "nomad.address": "http://127.0.0.1:14646",
        "nomad.namespace": "shop,search",
        "policy.default_cooldown": 90,
        "policy.source_disable_file": True,
    }
    settings = {"address": "http://127.0.0.1:9090", "skip_verify": "true"}
    assert config.apms["main"] == Plugin("main", "prometheus", (), settings)
    assert is_agent_config(data, name) and check_agent_config(data, name) == []


def test_later_files_win_then_flags_and_nomads_variables_fill_gaps(tmp_path):
    (tmp_path / "10.hcl").write_text(HCL)
    (tmp_path / "20.hcl").write_text('http { bind_port = 1 }\nnomad { address = "" }\nlog_level = "warn"')
    (tmp_path / "30.json").write_text('{"apm": {"main": {"driver": "prometheus", "args": ["-v"]}}}')
    for stray in (".#10.hcl", "10.hcl~", "README"):
        (tmp_path / stray).write_text("not HCL {")
    config = load_config([str(tmp_path)], {"log_level": "off"}, as_agent=True)
    environ = {"NOMAD_ALLOC_DIR": "/alloc", "NOMAD_ADDR": "127.0.0.1:1", "NOMAD_REGION": "eu"}
    settings = read_settings({}, environ, config)
    assert (settings.api.bind_address.value, settings.api.bind_port.value) == ("127.0.0.1", 1)
    assert settings.logs.level == "panic"
    assert settings.storage.file == "/alloc/data/sherpa.db"
    assert config.apms["main"].args == ("-v",) and "address" in config.apms["main"].config
    nomad = checked_nomad(settings.nomad)
    assert (nomad.endpoint.url, nomad.region) == ("http://127.0.0.1:14646", "eu")


def test_flags_are_written_as_go_takes_them():
    line = "-config a --config=b -log-json -nomad-skip-verify=false -nomad-namespace x -nomad-namespace=y "
    given = agent.make_context(
        "agent", f"{line} -nomad-token -s3 -policy-eval-workers cluster:2".split()
    ).params
    assert (given["config"], given["nomad_namespace"]) == (("a", "b"), ("x", "y"))
    assert (given["log_json"], given["nomad_skip_verify"], given["nomad_token"]) == ("true", "false", "-s3")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('nomad {\n tokn = "s3cret"\n}', ':2: "tokn" is not a setting of nomad; did you mean "token"'),
        ("htp {}", ':1: no "htp" block belongs here; did you mean "http"'),
        ("http {}\nhttp {}", ":2: there is a second http block"),
        ("http {\n bind_port = 70000\n}", ":2: http.bind_port: write a port"),
        ('high_availability {\n lock_ttl = "5s"\n}', "lock_ttl: write a duration from 10s to 24h"),
        ('high_availability {\n lock_path = "../a?b"\n}', "lock_path: write up to 128"),
        ('apm {\n driver = "a"\n}', 'write this block as apm "NAME"'),
        ('apm "a" {}', 'apm "a" needs a driver'),
        ('apm "a" {\n driver = "a"\n config {}\n}', ":3: .* with the equals sign"),
        ('apm "a" {\n driver = "a"\n config = { a = ["s3cret"] }\n}', "no list or object inside"),
        ('policy {\n source "consul" {}\n}', ':2: source "consul": write "file" or "nomad"'),
        ('scaling "a" {}', "it is a policy, so move it"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_fix(text, fault):
    with pytest.raises(ValueError, match=fault) as refusal:
        config_of(text)
    assert str(refusal.value).startswith("agent.hcl:") and "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "overrides", "environ", "opening"),
    [
        ('nomad {\n address = "ftp://x"\n}', {}, {}, "{file}:2: nomad.address is"),
        ("", {"nomad.address": "ftp://x"}, {}, "-nomad-address is"),
        ("", {}, {"NOMAD_ADDR": "ftp://x"}, "NOMAD_ADDR is"),
        ('nomad { client_cert = "a.pem" }', {}, {}, "{file}:1: nomad.client_cert and NOMAD_CLIENT_KEY go"),
        ('telemetry { statsd_address = "x" }', {}, {}, "{file}:1: telemetry.statsd_address is"),
        ("", {"nomad.namespace": tuple("abcdefghijklmnopq")}, {}, "each namespace in -nomad-namespace takes"),
        # A value that looks like a variable's name is still quoted as it was typed.
        ('nomad { ca_cert = "$NOMAD_CACERT" }', {}, {}, '{file}:1: nomad.ca_cert is "$NOMAD_CACERT"'),
    ],
)
def test_an_error_names_a_setting_as_the_user_gave_it(tmp_path, text, overrides, environ, opening):
    file = tmp_path / "agent.hcl"
    file.write_text(text)
    config = load_config([str(file)], overrides, as_agent=True)
    with pytest.raises(SettingError) as refusal:
        server_settings(read_settings({}, environ, config))
    assert str(refusal.value).startswith(opening.format(file=file))


def test_the_settings_show_no_secret_when_printed():
    config = config_of('nomad {\n token = "s3cret"\n address = "http://me:s3cret@127.0.0.1"\n}')
    flags = {"notify_webhook_url": "http://a/s3cret", "metric_provider_prometheus_header": ["Key: s3cret"]}
    assert "s3cret" not in repr(read_settings(flags, {"SHERPA_API_TOKEN": "s3cret"}, config))


def test_validate_warns_once_of_each_setting_with_no_meaning_and_finds_a_broken_source():
    unused = b'policy_eval {\n workers = { cluster = 2 }\n}\ntelemetry { circonus_api_token = "s3cret" }'
    workers, circonus = check_agent_config(unused, "agent.hcl")
    assert "agent.hcl:2: policy_eval.workers has no meaning here" in workers and "s3cret" not in circonus
    assert "counts as info" in check_agent_config(b'log_level = "verbose"', "agent.hcl")[0]
    with pytest.raises(ValueError, match="address is missing"):
        check_agent_config(b'apm "prometheus" { driver = "prometheus" }', "agent.hcl")


@pytest.mark.parametrize(
    ("text", "is_one"),
    [
        ('nomad {\n token = "s3cret\n', True),
        ('policy { dir = "policies" }', True),
        ('job "a" {\n template {\n data = <<EOF\nnomad {}\nEOF\n }\n a = var.b\n}', False),
        ('scaling "a" {\n policy {\n target "b" {\n', False),
        ("max = 3\npolicy {}", False),
        ('{"Enabled": true}', False),
    ],
)
def test_a_config_is_told_from_jobs_and_policies_even_when_broken(text, is_one):
    assert is_agent_config(text.encode(), "a.hcl") is is_one


def test_the_docs_name_every_setting_that_has_a_meaning():
    page = (Path(__file__).parents[4] / "docs" / "agent.md").read_text()
    rows = set(re.findall(r"^\| `(-[a-z-]+)` \|", page, re.M))
    assert rows == {flag_of(name) for name, key in KEYS.items() if not key.unused}
