"""`sherpa policy validate` gives a job its variables as `nomad job run` does."""

import json
import subprocess

import pytest

from devcluster.binaries import binary
from devcluster.sherpa import run_cli

# The policy is invalid on purpose, so that its fault shows the values.
JOB = """
variable "text" {}
variable "amount" {
  type    = number
  default = 1
}
variable "items" {
  type    = list(string)
  default = ["none"]
}
variables {
  table = { k = "none" }
  on    = false
}
job "shop" {
  group "web" {
    meta {
      sherpa_enabled   = true
      sherpa_max_count = "${var.text} ${var.amount + 1} ${var.items[0]} ${var.table.k} ${var.on}"
    }
    task "app" {
      driver = "raw_exec"
    }
  }
}
"""
FILES = {
    "a.vars": 'text = <<-EOT\n  from a\n  EOT\namount = 2 * 3 # six\nitems = [\n  "a",\n]\n',
    "b.json": json.dumps({"text": "from b", "table": {"k": "b"}}),
    "shop.nomad.hcl": JOB,
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["-var", 'text=[a="${b}\\é]', "-var=amount=4", "-var", 'items=["x"]', "-var", "on=true"], {}),
        (["-var", "text=flag", "--var-file", "a.vars", "-var-file=b.json"], {"NOMAD_VAR_amount": "9"}),
        (["-var-file", "a.vars"], {"NOMAD_VAR_table": '{k = "env"}', "NOMAD_VAR_unused": "1"}),
    ],
)
def test_the_values_are_those_that_nomads_own_command_gives(nomad, folder, flags, env):
    env = nomad.client_env | env
    command = [binary("nomad"), "job", "run", "-output", *flags, "shop.nomad.hcl"]
    (folder / "shop.json").write_bytes(
        subprocess.run(command, env=env, capture_output=True, check=True).stdout
    )
    done = run_cli("policy", "validate", "--format=json", *flags, "shop.nomad.hcl", "shop.json", env=env)
    ours, theirs = json.loads(done.stdout)
    assert ours["Faults"] == theirs["Faults"] != []


def test_every_unset_undeclared_or_unreadable_variable_is_named(nomad, folder):
    (folder / "shop.nomad.hcl").write_text(f'variable "image" {{}}\n{JOB}')
    flags = ["--var", "txet=1", "-var-file", "absent.vars"]
    done = run_cli("policy", "validate", *flags, "shop.nomad.hcl", env=nomad.client_env)
    expected = ["-var image=VALUE", "-var text=VALUE", "absent.vars: fault", '"txet"; did you mean "text"']
    assert [words for words in expected if words not in done.stdout] == []
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 4)
